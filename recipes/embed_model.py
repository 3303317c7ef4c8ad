"""Write a checkpoint as a built-in model is laid out: its weights as fp16, and its int8 bundles."""

from pathlib import Path
from tempfile import TemporaryDirectory

import click

from edgecap.converters import ExportOptions, export
from edgecap.converters.onnx.tower import write_parts
from edgecap.runtime.model.bundle import read_bundle
from edgecap.training.networks.tower import FrozenTower
from edgecap.training.weights.checkpoint import load_checkpoint, save_checkpoint


@click.command(help=__doc__)
@click.argument("checkpoint")
@click.argument("folder", type=Path)
@click.option("--tflite", is_flag=True, help="Add a bundle for devices that have only LiteRT.")
def main(checkpoint: str, folder: Path, tflite: bool) -> None:
    weights = folder / "checkpoint"
    save_checkpoint(load_checkpoint(checkpoint), weights, overwrite=True, half=True)
    if isinstance(tower := load_checkpoint(weights).backbone, FrozenTower):  # that stays on its hub
        with TemporaryDirectory() as whole:
            click.echo(export(weights, whole, ExportOptions(target="aarch64")).table())
            write_parts(read_bundle(Path(whole)), tower, folder / "parts")
        return
    targets = {"onnx": "aarch64", **({"tflite": "pi-32bit"} if tflite else {})}
    for form, target in targets.items():
        options = ExportOptions(target=target, overwrite=True)
        click.echo(export(weights, folder / form, options).table())


if __name__ == "__main__":
    main()
