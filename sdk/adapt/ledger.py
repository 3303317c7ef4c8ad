"""What has been scanned, chosen and labelled. Users edit the manifest; this file is ours."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

from edgecap.adapt.footage import Moment
from edgecap.errors import EdgecapError

LEDGER = "progress.sqlite"

_MOMENT = "fingerprint, file, time, part, stretch, thumbnail"
_SCHEMA = f"""
PRAGMA locking_mode = EXCLUSIVE;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS moments ({_MOMENT});
CREATE TABLE IF NOT EXISTS chosen ({_MOMENT}, picture UNIQUE, label, teacher, listed DEFAULT 0);
COMMIT;
"""


@dataclass(frozen=True)
class Entry:
    """A chosen moment."""

    moment: Moment
    picture: str  # a JPEG file below the output folder
    label: str | None  # as the teacher wrote it; None until asked, and empty if it had no answer
    teacher: str | None
    listed: bool  # it has been put in the manifest, so if it is not there the user removed it


class Ledger:
    """Each change is one transaction, so a kill at any point loses only the work in hand."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def moments(self) -> list[Moment]:
        """Return every moment scanned so far."""
        return [Moment(*row) for row in self._database.execute("SELECT * FROM moments")]

    def entries(self) -> list[Entry]:
        """Return the chosen moments, in the order of the footage."""
        rows = self._database.execute("SELECT * FROM chosen ORDER BY rowid")
        return [Entry(Moment(*row[:6]), *row[6:]) for row in rows]

    def add_moments(self, moments: Iterable[Moment]) -> None:
        """Keep a scan. A moment's part is settled here, and more footage never changes it."""
        self._write("INSERT INTO moments VALUES (?, ?, ?, ?, ?, ?)", map(astuple, moments))

    def add_pictures(self, pictures: Iterable[tuple[Moment, str]]) -> None:
        """Keep chosen moments, each with its picture's name."""
        rows = ((*astuple(moment), picture) for moment, picture in pictures)
        self._write(f"INSERT INTO chosen ({_MOMENT}, picture) VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def add_labels(self, labels: Iterable[tuple[Entry, str]], teacher: str) -> None:
        """Keep what the teacher said."""
        rows = ((label, teacher, entry.picture) for entry, label in labels)
        self._write("UPDATE chosen SET label = ?, teacher = ? WHERE picture = ?", rows)

    def mark_listed(self) -> None:
        """Record that every label has reached the manifest."""
        self._write("UPDATE chosen SET listed = 1 WHERE label IS NOT NULL", [()])

    def _write(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self._database:
            self._database.executemany(statement, rows)


@contextmanager
def open_ledger(out: Path) -> Iterator[Ledger]:
    """Claim `out`, which must be new, empty or ours, until the block ends."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        if not (out / LEDGER).exists() and any(out.glob("[!.]*")):
            raise EdgecapError(f"{out} holds other files; give a new or empty folder")
    except OSError as error:
        raise EdgecapError(f"cannot write {out}: {error.strerror}") from error
    try:
        with closing(sqlite3.connect(out / LEDGER, timeout=0)) as database:
            database.executescript(_SCHEMA)
            yield Ledger(database)
    except sqlite3.Error as error:
        if "locked" in str(error):
            raise EdgecapError(f"another adapt is using {out}; wait for it to end") from error
        raise EdgecapError(f"cannot use {out / LEDGER}: {error}") from error
