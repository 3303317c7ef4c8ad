"""A float ONNX backbone to one that computes in 8 bits.

ONNX Runtime's own quantiser normalises the pixels in floats, and leaves the engine to find the
integer operators again at every start, which doubles the time to load.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from edgecap.converters.onnx.editing import CONTRIB, Rebuilder, attributes
from edgecap.converters.preparation.ranges import Ranges, choose_ranges, grid
from edgecap.converters.preparation.rounding import round_weights
from edgecap.runtime.arrays import Array, Pixels
from edgecap.runtime.engines.onnx_engine import open_session

FUSED = ("Clip", "Relu")  # the operator before one of these saturates in its place


def measure_ranges(model: onnx.ModelProto, pictures: Pixels) -> Ranges:
    """Return the range that each tensor needs for such pictures."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    names = [node.output[0] for node in model.graph.node]
    inner = set(names) - {output.name for output in model.graph.output}
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    session = open_session(exposed.SerializeToString(), 1)
    runs = (session.run(names, {"pixels": picture[None]}) for picture in pictures)
    return choose_ranges(dict(zip(names, tensors, strict=True)) for tensors in runs)


def round_layer(parameters: Sequence[Array], step: float) -> tuple[Array, Array, Array]:
    """Return a layer's int8 weights, their scales and its int32 biases, for inputs of `step`."""
    weights, scales = round_weights(parameters[0])
    bias = parameters[1] if len(parameters) > 1 else np.zeros_like(scales)
    if (dead := np.abs(bias) > 2**30 * step * scales).any():
        # Weights so small beside their bias do nothing, and would overflow its 32 bits.
        weights[dead], scales[dead] = 0, np.abs(bias[dead]) / (2**20 * step)
    return weights, scales, np.rint(bias / (step * scales)).astype(np.int32)


@dataclass(frozen=True)
class _Quantised:
    """A uint8 tensor that stands for (value - zero) * scale."""

    name: str
    scale: float
    zero: int


class _IntegerGraph(Rebuilder):
    """Gives each operator its integer form, from the pixels or the first sum to the pooling."""

    def __init__(self, model: onnx.ModelProto, ranges: Ranges, float_stem: bool) -> None:
        super().__init__(model)
        self._ranges = ranges
        self._integers = {} if float_stem else {"pixels": _Quantised("pixels", 1, 0)}
        self._rectified = {k.input[0]: k.output[0] for k in model.graph.node if k.op_type in FUSED}
        for node in model.graph.node:
            if node.input[0] in self._integers:
                self._convert(node)
            else:
                self.keep(node)
                if node.op_type == "Add" and not self._integers:
                    y = self._result(node.output[0])
                    self.add("QuantizeLinear", [node.output[0], *self._grid(y)], y.name)

    def _convert(self, node: onnx.NodeProto) -> None:
        x, output = self._integers[node.input[0]], node.output[0]
        match node.op_type:
            case "Cast" | "Clip" | "Relu":
                self._integers[output] = x
            case "Sub":  # the mean is the same for each colour, so it is just a zero point
                mean = self.constants[node.input[1]].mean()
                self._integers[output] = _Quantised(x.name, x.scale, round(mean))
            case "Gather" | "MaxPool" | "Resize" | "Transpose":
                name = self.add(node.op_type, [x.name, *node.input[1:]], output, **attributes(node))
                self._integers[output] = _Quantised(name, x.scale, x.zero)
            case "Conv":
                self._convolve(node, x)
            case "Add" | "GlobalAveragePool" | "Mul":
                y = self._result(output)
                inputs = self._operands(node) + self._grid(y)
                self.add(f"QLinear{node.op_type}", inputs, y.name, domain=CONTRIB)
            case "Concat":
                y = self._result(output)
                inputs = self._grid(y) + self._operands(node)
                self.add("QLinearConcat", inputs, y.name, domain=CONTRIB, **attributes(node))
            case _:  # the last layers, in floats again
                floats = self.add("DequantizeLinear", [x.name, *self._grid(x)], f"{output}_f")
                self.add(node.op_type, [floats, *node.input[1:]], output, **attributes(node))

    def _convolve(self, node: onnx.NodeProto, x: _Quantised) -> None:
        weights, scales, steps = round_layer([self.constants[k] for k in node.input[1:]], x.scale)
        y = self._result(node.output[0])
        inputs = [x.name, *self._grid(x), *map(self.constant, (weights, scales, np.int8(0)))]
        inputs += [*self._grid(y), self.constant(steps)]
        self.add("QLinearConv", inputs, y.name, **attributes(node))

    def _operands(self, node: onnx.NodeProto) -> list[str]:
        operands = (self._integers[name] for name in node.input)
        return [name for x in operands for name in (x.name, *self._grid(x))]

    def _result(self, name: str) -> _Quantised:
        ends = self._ranges[self._rectified.get(name, name)]
        self._integers[name] = _Quantised(f"{name}_q", *grid(*ends))
        return self._integers[name]

    def _grid(self, x: _Quantised) -> list[str]:
        return [self.constant(np.float32(x.scale)), self.constant(np.uint8(x.zero))]


def for_processor(model: onnx.ModelProto, ranges: Ranges, float_stem: bool) -> onnx.ModelProto:
    """Return the graph in ONNX Runtime's integer operators, which run on processors alone."""
    return _IntegerGraph(model, ranges, float_stem).build()


def for_tensorrt(model: onnx.ModelProto, ranges: Ranges) -> onnx.ModelProto:
    """Return the graph with the only int8 that TensorRT reads.

    That is signed and symmetric, marked on each convolution's input and weights, with float biases.
    """
    graph = Rebuilder(model)
    for node in model.graph.node:
        if node.op_type != "Conv":
            graph.keep(node)
            continue
        name = node.output[0]
        scale = np.float32(np.abs(ranges[node.input[0]]).max() / 127)
        grid = [graph.constant(scale), graph.constant(np.int8(0))]
        x = graph.add("QuantizeLinear", [node.input[0], *grid], f"{name}_xq")
        x = graph.add("DequantizeLinear", [x, *grid], f"{name}_x")
        weights, scales = round_weights(graph.constants[node.input[1]])
        stored = map(graph.constant, (weights, scales, np.zeros(len(scales), np.int8)))
        w = graph.add("DequantizeLinear", stored, f"{name}_w", axis=0)
        graph.add("Conv", [x, w, *node.input[2:]], name, **attributes(node))
    return graph.build()
