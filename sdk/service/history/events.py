"""Events going into the history, and coming out of it."""

import base64
import json
import re
import sqlite3
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Floats
from edgecap.runtime.media.pictures import from_jpeg, preview, to_jpeg
from edgecap.runtime.model.subjects import PERSON, PLAIN_WORDS, family
from edgecap.service.history.vectors import pack

Fields = dict[str, Any]  # an event's JSON form

STILL_WIDTH = 800  # pixels
# Captions keep to plain words, and a label is singular.
OTHER_NAMES = {
    **{word: PERSON for word, plain in PLAIN_WORDS.items() if plain},
    **dict.fromkeys(["people", "someone", "somebody", "anyone"], PERSON),
    **dict.fromkeys(["parcel", "parcels"], "package"),
}

_SHRINKING = threading.Lock()  # it takes 7 MB at 720p, and cameras may all have an event at once
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class Entry:
    """An event that is ready to be stored."""

    fields: Fields  # with a "time"
    jpeg: bytes | None
    embedding: Floats | None
    tower: str


@dataclass(frozen=True)
class Filter:
    """Which events are wanted."""

    camera: str | None = None
    label: str | None = None  # or a family of them
    since: float | None = None  # seconds since 1970
    until: float | None = None  # not included

    @classmethod
    def parse(
        cls, camera: str | None, label: str | None, since: str | None, until: str | None
    ) -> "Filter":
        """Read what a user has typed. A day given as `until` is included."""
        return cls(
            camera or None,
            label_named(label) if label else None,
            _moment(since, "since") if since else None,
            _moment(until, "until") if until else None,
        )

    def sql(self) -> tuple[str, list[object]]:
        """Return a condition on the table of events, and its parameters."""
        tests = {
            "camera = ?": self.camera,
            "instr(labels, ',' || ? || ',')": self.label,
            "time >= ?": self.since,
            "time < ?": self.until,
        }
        given = {test: value for test, value in tests.items() if value is not None}
        return " AND ".join(given) or "1", [*given.values()]


def label_named(word: str) -> str:
    """Return the label that someone means by a word."""
    word = word.strip().lower()
    return OTHER_NAMES.get(word, word)


def still(jpeg: bytes | None, width: int = STILL_WIDTH) -> bytes | None:
    """Return a caption's picture, made no wider than `width`."""
    with _SHRINKING:
        if jpeg is None or (pixels := from_jpeg(jpeg)).shape[1] <= width:
            return jpeg
        return to_jpeg(preview(pixels, width))


def data_url(jpeg: bytes | None) -> str | None:
    return None if jpeg is None else f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def iso(seconds: float) -> str:
    """Return a moment in ISO 8601, with the local offset."""
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="milliseconds")


def insert(db: sqlite3.Connection, entry: Entry, file: int | None = None) -> int:
    """Store an event of a camera, or of an indexed file, and return its id."""
    fields, (embedding, sketch) = entry.fields, pack(entry.embedding)
    seen = [each["label"] for each in fields["objects"]]
    labels = dict.fromkeys([*seen, *map(family, seen)])
    camera, moment = fields.get("camera"), datetime.fromisoformat(fields["time"]).timestamp()
    names = *fields.get("zones", ()), *fields.get("alerts", ()), camera or ""
    words = " ".join([fields["text"], *labels, *names])
    row = moment, camera, file, f",{','.join(labels)},", sketch
    event = db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
    assert event is not None
    details = event, words, json.dumps(fields, separators=(",", ":")), entry.tower, embedding
    db.execute("INSERT INTO details VALUES (?, ?, ?, ?, ?)", details)
    if entry.jpeg:
        db.execute("INSERT INTO pictures VALUES (?, ?)", (event, entry.jpeg))
    return event


def read(db: sqlite3.Connection, ids: Iterable[int]) -> list[Fields]:
    """Return those of some events that there are, in the same order."""
    query = "SELECT id, fields, id IN (SELECT id FROM pictures) FROM details WHERE id = ?"
    return [
        {"id": event, **json.loads(fields), "picture": f"/events/{event}.jpg" if shown else None}
        for wanted in ids
        for event, fields, shown in db.execute(query, [wanted])
    ]


def newest(db: sqlite3.Connection, wanted: Filter, limit: int, offset: int = 0) -> list[Fields]:
    where, values = wanted.sql()
    query = f"SELECT id FROM events WHERE {where} ORDER BY time DESC, id DESC LIMIT ? OFFSET ?"
    return read(db, [event for (event,) in db.execute(query, [*values, limit, offset])])


def cameras_and_labels(db: sqlite3.Connection) -> tuple[list[str], list[str]]:
    """Return those that any event has."""
    rows = db.execute("SELECT DISTINCT camera, labels FROM events").fetchall()
    cameras = {camera for camera, _ in rows if camera}
    return sorted(cameras), sorted({each for _, row in rows for each in row.split(",") if each})


def picture(db: sqlite3.Connection, event: int) -> bytes | None:
    row = db.execute("SELECT jpeg FROM pictures WHERE id = ?", [event]).fetchone()
    return row[0] if row else None


def _moment(text: str, name: str) -> float:
    text = text.strip()
    if ago := re.fullmatch(r"(\d{1,9})([smhd])", text):
        return time.time() - int(ago[1]) * _SECONDS[ago[2]]
    if re.fullmatch(r"\d{9,10}(\.\d+)?", text):
        return float(text)
    # An address turns an unescaped + into a space, and Python 3.10 does not know Z.
    spelt = re.sub(r"(:[\d.]+) (\d\d:\d\d)\Z", r"\1+\2", re.sub(r"[zZ]\Z", "+00:00", text))
    with suppress(ValueError, OverflowError, OSError):
        whole_day = name == "until" and len(spelt) <= len("2027-01-31")
        return (datetime.fromisoformat(spelt) + timedelta(days=whole_day)).timestamp()
    raise EdgecapError(
        f"{name}: give a time such as 2027-01-31 or 2027-01-31T18:30, or an age such as 2h or 7d;"
        f" not {text!r:.40}"
    )
