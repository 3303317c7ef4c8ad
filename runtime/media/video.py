"""Frames from a video or photo file, decoding as little as possible."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from numbers import Real

import av
from av.stream import Disposition

from edgecap.errors import EdgecapError
from edgecap.runtime.media.containers import GUESSED_FPS, MAX_FPS, MAX_PIXELS, Source, open_media
from edgecap.runtime.media.decoding import FrameDecoder, decode_runs
from edgecap.runtime.media.frame_selection import Table, plan
from edgecap.runtime.media.memory import claim
from edgecap.runtime.media.packets import Track
from edgecap.runtime.media.photos import read_photo
from edgecap.runtime.media.resizing import Frame, Resizer
from edgecap.runtime.media.steady_frames import paced_pictures
from edgecap.runtime.media.stillness import Attention
from edgecap.runtime.timing import StageTimer

logger = logging.getLogger(__name__)

_CROP_SIDE = 1080  # pixels; small subjects are cut out of a reader's frames


@dataclass(frozen=True)
class Clip:
    """Distinct frames spread over a stretch of a file, in time order."""

    frames: list[Frame]
    start: float  # seconds
    end: float
    partial: bool = False  # the file is cut short or damaged


def sample_clip(
    source: Source,
    count: int,
    resizer: Resizer,
    timer: StageTimer,
    span: tuple[float, float] | None = None,
    *,
    fps: float | None = None,
    threads: int = 1,
    max_pixels: int = MAX_PIXELS,
    exact: bool = False,
) -> Clip:
    """Return up to `count` frames, one from each equal part of the file or of `span` seconds.

    Args:
        fps: The rate of a raw stream. Files with timestamps ignore it.
        max_pixels: Larger pictures are refused before they are decoded.
        exact: Take a video's middle frame of each part at full quality, whatever that costs.
    """
    check_fps(fps)
    _check_span(span)
    if photo := read_photo(source, resizer.size, max_pixels):
        _limit_span(source, span, 0.0)
        return Clip([_resize(resizer, timer, photo[0], 0.0)], 0.0, 0.0, photo[1])
    with _open_track(source, fps, max_pixels) as track:
        track.search_end()
        while True:  # twice, if searching comes upon a jump of the clock
            table = None if track.searchable else Table.read(track)
            start, end = _limit_span(source, span, track.end * track.tick)
            first, last = (math.ceil(seconds / track.tick - 1e-6) for seconds in (start, end))
            last = max(last, first + 1)
            runs = plan(track, table, first, last, count, exact)
            if not (track.searchable and track.mended):
                break
            track.restart()
        size = None if exact else resizer.size
        if track.doubtful:
            last_key = table.keys[-1] if table else track.rewind(track.end)
            FrameDecoder(track, size, threads).inspect(track.from_key(last_key))
        frames: list[Frame] = []
        for frame in decode_runs(track, runs, size, threads, partial(_resize, resizer, timer)):
            # A frame may stand in for a damaged one, but not from beyond the span.
            if frame.time < last * track.tick and (not frames or frame.time > frames[-1].time):
                # A span may open while an earlier frame is still on display.
                frames.append(Frame(frame.pixels, max(frame.time, start)))
    timer.lap("decode")
    if not frames:
        raise _undecodable(source)
    return Clip(frames, start, end, track.partial)


class FrameReader:
    """Yields a frame about every `interval` seconds, in constant memory.

    Key frames are preferred, so the spacing varies by up to half an interval either way.
    `end` (seconds) and `partial` describe the file once iteration has finished. A watcher that
    sets `calm` and `differs`, as in `Attention`, gets far fewer frames while the view is still.
    """

    def __init__(
        self,
        source: Source,
        interval: float,
        resizer: Resizer,
        timer: StageTimer,
        *,
        fps: float | None = None,
        threads: int = 1,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        check_fps(fps)
        self._source, self._interval, self._resizer, self._timer = source, interval, resizer, timer
        self._fps, self._threads, self._max_pixels = fps, threads, max_pixels
        self.end, self.partial = 0.0, False
        self.decoder: str | None = None  # FFmpeg's name for it
        self.calm, self.differs = Attention().calm, Attention().differs

    def __iter__(self) -> Iterator[Frame]:
        for picture, time in self.decoded():
            yield _resize(self._resizer, self._timer, picture, time)

    def decoded(self) -> Iterator[tuple[av.VideoFrame, float]]:
        """Yield the same frames with their times, before they are resized."""
        if photo := read_photo(self._source, self._resizer.size, self._max_pixels):
            picture, self.partial = photo
            yield picture, 0.0
            return
        with _open_track(self._source, self._fps, self._max_pixels) as track:
            decoder, previous = (
                FrameDecoder(track, self._resizer.size, self._threads, _CROP_SIDE),
                -1,
            )
            self.decoder = track.media.stream.codec_context.name
            attention, interval = Attention(self.calm, self.differs), self._interval / track.tick
            for time, picture in paced_pictures(track, decoder, interval, attention):
                if time > previous:
                    previous = time
                    yield picture, time * track.tick
            self.end, self.partial = track.end * track.tick, track.partial
        if previous < 0:
            raise _undecodable(self._source)


def _resize(resizer: Resizer, timer: StageTimer, picture: av.VideoFrame, time: float) -> Frame:
    timer.lap("decode")
    frame = Frame(resizer.from_frame(picture), time)
    timer.lap("preprocess")
    return frame


def check_fps(fps: float | None) -> None:
    if fps is not None and not (isinstance(fps, Real) and 0 < fps <= MAX_FPS):
        raise EdgecapError(f"fps must be above 0 and at most {MAX_FPS}, not {fps!r}")


def _check_span(span: tuple[float, float] | None) -> None:
    try:
        valid = span is None or (len(span) == 2 and 0 <= span[0] < span[1])
    except TypeError:
        valid = False
    if not valid:
        raise EdgecapError(f"span must be a start from 0 and a later end, in seconds, not {span}")


def _limit_span(
    source: Source, span: tuple[float, float] | None, length: float
) -> tuple[float, float]:
    start, end = (0.0, length) if span is None else span
    if start > 0 and start >= length:
        raise EdgecapError(
            f"{source}: the span starts at {start:g} s, but the picture ends at {length:g} s"
        )
    return float(start), float(min(end, length))


@contextmanager
def _open_track(source: Source, fps: float | None, max_pixels: int) -> Iterator[Track]:
    with open_media(source, max_pixels) as media, claim(source, media.check_size()):
        if Disposition.dependent in media.stream.disposition:  # one tile of what Pillow refused
            raise EdgecapError(f"{source}: the photo is damaged or of a rare kind; save it as JPEG")
        track = Track(media, fps)
        if track.guessed:
            message = (
                "%s: the stream states no frame rate; assuming %d a second (set it with --fps)"
            )
            logger.warning(message, source, GUESSED_FPS)
        yield track


def _undecodable(source: Source) -> EdgecapError:
    return EdgecapError(f"{source}: no frame could be decoded; it is damaged or encrypted")
