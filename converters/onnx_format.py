"""PyTorch graphs to ONNX, and ONNX to int8."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import torch
from onnxruntime import quantization
from torch import nn

from edgecap.runtime.arrays import Array

Inputs = Mapping[str, Array]

_PER_BEAM = ("tokens", "past_keys", "past_values")


def to_onnx(module: nn.Module, example: Inputs) -> onnx.ModelProto:
    """Export one graph. Only the number of beams may vary."""
    tensors = {name: torch.tensor(array) for name, array in example.items()}
    beams = torch.export.Dim("beams")
    program = torch.onnx.export(
        module,
        kwargs=tensors,
        input_names=list(tensors),
        output_names=list(module(**tensors)),
        dynamic_shapes={name: {0: beams} if name in _PER_BEAM else None for name in tensors},
        opset_version=18,
        verbose=False,
    )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, which name the exporting machine's paths
    del model.graph.value_info[:]
    return model


def quantize(model: onnx.ModelProto, calibration: Sequence[Inputs] | None) -> bytes:
    """Quantise weights to int8, and activations either statically or, uncalibrated, on the fly."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "model.onnx")
        if calibration is None:
            quantization.quantize_dynamic(
                model, out, per_channel=True, op_types_to_quantize=["MatMul", "Gather"]
            )
        else:
            quantization.quantize_static(
                model,
                out,
                _Reader(calibration),
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
            )
        return out.read_bytes()


class _Reader:
    def __init__(self, inputs: Sequence[Inputs]) -> None:
        self._inputs = iter(inputs)

    def get_next(self) -> Inputs | None:
        return next(self._inputs, None)
