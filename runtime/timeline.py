"""A long file as a sequence of captioned events, in constant memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from edgecap.runtime.caption import Caption
from edgecap.runtime.pipeline import Pipeline
from edgecap.runtime.sampling import spread
from edgecap.runtime.scenes import Look, SceneFinder, Viewer, describe
from edgecap.runtime.timing import StageTimer
from edgecap.runtime.video import FrameReader

_SHORTEST = 1.0  # seconds; a shorter scene is the way into the next
_MOST_LOOKS = 32  # kept for each event


@dataclass
class _Scene:
    """Keeps looks evenly spread over a scene whose length is not yet known."""

    start: float
    end: float = 0.0
    looks: list[Look] = field(default_factory=list)
    seen: int = 0
    stride: int = 1

    def extend(self, looks: Iterable[Look]) -> None:
        for look in looks:
            if self.seen % self.stride == 0:
                self.looks.append(look)
            self.seen += 1
            if len(self.looks) > _MOST_LOOKS:
                self.looks, self.stride = self.looks[::2], self.stride * 2


def find_events(pipeline: Pipeline, reader: FrameReader, timer: StageTimer) -> Iterator[Caption]:
    """Yield events that cover the file from start to end, each once the next is known to differ."""
    held: Caption | None = None
    for scene in _scenes(Viewer(pipeline), reader, timer):
        event = describe(pipeline, scene.looks, scene.start, scene.end, StageTimer())
        if held and held.text == event.text:
            event = _join(held, event)
        elif held:
            yield held
        held = event
    if held:
        yield replace(held, partial=reader.partial)


def _scenes(viewer: Viewer, reader: FrameReader, timer: StageTimer) -> Iterator[_Scene]:
    finder, scene = SceneFinder(), _Scene(0.0)

    def turn(looks: list[Look]) -> Iterator[_Scene]:
        nonlocal scene
        if not looks:
            return
        start = looks[0].time
        if scene.looks and (start - scene.start >= _SHORTEST or looks[0].blank):
            yield replace(scene, end=start)
            scene = _Scene(start)
        elif scene.looks and scene.looks[0].blank:
            scene = _Scene(scene.start)
        scene.extend(looks)

    for frame in reader:
        yield from turn(finder.confirm(frame.time))
        look = viewer.look(frame, timer)
        if finder.add(look):
            scene.extend([look])
        timer.laps.clear()  # they would grow with the file
    yield from turn(finder.confirm(reader.end) if scene.looks else finder.confirm())
    if scene.looks:
        yield replace(scene, end=reader.end)


def _join(first: Caption, second: Caption) -> Caption:
    """Merge neighbours that say the same, weighting their confidence by their length."""
    share = (second.end - second.start) / (second.end - first.start)
    times = first.frame_times + second.frame_times
    return replace(
        first,
        end=second.end,
        confidence=first.confidence + share * (second.confidence - first.confidence),
        frame_times=tuple(times[index] for index in spread(len(times), _MOST_LOOKS)),
    )
