"""Turn a checkpoint into a bundle, and write it only if it still captions as the original does."""

import importlib
import logging
import math
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Protocol, cast

import numpy as np
from torch import nn

from edgecap.builtin import StrPath
from edgecap.converters.onnx.tower import integer_tower
from edgecap.converters.options import MAX_ERRORS, ExportOptions
from edgecap.converters.preparation.footage import TrialClip, gather, labelled_clips
from edgecap.converters.preparation.ranges import Extent, enough_for_ranges
from edgecap.converters.preparation.rewrite import FastBackbone, with_tied_table
from edgecap.converters.quiet import quiet
from edgecap.converters.verification.comparing import check, verify
from edgecap.converters.verification.report import Report
from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array, Pixels
from edgecap.runtime.files import staged
from edgecap.runtime.model.bundle import (
    MANIFEST,
    MARKED_INT8,
    STATIC_INT8,
    Bundle,
    GraphFile,
    write_bundle,
)
from edgecap.runtime.model.lexicon import LEXICON
from edgecap.runtime.model.pipeline import BEAM_WIDTH
from edgecap.runtime.model.spec import GRAPHS, Graph, ModelSpec
from edgecap.targets.catalogue import FORMATS, Target
from edgecap.training.networks.backbone import Backbone
from edgecap.training.networks.graphs import TorchEngine
from edgecap.training.networks.tower import FrozenTower
from edgecap.training.networks.trunks import TrunkBackbone
from edgecap.training.weights.checkpoint import Checkpoint, load_checkpoint

logger = logging.getLogger(__name__)

# A running bundle is in memory about three times: as files, as parsed, and packed for the kernels.
_COPIES_IN_MEMORY = 3
_DYNAMIC_INT8 = "dynamic int8"
_SCORE_NOISE = 0.2  # logits; the deviation that int8 activations add to MobileNet's scores
_CALIBRATION = "calibration.npy"
_GRAPH_FILES = (f"{graph}.{form}" for graph in GRAPHS for form in FORMATS)
_BUNDLE_FILES = {MANIFEST, LEXICON, _CALIBRATION, *_GRAPH_FILES}


class _Format(Protocol):
    """What the `graphs` module of each format provides."""

    def trace(self, module: nn.Module, example: dict[str, Array]) -> bytes: ...

    def shrink(self, graph: bytes, name: Graph, board: Target) -> bytes: ...

    def to_integers(
        self, backbone: bytes, pictures: Pixels, board: Target, extent: Extent
    ) -> bytes: ...


def export(model: StrPath, out: StrPath, options: ExportOptions | None = None) -> Report:
    """Write a verified bundle of a built-in model or a checkpoint's folder into the folder `out`.

    A bundle past its tolerance raises EdgecapError, and whatever was at `out` stays.
    """
    options, out = options or ExportOptions(), Path(out)
    board = options.board()
    if out.is_file() or (out.is_dir() and {path.name for path in out.iterdir()} - _BUNDLE_FILES):
        raise EdgecapError(f"{out} exists and is not just a bundle; choose another name")
    checkpoint = load_checkpoint(model)
    spec = checkpoint.spec()
    backbone = checkpoint.any_backbone(model)
    if options.insists_on_integers and not isinstance(backbone, TrunkBackbone):
        raise EdgecapError(f"{model} has no integer form of that kind; use mobilenet or shufflenet")
    if not all(tensor.isfinite().all() for tensor in checkpoint.networks().state_dict().values()):
        raise EdgecapError(f"{model} has weights that are not finite numbers; train it again")
    with staged(out, overwrite=options.overwrite) as draft:
        clips: Iterable[TrialClip]
        pictures, clips = gather(options.calibration, spec, needs_many_pictures(backbone, options))
        if options.labelled is not None:
            clips = labelled_clips(options.labelled, spec)
        bundle = convert(checkpoint, board, pictures, options)
        megabytes = _COPIES_IN_MEMORY * bundle.megabytes
        if megabytes > board.memory_mb:
            raise EdgecapError(
                f"the bundle needs about {megabytes:.0f} MB to run, and {board.name} has "
                f"{board.memory_mb} MB; choose int8 or a smaller model"
            )
        logger.info("verifying")
        report = verify(bundle, checkpoint, clips)
        max_error = MAX_ERRORS[board.precision] if options.max_error is None else options.max_error
        check(report, max_error, options.max_cider_loss)
        write_bundle(replace(bundle, verification=asdict(report)), draft)
        if options.accelerator:
            np.save(draft / _CALIBRATION, pictures)
    return report


def needs_many_pictures(backbone: Backbone, options: ExportOptions) -> bool:
    """Return whether each channel's range must be measured, as for MobileNet in integers."""
    trunk = backbone.config.trunk if isinstance(backbone, TrunkBackbone) else None
    return options.insists_on_integers and trunk == "mobilenet"


def convert(
    checkpoint: Checkpoint, board: Target, pictures: Pixels, options: ExportOptions
) -> Bundle:
    """Return an unverified bundle."""
    with quiet():  # imported only now, so that ONNX needs none of LiteRT's converter
        form = cast(_Format, importlib.import_module(f"{__package__}.{board.format}.graphs"))
    net, backbone = checkpoint.captioner(), checkpoint.any_backbone("this checkpoint")
    spec, int8 = checkpoint.spec(), board.precision == "int8"
    engine = TorchEngine(with_tied_table(net) if board.format == "tflite" else net, None)
    graphs: dict[Graph, GraphFile] = {}
    for name, example in example_inputs(spec, engine, pictures).items():
        logger.info("converting the %s", name)
        with quiet():
            if name == "backbone":
                content, arithmetic = _backbone(backbone, form, board, pictures, options)
            else:
                content = form.shrink(form.trace(engine.graphs[name], example), name, board)
                arithmetic = _DYNAMIC_INT8 if int8 else f"{board.precision} weights"
        graphs[name] = GraphFile(content, board.format, arithmetic, spec.outputs(name))
    if needs_many_pictures(backbone, options):
        spec = replace(spec, objects={k: _raised(cutoff) for k, cutoff in spec.objects.items()})
    return Bundle(spec, net.vocabulary, board.precision, board.name, graphs, {}, checkpoint.lexicon)


def _raised(cutoff: float) -> float:
    """Return a cut-off that allows for rounding, whose noise would add false alarms."""
    return cutoff / (cutoff + (1 - cutoff) * math.exp(-_SCORE_NOISE))


def _backbone(
    backbone: Backbone, form: _Format, board: Target, pictures: Pixels, options: ExportOptions
) -> tuple[bytes, str]:
    """Return a backbone's graph, and the name of its arithmetic."""
    example, arithmetic = {"pixels": pictures[:1]}, f"{board.precision} weights"
    integers = board.precision == "int8" and not options.float_activations
    on_gpu = board.has_gpu and board.format == "onnx"
    if isinstance(backbone, FrozenTower):
        if integers and backbone.levels and board.format == "onnx" and not on_gpu:
            return integer_tower(backbone), _DYNAMIC_INT8
        return form.shrink(form.trace(backbone.whole(), example), "backbone", board), arithmetic
    assert isinstance(backbone, TrunkBackbone)
    fast = FastBackbone(backbone, board.format)
    # The built-in pictures are too few for MobileNet's activations, so by default it keeps floats.
    if not (options.insists_on_integers or (integers and backbone.config.trunk == "shufflenet")):
        return form.shrink(form.trace(fast, example), "backbone", board), arithmetic
    extent = fast.suit_integers(pictures, whole=options.accelerator)
    graph = form.to_integers(form.trace(fast, example), enough_for_ranges(pictures), board, extent)
    marked = on_gpu or (options.accelerator and board.format == "onnx")
    return graph, MARKED_INT8 if marked else STATIC_INT8


def example_inputs(
    spec: ModelSpec, engine: TorchEngine, pictures: Pixels
) -> dict[Graph, dict[str, Array]]:
    """Return inputs of the right names, shapes and types for each graph."""
    shapes = spec.input_shapes("encoder")
    encoder: dict[str, Array] = {"features": np.ones((1, *shapes["features"]), np.float32)}
    if spec.text_words:
        encoder["text"] = np.ones((1, *shapes["text"]), np.int32)
    past = np.zeros((BEAM_WIDTH, *spec.input_shapes("decoder")["past_keys"]), np.float32)
    decoder = {
        "tokens": np.zeros(BEAM_WIDTH, np.int32),
        "position": np.zeros(1, np.int32),
        "past_keys": past,
        "past_values": past,
        **engine.run("encoder", encoder),
    }
    return {"backbone": {"pixels": pictures[:1]}, "encoder": encoder, "decoder": decoder}
