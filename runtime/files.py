"""Files of our own: where they are cached, their order, and writing them atomically."""

import errno
import fcntl
import glob
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from edgecap.errors import EdgecapError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def cache_folder() -> Path:
    """Return the folder for what can be made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "edgecap").expanduser()


def file_digest(path: Path) -> str:
    """Return a file's SHA-256, without holding the file in memory."""
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def natural_order(path: Path) -> list[str | int]:
    """Return a key that sorts 2.jpg before 10.jpg."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(path)))]


@contextmanager
def staged(target: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a path at which to build a file or folder, and move it to `target` on success.

    A reader sees the old content or the new, never a part. What a killed process left of its own
    attempt at `target` is cleared away.
    """
    target = target.resolve()
    scratch = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    draft = scratch / "new" / target.name
    _clear_abandoned(target)
    if not overwrite:
        _require_vacant(target)
    try:
        scratch.mkdir(parents=True)
    except OSError as error:
        raise EdgecapError(f"cannot write {target}: {error.strerror}") from error
    try:
        with _locked(scratch):
            draft.parent.mkdir()
            yield draft
            if not overwrite:
                _require_vacant(target)  # again, as the work may have taken hours
            if target.is_dir():
                if not draft.is_dir():
                    raise EdgecapError(f"{target} is a folder; give a file name")
                target.rename(scratch / "old")  # rename() cannot replace a folder that holds files
            draft.replace(target)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise EdgecapError(f"cannot write {target}: {error.strerror}; free some space") from error
    finally:
        _clear(scratch, target)


@contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """Yield whether we hold the folder's lock, which the system drops when its holder dies."""
    descriptor, held = os.open(folder, os.O_RDONLY), False
    try:
        with suppress(OSError):  # it is taken, or this file system has no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held = True
        yield held
    finally:
        os.close(descriptor)


def _clear_abandoned(target: Path) -> None:
    for scratch in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}"):
        with suppress(OSError):
            # Its owner makes "new" only once it holds the lock.
            if (scratch / "new").is_dir():
                with _locked(scratch) as abandoned:
                    if abandoned:
                        _clear(scratch, target)


def _clear(scratch: Path, target: Path) -> None:
    if (scratch / "old").exists() and not target.exists():  # interrupted between the renames
        (scratch / "old").rename(target)
    shutil.rmtree(scratch, ignore_errors=True)


def _require_vacant(target: Path) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise EdgecapError(f"{target} already exists; choose another name or allow overwriting")
