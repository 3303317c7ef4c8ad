"""Decoding the wanted frames of a track, and as little else as they allow."""

import errno
import math
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import av

from edgecap.errors import EdgecapError
from edgecap.runtime.media.containers import VIDEO_PIXEL_BYTES, open_media, picture_shape
from edgecap.runtime.media.frame_selection import Run
from edgecap.runtime.media.memory import budget
from edgecap.runtime.media.packets import Coded, Track

T = TypeVar("T")

# Smaller key frames decode faster than threads start, and more would fill the memory.
_SHARED_PIXELS, _SHARED_FRAMES = 500_000, 16
_OVERSAMPLING = 2  # detail is given up only where resizing would discard it anyway
_MAX_HALVINGS = 3


class FrameDecoder:
    """Decodes one track.

    Args:
        size: The side that pictures will shrink to, or None to decode them at full quality.
        least: Pixels, below which a picture's shorter side is not halved as it is decoded.
    """

    def __init__(self, track: Track, size: int | None, threads: int, least: int = 1) -> None:
        self._track, self._size, self._threads, self._least = track, size, threads, least
        self._max_pixels = min(track.media.max_pixels, budget() // VIDEO_PIXEL_BYTES)
        self._sent: deque[int] = deque()  # times awaiting their frames, in a counted track
        self._start: int | None = None  # the key frame that decoding began at
        self._wanted: deque[int] = deque()
        self.faulty = False  # since decoding began, a frame was damaged or failed to appear

    def decode(
        self, frames: Iterable[Coded], wanted: list[int], *, careful: bool, finish: bool = True
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        """Yield the times and pictures of `wanted`, or of the next frames that do decode.

        Args:
            frames: Start at a key frame, or carry on from a call with `finish` false.
            careful: Take no short cut, so that any fault is the file's and marks it partial.
            finish: Stop as early as possible, and leave the decoder ready for a jump.
        """
        context = self._track.media.stream.codec_context
        if not context.is_open:
            context.thread_count, context.thread_type = self._threads, "AUTO"
            # PyAV frees a decoder holding the GIL, which a thread that is still logging waits for.
            self._track.media.closing.callback(context.flush_buffers)
            context.options = {"max_pixels": str(self._max_pixels)}
            spare = min(context.width, context.height) // _OVERSAMPLING
            halvings = (spare // self._size).bit_length() - 1 if self._size else -1
            if halvings >= 0:
                context.options["skip_loop_filter"] = "all"
            halvings = min(halvings, (_OVERSAMPLING * spare // self._least).bit_length() - 1)
            if halvings > 0 and context.name == "mjpeg":  # in other codecs the error builds up
                context.options["lowres"] = str(min(halvings, _MAX_HALVINGS))
        if self._start is None:
            self.faulty = False
        self._wanted.extend(wanted)
        unsent, counted = set(wanted), self._track.counted
        for frame in frames:
            if self._start is None:
                self._start = frame.time
            # A frame that none depends on is skipped, unless frames have to be counted.
            needed = careful or counted or frame.key or frame.time in unsent
            context.skip_frame = "DEFAULT" if needed else "NONREF"
            unsent.discard(frame.time)
            yield from self._send(frame)
            # Draining releases the frames that the decoder holds back for reordering.
            held_back = not (unsent or careful) and (frame.key or not counted)
            if finish and (held_back or not self._wanted):
                break
        if finish:
            yield from self._send(None)
            context.flush_buffers()
        self._track.partial |= careful and self.faulty
        if finish:
            self.faulty |= bool(self._wanted)
            self._start = None
            self._sent.clear()
            self._wanted.clear()

    def inspect(self, frames: Iterable[Coded]) -> None:
        """Decode all of `frames`, only to mark the track partial if one is damaged."""
        deque(self.decode(frames, [sys.maxsize], careful=True), maxlen=0)

    def _send(self, coded: Coded | None) -> Iterator[tuple[int, av.VideoFrame]]:
        start, media = self._start or 0, self._track.media
        try:
            pictures = media.stream.decode(coded.packet if coded else None)
        except av.FFmpegError as error:
            media.check_size()  # a size may be new, or known only to the decoder
            if isinstance(error, MemoryError):
                raise
            if error.errno == errno.EINVAL and not media.stream.codec_context.width:
                limit = f"{self._max_pixels / 1e6:.3g} megapixels"
                message = f"{media.source}: the picture is above the limit of {limit} here"
                raise EdgecapError(f"{message}; scale it down") from error
            # In an open group, frames shown before the key frame depend on the group before.
            self.faulty |= coded is None or coded.time >= start
            return
        if coded and self._track.counted:
            self._sent.append(coded.time)
        for picture in pictures:
            time = self._sent.popleft() if self._sent else picture.pts
            if time is None or time < start:
                continue
            self.faulty |= picture.is_corrupt
            if self._wanted and time >= self._wanted[0]:
                while self._wanted and time >= self._wanted[0]:
                    self._wanted.popleft()
                yield time, picture


def decode_runs(
    track: Track,
    runs: list[Run],
    size: int | None,
    threads: int,
    convert: Callable[[av.VideoFrame, float], T],
) -> list[T]:
    """Decode the wanted frames, and return what `convert` makes of each and its seconds."""
    media = track.media
    if any(run.wanted != [run.key] for run in runs):
        return _decode(track, runs, size, threads, convert)
    large = math.prod(picture_shape(media.stream)) >= _SHARED_PIXELS
    shareable = large and track.searchable and isinstance(media.source, Path)
    if not (shareable and threads > 1 and 1 < len(runs) <= _SHARED_FRAMES):
        return _decode(track, runs, size, 1, convert)

    # Key frames share nothing, so each thread opens the file and takes some of them.
    def elsewhere(share: list[Run]) -> list[tuple[av.VideoFrame, float]]:
        with open_media(media.source, media.max_pixels) as own:
            twin = Track(own, None)
            twin.searchable = True
            pictures = _decode(twin, share, size, 1, lambda picture, time: (picture, time))
        if twin.partial:
            track.partial = True
        return pictures

    each = math.ceil(len(runs) / threads)
    with ThreadPoolExecutor(threads - 1) as pool:
        others = pool.map(elsewhere, [runs[at : at + each] for at in range(each, len(runs), each)])
        frames = _decode(track, runs[:each], size, 1, convert)
        return frames + [convert(*pair) for pictures in others for pair in pictures]


def _decode(
    track: Track,
    runs: list[Run],
    size: int | None,
    threads: int,
    convert: Callable[[av.VideoFrame, float], T],
) -> list[T]:
    decoder = FrameDecoder(track, size, threads)

    def attempt(key: int, wanted: list[int], careful: bool) -> list[T]:
        pictures = decoder.decode(track.from_key(key), wanted, careful=careful)
        return [convert(picture, time * track.tick) for time, picture in pictures]

    results = []
    for key, wanted in runs:
        found = attempt(key, wanted, careful=size is None)
        if decoder.faulty:
            # Damage, or a key frame that needs the frames before it (intra refresh).
            run_up = track.rewind(key - 1) if track.searchable and key > 0 else key
            found = attempt(run_up, wanted, careful=True)
        results += found
    return results
