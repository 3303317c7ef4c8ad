"""Turn a checkpoint into a bundle."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgecap.converters.onnx_format import quantize, to_onnx
from edgecap.runtime.arrays import Pixels
from edgecap.runtime.bundle import Bundle, Graph, write_bundle
from edgecap.runtime.files import staged
from edgecap.training.checkpoint import Checkpoint
from edgecap.training.networks.graphs import TorchEngine


def export(checkpoint: Checkpoint, pictures: Sequence[Pixels], out: Path) -> None:
    """Write an int8 ONNX bundle, calibrated on `pictures`."""
    spec, net = checkpoint.spec(), checkpoint.captioner()
    engine = TorchEngine(net, checkpoint.backbone)
    encoder_inputs = {"features": np.ones((1, spec.frames, spec.feature_width), np.float32)}
    past = np.zeros((3, spec.cache_heads, spec.max_words, spec.head_width), np.float32)
    decoder_inputs = {
        "tokens": np.zeros(3, np.int32),
        "position": np.zeros(1, np.int32),
        "past_keys": past,
        "past_values": past,
        **engine.run("encoder", encoder_inputs),
    }
    calibration = [{"pixels": picture[None]} for picture in pictures]
    graphs: dict[Graph, bytes] = {
        "backbone": quantize(to_onnx(engine.graphs["backbone"], calibration[0]), calibration),
        "encoder": quantize(to_onnx(engine.graphs["encoder"], encoder_inputs), None),
        "decoder": quantize(to_onnx(engine.graphs["decoder"], decoder_inputs), None),
    }
    with staged(out) as draft:
        write_bundle(Bundle(spec, net.vocabulary, "onnx", "int8", "generic", graphs, {}), draft)
