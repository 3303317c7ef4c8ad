"""`edgecap caption`."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from edgecap.captioner import Captioner
from edgecap.cli._options import with_captioner
from edgecap.errors import EdgecapError
from edgecap.runtime.folders import media_files


@click.command("caption")
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@click.option("--format", "style", type=click.Choice(["text", "json"]), default="text")
@click.option("--transcript", default="", help="What is said, for a model trained with it.")
@with_captioner
def command(captioner: Captioner, paths: tuple[Path, ...], style: str, transcript: str) -> None:
    """Caption videos, photos and folders of them.

    A file that cannot be read is reported, the rest are captioned, and the exit status is 1.
    """
    failures: list[EdgecapError] = []

    @contextmanager
    def reporting() -> Iterator[None]:
        try:
            yield
        except EdgecapError as error:
            click.ClickException(str(error)).show()
            failures.append(error)

    files: list[Path] = []
    for path in paths:
        with reporting():
            files += media_files(path)
    for file in files:
        with reporting():
            caption = captioner.caption(file, transcript=transcript)
            if style == "json":
                fields = {
                    "source": str(file),
                    "start": round(caption.start, 3),
                    "end": round(caption.end, 3),
                    "text": caption.text,
                    "confidence": round(caption.confidence, 3),
                }
                click.echo(json.dumps(fields))
            elif [file] == list(paths):
                click.echo(caption.text)
            else:
                click.echo(f"{click.format_filename(file)}: {caption.text}")
    if failures:
        sys.exit(1)
