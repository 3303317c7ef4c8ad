"""A whole file, or some of an app's frames, as one event."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias, cast

import av
import numpy as np

from edgecap.builtin import StrPath
from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Pixels
from edgecap.runtime.caption import Caption
from edgecap.runtime.events.blank import without_blanks
from edgecap.runtime.events.describing import Event
from edgecap.runtime.events.looking import in_picture
from edgecap.runtime.events.recordings import FileRecording, FrameRecording, TimedFrames, timed
from edgecap.runtime.events.regions import parse_region
from edgecap.runtime.events.scenes import INTERVAL
from edgecap.runtime.media.containers import MAX_PIXELS, Source, Upload
from edgecap.runtime.media.frames import (
    DETAIL,
    AnyFrame,
    Layout,
    check_frame,
    check_layout,
    is_frame,
    view_of,
)
from edgecap.runtime.media.resizing import Frame, Resizer
from edgecap.runtime.media.urls import refuse_url
from edgecap.runtime.media.video import Clip, FrameReader, check_fps, sample_clip
from edgecap.runtime.media.views import WHOLE, Box, View
from edgecap.runtime.sampling import spread
from edgecap.runtime.timing import StageTimer

_BLANK_FRAMES = 32  # looked at before a whole clip is called blank
_MARGIN = 1.2  # the side of the square round an app's box, over the box's longer one
_OVERHANG = 0.5  # of the picture; detectors give boxes that reach past its edge

Clippable: TypeAlias = "StrPath | Upload | AnyFrame | Sequence[AnyFrame]"


@dataclass(frozen=True)
class ReadOptions:
    """How to read a source; `Captioner.caption` explains each."""

    span: tuple[float, float] | None = None
    color: Layout = "bgr"
    fps: float | None = None
    max_pixels: int | None = None

    def __post_init__(self) -> None:
        check_layout(self.color)


class Cropper(Resizer):
    """Gives one region of each picture, unsquashed, in a square of its own average colour.

    Its `size` is what a whole picture needs for the region to be sharp, which readers go by.
    """

    def __init__(self, size: int, region: object) -> None:
        points = np.array(parse_region(region, "box", _OVERHANG))
        self._box: Box = (*points.min(axis=0).tolist(), *points.max(axis=0).tolist())
        self._resizer, self._crop = Resizer(size), WHOLE
        super().__init__(min(round(size / np.ptp(points, axis=0).max()), 2 * DETAIL))

    def from_frame(self, frame: av.VideoFrame) -> Pixels:
        return self.from_view(View(frame))

    def from_view(self, view: View) -> Pixels:
        self._crop = view.around(self._box, _MARGIN)
        return view.square(self._resizer, self._crop, self._box, "mean")

    def restore(self, caption: Caption) -> Caption:
        """Put a caption's objects in fractions of the whole picture."""
        return replace(caption, objects=tuple(in_picture(caption.objects, self._crop, self._box)))


class Sampler(threading.local):
    """Takes frames from whatever users pass.

    Each thread keeps a resizer of its own, whose tables cost as much to build as a small resize.
    """

    def __init__(self, picture_size: int, threads: int) -> None:
        self._resizer, self._threads = Resizer(picture_size), threads

    def sample(
        self,
        source: Clippable,
        options: ReadOptions,
        timer: StageTimer,
        count: int,
        cropper: Cropper | None = None,
    ) -> Clip:
        """Return up to `count` frames spread over a file or over an app's frames."""
        limit, resizer = options.max_pixels or MAX_PIXELS, cropper or self._resizer
        if isinstance(source, str | os.PathLike | Upload):
            return sample_clip(
                _file(source),
                count,
                resizer,
                timer,
                options.span,
                fps=options.fps,
                threads=self._threads,
                max_pixels=limit,
            )
        if options.span:
            raise EdgecapError("span applies to files; slice the frames instead")
        frames = []
        for frame in _choose(source, count):
            check_frame(frame, options.color)
            view = view_of(frame, options.color, resizer.size, limit)
            frames.append(Frame(cropper.from_view(view) if cropper else view.square(resizer), 0.0))
        timer.lap("preprocess")
        return Clip(frames, 0.0, 0.0)

    def recording(
        self, source: "StrPath | Upload | TimedFrames", options: ReadOptions
    ) -> FileRecording | FrameRecording:
        """Return what a timeline reads, which any thread may iterate."""
        fps, limit = options.fps, options.max_pixels or MAX_PIXELS
        if isinstance(source, str | os.PathLike | Upload):
            settings = _file(source), INTERVAL, Resizer(DETAIL), StageTimer()
            return FileRecording(
                FrameReader(*settings, fps=fps, threads=self._threads, max_pixels=limit)
            )
        check_fps(fps)
        if not isinstance(source, Iterable) or _is_one(source):
            raise EdgecapError("a timeline is of a file or of many frames; use caption() for one")
        if isinstance(source, Sequence | np.ndarray) and len(source):
            timed(source[0], 0, fps)  # a mistake shows at once, where it can
        return FrameRecording(cast(TimedFrames, source), options.color, fps, limit)


def clip_event(sample: Callable[[int], Clip], count: int, timer: StageTimer) -> Event:
    """Return an event of `count` frames from `sample`, leaving out blank ones."""
    clip = sample(count)
    frames, blank = without_blanks(clip.frames)
    timer.lap("preprocess")
    if blank and len(frames) == count < _BLANK_FRAMES:  # a light may come on between the frames
        frames, blank = without_blanks(sample(_BLANK_FRAMES).frames)
        frames = [frames[index] for index in spread(len(frames), count)]
        timer.lap("preprocess")
    return Event(clip.start, clip.end, frames, blank, clip.partial)


def _file(source: StrPath | Upload) -> Source:
    if isinstance(source, Upload):
        return source
    refuse_url(source)
    return Path(source)


def _is_one(source: object) -> bool:
    if not isinstance(source, np.ndarray):
        return is_frame(source)
    # Three axes are one picture when the last could be its channels, else frames of one plane.
    return source.ndim < 3 or (source.ndim == 3 and source.shape[2] <= 4)


def _choose(source: Any, count: int) -> list[AnyFrame]:
    if _is_one(source):
        return [source]
    if not isinstance(source, Sequence | np.ndarray):
        raise EdgecapError(f"cannot caption a {type(source).__name__}: give a path or frames")
    if not len(source):
        raise EdgecapError("there are no frames to caption")
    return [source[index] for index in spread(len(source), count)]
