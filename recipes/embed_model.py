"""Write a checkpoint as a built-in model is laid out: its weights as fp16, and its int8 bundles."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from edgecap.converters import ExportOptions, export
from edgecap.converters.onnx.tower import write_parts
from edgecap.converters.preparation.footage import MANY_PICTURES
from edgecap.runtime.model.bundle import read_bundle
from edgecap.training.networks.tower import FrozenTower
from edgecap.training.weights.checkpoint import load_checkpoint, save_checkpoint


@click.command(help=__doc__)
@click.argument("checkpoint")
@click.argument("folder", type=Path)
@click.option("--tflite", is_flag=True, help="Add a bundle for LiteRT.")
@click.option(
    "--calibration", type=Path, help="A manifest, to put MobileNet's activations in int8."
)
def main(checkpoint: str, folder: Path, tflite: bool, calibration: Path | None) -> None:
    weights = folder / "checkpoint"
    save_checkpoint(load_checkpoint(checkpoint), weights, overwrite=True, half=True)
    if isinstance(tower := load_checkpoint(weights).backbone, FrozenTower):  # that stays on its hub
        with TemporaryDirectory() as whole:
            click.echo(export(weights, whole, ExportOptions(target="aarch64")).table())
            write_parts(read_bundle(Path(whole)), tower, folder / "parts")
        return
    targets = {"onnx": "aarch64", **({"tflite": "pi-32bit"} if tflite else {})}
    options = ExportOptions(overwrite=True)
    if calibration and len(calibration.read_bytes().splitlines()) >= MANY_PICTURES:
        options = replace(options, int8_activations=True, calibration=[calibration])
    for form, target in targets.items():
        options = replace(options, target=target)
        click.echo(export(weights, folder / form, options).table())


if __name__ == "__main__":
    main()
