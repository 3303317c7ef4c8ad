"""`edgecap pull`."""

from pathlib import Path

import click

from edgecap.builtin import SIGLIP
from edgecap.store import pull


@click.command("pull")
@click.argument("model", type=click.Choice([SIGLIP]))
@click.option("--out", type=Path, help="Make it in this folder, to copy to an offline board.")
@click.option("--weights", type=Path, help="A folder of SigLIP's files, instead of downloading.")
def command(model: str, out: Path | None, weights: Path | None) -> None:
    """Download and convert a model ahead of time, and print its folder."""
    click.echo(pull(out, weights))
