"""`edgecap index`."""

import logging
import sys
from contextlib import closing
from pathlib import Path

import click

from edgecap.captioner import Captioner
from edgecap.cli._options import with_captioner
from edgecap.errors import EdgecapError, printable
from edgecap.output import clock
from edgecap.runtime.caption import PARTIAL_WARNING
from edgecap.runtime.media.folders import media_files

_logger = logging.getLogger(__name__)


@click.command("index")
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@click.option("--history", required=True, type=click.Path(path_type=Path), help="Its folder.")
@click.option("--timeline", is_flag=True, help="Add each event of a video, not one for all of it.")
@click.option("--forget-missing", is_flag=True, help="Drop files that have gone from PATHS.")
@with_captioner
def command(
    captioner: Captioner,
    paths: tuple[Path, ...],
    history: Path,
    timeline: bool,
    forget_missing: bool,
) -> None:
    """Add videos, photos and folders of them to a history, for search.

    It skips what it has, so it can be stopped and run again. A file that cannot be read is
    reported, the rest are added, and the exit status is 1.
    """
    from edgecap.service.history.database import Database, NoRoomError
    from edgecap.service.history.indexing import Indexer

    added = skipped = failed = forgotten = 0

    def report(error: EdgecapError) -> None:
        nonlocal failed
        click.ClickException(str(error)).show()
        failed += 1

    with closing(Database(history)) as database:
        indexer, files = Indexer(database, captioner, timeline), list[Path]()
        for path in paths:
            try:
                files += media_files(path)
                if forget_missing and path.is_dir():  # a disk that is not mounted looks empty
                    forgotten += indexer.forget_missing(path)
            except EdgecapError as error:
                report(error)
        for number, file in enumerate(files, 1):
            try:
                if indexer.has(file):
                    skipped += 1
                    continue
                name = printable(click.format_filename(file))
                for caption in indexer.add(file):
                    place = f"{clock(caption.start)}  " if timeline else ""
                    _logger.info("%d/%d %s: %s%s", number, len(files), name, place, caption.text)
                    if caption.partial:
                        _logger.warning("%s: %s", name, PARTIAL_WARNING)
                added += 1
            except NoRoomError:
                raise
            except EdgecapError as error:
                report(error)
    gone = f", forgot {forgotten}" if forget_missing else ""
    _logger.info("added %d, skipped %d already there, failed %d%s", added, skipped, failed, gone)
    if failed:
        sys.exit(1)
