"""Moments of the footage, each set aside for training or for judging before any is labelled."""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import av
import numpy as np
from PIL import Image
from tqdm import tqdm

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array, Pixels
from edgecap.runtime.events.blank import Thumbnail
from edgecap.runtime.media.containers import MAX_PIXELS, open_media
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.media.video import FrameReader, sample_clip
from edgecap.runtime.sampling import spread
from edgecap.runtime.timing import StageTimer

logger = logging.getLogger(__name__)

Part = Literal["train", "held-out"]

PICTURE_SIDE = 768  # pixels; the longer side of what the teacher sees
GAP_SECONDS = 2.0  # the least time between a held-out moment and a training one
LONG_SECONDS = 15  # a shorter video is too short to cut, and is held out whole or not at all

_MOMENTS = 12_000  # looked at in one scan, however long the footage
_SHORTEST_INTERVAL = 0.25  # seconds
_SCAN_SIDE = 160  # as the blank-picture check expects
_THUMBNAIL_SIDE = 32
_CYCLE_SECONDS, _MOST_CYCLES = 30, 8
_PHOTOS_A_CYCLE = 18
_CLIPS_A_CYCLE = 4


@dataclass(frozen=True)
class Moment:
    """One frame that could be labelled."""

    fingerprint: str  # of its file
    file: str  # the name below the footage folder
    time: float  # seconds
    part: Part
    stretch: str  # moments that share one are not independent evidence
    thumbnail: bytes  # 32 x 32 RGB


def fingerprints(files: Iterable[Path]) -> dict[str, Path]:
    """Identify files by their size and ends, so that a moved or copied one counts once."""
    found: dict[str, Path] = {}
    for file in files:
        try:
            with file.open("rb") as stream:
                head, size = stream.read(2**16), file.stat().st_size
                stream.seek(max(0, size - 2**16))
                digest = hashlib.sha256(b"%d" % size + head + stream.read())
            found.setdefault(digest.hexdigest()[:16], file)
        except OSError as error:
            logger.warning("skipped %s: %s", file, error.strerror)
    return found


def scan(files: Mapping[str, Path], root: Path) -> Iterator[Moment]:
    """Yield moments spread evenly over `files`. Blank frames and unreadable files are skipped."""
    resizer, keys = Resizer(_SCAN_SIDE), list(files)
    lengths: dict[str, float] = {}
    for index in tqdm(spread(len(keys), _MOMENTS), "opening", unit="file", delay=2):
        try:
            lengths[keys[index]] = sample_clip(files[keys[index]], 1, resizer, StageTimer()).end
        except EdgecapError as error:
            logger.warning("skipped %s", error)
    total = sum(lengths.values())
    interval = max(_SHORTEST_INTERVAL, total / _MOMENTS)
    earlier: Counter[bool] = Counter()  # photos, and short videos
    expected = sum(max(1, math.ceil(length / interval)) for length in lengths.values())
    with tqdm(desc="scanning", total=expected, unit="frame", delay=2, mininterval=1) as bar:
        for key, length in lengths.items():
            name = str(files[key].relative_to(root)).encode(errors="replace").decode()
            number = earlier[length == 0]
            earlier[length == 0] += length < LONG_SECONDS
            try:
                for frame in FrameReader(files[key], interval, resizer, StageTimer()):
                    bar.update()
                    part, cycle = assign(frame.time, length, number)
                    if part and not Thumbnail(frame.pixels).blank():
                        small = Image.fromarray(frame.pixels).reduce(_SCAN_SIDE // _THUMBNAIL_SIDE)
                        stretch = f"{key if length else 'photos'} {cycle}"
                        yield Moment(key, name, frame.time, part, stretch, small.tobytes())
            except EdgecapError as error:
                logger.warning("skipped the rest of %s", error)


def assign(time: float, length: float, number: int) -> tuple[Part | None, int]:
    """Return a moment's part, or None in the gap between the parts, and its cycle of the two.

    `length` is the file's, 0 for a photo. `number` counts photos, or short videos, in name order.
    Gaps close both ends of what is held out, because a recorder's next file carries straight on.
    """
    if length == 0:  # a time-lapse or a burst is a video too
        return _in_cycle(number, _PHOTOS_A_CYCLE, gap=1)
    if length >= LONG_SECONDS:
        period = length / min(max(1, length // _CYCLE_SECONDS), _MOST_CYCLES)
        return _in_cycle(time, period, gap=max(GAP_SECONDS, period / 30))
    if number % _CLIPS_A_CYCLE < _CLIPS_A_CYCLE - 1:
        return "train", 0
    gap = min(GAP_SECONDS, length / 3)
    return "held-out" if gap <= time <= length - gap else None, 0


def _in_cycle(position: float, period: float, gap: float) -> tuple[Part | None, int]:
    """Train on the first two thirds of each period, and judge on the rest."""
    cycle, phase = divmod(position, period)
    if phase < period * 2 / 3:
        return "train", int(cycle)
    return "held-out" if period * 2 / 3 + gap <= phase < period - gap else None, int(cycle)


def read_picture(file: Path, time: float) -> Pixels:
    """Return the frame at `time` as a player shows it, no larger than the teacher needs."""
    with open_media(file, MAX_PIXELS) as media:
        resizer = _TrueShape(float(media.stream.sample_aspect_ratio or 1))
    clip = sample_clip(file, 1, resizer, StageTimer(), (time, time + 0.001), exact=True)
    return clip.frames[0].pixels


class _TrueShape(Resizer):
    """Keeps the device's handling of colour and rotation, and undoes its squashing."""

    def __init__(self, pixel_aspect: float) -> None:
        super().__init__(PICTURE_SIDE)
        self._pixel_aspect = pixel_aspect

    def as_stored(self, frame: av.VideoFrame, shape: tuple[int, int] | None = None) -> Array:
        sides = frame.width * self._pixel_aspect, frame.height
        scale = min(1, PICTURE_SIDE / max(sides))
        width, height = (max(1, round(side * scale)) for side in sides)
        square = Image.fromarray(super().as_stored(frame).astype(np.uint8))
        return np.asarray(square.resize((width, height)))
