"""A copy of a video with its timeline drawn on it."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from edgecap.captioner import Captioner
from edgecap.drawing import draw
from edgecap.errors import EdgecapError
from edgecap.runtime.caption import Caption
from edgecap.runtime.events.clips import ReadOptions
from edgecap.runtime.events.regions import Region
from edgecap.runtime.events.timeline import caption_timeline
from edgecap.runtime.files import staged
from edgecap.runtime.media.containers import MAX_FPS
from edgecap.runtime.media.resizing import Resizer, copy_to_frame
from edgecap.runtime.media.video import FrameReader
from edgecap.runtime.media.views import View
from edgecap.runtime.model.objects import Detection
from edgecap.runtime.timing import StageTimer

_SUFFIXES = (".mp4", ".mkv", ".mov")
_LONGEST = 1920  # pixels a side
_TICK = Fraction(1, 90_000)  # seconds
_GLIDE = 0.6  # seconds between two looks, within which a box moves smoothly from one to the other


class _Trail:
    """Where the objects were at each look."""

    def __init__(self) -> None:
        self._times: list[float] = [-np.inf]
        self._objects: list[tuple[Detection, ...]] = [()]

    def add(self, time: float, objects: tuple[Detection, ...]) -> None:
        if objects or self._objects[-1]:
            self._times.append(time)
            self._objects.append(objects)

    def at(self, time: float) -> Sequence[Detection]:
        index = bisect_right(self._times, time) - 1
        before = self._objects[index]
        if index + 1 == len(self._times) or self._times[index + 1] - self._times[index] > _GLIDE:
            return before
        share = (time - self._times[index]) / (self._times[index + 1] - self._times[index])
        later = {each.track: each.box for each in self._objects[index + 1] if each.track}
        boxes = (np.array([each.box, later.get(each.track or 0, each.box)]) for each in before)
        return [
            replace(each, box=tuple((box[0] + share * (box[1] - box[0])).tolist()))
            for each, box in zip(before, boxes, strict=True)
        ]


def render(
    captioner: Captioner,
    video: Path,
    out: Path,
    zones: Mapping[str, Region],
    ignore: Sequence[Region],
    fps: float | None,
    progress: Callable[[float], object],
) -> Iterator[Caption]:
    """Yield a video's timeline, and then write `out`, telling `progress` the share that is done."""
    if out.suffix.lower() not in _SUFFIXES:
        raise EdgecapError(f"{out}: a rendering's name must end in {', '.join(_SUFFIXES)}")
    if out.exists():
        raise EdgecapError(f"{out} already exists; remove it, or choose another name")
    recording = captioner._sampler.recording(video, ReadOptions(fps=fps))
    with staged(out) as draft:
        captions, trail = [], _Trail()
        for caption in caption_timeline(captioner._setup(zones, ignore), recording, trail.add):
            captions.append(replace(caption, jpeg=None, embedding=None))
            yield caption
        reader = FrameReader(video, 1 / MAX_FPS, Resizer(_LONGEST), StageTimer(), fps=fps)
        _write(reader, draft, captions, trail, progress)


def _write(
    reader: FrameReader,
    out: Path,
    captions: Sequence[Caption],
    trail: _Trail,
    progress: Callable[[float], object],
) -> None:
    starts, resizer, shape = [caption.start for caption in captions], Resizer(_LONGEST), None
    with av.open(out, "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", options={"preset": "veryfast", "crf": "21"})
        encoder = stream.codec_context
        encoder.time_base = _TICK
        for picture, time in reader.decoded():
            view = View(picture)
            if shape is None:  # H.264 wants even sides, and the same throughout
                scale = min(1, _LONGEST / max(view.shape))
                width, height = (2 * max(1, int(side * scale / 2)) for side in view.shape)
                encoder.width, encoder.height = shape = width, height
            pixels = view.rgb(resizer, shape)
            caption = captions[max(0, bisect_right(starts, time + 1e-6) - 1)]
            # A departure is known only some time after the caption that it begins.
            draw(pixels, caption, trail.at(time) if caption.objects else (), color="rgb")
            frame = copy_to_frame(pixels, "rgb24")
            frame.pts, frame.time_base = round(time / _TICK), _TICK
            container.mux(stream.encode(frame))
            progress(time / (captions[-1].end or 1))
        container.mux(stream.encode())
