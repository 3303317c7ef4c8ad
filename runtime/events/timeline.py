"""A recording as a sequence of events, in constant memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from edgecap.runtime.caption import Caption
from edgecap.runtime.events.describing import Describer, Event, illustrated
from edgecap.runtime.events.following import Follower, Setup, Stretch, cast_of
from edgecap.runtime.events.scenes import Look, average, distance
from edgecap.runtime.events.watching import Moment
from edgecap.runtime.media.views import View
from edgecap.runtime.model.objects import Detection
from edgecap.runtime.timing import StageTimer

OnLook = Callable[[float, tuple[Detection, ...]], object]

_SHORTEST = 1.0  # seconds; a shorter scene is the way into the next, unless the earlier one returns


class Recording(Protocol):
    """Pictures that are due a look. `end` and `partial` are known once they have been read."""

    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...
    @property
    def partial(self) -> bool: ...
    def views(self, follower: Follower) -> Iterable[tuple[View, float]]: ...


@dataclass(frozen=True)
class _Held:
    caption: Caption
    look: Look
    moment: Moment


def caption_timeline(
    setup: Setup, recording: Recording, on_look: OnLook | None = None
) -> Iterator[Caption]:
    """Yield captions that cover a recording, each once the next is known to differ."""
    events = find_events(setup, recording, on_look)
    for held in _merged(events, setup.describer, setup.watcher.spec.scenes.alike):
        yield illustrated(held.caption, held.moment)


def find_events(
    setup: Setup, recording: Recording, on_look: OnLook | None = None
) -> Iterator[Event]:
    """Yield an event for each stretch, from the start of a recording to its end."""
    follower, timer = Follower(setup), StageTimer()

    def stretches() -> Iterator[Stretch]:
        begun, time = False, 0.0
        for view, time in recording.views(follower):
            for stretch in follower.add(view, time, timer):
                begun = True
                yield stretch
            if on_look:
                on_look(time, follower.objects)
            timer.laps.clear()  # they would grow with the file
        yield from follower.conclude(recording.end if begun else time + _SHORTEST, timer)

    current: Stretch | None = None
    earlier: Look | None = None  # the scene before the current one
    for stretch in stretches():
        if current is None:
            stretch.start = recording.start
        else:
            new = average(stretch.looks)
            visit = earlier and distance(earlier, new) < setup.watcher.spec.scenes.same
            brief = current.new_scene and stretch.start - current.start < _SHORTEST
            if brief and not (visit or new.blank or stretch.vacated):
                stretch.start = current.start
            else:
                event = current.event(stretch.start)
                earlier = average(event.looks)
                yield event
                del event  # or its pictures would stay in memory while the next is found
        current = stretch
    if current:
        yield current.event(recording.end, recording.partial)


def _merged(events: Iterable[Event], describer: Describer, alike: float) -> Iterator[_Held]:
    held: _Held | None = None
    said = None
    for event in events:
        caption = replace(describer.describe(event, StageTimer()), milliseconds={})  # it is shared
        new = _Held(caption, average(event.looks), event.moments[-1])
        if held and _one_event(held, new, event.new_scene, alike):
            last = held.caption
            if caption.end - caption.start <= last.end - last.start or caption.text == said:
                new = held  # the longer speaks for both
            joined = replace(new.caption, start=last.start, end=event.end, partial=event.partial)
            new = replace(new, caption=joined)
        elif held:
            yield held
            said = held.caption.text
        held = new
        del event
    if held:
        yield held


def _one_event(first: _Held, second: _Held, new_scene: bool, alike: float) -> bool:
    a, b = first.caption, second.caption
    if not new_scene:
        before, after = cast_of(a.objects), cast_of(b.objects)
        return before == after or (a.text == b.text and before.keys() == after.keys())
    # Scenes are also alike on the whole when, say, a moving camera comes back.
    same = a.text == b.text or (a.labels == b.labels and distance(first.look, second.look) < alike)
    return same and a.zones == b.zones
