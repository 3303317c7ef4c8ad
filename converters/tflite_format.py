"""PyTorch graphs to TFLite, at each precision, in forms that tflite-runtime 2.14 also runs."""

import litert_torch
import torch
from ai_edge_quantizer import Quantizer, qtyping
from ai_edge_quantizer.algorithm_manager import AlgorithmName
from torch import nn

from edgecap.runtime.arrays import Array, Pixels
from edgecap.runtime.bundle import Graph
from edgecap.targets import Target

_Operator = qtyping.TFLOperationName
_EVERY_LAYER = ".*"


def trace(module: nn.Module, example: dict[str, Array]) -> bytes:
    """Return one graph in fp32. Every shape is fixed, which LiteRT's fast kernels need."""
    tensors = {name: torch.tensor(array) for name, array in example.items()}
    return bytes(litert_torch.convert(module, sample_kwargs=tensors).model_content())


def shrink(graph: bytes, name: Graph, board: Target) -> bytes:
    """Store the weights at the board's precision."""
    if board.precision == "fp32":
        return graph
    quantizer = Quantizer(bytearray(graph))
    for operator in (_Operator.CONV_2D, _Operator.FULLY_CONNECTED, _Operator.EMBEDDING_LOOKUP):
        if board.precision == "fp16":
            quantizer.add_weight_only_config(
                _EVERY_LAYER, operator, 16, algorithm_key=AlgorithmName.FLOAT_CASTING
            )
        elif name == "backbone":
            quantizer.add_weight_only_config(_EVERY_LAYER, operator, 8)
        else:
            # Given a scale for each channel here, tflite-runtime 2.14 silently computes nonsense.
            quantizer.add_dynamic_config(
                _EVERY_LAYER, operator, 8, qtyping.QuantGranularity.TENSORWISE
            )
    return bytes(quantizer.quantize().quantized_model)


def to_integers(backbone: bytes, pictures: Pixels, board: Target) -> bytes:
    """Make a backbone compute in int8, with ranges that suit `pictures`."""
    quantizer = Quantizer(bytearray(backbone))
    quantizer.add_static_config(_EVERY_LAYER, _Operator.ALL_SUPPORTED, 8, 8)
    for end in (_Operator.INPUT, _Operator.OUTPUT):
        quantizer.update_quantization_recipe(_EVERY_LAYER, end, None, AlgorithmName.NO_QUANTIZE)
    inputs = {"serving_default": [{"pixels": picture[None]} for picture in pictures]}
    return bytes(quantizer.quantize(quantizer.calibrate(inputs, num_threads=1)).quantized_model)
