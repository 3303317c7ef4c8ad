"""A source as stretches that are each worth a caption. Timelines and live sources share it."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from edgecap.runtime.events.describing import Describer, Event
from edgecap.runtime.events.regions import Regions
from edgecap.runtime.events.scenes import HOLD_SECONDS, Look, SceneFinder, average, distance
from edgecap.runtime.events.watching import Moment, Watcher
from edgecap.runtime.media.views import View
from edgecap.runtime.model.objects import Detection
from edgecap.runtime.model.pipeline import Pipeline
from edgecap.runtime.model.subjects import family
from edgecap.runtime.timing import StageTimer

Cast = Counter[tuple[str, tuple[str, ...]]]  # how many of each family are in which zones

_MOST_LOOKS = 32  # kept for each stretch
_HINDSIGHT = 16  # looks
# Seconds. In a crowd, people hide one another, so their number must last to be news.
_MORE, _FEWER = 0.2, 2.0
_SHOT = 20.0  # seconds; scenes that change sooner than this have been edited together
_CROWD = 4  # of a kind; one more is no news


@dataclass(frozen=True)
class Setup:
    """How one source is followed."""

    watcher: Pipeline
    describer: Describer
    regions: Regions = field(default_factory=Regions)
    camera: str | None = None


@dataclass(eq=False)
class Stretch:
    """What has been seen since a change, in constant memory."""

    start: float  # seconds
    moments: list[Moment]  # the first and the best, which may be the same
    watcher: Pipeline
    followed: bool  # its objects are tracks, rather than each look's
    new_scene: bool = False  # rather than other objects in the same one
    vacated: bool = False  # it began when the last subject left
    looks: list[Look] = field(default_factory=list)  # evenly spread
    _seen: int = 0
    _stride: int = 1

    def extend(self, looks: Iterable[Look]) -> None:
        for look in looks:
            if self._seen % self._stride == 0:
                self.looks.append(replace(look, sight=replace(look.sight, maps=None)))
            self._seen += 1
            if len(self.looks) > _MOST_LOOKS:
                self.looks, self._stride = self.looks[::2], self._stride * 2

    def consider(self, moment: Moment) -> None:
        """Keep the picture that shows most. Among equals, move on whenever the stretch doubles."""
        for best in self.moments[1:]:
            later = moment.look.time - self.start >= 2 * (best.look.time - self.start)
            if moment.quality + 0.01 * later > best.quality:
                self.moments[1] = moment

    def close(self) -> None:
        """Let go of the pictures, and keep no more: no further `event` will be asked for."""
        self.moments = []

    def event(self, end: float | None = None, partial: bool = False) -> Event:
        """Return what there is until `end`; by default, all so far."""
        limit = math.inf if end is None else end
        looks = [look for look in self.looks if look.time < limit] or self.looks[:1]
        first, best = self.moments
        best = best if best.look.time < limit else first
        return Event(
            self.start,
            looks[-1].time if end is None else end,
            blank=first.look.blank,
            partial=partial,
            looks=looks,
            moments=list(dict.fromkeys([first, best])),
            watcher=self.watcher,
            objects=best.objects if self.followed else None,
            new_scene=self.new_scene,
            vacated=self.vacated,
        )


class Follower:
    """Begins a stretch when an object arrives, leaves or changes zones, or the scene changes."""

    def __init__(self, setup: Setup) -> None:
        self._pipeline = setup.watcher
        self._watcher = Watcher(setup.watcher, setup.regions)
        self._finder = SceneFinder(setup.watcher.spec.scenes)
        self._recent: deque[Look] = deque(maxlen=_HINDSIGHT)
        self._moments: deque[Moment] = deque(maxlen=2)
        self._stretch: Stretch | None = None
        self._cast: Cast = Counter()  # the stretch's
        self._recounted: float | None = None  # since when only its numbers have been wrong
        self._lost: float | None = None  # since when the view has not been the background's
        self._unbroken = False  # its objects have been followed since it began
        self._cut = -math.inf  # when the scene last changed
        self.calm = False  # nothing is moving or undecided

    @property
    def objects(self) -> tuple[Detection, ...]:
        """What is in view now."""
        return self._moments[-1].objects if self._moments else ()

    @property
    def embedded(self) -> int:
        """The pictures and crops that have needed the backbone."""
        return self._watcher.looker.passes

    def differs(self, view: View) -> bool:
        """Return whether a picture is news after the last one looked at. Any thread may ask."""
        return self._watcher.differs(view)

    def add(self, view: View, time: float, timer: StageTimer) -> Iterator[Stretch]:
        """Look at a picture, later than the last. Yield any stretch that is now known to begin.

        A stretch goes on growing until the next is yielded.
        """
        if self._moments and time - self._moments[-1].look.time >= HOLD_SECONDS:
            yield from self.conclude(time, timer)
        watcher, finder = self._watcher, self._finder
        look = watcher.look(view, time, timer)
        same = finder.add(look, watcher.altered)
        if watcher.unaltered:
            finder.refresh(look)
        self._recent.append(look)
        self._lost = (time if self._lost is None else self._lost) if watcher.lost else None
        stretch = self._stretch
        if stretch and same:
            stretch.extend([look])
            if watcher.has_steadied:
                watcher.settle(view, list(self._recent)[-3:], timer, steady=True)
            elif self._lost is not None and time - self._lost >= 0.7 * HOLD_SECONDS:
                watcher.settle(view, [look], timer, steady=False)  # the camera is on the move
                stretch.followed &= not stretch.new_scene
                self._lost, self._unbroken = None, False
        self._moments.append(moment := watcher.moment(view, look))
        if stretch and same and not watcher.lost:
            voting = watcher.tracker.voting
            if not stretch.followed or (cast_of(moment.objects) == self._cast and not voting):
                stretch.consider(moment)
        yield from self._turns(time, timer)
        if len(self._moments) > 1:
            self._moments.popleft()  # it served only a scene that began with this look

    def conclude(self, now: float, timer: StageTimer) -> Iterator[Stretch]:
        """Let the last look stand, as no other has come to contradict it until `now`."""
        if self._moments and not self.calm:
            last = self._moments[-1]
            self._watcher.tracker.conclude(last.look.time, now)
            self._moments[-1] = self._watcher.moment(last.view, last.look)
            yield from self._turns(now, timer)

    def _turns(self, now: float, timer: StageTimer) -> Iterator[Stretch]:
        stretch = None
        if looks := self._finder.confirm(now):
            stretch = self._new_scene(looks, timer)
        elif self._watcher.steady and not (self._watcher.lost or self._finder.pending):
            stretch = self._new_cast(now)
        if stretch:
            self._stretch, self._recounted, self._unbroken = stretch, None, stretch.followed
            self._cast = cast_of(stretch.moments[-1].objects)
        self.calm = not (self._watcher.busy or self._finder.pending or self._recounted is not None)
        if stretch:
            yield stretch

    def _new_scene(self, looks: list[Look], timer: StageTimer) -> Stretch:
        watcher, settled = self._watcher, self._finder.settled(looks)
        earlier, last = self._moments[0], self._moments[-1]
        home, time = watcher.is_home, last.look.time
        # Where one cut follows another the video is edited, and its shots are taken as wholes.
        watcher.edited = time - self._cut < _SHOT and not home
        self._cut = time if self._stretch and not last.look.blank else -math.inf
        still = len(settled) == 1 or watcher.holds_still
        watcher.settle(last.view, settled, timer, still and not watcher.edited)
        self._moments[-1], self._lost = watcher.moment(last.view, last.look), None
        best, start = self._moments[-1], looks[0].time
        if before := self._stretch:
            # A change is noticed late after a restless scene; with hindsight it is dated better.
            old, new = average(before.looks), average(settled)
            for look in reversed(self._recent):
                if before.looks[0].time < look.time < start:
                    if distance(look, new) >= distance(look, old):
                        break
                    start = look.time
        first = earlier if earlier.look in settled[:-1] else best
        vacated = home and bool(self._cast) and watcher.steady and not best.objects
        first = replace(first, objects=best.objects) if first is not best else best
        stretch = Stretch(start, [first, best], self._pipeline, watcher.steady, True, vacated)
        stretch.extend(settled)
        return stretch

    def _new_cast(self, now: float) -> Stretch | None:
        tracker, moment, before = self._watcher.tracker, self._moments[-1], self._stretch
        cast, time = cast_of(moment.objects), moment.look.time
        same = cast == self._cast if self._unbroken else cast.keys() == self._cast.keys()
        if before is None or same:
            self._cast, self._recounted, self._unbroken = cast, None, True
            return None
        more = cast.total() > self._cast.total()
        if cast.keys() == self._cast.keys():
            self._recounted = time if self._recounted is None else self._recounted
            going = any(track.missing is not None for track in tracker.present)  # the last, too
            if now - self._recounted < (_MORE if more else _FEWER) or (going and not more):
                return None
        start = time
        if more:
            start = max(track.first for track in tracker.sure)
        elif cast.total() < self._cast.total():
            start = tracker.left
        if not before.looks[0].time < start <= time:
            start = time
        if start <= before.start:  # no look has come since that began
            return None
        vacated = not cast and self._unbroken
        stretch = Stretch(start, [moment, moment], self._pipeline, True, False, vacated)
        stretch.extend([moment.look])
        return stretch


def cast_of(objects: Iterable[Detection]) -> Cast:
    cast = Counter((family(each.label), each.zones) for each in objects)
    return Counter({kind: min(count, _CROWD) for kind, count in cast.items()})
