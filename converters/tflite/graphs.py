"""PyTorch graphs to TFLite, at each precision, in forms that tflite-runtime 2.14 also runs."""

from collections.abc import Iterator

import litert_torch
import numpy as np
import torch
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.schema_py_generated import BuiltinOperator
from ai_edge_quantizer import Quantizer, qtyping
from ai_edge_quantizer.algorithm_manager import AlgorithmName
from torch import nn

from edgecap.converters.preparation.ranges import Extent, choose_ranges, for_any_object
from edgecap.converters.preparation.rounding import FEWEST_INT8_WEIGHTS
from edgecap.converters.tflite.editing import Flatbuffer
from edgecap.runtime.arrays import Array, Pixels
from edgecap.runtime.model.spec import Graph
from edgecap.targets import Target

_Operator = qtyping.TFLOperationName
_WEIGHTED = (
    _Operator.CONV_2D,
    _Operator.DEPTHWISE_CONV_2D,
    _Operator.EMBEDDING_LOOKUP,
    _Operator.FULLY_CONNECTED,
)
_EVERY_LAYER = ".*"
_INT8_WEIGHTS = qtyping.OpQuantizationConfig(
    weight_tensor_config=qtyping.TensorQuantizationConfig(
        8, granularity=qtyping.QuantGranularity.CHANNELWISE
    ),
    explicit_dequantize=True,
    min_weight_elements=FEWEST_INT8_WEIGHTS,
)


def trace(module: nn.Module, example: dict[str, Array]) -> bytes:
    """Return one graph in fp32. Every shape is fixed, which LiteRT's fast kernels need."""
    tensors = {name: torch.tensor(array) for name, array in example.items()}
    return bytes(litert_torch.convert(module, sample_kwargs=tensors).model_content())


def shrink(graph: bytes, name: Graph, board: Target) -> bytes:
    """Store the weights at the board's precision."""
    if board.precision == "fp32":
        return Flatbuffer(graph).finished()
    quantizer = Quantizer(bytearray(graph))
    for operator in _WEIGHTED:
        if board.precision == "fp16" or operator == _Operator.DEPTHWISE_CONV_2D:
            quantizer.add_weight_only_config(
                _EVERY_LAYER, operator, 16, algorithm_key=AlgorithmName.FLOAT_CASTING
            )
        elif name == "backbone":
            quantizer.update_quantization_recipe(_EVERY_LAYER, operator, _INT8_WEIGHTS)
        else:
            _make_dynamic(quantizer, operator)
    return Flatbuffer(quantizer.quantize().quantized_model).finished()


def static_quantizer(backbone: bytes) -> Quantizer:
    """Return a quantiser for every operator, which keeps the graph's input and output types."""
    quantizer = Quantizer(bytearray(backbone))
    quantizer.add_static_config(_EVERY_LAYER, _Operator.ALL_SUPPORTED, 8, 8)
    for end in (_Operator.INPUT, _Operator.OUTPUT):
        quantizer.update_quantization_recipe(_EVERY_LAYER, end, None, AlgorithmName.NO_QUANTIZE)
    return quantizer


def to_integers(backbone: bytes, pictures: Pixels, board: Target, extent: Extent) -> bytes:
    """Make a backbone compute in int8, with ranges that suit `pictures`."""
    graph = Flatbuffer(backbone)
    backbone = graph.content()
    # The quantiser's own ranges are a running mean, which clips half the pictures. It gets one
    # picture, only to learn which tensors need a range.
    first = {"serving_default": [{"pixels": pictures[:1]}]}
    found = static_quantizer(backbone).calibrate(first, num_threads=1)
    ranges = choose_ranges(_activations(graph, pictures))
    if extent == "whole":
        ranges = for_any_object(ranges, {"scores"} & ranges.keys())
        ranges = {**ranges, graph.results(BuiltinOperator.CAST)[0]: (0, 255)}
    for name, (low, high) in ranges.items():
        statistics = found.setdefault(name, {"min": np.zeros((1, 1, 1, 1), np.float32)})
        statistics["min"] = np.full_like(statistics["min"], low)
        statistics["max"] = np.full_like(statistics["min"], high)

    graph.remove_floors()
    quantizer = static_quantizer(graph.content())
    if extent != "whole":
        _make_dynamic(quantizer, _Operator.FULLY_CONNECTED)
        # Rounding the last pooled map and the features would double the error, and save no time.
        floats = graph.results(BuiltinOperator.MEAN)[-1:]
        if extent == "past the stem":
            names = graph.results()
            floats += names[: names.index(graph.results(BuiltinOperator.ADD)[0]) + 1]
        for name in floats:
            quantizer.update_quantization_recipe(
                f"^{name};?$", _Operator.ALL_SUPPORTED, None, AlgorithmName.NO_QUANTIZE
            )
    graph = Flatbuffer(quantizer.quantize(found).quantized_model)
    if extent == "whole":
        graph.remove_float_ends()
    return graph.finished()


def _make_dynamic(quantizer: Quantizer, operator: qtyping.TFLOperationName) -> None:
    # Given a scale for each channel here, tflite-runtime 2.14 silently computes nonsense.
    quantizer.add_dynamic_config(_EVERY_LAYER, operator, 8, qtyping.QuantGranularity.TENSORWISE)


def _activations(graph: Flatbuffer, pictures: Pixels) -> Iterator[dict[str, Array]]:
    """Yield the output of every operator for each picture."""
    interpreter = Interpreter(
        model_content=graph.content(),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    places = {tensor["name"]: tensor["index"] for tensor in interpreter.get_tensor_details()}
    for picture in pictures:
        interpreter.set_tensor(places["pixels"], picture[None])
        interpreter.invoke()
        yield {name: interpreter.get_tensor(places[name]) for name in graph.results()}
