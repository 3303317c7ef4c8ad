"""An ONNX graph of transformer layers, written node by node."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgecap.runtime.arrays import Array, Floats

Layer = tuple[Floats, Floats]  # a weight (outputs, inputs) or (outputs,), and a bias
Ranges = Mapping[str, Floats]  # for each named activation, its channels' lows and highs (2, width)

_OPSET, _IR_VERSION = 20, 10
_CONTRIB = "com.microsoft"  # the domain of ONNX Runtime's own operators
FLOAT = onnx.TensorProto.FLOAT


class Graph:
    """Activations are (tokens, width), and go by their names.

    Given their `ranges`, it multiplies in int8. Without, it is the fp32 graph that measures them.
    """

    def __init__(self, ranges: Ranges | None = None) -> None:
        self._ranges = ranges
        self.model = helper.make_model(
            helper.make_graph([], "tower", [], []),
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET), helper.make_opsetid(_CONTRIB, 1)],
        )
        self.watched: dict[str, str] = {}  # the activations that `ranges` can be measured for
        self._numbers = itertools.count()

    def input(self, name: str, dtype: type, shape: Sequence[int]) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.model.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str, x: str) -> None:
        self.model.graph.node.append(helper.make_node("Identity", [x], [name]))
        self.model.graph.output.append(helper.make_tensor_value_info(name, FLOAT, None))

    def constant(self, value: object) -> str:
        array, name = np.asarray(value), f"tower.w{next(self._numbers)}"
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.model.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def add(self, operator: str, *inputs: object, **attributes: Any) -> str:
        """Add a node and return its output. Inputs that are not names become constants."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = f"tower.t{next(self._numbers)}"
        self.model.graph.node.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def levelling(self, name: str, weight: Floats) -> Layer:
        """Return a gain and an offset for each channel of an activation that `weight` reads.

        One scale serves a whole int8 activation, and a few channels are a hundred times the rest.
        This centres each channel, and moves part of its size into the weights, as SmoothQuant
        does (Xiao et al., arXiv 2211.10438).
        """
        if self._ranges is None:
            return np.ones(weight.shape[1], np.float32), np.zeros(weight.shape[1], np.float32)
        low, high = self._ranges[name].astype(np.float32)
        reach = np.maximum(high - low, np.median(high - low) / 4 + 1e-6)
        gain = np.sqrt((np.linalg.norm(weight, axis=0) + 1e-6) / reach)
        gain /= np.median(gain)
        return gain, -gain * (low + high) / 2

    def normed_linear(self, x: str, norm: Layer, layer: Layer, name: str, epsilon: float) -> str:
        """A layer norm, then a linear layer."""
        level = self.levelling(name, layer[0])
        self.watched[name] = x = self.norm(x, levelled(norm, level), epsilon)
        return self.linear(x, reading(layer, level))

    def norm(self, x: str, layer: Layer, epsilon: float) -> str:
        return self.add("LayerNormalization", x, *layer, epsilon=epsilon)

    def linear(self, x: str, layer: Layer) -> str:
        weight, bias = layer
        if self._ranges is None:
            return self.add("Gemm", x, weight, bias, transB=1)
        steps, scales = rounded(weight)
        return self.add("DynamicQuantizeMatMul", x, steps.T, scales, "", bias, domain=_CONTRIB)

    def look_up(self, ids: str, table: Floats) -> str:
        if self._ranges is None:
            return self.add("Gather", table, ids)
        steps, scales = rounded(table)
        rows = self.add("Cast", self.add("Gather", steps, ids), to=FLOAT)
        return self.add("Mul", rows, self.add("Gather", scales[:, None], ids))

    def attention(self, packed: str, width: int, heads: int) -> str:
        """Attend with queries, keys and values that lie side by side, (tokens, 3 * width)."""
        parts = (self.add("Slice", packed, [at], [at + width], [1]) for at in (0, width, 2 * width))
        batched = (self.add("Unsqueeze", part, [0]) for part in parts)
        mixed = self.add("MultiHeadAttention", *batched, num_heads=heads, domain=_CONTRIB)
        return self.add("Squeeze", mixed, [0])

    def gelu(self, x: str) -> str:
        """The approximation by tanh."""
        return self.add("FastGelu", x, domain=_CONTRIB)

    def unit(self, x: str) -> str:
        return self.add("Div", x, self.add("ReduceL2", x, [1]))


def levelled(layer: Layer, level: Layer) -> Layer:
    """Return a layer whose outputs have been given a gain and an offset."""
    (weight, bias), (gain, offset) = layer, level
    return (weight.T * gain).T, bias * gain + offset


def reading(layer: Layer, level: Layer) -> Layer:
    """Return a linear layer that undoes the gain and offset of its inputs."""
    (weight, bias), (gain, offset) = layer, level
    weight = weight / gain
    return weight, bias - weight @ offset


def rounded(weight: Floats) -> tuple[Array, Floats]:
    """Return int8 weights, and the scale that restores each row."""
    scales = np.maximum(np.maximum(weight.max(axis=1), -weight.min(axis=1)) / 127, 1e-12)
    steps = weight / scales[:, None]
    return np.rint(steps, out=steps).astype(np.int8), scales.astype(np.float32)
