"""A live source as a sequence of events, and the captions that are worth announcing."""

import math
from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np

from edgecap.runtime.caption import Caption
from edgecap.runtime.events.describing import KEPT_PICTURES, Describer, Event
from edgecap.runtime.events.regions import Regions
from edgecap.runtime.events.scenes import Look, SceneFinder, Viewer, average, distance
from edgecap.runtime.media.resizing import Color, Frame, Picture, Resizer
from edgecap.runtime.model.pipeline import Pipeline
from edgecap.runtime.timing import StageTimer

_REMEMBERED = 8  # scenes that get the same words when they come back


@dataclass(frozen=True)
class Setup:
    """How one source is followed."""

    watcher: Pipeline
    describer: Describer
    regions: Regions = field(default_factory=Regions)
    color: Color = "bgr"
    camera: str | None = None


class Follower:
    """Gives an event as soon as a new scene has lasted, without waiting for its end."""

    def __init__(self, watcher: Pipeline, color: Color) -> None:
        self._watcher, self._color = watcher, color
        self._resizer = Resizer(watcher.spec.picture_size)
        self._viewer, self._finder = Viewer(watcher), SceneFinder(watcher.spec.scenes)
        self._pictures: deque[Frame] = deque(maxlen=KEPT_PICTURES)

    @property
    def pending(self) -> int:
        """The looks that differ from the current scene, and have not yet lasted."""
        return len(self._finder.pending)

    @property
    def embedded(self) -> int:
        """The pictures that have needed the backbone."""
        return self._viewer.embedded

    def forget(self) -> None:
        """Take whatever comes next for a new scene."""
        self._finder = SceneFinder(self._watcher.spec.scenes)

    def add(self, picture: Picture, time: float, timer: StageTimer) -> None:
        """Look at a picture, which must stay as it is."""
        pixels = self._resizer.from_picture(picture, self._color)
        if isinstance(picture, np.ndarray) and self._color == "bgr" and picture.ndim == 3:
            picture = picture[..., 2::-1]
        frame = Frame(pixels, time, picture)
        if self._finder.add(self._viewer.look(frame, timer)):
            self._pictures.clear()
        else:
            self._pictures.append(frame)

    def event(self, now: float = math.inf) -> Event | None:
        """Return the start of a new scene, if a change has lasted until `now`."""
        if not (looks := self._finder.confirm(now)):
            return None
        settled = self._finder.settled(looks)
        pictures = [frame for frame in self._pictures if frame.time in {k.time for k in settled}]
        self._pictures.clear()
        start, end, blank = looks[0].time, looks[-1].time, looks[0].blank
        return Event(start, end, pictures, blank, looks=settled, watcher=self._watcher)


class Announcer:
    """Keeps a live source's captions steady: no repeats, and the same words for the same scene."""

    def __init__(self, describer: Describer, alike: float) -> None:
        self._describer, self._alike = describer, alike
        self._memory: deque[tuple[Look, Caption]] = deque(maxlen=_REMEMBERED)
        self._said: object = None

    def forget(self) -> None:
        """Announce the next event even if its caption is the last one's."""
        self._said = None

    def caption(self, event: Event, timer: StageTimer) -> Caption | None:
        """Return the event's caption, unless it would say nothing new."""
        scene, caption = average(event.looks), self._describer.describe(event, timer)
        known = [
            (look, earlier)
            for look, earlier in self._memory
            if distance(look, scene) < self._alike and earlier.labels == caption.labels
        ]
        if known:
            self._memory.remove(known[-1])
            scene, earlier = known[-1]
            caption = replace(caption, text=earlier.text, confidence=earlier.confidence)
        self._memory.append((scene, caption))
        said = caption.text, {(each.label, each.zones) for each in caption.objects}
        if said == self._said:
            return None
        self._said = said
        return caption
