"""ShuffleNet's int8 backbone as edgecap exports it, beside a plain export in the same engine.

Usage: python benchmarks/rewrites.py
The plain one is the network as trained, through each engine's own quantiser. About a minute.
"""

import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import click
import numpy as np
from common import footage, print_conditions, print_table

from edgecap.converters.onnx import graphs as onnx_graphs
from edgecap.converters.preparation.footage import gather
from edgecap.converters.preparation.rewrite import FastBackbone
from edgecap.converters.quiet import quiet
from edgecap.runtime.arrays import Array, Pixels
from edgecap.runtime.engines.litert_engine import LiteRtGraph
from edgecap.runtime.engines.onnx_engine import open_session
from edgecap.targets import load_target
from edgecap.training.networks.graphs import TorchEngine
from edgecap.training.weights.checkpoint import load_checkpoint

ROUNDS = 5


class Reader:
    def __init__(self, pictures: Pixels) -> None:
        self.get_next = partial(next, ({"pixels": p[None]} for p in pictures), None)


def plain_onnx(traced: bytes, pictures: Pixels) -> bytes:
    from onnxruntime import quantization  # after edgecap, which turns its telemetry off

    with tempfile.TemporaryDirectory() as folder:
        path, unsigned = Path(folder, "plain.onnx"), quantization.QuantType.QUInt8
        path.write_bytes(traced)
        reader = Reader(pictures)
        quantization.quantize_static(path, path, reader, per_channel=True, activation_type=unsigned)
        return path.read_bytes()


def plain_tflite(traced: bytes, pictures: Pixels) -> bytes:
    from edgecap.converters.tflite.graphs import static_quantizer

    quantizer = static_quantizer(traced)
    inputs = {"serving_default": [{"pixels": picture[None]} for picture in pictures]}
    return bytes(quantizer.quantize(quantizer.calibrate(inputs, num_threads=1)).quantized_model)


def runner(form: str, graph: bytes) -> Callable[[Pixels], Array]:
    if form == "onnx":
        session = open_session(graph, 1)
        return lambda picture: session.run(None, {"pixels": picture[None]})[0]
    interpreter = LiteRtGraph(graph, 1)
    return lambda picture: interpreter.run({"pixels": picture[None]})["features"]


def milliseconds(run: Callable[[Pixels], Array], pictures: Sequence[Pixels]) -> float:
    times = []
    for picture in pictures:
        began = time.process_time()
        run(picture)
        times.append(time.process_time() - began)
    return 1000 * median(times)


@click.command(help=__doc__)
@click.option("--model", default="shufflenet", show_default=True)
def main(model: str) -> None:
    checkpoint, board = load_checkpoint(model), load_target("x86")
    pictures, _ = gather((), checkpoint.spec())
    _, clips = gather([footage("bikes.mp4")], checkpoint.spec())
    frames = [picture for clip in clips for picture in clip.pictures]
    original = TorchEngine(checkpoint.net, checkpoint.backbone)
    expected = np.array([original.run("backbone", {"pixels": f[None]})["features"] for f in frames])
    plain, example = original.graphs["backbone"], {"pixels": pictures[:1]}
    rows = []
    with quiet():
        from edgecap.converters.tflite import graphs as tflite_graphs

        routes = ("onnx", onnx_graphs, plain_onnx), ("tflite", tflite_graphs, plain_tflite)
        for form, module, quantise in routes:
            fast = FastBackbone(checkpoint.backbone, form)
            graphs = [
                quantise(module.trace(plain, example), pictures),
                module.to_integers(module.trace(fast, example), pictures, board, "from the pixels"),
            ]
            runs = [runner(form, graph) for graph in graphs]
            times = np.min([[milliseconds(r, frames) for r in runs] for _ in range(ROUNDS)], axis=0)
            errors = [
                np.linalg.norm([run(f) for f in frames] - expected) / np.linalg.norm(expected)
                for run in runs
            ]
            speeds = [*(f"{t:.2f}" for t in times), f"{times[0] / times[1]:.1f}x"]
            rows.append([form, *speeds, *(f"{error:.1%}" for error in errors)])
    print_conditions(1, "cpu", "onnxruntime", "ai-edge-litert")
    header = ["Format", "Plain ms", "edgecap ms", "Speed-up", "Plain error", "edgecap error"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
