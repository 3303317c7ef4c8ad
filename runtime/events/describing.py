"""The one way from an event to its caption, for photos, clips, timelines and live sources."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from edgecap.runtime.caption import Blank, Caption
from edgecap.runtime.events.blank import BLANK_TEXTS
from edgecap.runtime.events.boxes import overlap
from edgecap.runtime.events.looking import Looker, evidence_of
from edgecap.runtime.events.scenes import Look
from edgecap.runtime.events.turns import Turns
from edgecap.runtime.events.watching import Moment
from edgecap.runtime.media.pictures import still
from edgecap.runtime.media.resizing import Frame
from edgecap.runtime.media.views import WHOLE
from edgecap.runtime.model.grounding import EMPTY
from edgecap.runtime.model.objects import Detection
from edgecap.runtime.model.pipeline import Pipeline, Sight, embedding
from edgecap.runtime.model.subjects import ANIMAL, SPECIES, family
from edgecap.runtime.sampling import fit_length, spread
from edgecap.runtime.timing import StageTimer

_ZOOM = 2.0  # a close-up's side over its subject's
_SURE_SPECIES = 0.85

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Event:
    """A stretch of a source that is worth one caption: a clip's pictures, or what was watched."""

    start: float  # seconds
    end: float
    pictures: Sequence[Frame] = ()  # a few, in time order
    blank: Blank | None = None  # why they show nothing
    partial: bool = False  # the file is cut short or damaged
    looks: Sequence[Look] = ()  # what `watcher` has already made of the stretch
    moments: Sequence[Moment] = ()  # one or two, the best last; a 1080p frame holds 3 MB
    watcher: Pipeline | None = None
    objects: tuple[Detection, ...] | None = None  # those that it followed, in a fixed view
    new_scene: bool = True  # rather than other objects in the same one
    vacated: bool = False  # the last subject has just left


@dataclass(frozen=True)
class Describer:
    """Captions events with one model. It reuses their looks if that model also watched."""

    pipeline: Pipeline
    frames: int | None = None  # the most that it takes from an event; by default, all
    turns: Turns = field(default_factory=Turns, compare=False)  # for cameras, if it is slow

    def describe(self, event: Event, timer: StageTimer, transcript: str = "") -> Caption:
        times = tuple(each.time for each in self._shown(event))
        caption = Caption("", event.start, event.end, 0.0, times, {}, event.blank, event.partial)
        if event.blank:
            return replace(
                caption, text=BLANK_TEXTS[event.blank], milliseconds=timer.milliseconds()
            )
        told = sights = self.sights(event, timer)
        objects = event.objects
        if objects is not None and self.pipeline.spec.objects:
            if event.watcher is not self.pipeline:
                objects = _second_opinion(objects, sights)
            doubts = [sight.evidence for sight in sights if sight.evidence is not None]
            doubt = None if event.vacated else np.mean(doubts, axis=0)
            evidence = evidence_of(objects, list(self.pipeline.spec.objects), doubt)
            told = [Sight(sight.features, evidence) for sight in sights]
        sentence = self.pipeline.describe(told, timer, transcript, _wanted(event, objects))
        return replace(
            caption,
            text=sentence.text,
            confidence=sentence.confidence,
            objects=sentence.objects if objects is None else objects,
            embedding=embedding(sights),
            milliseconds=timer.milliseconds(),
        )

    def sights(self, event: Event, timer: StageTimer) -> list[Sight]:
        """Return what this model sees in an event. A small subject's close-up counts for half."""
        if not event.moments:
            return self.pipeline.look((f.pixels for f in self._choose(event.pictures)), timer)
        best = event.moments[-1]
        if event.watcher is self.pipeline:
            sights = [look.sight for look in self._choose(event.looks)]
            if event.objects is None or best.close_up is None:
                return sights
            features = fit_length(np.array([sight.features for sight in sights]), 1)[0]
            return [replace(sights[-1], features=features), best.close_up][-(self.frames or 2) :]
        parts = [(moment, WHOLE) for moment in self._moments(event)]
        if event.objects is not None and best.subject:
            parts = [*parts, (best, best.view.around(best.subject, _ZOOM))][-(self.frames or 2) :]
        looker = Looker(self.pipeline, best.regions)
        return [looker.look(looker.pixels(m.view, box), box, timer).sight for m, box in parts]

    def _moments(self, event: Event) -> Sequence[Moment]:
        close = event.objects is not None and event.moments[-1].subject
        return event.moments[-1:] if close or self.frames == 1 else event.moments

    def _shown(self, event: Event) -> Sequence[Look | Frame]:
        if event.watcher is self.pipeline:
            return self._choose(event.looks)
        return [moment.look for moment in self._moments(event)] or self._choose(event.pictures)

    def _choose(self, items: Sequence[_Item]) -> list[_Item]:
        return [items[index] for index in spread(len(items), self.frames or len(items))]


def illustrated(caption: Caption, moment: Moment) -> Caption:
    """Give a caption its picture. That takes longer than the sentence, so it is done last."""
    return replace(caption, jpeg=still(moment.view))


def _wanted(event: Event, objects: Sequence[Detection] | None) -> str:
    """Return a word that following has made sure of, where the decoder alone would hedge."""
    if objects and len(objects) == 1 and objects[0].label in SPECIES and objects[0].track:
        return objects[0].label if objects[0].score >= _SURE_SPECIES else ""
    return EMPTY if event.vacated else ""


def _second_opinion(objects: Sequence[Detection], sights: Sequence[Sight]) -> tuple[Detection, ...]:
    """Return the watcher's objects, each of the kind that a better model sees in its place."""
    seen = sorted((found for sight in sights for found in sight.objects), key=lambda o: -o.score)

    def renamed(found: Detection) -> Detection:
        for other in seen:
            akin = family(other.label) == family(found.label) and other.label != ANIMAL
            if akin and overlap(other.box, found.box) > 0.3:
                return replace(found, label=other.label, score=other.score)
        return found

    return tuple(sorted(map(renamed, objects), key=lambda each: -each.score))
