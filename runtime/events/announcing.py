"""Which of a live source's captions are worth announcing, and in which words."""

from collections import deque
from dataclasses import replace

from edgecap.runtime.caption import Caption
from edgecap.runtime.events.describing import Event, illustrated
from edgecap.runtime.events.following import Setup, cast_of
from edgecap.runtime.events.scenes import Look, average, distance
from edgecap.runtime.timing import StageTimer

_REMEMBERED = 8  # scenes that get the same words when they come back
_SURER = 1.1  # times their confidence, from which new words replace them


class Announcer:
    """Keeps a live source's captions steady: no repeats, and the same words for the same scene."""

    def __init__(self, setup: Setup) -> None:
        self._describer, self._alike = setup.describer, setup.watcher.spec.scenes.alike
        self._memory: deque[tuple[Look, Caption]] = deque(maxlen=_REMEMBERED)
        self._said: tuple[str, object] | None = None

    def forget(self) -> None:
        """Announce the next event even if its caption is the last one's."""
        self._said = None

    def caption(self, event: Event, timer: StageTimer) -> Caption | None:
        """Return the event's caption, unless it would say nothing new."""
        caption = self._describer.describe(event, timer)
        # The whole view looks alike whichever small subject is in it.
        if event.moments[-1].subject is None:
            caption = self._as_before(caption, average(event.looks), event.vacated)
        cast = cast_of(caption.objects)
        said = caption.text, set(cast) if event.objects is None else cast
        # A better model may have found that what arrived was nothing.
        nothing = self._said and not event.new_scene and cast == self._said[1]
        if nothing or said == self._said:
            return None
        self._said = said
        return illustrated(caption, event.moments[-1])

    def _as_before(self, caption: Caption, scene: Look, vacated: bool) -> Caption:
        labels = sorted(each.label for each in caption.objects)
        for number, (look, earlier) in enumerate(self._memory):
            if distance(look, scene) < self._alike and labels == sorted(
                each.label for each in earlier.objects
            ):
                del self._memory[number]
                hedged = vacated and "empty" not in earlier.text.split()
                if not hedged and caption.confidence <= _SURER * earlier.confidence:
                    caption = replace(caption, text=earlier.text, confidence=earlier.confidence)
                break
        self._memory.append((scene, caption))
        return caption
