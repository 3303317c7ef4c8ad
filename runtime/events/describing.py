"""The one way from an event to its caption, for photos, clips, timelines and live sources."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from edgecap.runtime.arrays import Pixels
from edgecap.runtime.caption import Blank, Caption
from edgecap.runtime.events.blank import BLANK_TEXTS
from edgecap.runtime.events.regions import Regions
from edgecap.runtime.events.scenes import Look
from edgecap.runtime.media.pictures import preview, to_jpeg
from edgecap.runtime.media.resizing import Frame, Resizer
from edgecap.runtime.model.pipeline import Pipeline, Sight, embedding
from edgecap.runtime.sampling import spread
from edgecap.runtime.timing import StageTimer

KEPT_PICTURES = 2  # for each event that is found by watching; a 1080p frame holds 3 MB

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Event:
    """A stretch of a source that is worth one caption."""

    start: float  # seconds
    end: float
    pictures: Sequence[Frame]  # a few, in time order
    blank: Blank | None = None  # why they show nothing
    partial: bool = False  # the file is cut short or damaged
    looks: Sequence[Look] = ()  # what `watcher` has already made of the stretch
    watcher: Pipeline | None = None
    regions: Regions = field(default_factory=Regions)


@dataclass(frozen=True)
class Describer:
    """Captions events with one model. It reuses their looks if that model also watched."""

    pipeline: Pipeline
    frames: int | None = None  # the most that it takes from an event; by default, all

    def describe(self, event: Event, timer: StageTimer, transcript: str = "") -> Caption:
        times = tuple(each.time for each in self._shown(event))
        caption = Caption("", event.start, event.end, 0.0, times, {}, event.blank, event.partial)
        if event.pictures and (best := event.pictures[-1].source) is not None:
            bgr = best[..., ::-1] if isinstance(best, np.ndarray) and best.ndim == 3 else best
            caption = replace(caption, jpeg=to_jpeg(preview(bgr, 1920)))
        if event.blank:
            return replace(
                caption, text=BLANK_TEXTS[event.blank], milliseconds=timer.milliseconds()
            )
        sights = self.sights(event, timer)
        sentence = self.pipeline.describe(sights, timer, transcript)
        return replace(
            caption,
            text=sentence.text,
            confidence=sentence.confidence,
            objects=event.regions.place(sentence.objects),
            embedding=embedding(sights),
            milliseconds=timer.milliseconds(),
        )

    def sights(self, event: Event, timer: StageTimer) -> list[Sight]:
        """Return what this model sees in an event."""
        if looks := self._own_looks(event):
            return [look.sight for look in looks]
        return self.pipeline.look(map(self._pixels, self._choose(event.pictures)), timer)

    def _own_looks(self, event: Event) -> list[Look]:
        return self._choose(event.looks) if event.watcher is self.pipeline else []

    def _shown(self, event: Event) -> Sequence[Look | Frame]:
        return self._own_looks(event) or self._choose(event.pictures)

    def _choose(self, items: Sequence[_Item]) -> list[_Item]:
        return [items[index] for index in spread(len(items), self.frames or len(items))]

    def _pixels(self, frame: Frame) -> Pixels:
        size = self.pipeline.spec.picture_size
        if len(frame.pixels) == size:
            return frame.pixels
        return Resizer(size).from_picture(frame.pixels if frame.source is None else frame.source)
