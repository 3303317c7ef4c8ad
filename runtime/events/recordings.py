"""What a timeline is made from: a file, or an app's frames with their times."""

import math
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any

import av

from edgecap.errors import EdgecapError
from edgecap.runtime.events.following import Follower
from edgecap.runtime.events.scenes import INTERVAL
from edgecap.runtime.media.frames import AnyFrame, Layout, check_frame, is_frame, own, view_of
from edgecap.runtime.media.video import FrameReader
from edgecap.runtime.media.views import View

TimedFrames = Iterable["AnyFrame | tuple[AnyFrame, float]"]


class FileRecording:
    """A file, whose reader may leave out what has not changed."""

    start = 0.0

    def __init__(self, reader: FrameReader) -> None:
        self._reader = reader

    @property
    def end(self) -> float:
        return self._reader.end

    @property
    def partial(self) -> bool:
        return self._reader.partial

    def views(self, follower: Follower) -> Iterator[tuple[View, float]]:
        self._reader.calm = lambda: follower.calm
        self._reader.differs = lambda frame: follower.differs(View(frame))
        return ((View(frame), time) for frame, time in self._reader.decoded())


class FrameRecording:
    """An app's frames. Each that is due is looked at before the next is asked for."""

    partial = False

    def __init__(self, frames: TimedFrames, color: Layout, fps: float | None, limit: int) -> None:
        self._frames, self._color, self._fps, self._limit = frames, color, fps, limit
        self.start = self.end = 0.0

    def views(self, follower: Follower) -> Iterator[tuple[View, float]]:
        last = slot = -math.inf
        for number, item in enumerate(self._frames):
            frame, time = timed(item, number, self._fps)
            check_frame(frame, self._color)
            if time < last:
                raise EdgecapError(f"frames must be in time order, but {time:g} s follows {last:g}")
            if not number:
                self.start = self.end = time
            elif time > last:
                self.end = 2 * time - last  # the last is shown for as long as the one before
            last = time
            if time // INTERVAL > slot:
                slot = time // INTERVAL
                yield view_of(own(frame, self._color), limit=self._limit), time
        if slot == -math.inf:
            raise EdgecapError("there are no frames to caption")


def timed(item: Any, number: int, fps: float | None) -> tuple[AnyFrame, float]:
    """Return the frame and the time of one of a timeline's items."""
    frame, time = item if isinstance(item, tuple | list) and len(item) == 2 else (item, None)
    if is_frame(time):
        raise EdgecapError("give each frame before its time, as (frame, seconds)")
    if time is None and fps:
        time = number / fps
    elif time is None and isinstance(frame, av.VideoFrame):
        time = frame.time
    if time is None:
        raise EdgecapError("frames need times: give (frame, seconds) pairs or fps, or stream()")
    return frame, seconds(time)


def seconds(time: object) -> float:
    if not isinstance(time, Real) or not math.isfinite(time):
        raise EdgecapError(f"a time must be a number of seconds, not {time!r:.40}")
    return float(time)
