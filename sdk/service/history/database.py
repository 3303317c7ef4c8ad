"""The SQLite file: opening it, transactions, and what to do when the disk is full."""

import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from edgecap.errors import EdgecapError

VERSION = 1
FILE = "edgecap.sqlite"

_APPLICATION = int.from_bytes(b"ecap", "big")
_PAGE = 4096  # bytes
_PATIENCE = 20  # seconds to wait for another process's transaction
_LEAST_RESERVE = 400_000  # bytes, on a disk that is nearly full already
_NO_CAP = 2**30  # pages
_SETTINGS = """
    PRAGMA foreign_keys = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA secure_delete = FAST;  -- Debian's default would write zeros over each old picture
"""


class NoRoomError(EdgecapError):
    """The disk is full, or refuses writes."""


class Database:
    """A history's file, or for no folder its like in memory. Threads may share one.

    A transaction is on the disk when it ends, so neither a kill nor a power cut undoes it.
    """

    def __init__(self, folder: Path | None, create: bool = True) -> None:
        self.folder = folder
        self._lock, self._spent = threading.RLock(), False
        if folder and not create and not os.path.lexists(folder / FILE):
            raise EdgecapError(f"{folder}: no history here; make one with edgecap index or serve")
        if folder and create:
            _make_private(folder)
        try:
            self._open()
        except NoRoomError:  # even reading needs a little, for the journal's index
            self._reserve.unlink(missing_ok=True)
            self._open()

    def close(self) -> None:
        with self._lock:
            self._writer.close()
        if self._spent:  # the journal has just gone, and the next start will need its room
            with suppress(OSError), open(self._reserve, "ab", opener=_private) as file:
                for quarters in range(1, 5):  # as much as there is room for
                    os.posix_fallocate(file.fileno(), 0, _LEAST_RESERVE * quarters // 4)

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection within a transaction."""
        with self._lock, self._explained(), self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            yield self._writer

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection that sees one moment. On a disk, it holds up no writer."""
        with self._explained():
            if self.folder is None:
                with self._lock:
                    yield self._writer
            else:
                with closing(self._connect()) as reader:
                    reader.execute("BEGIN")
                    yield reader

    def pragma(self, text: str) -> Any:
        """Run a pragma to its end, and return its first value."""
        with self._lock, self._explained():
            rows = self._writer.execute(f"PRAGMA {text}").fetchall()
        return rows[0][0] if rows and rows[0] else None

    def shrink(self, by: int) -> None:
        """Give some unused bytes back to the disk."""
        with self._lock, self._explained():
            self._writer.executescript(f"PRAGMA incremental_vacuum({by // _PAGE + 1})")

    def reserve(self, size: int) -> bool:
        """Set bytes aside for a full disk, if there is room, and let the file grow again.

        The journal is kept smaller than that, so that it can always be moved into the file.
        """
        if self.folder is None:
            return True
        try:
            room = shutil.disk_usage(self.folder).free
            with open(self._reserve, "ab", opener=_private) as file:
                if room + file.tell() < 2 * size:
                    size = min(size, file.tell() or _LEAST_RESERVE)
                    if not file.tell() and room < 4 * size:
                        self.cap(0)  # what room there is must stay the journal's
                        return False
                if resized := file.tell() != size:
                    file.truncate(0)
                    os.posix_fallocate(file.fileno(), 0, size)
        except OSError:
            return False
        self.pragma(f"wal_autocheckpoint = {size // 2 // _PAGE}")
        self.pragma(f"journal_size_limit = {size}")
        if resized:  # that limit takes effect only once the journal has been emptied
            with suppress(NoRoomError):
                self.pragma("wal_checkpoint(PASSIVE)")
        self.cap(None)
        return True

    def release(self) -> None:
        """Spend the reserve on emptying the journal, whose blocks can then be written again."""
        if self.folder:
            self._spent = True
            with suppress(OSError):
                self._reserve.unlink()
            with suppress(NoRoomError):
                self.pragma("wal_checkpoint(RESTART)")

    def cap(self, more: int | None) -> None:
        """Let the file grow by only so many bytes, or for None without end."""
        pages = _NO_CAP if more is None else self.pragma("page_count") + more // _PAGE
        self.pragma(f"max_page_count = {pages}")

    @property
    def _reserve(self) -> Path:
        return Path(self.folder or "", f"{FILE}-reserve")

    def _open(self) -> None:
        with self._explained():
            self._writer = self._connect()
            try:
                self._prepare()
            except BaseException:
                self._writer.close()
                raise

    def _connect(self) -> sqlite3.Connection:
        target = (
            f"{(self.folder / FILE).absolute().as_uri()}?mode=rw" if self.folder else ":memory:"
        )
        connection = sqlite3.connect(
            target, timeout=_PATIENCE, isolation_level=None, check_same_thread=False, uri=True
        )
        connection.executescript(_SETTINGS)
        return connection

    def _prepare(self) -> None:
        if not self.pragma("schema_version"):  # nothing has been made in it
            schema = Path(__file__).with_name("schema.sql").read_text("utf-8")
            try:
                self._writer.executescript(
                    f"PRAGMA page_size = {_PAGE}; PRAGMA auto_vacuum = INCREMENTAL;"
                    f"BEGIN IMMEDIATE; {schema} PRAGMA application_id = {_APPLICATION};"
                    f"PRAGMA user_version = {VERSION}; COMMIT;"
                )
            except sqlite3.OperationalError as error:
                self._writer.rollback()
                if "already exists" not in str(error):  # or another process came first
                    raise
        if self.pragma("application_id") != _APPLICATION:
            raise EdgecapError(f"{self.folder}: {FILE} is not a history; choose another folder")
        if (version := self.pragma("user_version")) > VERSION:
            raise EdgecapError(f"{self.folder}: the history is version {version}; upgrade edgecap")
        self.pragma("journal_mode = WAL")
        self.pragma("synchronous = FULL")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            # Python 3.10's errors carry no code.
            if "disk is full" in str(error) or "disk I/O" in str(error):
                message = f"cannot write the history in {self.folder} ({error}); free some space"
                raise NoRoomError(message) from error
            damaged = type(error) is sqlite3.DatabaseError
            remedy = f"move {FILE} away to start anew" if damaged else "check the folder's rights"
            raise EdgecapError(f"{self.folder}: {error}; {remedy}") from error


def free_bytes(db: sqlite3.Connection) -> int:
    """Return how much of the file waits to be used again."""
    return _PAGE * int(db.execute("PRAGMA freelist_count").fetchone()[0])


def used_bytes(db: sqlite3.Connection) -> int:
    return _PAGE * int(db.execute("PRAGMA page_count").fetchone()[0]) - free_bytes(db)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _make_private(folder: Path) -> None:
    """Make the folder and the file, for their owner alone. SQLite's journal follows the file."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if not any(folder.iterdir()):  # one with other files in it is the user's to decide about
            with suppress(PermissionError):
                folder.chmod(0o700)
        with suppress(FileExistsError):
            (folder / FILE).touch(0o600, exist_ok=False)
        if (folder / FILE).stat().st_mode & 0o077:  # as after a copy
            with suppress(PermissionError):
                (folder / FILE).chmod(0o600)
    except OSError as error:
        message = f"cannot keep a history in {folder}: {error.strerror}; choose another folder"
        raise EdgecapError(message) from error
