"""`edgecap export`."""

from pathlib import Path
from typing import Any

import click

from edgecap.targets.catalogue import FORMATS, PRECISIONS


@click.command("export")
@click.argument("model")
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The bundle's folder.")
@click.option("--target", help="A board or its JSON file; by default, this machine.")
@click.option("--format", type=click.Choice(FORMATS), help="By default, the board's.")
@click.option("--precision", type=click.Choice(PRECISIONS), help="By default, the board's.")
@click.option("--float-activations", is_flag=True, help="In int8, round only backbone weights.")
@click.option("--int8-activations", is_flag=True, help="For MobileNet too; needs --calibration.")
@click.option(
    "--accelerator",
    is_flag=True,
    help="A wholly integer backbone of standard operators, with its calibration pictures.",
)
@click.option(
    "--calibration",
    multiple=True,
    metavar="PATH",
    help="Your own footage: a video, photo, folder or JSONL manifest. May be repeated.",
)
@click.option("--labelled", metavar="MANIFEST", help="Captioned clips on which to compare CIDEr.")
@click.option("--max-error", type=float, help="Tolerance for each graph; 0.1 means 10%.")
@click.option("--max-cider-loss", default=1.0, show_default=True, help="Tolerance in points.")
@click.option("--overwrite", is_flag=True, help="Replace the bundle that is there.")
def command(model: str, out: Path, **options: Any) -> None:
    """Make a verified bundle from a built-in model or a checkpoint's folder."""
    from edgecap.converters import ExportOptions, export

    click.echo(export(model, out, ExportOptions(**options)).table())
