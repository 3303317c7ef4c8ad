"""The one way from an event to its caption, for photos, clips, timelines and live sources."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from edgecap.runtime.caption import Blank, Caption
from edgecap.runtime.events.blank import BLANK_TEXTS
from edgecap.runtime.events.boxes import overlap
from edgecap.runtime.events.looking import BEYOND_DOUBT, SMALL, Glimpse, Looker, Sign, evidence_of
from edgecap.runtime.events.scenes import Look
from edgecap.runtime.events.turns import Turns
from edgecap.runtime.events.watching import SMALLEST, Moment
from edgecap.runtime.media.pictures import still
from edgecap.runtime.media.resizing import Frame
from edgecap.runtime.media.views import WHOLE
from edgecap.runtime.model.grounding import EMPTY
from edgecap.runtime.model.objects import Detection
from edgecap.runtime.model.pipeline import Pipeline, Sight, embedding
from edgecap.runtime.model.subjects import ANIMAL, PERSON, SPECIES, family, with_article
from edgecap.runtime.sampling import spread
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
    turns: Turns = field(default_factory=Turns, compare=False)  # for cameras that share it

    def describe(self, event: Event, timer: StageTimer, transcript: str = "") -> Caption:
        times = tuple(each.time for each in self._shown(event))
        caption = Caption("", event.start, event.end, 0.0, times, {}, event.blank, event.partial)
        if event.blank:
            return replace(
                caption, text=BLANK_TEXTS[event.blank], milliseconds=timer.milliseconds()
            )
        sights, objects = self._see(event, timer)
        told = sights
        if objects is not None and self.pipeline.spec.objects:
            doubts = [sight.evidence for sight in sights if sight.evidence is not None]
            doubt = None if event.vacated else np.mean(doubts, axis=0)
            evidence = evidence_of(objects, list(self.pipeline.spec.objects), doubt)
            told = [Sight(sight.features, evidence, objects) for sight in sights]
            if event.moments[-1].subject and any(each.label == PERSON for each in objects):
                # From a person's close-up a model guesses at a place: a court, a locker room.
                told = [told[0], told[0], *told]
        sentence = self.pipeline.describe(told, timer, transcript, _wanted(event, objects))
        text = sentence.text
        if objects is not None:  # the sentence may have found a better name for one
            named = {(each.box, family(each.label)): each.label for each in sentence.objects}
            objects = tuple(
                replace(o, label=named.get((o.box, family(o.label)), o.label)) for o in objects
            )
            if not event.new_scene:
                text = self._with_company(text, objects)
        return replace(
            caption,
            text=text,
            confidence=sentence.confidence,
            objects=sentence.objects if objects is None else objects,
            embedding=embedding(sights),
            milliseconds=timer.milliseconds(),
        )

    def sights(self, event: Event, timer: StageTimer) -> list[Sight]:
        """Return what this model sees in an event. A small subject's close-up counts for half."""
        return self._see(event, timer)[0]

    def _with_company(self, text: str, objects: Sequence[Detection]) -> str:
        """Add what has joined a person, since the sentence is of them and may leave it out."""
        newest = max(objects, key=lambda each: each.track or 0, default=None)
        if newest is None or newest.label == PERSON or all(o.label != PERSON for o in objects):
            return text
        named = {family(k) for labels in self.pipeline.grounding.named(text) for k in labels}
        return (
            text if family(newest.label) in named else f"{text}, and {with_article(newest.label)}"
        )

    def _see(
        self, event: Event, timer: StageTimer
    ) -> tuple[list[Sight], tuple[Detection, ...] | None]:
        if not event.moments:
            return self.pipeline.look((f.pixels for f in self._choose(event.pictures)), timer), None
        best, objects, most = event.moments[-1], event.objects, self.frames or 2
        if event.watcher is self.pipeline:
            sights = [look.sight for look in self._choose(event.looks)]
            if objects is None or best.close_up is None:
                return sights, objects
            features = np.mean([sight.features for sight in sights], axis=0)
            return [replace(sights[-1], features=features), best.close_up][-most:], objects
        parts = [(moment, WHOLE) for moment in self._moments(event)]
        if objects is not None and best.subject:
            parts = [*parts, (best, best.view.around(best.subject, _ZOOM, SMALLEST))][-most:]
        looker = Looker(self.pipeline, best.regions)
        glimpses = [looker.look(looker.pixels(m.view, box), box, timer) for m, box in parts]
        if objects is not None and self.pipeline.spec.objects:
            own = [g for g, (moment, _) in zip(glimpses, parts, strict=True) if moment is best]
            objects = _second_opinion(event, own, looker.signs(own))
        return [glimpse.sight for glimpse in glimpses], objects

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
    """Return a word that following has made sure of, where the decoder might leave it out."""
    if not objects:
        return EMPTY if event.vacated else ""
    newest = max(objects, key=lambda each: each.track or 0)
    if not newest.track or any(each.label == PERSON for each in objects):
        return ""
    # The sentence would be of the largest, which may have been parked there for hours.
    beside = len({family(each.label) for each in objects}) > 1 and not event.new_scene
    return (
        newest.label if beside or (newest.label in SPECIES and newest.score > _SURE_SPECIES) else ""
    )


def _second_opinion(
    event: Event, glimpses: Sequence[Glimpse], signs: Sequence[Sign]
) -> tuple[Detection, ...]:
    """Return the watcher's objects as a better model corrects them from the best picture."""
    clear = sorted((o for each in glimpses for o in each.sight.objects), key=lambda o: -o.score)
    objects = []
    for found in event.objects or ():
        there = [each for each in clear if overlap(each.box, found.box) > 0.3]
        akin = [each for each in there if family(each.label) == family(found.label)]
        hinted = any(
            family(sign.found.label) == family(found.label) and overlap(sign.found.box, found.box)
            for sign in signs
        )
        examined = found.box == event.moments[-1].subject or found.area > SMALL
        if akin and akin[0].label != ANIMAL:
            objects.append(replace(found, label=akin[0].label, score=akin[0].score))
        elif hinted or not examined or found.score > BEYOND_DOUBT:
            objects.append(found)
        elif there:
            objects.append(replace(found, label=there[0].label, score=there[0].score))
    if event.new_scene:  # it may see what the watcher could not
        for found in clear:
            if not any(overlap(found.box, each.box) > 0.1 for each in objects):
                objects.append(found)
    return tuple(sorted(objects, key=lambda each: -each.score))
