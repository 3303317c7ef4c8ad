"""A float ONNX backbone with every value's rounding marked, in standard operators alone.

This is the form that accelerators' compilers read as an integer network: each operator stands
between a DequantizeLinear of every input and a QuantizeLinear of its output.
"""

import numpy as np
import onnx

from edgecap.converters.onnx.editing import Rebuilder, attributes
from edgecap.converters.onnx.integer import FUSED, round_layer
from edgecap.converters.preparation.ranges import Ranges, grid

# These only move values about, so their output keeps the input's grid.
_MOVING = ("Flatten", "Gather", "MaxPool", "Reshape", "Resize", "Transpose")


class _Marked(Rebuilder):
    def __init__(self, model: onnx.ModelProto, ranges: Ranges) -> None:
        super().__init__(model)
        nodes = model.graph.node
        self._grids: dict[str, tuple[float, int]] = {}
        fused = {node.input[0] for node in nodes if node.op_type in FUSED}
        fused -= {name for node in nodes if node.op_type not in FUSED for name in node.input}
        # The mean is the same for each colour, so it is just the pixels' zero point.
        start, centring = next((at, k) for at, k in enumerate(nodes) if k.op_type == "Sub")
        centred = centring.output[0]
        self._grids[centred] = 1, round(self.constants[centring.input[1]].mean())
        planes = self.add("Transpose", ["pixels"], "planes", perm=(0, 3, 1, 2))
        self.add("DequantizeLinear", [planes, *self._grid(centred)], centred)
        for node in nodes[start + 1 :]:
            inputs, output = list(node.input), node.output[0]
            if node.op_type in ("Conv", "Gemm"):
                inputs[1:] = self._weights(node)
            exact = output if output in fused else f"{output}_f"
            self.add(node.op_type, inputs, exact, **attributes(node))
            if output not in fused:
                moving = node.op_type in _MOVING
                self._grids[output] = self._grids[inputs[0]] if moving else grid(*ranges[output])
                rounded = self.add("QuantizeLinear", [exact, *self._grid(output)], f"{output}_q")
                self.add("DequantizeLinear", [rounded, *self._grid(output)], output)

    def _weights(self, node: onnx.NodeProto) -> list[str]:
        step, name = self._grids[node.input[0]][0], node.output[0]
        weights, scales, biases = round_layer([self.constants[k] for k in node.input[1:]], step)
        return [
            self.add(
                "DequantizeLinear",
                map(self.constant, (values, steps, np.zeros(len(steps), values.dtype))),
                f"{name}_{suffix}",
                axis=0,
            )
            for suffix, values, steps in (("w", weights, scales), ("b", biases, scales * step))
        ]

    def _grid(self, name: str) -> list[str]:
        step, zero = self._grids[name]
        return [self.constant(np.float32(step)), self.constant(np.uint8(zero))]


def for_accelerator(model: onnx.ModelProto, ranges: Ranges) -> onnx.ModelProto:
    """Return the graph with uint8 values, int8 weights for each channel and int32 biases."""
    return onnx.shape_inference.infer_shapes(_Marked(model, ranges).build(), strict_mode=True)
