"""Recordings and photos, added to a history one file at a time."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from importlib import import_module
from pathlib import Path

import av

from edgecap.captioner import Captioner
from edgecap.errors import EdgecapError
from edgecap.output import fields
from edgecap.runtime.arrays import Pixels
from edgecap.runtime.caption import Caption
from edgecap.runtime.media.containers import MAX_PIXELS, open_media
from edgecap.runtime.media.pictures import preview, to_jpeg
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.media.video import sample_clip
from edgecap.runtime.timing import StageTimer
from edgecap.service.history.database import Database, used_bytes
from edgecap.service.history.events import STILL_WIDTH, Entry, insert, iso, still
from edgecap.service.history.vectors import tower_of

_EXIF, _TAKEN, _OFFSET = 0x8769, 0x9003, 0x9011


class Indexer:
    """Adds files with one model, as whole clips or as timelines."""

    def __init__(self, database: Database, captioner: Captioner, timeline: bool) -> None:
        self._database, self._captioner, self._timeline = database, captioner, timeline
        # A power cut may then undo the last few files, which the next run reads again.
        database.pragma("synchronous = NORMAL")

    def has(self, file: Path) -> bool:
        """Say whether the file is in the history, unchanged and read in the same way."""
        with self._database.reading() as db:
            query = "SELECT 1 FROM files WHERE path = ? AND stamp = ?"
            return bool(db.execute(query, (_key(file), self._stamp(file))).fetchone())

    def add(self, file: Path) -> Iterator[Caption]:
        """Yield each of a file's captions once it is stored. They replace any earlier ones."""
        stamp, path, row, began = self._stamp(file), _key(file), None, 0.0
        for caption in self._captions(file):
            began = began or _recorded(file)
            facts = fields(caption, str(file.absolute())) | {"time": iso(began + caption.start)}
            entry = Entry(facts, caption.jpeg, caption.embedding, tower_of(self._captioner))
            with self._database.writing() as db:
                if row is None:
                    db.execute("DELETE FROM files WHERE path = ?", [path])
                    row = db.execute("INSERT INTO files (path) VALUES (?)", [path]).lastrowid
                before = used_bytes(db)
                insert(db, entry, row)
                taken = used_bytes(db) - before
                db.execute("UPDATE files SET bytes = bytes + ? WHERE id = ?", (taken, row))
            yield caption
        with self._database.writing() as db:
            db.execute("UPDATE files SET stamp = ? WHERE id = ?", (stamp, row))

    def forget_missing(self, path: Path) -> int:
        """Remove the files at or below `path` that no longer exist, and return their number."""
        root = path.resolve()
        with self._database.reading() as db:
            known = (Path(os.fsdecode(name)) for (name,) in db.execute("SELECT path FROM files"))
            gone = [f for f in known if f.is_relative_to(root) and not os.path.lexists(f)]
        for file in gone:
            with self._database.writing() as db:
                db.execute("DELETE FROM files WHERE path = ?", [os.fsencode(file)])
        return len(gone)

    def _stamp(self, file: Path) -> str:
        try:
            status = file.stat()
        except OSError as error:
            raise EdgecapError(f"{file}: {error.strerror}") from error
        model = Path(self._captioner.model.name).name
        return ascii((status.st_size, status.st_mtime_ns, model, self._timeline))

    def _captions(self, file: Path) -> Iterator[Caption]:
        if self._timeline:
            for caption in self._captioner.timeline(file):
                yield replace(caption, jpeg=still(caption.jpeg))
            return
        caption = self._captioner.caption(file)
        # The middle may be black where the frames that were described are not.
        seen = caption.frame_times[len(caption.frame_times) // 2]
        span = (seen, seen + 0.5) if seen < caption.end else None
        (frame,) = sample_clip(file, 1, _Unsquashed(STILL_WIDTH), StageTimer(), span).frames
        yield replace(caption, jpeg=to_jpeg(frame.pixels))


class _Unsquashed(Resizer):
    def from_frame(self, frame: av.VideoFrame) -> Pixels:
        return preview(frame, self.size)


def _key(file: Path) -> bytes:
    return os.fsencode(os.path.realpath(file))


def _recorded(file: Path) -> float:
    """Return when a file's first picture was taken, as it says itself, or by its last change."""
    from PIL import Image

    if file.suffix.lower() in (".heic", ".heif", ".hif"):
        with suppress(ImportError):  # 32-bit Arm has another build
            import_module("pillow_heif").register_heif_opener()
    length = 0.0
    with suppress(Exception), Image.open(file) as photo:  # Exif can be broken in any way
        tags = photo.getexif().get_ifd(_EXIF)
        day = tags[_TAKEN].replace(":", "-", 2).strip("\0 ")
        return _plausible(day + tags.get(_OFFSET, "").strip("\0: "))
    with suppress(EdgecapError, KeyError, ValueError), open_media(file, MAX_PIXELS) as media:
        length = min(max(media.container.duration or 0, 0) / av.time_base, 86400)
        return _plausible(media.container.metadata["creation_time"].replace("Z", "+00:00"))
    return max(file.stat().st_mtime - length, 1.0)


def _plausible(text: str) -> float:
    moment = datetime.fromisoformat(text)
    if not 1970 < moment.year < 3000:  # a recorder without a clock says 1970
        raise ValueError(text)
    return moment.timestamp()
