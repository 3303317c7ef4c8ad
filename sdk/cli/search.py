"""`edgecap search`."""

from __future__ import annotations

import json
import logging
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgecap.builtin import SIGLIP, locate
from edgecap.errors import printable
from edgecap.output import clock

if TYPE_CHECKING:
    from edgecap.service.history.database import Database
    from edgecap.service.history.events import Filter

_logger = logging.getLogger(__name__)


@click.command("search")
@click.argument("text", nargs=-1)
@click.option("--history", required=True, type=click.Path(path_type=Path), help="Its folder.")
@click.option("--limit", default=10, show_default=True, type=click.IntRange(1, 1000))
@click.option("--format", "style", type=click.Choice(["text", "json"]), default="text")
@click.option("--camera", help="Only this camera's events.")
@click.option("--object", "label", help="Only those with this label, or a vehicle or an animal.")
@click.option("--since", metavar="TIME", help="Such as 2027-01-31, 2027-01-31T18:30, 2h or 7d.")
@click.option("--until", metavar="TIME")
@click.option("--model", default=SIGLIP, help="A folder made by `edgecap pull siglip --out`.")
def command(
    text: tuple[str, ...],
    history: Path,
    limit: int,
    style: str,
    camera: str | None,
    label: str | None,
    since: str | None,
    until: str | None,
    model: str,
) -> None:
    """Find events in a history, best first; without TEXT, newest first."""
    from edgecap.service.history.database import Database
    from edgecap.service.history.events import Filter
    from edgecap.service.history.search import Meaning, search

    if model != SIGLIP:
        locate(model, "")
    wanted, meaning = Filter.parse(camera, label, since, until), Meaning(model, 1)
    with closing(Database(history, create=False)) as database:
        if not (found := search(database, " ".join(text), meaning, wanted, limit)):
            _logger.info("nothing matches%s", _slip(database, wanted))
    for event in found:
        del event["picture"]  # an address on the server
        click.echo(json.dumps(event) if style == "json" else _line(event))
    if text and not meaning.available:
        _logger.info("searched by words alone; to search by meaning, `edgecap pull %s`", SIGLIP)


def _slip(database: Database, wanted: Filter) -> str:
    """Point out a filter that no event could pass, if there is one."""
    from edgecap.service.history.events import cameras_and_labels
    from edgecap.service.settings import nearest

    if wanted.camera or wanted.label:
        with database.reading() as db:
            cameras, labels = cameras_and_labels(db)
        for option, given, known in [
            ("camera", wanted.camera, cameras),
            ("object", wanted.label, labels),
        ]:
            if given and given not in known:
                return printable(f": no event has the {option} {given!r}; {nearest(given, known)}")
    return ""


def _line(event: dict[str, Any]) -> str:
    if "camera" in event:
        return printable(
            f"{event['camera']}: {event['time'][:19].replace('T', ' ')}  {event['text']}"
        )
    span = f"{clock(event['start'])} - {clock(event['end'])}  " if event["end"] else ""
    return printable(f"{event['source']}: {span}{event['text']}")
