"""What each format and precision costs in quality, and gains in size and speed.

Usage: python benchmarks/conversion.py val.jsonl --source msrvtt
About six minutes for two models and 760 clips.
"""

from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean

import click
from common import print_conditions, print_table

from edgecap.builtin import model_names
from edgecap.converters import ExportOptions
from edgecap.converters.exporting import convert, needs_many_pictures
from edgecap.converters.preparation.footage import gather, read_clips
from edgecap.converters.verification.comparing import caption, compare_quality, latencies, start
from edgecap.targets import load_target
from edgecap.targets.catalogue import FORMATS, PRECISIONS
from edgecap.training.config import DataSet
from edgecap.training.data.samples import Sample, read_samples
from edgecap.training.weights.checkpoint import load_checkpoint

KINDS = [f"{form}-{precision}" for form, precision in product(FORMATS, PRECISIONS)]
TIMED_CLIPS, ROUNDS = 30, 3


def measure(
    model: str, kinds: tuple[str, ...], samples: list[Sample], asked: ExportOptions
) -> list[list[str]]:
    checkpoint = load_checkpoint(model)
    spec = checkpoint.spec()
    clips = list(read_clips(samples, spec))
    pipelines = {"PyTorch-fp32": checkpoint.pipeline()}
    sizes = {"PyTorch-fp32": ""}
    for kind in kinds:
        form, precision = kind.split("-")
        board = replace(load_target("x86"), format=form, precision=precision)
        options = asked if precision == "int8" else ExportOptions()
        many = needs_many_pictures(checkpoint.any_backbone(model), options)
        pictures, _ = gather(options.calibration, spec, many)
        bundle = convert(checkpoint, board, pictures, options)
        pipelines[kind] = start(bundle)
        sizes[kind] = f"{bundle.megabytes:.1f}"
    captions = {kind: [caption(p, clip) for clip in clips] for kind, p in pipelines.items()}
    rounds = [
        {kind: latencies(p, clips[:TIMED_CLIPS])["caption"] for kind, p in pipelines.items()}
        for _ in range(ROUNDS)
    ]
    original, rows = captions["PyTorch-fp32"], []
    for kind, texts in captions.items():
        quality = compare_quality(original, texts, [clip.captions for clip in clips])
        change = f"{quality.bundle - quality.original:+.1f} ± {quality.margin:.1f}"
        same = f"{fmean(a == b for a, b in zip(original, texts, strict=True)):.0%}"
        fastest = f"{min(times[kind] for times in rounds):.1f}"
        compared = ["", ""] if texts is original else [change, same]
        rows.append(
            [model, *kind.split("-"), f"{quality.bundle:.1f}", *compared, sizes[kind], fastest]
        )
    return rows


@click.command(help=__doc__)
@click.argument("manifest", type=click.Path(path_type=Path))
@click.option("--source", "sources", multiple=True, help="Keep only this part of the manifest.")
@click.option("--limit", type=int, help="Keep this many clips.")
@click.option("--model", "models", multiple=True, default=model_names())
@click.option("--kind", "kinds", multiple=True, type=click.Choice(KINDS), default=KINDS)
@click.option("--float-activations", is_flag=True, help="As for `edgecap export`.")
@click.option("--calibration", multiple=True, help="As for `edgecap export --int8-activations`.")
def main(
    manifest: Path,
    sources: tuple[str, ...],
    limit: int | None,
    models: tuple[str, ...],
    kinds: tuple[str, ...],
    float_activations: bool,
    calibration: tuple[str, ...],
) -> None:
    options = ExportOptions(
        float_activations=float_activations,
        int8_activations=bool(calibration),
        calibration=calibration,
    )
    samples = read_samples(DataSet(path=manifest, sources=sources, limit=limit))
    rows = [row for model in models for row in measure(model, kinds, samples, options)]
    print_conditions(1, "wall", "torch", "onnxruntime", "ai-edge-litert")
    header = ["Model", "Format", "Precision", "CIDEr", "Change", "Same caption", "MB", "ms"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
