"""`edgecap caption`."""

import gc
import logging
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import click

from edgecap.captioner import Captioner
from edgecap.cli._options import region_options, with_captioner
from edgecap.errors import EdgecapError, printable
from edgecap.output import json_line, subtitles, timed_line
from edgecap.runtime.caption import PARTIAL_WARNING, Caption
from edgecap.runtime.media.folders import media_files

_logger = logging.getLogger(__name__)


@click.command("caption")
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@click.option("--timeline", is_flag=True, help="Caption each event, with its start and end.")
@click.option(
    "--format", "style", type=click.Choice(["text", "json", "srt", "vtt"]), default="text"
)
@click.option("--fps", type=float, help="The frame rate of files without timestamps.")
@click.option("--transcript", default="", help="What is said, for a model trained with it.")
@click.option(
    "--render",
    "out",
    metavar="OUT.mp4",
    type=click.Path(path_type=Path),
    help="Write the video with its timeline's boxes and captions on it.",
)
@region_options
@with_captioner
def command(
    captioner: Captioner,
    paths: tuple[Path, ...],
    timeline: bool,
    style: str,
    fps: float | None,
    transcript: str,
    out: Path | None,
    zones: dict[str, str],
    ignore: tuple[str, ...],
) -> None:
    """Caption videos, photos and folders of them.

    A file that cannot be read is reported, the rest are captioned, and the exit status is 1.
    """
    from edgecap.runtime.events.regions import Regions

    if not timeline and (out or zones or ignore):
        raise EdgecapError("--render, --zone and --ignore are for timelines; add --timeline")
    Regions.parse(zones, ignore)  # a mistake is told once, rather than for each file
    if timeline and transcript:
        raise EdgecapError("a transcript belongs to one clip; leave out --timeline")
    gc.freeze()  # spares the exit a search of every imported object, which outlasts a caption
    failures = 0

    def report(error: EdgecapError) -> None:
        nonlocal failures
        click.ClickException(str(error)).show()
        failures += 1

    files: list[Path] = []
    for path in paths:
        try:
            files += media_files(path)
        except EdgecapError as error:
            report(error)
    if style in ("srt", "vtt") and len(files) > 1:
        raise EdgecapError(f"subtitles are for one video, not {len(files)}; give one at a time")

    if out and len(files) > 1:
        raise EdgecapError(f"a rendering is of one video, not {len(files)}; give one at a time")

    def read(file: Path) -> Iterable[Caption]:
        if out:
            return _rendered(captioner, file, out, zones, ignore, fps)
        if timeline:
            return captioner.timeline(file, zones=zones, ignore=ignore, fps=fps)
        return [captioner.caption(file, transcript=transcript, fps=fps)]

    workers = 1 if timeline else min(captioner.model.threads, len(files))
    for file, result in zip(files, _ahead(read, files, workers), strict=True):
        try:
            captions = _warning_if_partial(result(), file)
            if style == "json":
                lines: Iterable[str] = (json_line(caption, str(file)) for caption in captions)
            elif style == "text":
                name = "" if [file] == list(paths) else f"{_shown(file)}: "
                lines = (name + (timed_line(c) if timeline else c.text) for c in captions)
            else:
                lines = subtitles(captions, style)
            for line in lines:
                click.echo(line)
        except EdgecapError as error:
            report(error)
    if failures:
        sys.exit(1)


def _rendered(
    captioner: Captioner,
    file: Path,
    out: Path,
    zones: dict[str, str],
    ignore: tuple[str, ...],
    fps: float | None,
) -> Iterator[Caption]:
    from edgecap.rendering import render

    with ExitStack() as stack:

        @cache
        def bar() -> Any:  # it appears below the captions, once they have all been printed
            return stack.enter_context(
                click.progressbar(length=100, label="rendering", file=sys.stderr)
            )

        def progress(share: float) -> None:
            bar().update(round(100 * share) - bar().pos)

        yield from render(captioner, file, out, zones, ignore, fps, progress)
        progress(1)


def _ahead(
    read: Callable[[Path], Iterable[Caption]], files: list[Path], workers: int
) -> Iterator[Callable[[], Iterable[Caption]]]:
    """Yield a function that gives each file's result, in order, while threads work on the next."""
    if workers < 2:
        yield from (partial(read, file) for file in files)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    started: deque[Future[Iterable[Caption]]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for file in files:
            started.append(pool.submit(read, file))
            if len(started) > workers:  # no more, so that Ctrl-C has little to wait for
                yield started.popleft().result
        yield from (future.result for future in started)


def _warning_if_partial(captions: Iterable[Caption], file: Path) -> Iterator[Caption]:
    for caption in captions:
        yield caption
        if caption.partial:
            _logger.warning("%s: %s", _shown(file), PARTIAL_WARNING)


def _shown(file: Path) -> str:
    return printable(click.format_filename(file))  # on one line, whatever it holds
