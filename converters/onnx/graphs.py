"""PyTorch graphs to ONNX, at each precision."""

import onnx
import torch
from torch import nn

from edgecap.converters.onnx.editing import Rebuilder
from edgecap.converters.onnx.integer import for_processor, for_tensorrt, measure_ranges
from edgecap.converters.onnx.marking import for_accelerator
from edgecap.converters.onnx.weights import as_fp16, as_int8
from edgecap.converters.preparation.ranges import Extent, for_any_object
from edgecap.runtime.arrays import Array, Pixels
from edgecap.runtime.model.spec import PER_BEAM, Graph
from edgecap.targets import Target


def to_onnx(module: nn.Module, example: dict[str, Array]) -> onnx.ModelProto:
    """Return one graph as PyTorch exports it. Only the number of beams may vary."""
    tensors = {name: torch.tensor(array) for name, array in example.items()}
    beams = torch.export.Dim("beams")
    program = torch.onnx.export(
        module,
        kwargs=tensors,
        input_names=list(tensors),
        output_names=list(module(**tensors)),
        dynamic_shapes={name: {0: beams} if name in PER_BEAM else None for name in tensors},
        opset_version=18 if "pixels" in example else 20,  # TensorRT 8 stops short of 20's GELU
        verbose=False,
    )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    return model


def trace(module: nn.Module, example: dict[str, Array]) -> bytes:
    """Return one graph in fp32."""
    graph = Rebuilder(to_onnx(module, example))
    for node in graph.model.graph.node:
        del node.metadata_props[:]  # stack traces, which name the exporting machine's paths
        if node.op_type == "ReduceMean" and "pixels" in example:
            # The same thing, but one that leaves the maps in the convolutions' blocked layout.
            graph.add("GlobalAveragePool", node.input[:1], node.output[0])
        else:
            graph.keep(node)
    return bytes(graph.build().SerializeToString())


def shrink(graph: bytes, name: Graph, board: Target) -> bytes:
    """Store the weights at the board's precision."""
    model = onnx.load_from_string(graph)
    on_gpu = name == "backbone" and board.has_gpu
    if board.precision == "int8":
        model = as_int8(model, standard=on_gpu)
    elif board.precision == "fp16":
        model = as_fp16(model)
    return _finish(model, on_gpu)


def to_integers(backbone: bytes, pictures: Pixels, board: Target, extent: Extent) -> bytes:
    """Make a backbone compute in int8, with ranges that suit `pictures`."""
    model = onnx.load_from_string(backbone)
    ranges = measure_ranges(model, pictures)
    if board.has_gpu:
        model = for_tensorrt(model, ranges)
    elif extent == "whole":
        scores = [node.input[0] for node in model.graph.node if node.output[0] == "scores"]
        return _finish(for_accelerator(model, for_any_object(ranges, scores)), False)
    else:
        model = for_processor(model, ranges, float_stem=extent == "past the stem")
    return _finish(as_int8(model, standard=board.has_gpu), board.has_gpu)


def _finish(model: onnx.ModelProto, on_gpu: bool) -> bytes:
    if on_gpu:  # TensorRT takes only those parts of a graph whose inputs have known shapes
        model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
    return bytes(model.SerializeToString())
