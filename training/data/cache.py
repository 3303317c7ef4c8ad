"""Arrays computed from samples, kept on disk so that an interrupted job repeats no work."""

import hashlib
import io
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array
from edgecap.training.data.samples import Sample

Key = Sample | bytes  # bytes stand for themselves, as a picture's pixels do


class ArrayCache:
    """One SQLite file of arrays made in one way. A sample whose files change is a new sample."""

    def __init__(self, folder: Path, kind: str) -> None:
        self._path = folder.expanduser() / f"{kind}.sqlite"
        with self._explained():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._path, timeout=600, isolation_level=None)
            self._database.executescript(
                """PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
                CREATE TABLE IF NOT EXISTS arrays (key TEXT PRIMARY KEY, npy BLOB)"""
            )

    def __contains__(self, sample: Key) -> bool:
        query = "SELECT 1 FROM arrays WHERE key = ?"
        with self._explained():
            return self._database.execute(query, [_key(sample)]).fetchone() is not None

    def __getitem__(self, sample: Sample) -> Array:
        if (array := self.get(sample)) is None:
            raise EdgecapError(f"{sample.files[0]} changed during the run; start it again")
        return array

    def get(self, sample: Key) -> Array | None:
        """Return the array stored for `sample`, if there is one."""
        query = "SELECT npy FROM arrays WHERE key = ?"
        with self._explained():
            row = self._database.execute(query, [_key(sample)]).fetchone()
        return np.load(io.BytesIO(row[0])) if row else None

    def put(self, sample: Key, array: Array) -> None:
        """Store `array` for `sample`."""
        npy = io.BytesIO()
        np.save(npy, array)
        query = "INSERT OR REPLACE INTO arrays VALUES (?, ?)"
        with self._explained():
            self._database.execute(query, [_key(sample), npy.getbuffer()])

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.DatabaseError) as error:
            raise EdgecapError(
                f"cannot use the cache {self._path} ({error}); delete it, or set cache elsewhere"
            ) from error


def _key(sample: Key) -> str:
    if isinstance(sample, bytes):
        return hashlib.sha256(sample).hexdigest()
    looks = b"grey" * sample.grey + b"degraded" * sample.degraded
    digest = hashlib.sha256(repr(sample.span).encode() + looks)
    for path in sample.files:
        try:
            status = path.stat()
        except OSError:
            facts: tuple[object, ...] = (str(path),)  # reading it will say what is wrong
        else:
            facts = (str(path.resolve()), status.st_size, status.st_mtime_ns)
        digest.update(repr(facts).encode())
    return digest.hexdigest()
