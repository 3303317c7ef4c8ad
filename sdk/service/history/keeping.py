"""The history as a running service writes it: within its limits, and through a full disk."""

import fcntl
import json
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from edgecap.errors import EdgecapError
from edgecap.service.history import events, outages
from edgecap.service.history.database import FILE, Database, NoRoomError, free_bytes, used_bytes
from edgecap.service.history.events import Entry

_Result = TypeVar("_Result")

KEEP_DAYS, KEEP_MB = 30.0, 2000.0
MEMORY_MB = 16.0  # the limit of a history that has no folder
PULSE_SECONDS = 300  # how closely the time of a kill or a power cut is known

_SPARE = 4_000_000  # bytes: each for the reserve, the journal, and pages that wait for reuse
_BATCH = 200  # events deleted in one transaction
_ATTEMPTS = 6
_SACRIFICE = 2  # pictures given up at each attempt
_LARGEST_EVENT = 400_000  # bytes, with its still
_GROWTH = 32_768  # bytes at each attempt, once there are no pictures left to give up
_CRAMPED = (
    "the disk is full, so the oldest pictures are making room for new events; free some space"
)

_logger = logging.getLogger(__name__)


class Keeper:
    """One service's hold on a history. Its limits are for cameras' events, not indexed files.

    A limit that is None stays as it last was, so that serving a history without its configuration
    file deletes nothing that the file would keep.
    """

    def __init__(self, folder: Path | None, days: float | None, megabytes: float | None) -> None:
        self.warning: str | None = None
        self.database = Database(folder)
        self._claim: int | None = None  # a locked file, whose time says when we were last running
        try:
            self.stopped = self._take(folder) if folder else None  # when the last run ended
            self._set_limits(days, megabytes)
            self.database.reserve(self._spare)
        except BaseException:
            self.database.close()
            raise

    def close(self) -> None:
        self._pulse(0)
        self.database.close()
        if self._claim is not None:
            os.close(self._claim)

    def add(self, entry: Entry, alerts: Iterable[tuple[str, str]], visits: object) -> int:
        """Store together a camera's event, the (rule, channel) of its alerts, and its visits."""

        def store(db: sqlite3.Connection) -> int:
            event = events.insert(db, entry)
            db.executemany("INSERT INTO outbox VALUES (?, ?, ?)", [(event, *a) for a in alerts])
            state = entry.fields["camera"], json.dumps(visits)
            db.execute("REPLACE INTO visits VALUES (?, ?)", state)
            self._trim(db, event)
            return event

        return self.write(store)

    def visits(self) -> dict[str, Any]:
        """Return what `add` was last given for each camera."""
        with self.database.reading() as db:
            return {
                camera: json.loads(state) for camera, state in db.execute("SELECT * FROM visits")
            }

    def write(self, work: Callable[[sqlite3.Connection], _Result]) -> _Result:
        """Do a transaction. On a full disk, the oldest pictures make room for it."""
        for _ in range(_ATTEMPTS):
            with suppress(NoRoomError), self.database.writing() as db:
                return work(db)
            self._make_room()
        with self.database.writing() as db:
            return work(db)

    def tidy(self) -> bool:
        """Delete some of what is beyond the limits, and return whether there may be more."""
        self._pulse(PULSE_SECONDS)
        if self.database.reserve(self._spare):
            self.warning = None
        if self.write(self._expire) or self.write(self._trim):
            return True
        with self.database.reading() as db:
            used, free = used_bytes(db), free_bytes(db)
        # Free pages are soon filled again, and giving them back means moving others.
        if self.warning or free <= max(self._spare, min(used / 4, self._budget - used)):
            return False
        self.database.shrink(self._spare)
        return True

    def summary(self) -> dict[str, object]:
        """Return the limits, and how much is kept."""
        with self.database.reading() as db:
            files, indexed = db.execute("SELECT count(), total(bytes) FROM files").fetchone()
            used = used_bytes(db)
        return {
            "on_disk": self.database.folder is not None,
            "keep_days": self.days,
            "keep_mb": self.megabytes,
            "used_mb": round(max(used - indexed, 0) / 1e6, 1),
            "indexed_files": files,
            "indexed_mb": round(indexed / 1e6, 1),
        }

    def _set_limits(self, days: float | None, megabytes: float | None) -> None:
        with self.database.reading() as db:
            last = db.execute("SELECT days, megabytes FROM limits").fetchone()
        last_days, last_megabytes = last or (KEEP_DAYS, KEEP_MB)
        self.days, self.megabytes = days or last_days, megabytes or last_megabytes
        if self.database.folder is None:
            self.megabytes = min(self.megabytes, MEMORY_MB)
        self._spare = min(_SPARE, int(self.megabytes * 1e6 / 10))
        self._budget = self.megabytes * 1e6 - 3 * self._spare
        if (limits := (self.days, self.megabytes)) != last:
            with suppress(NoRoomError):  # which must not keep the cameras from starting
                self.write(lambda db: db.execute("REPLACE INTO limits VALUES (1, ?, ?)", limits))

    def _take(self, folder: Path) -> float | None:
        """Keep other services out, as they would send the same alerts."""
        path = folder / f"{FILE}-serving"
        try:
            stopped = path.stat().st_mtime if path.exists() else None
            self._claim = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if self._claim is not None:
                os.close(self._claim)
            taken = isinstance(error, BlockingIOError)
            cause = "another edgecap serve is using it" if taken else error.strerror
            raise EdgecapError(f"{folder}: {cause}; choose another --history") from error
        self._pulse(0)
        if stopped is None:
            return None
        with self.database.reading() as db:
            return max(stopped, outages.last_sign_of_life(db))

    def _pulse(self, interval: float) -> None:
        with suppress(OSError):
            if self._claim and abs(time.time() - os.stat(self._claim).st_mtime) >= interval:  # noqa: PTH116
                os.utime(self._claim)

    def _expire(self, db: sqlite3.Connection) -> bool:
        oldest = time.time() - self.days * 86400
        db.execute("DELETE FROM outages WHERE ended < ?", [oldest])
        old = f"SELECT id FROM events WHERE time < ? AND +file IS NULL LIMIT {_BATCH}"
        return db.execute(f"DELETE FROM events WHERE id IN ({old})", [oldest]).rowcount == _BATCH

    def _trim(self, db: sqlite3.Connection, newest: int = 2**62) -> bool:
        if used_bytes(db) <= self._budget:
            return False
        budget = self._budget + db.execute("SELECT total(bytes) FROM files").fetchone()[0]
        oldest = "SELECT min(id) FROM events WHERE file IS NULL"
        for _ in range(_BATCH):
            delete = f"DELETE FROM events WHERE id = ({oldest}) AND id < ?"
            if used_bytes(db) <= budget or not db.execute(delete, [newest]).rowcount:
                return False
        return True

    def _make_room(self) -> None:
        if not self.warning:
            self.warning = _CRAMPED
            _logger.warning("%s", _CRAMPED)
        self.database.release()
        self.database.cap(None)
        oldest = "SELECT id FROM pictures JOIN events USING (id) WHERE file IS NULL ORDER BY id"
        with self.database.writing() as db:
            delete = f"DELETE FROM pictures WHERE id IN ({oldest} LIMIT {_SACRIFICE})"
            # With room in the file it is the journal that has none, which no picture can help.
            has_room = free_bytes(db) > _LARGEST_EVENT or db.execute(delete).rowcount
        # Growth would succeed in the journal, and then find no room to move into the file.
        self.database.cap(0 if has_room else _GROWTH)
