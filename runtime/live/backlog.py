"""A live source's events that are waiting for a slow model."""

import threading
from dataclasses import dataclass, replace

from edgecap.runtime.events.describing import Event
from edgecap.runtime.events.following import cast_of

_MOST = 3  # each holds one or two full-size pictures


@dataclass(frozen=True)
class News:
    """An event on its way to a caption."""

    event: Event
    began: float  # by our clock
    connection: int


class Backlog:
    """Keeps the newest event, and earlier ones that alone have some kind of subject in some zone.

    Were only the newest kept, a visitor's leaving would wipe out their arrival.
    """

    def __init__(self) -> None:
        self._waiting: list[News] = []
        self._changed, self._ended = threading.Condition(), False

    def put(self, news: News) -> int:
        """Add an event, and return how many it has superseded."""
        with self._changed:
            kept, told = [news], set(cast_of(news.event.objects or ()))
            for older in reversed(self._waiting):
                cast = set(cast_of(older.event.objects or ()))
                if len(kept) < _MOST and not cast <= told:
                    kept.insert(0, older)
                    told |= cast
                elif older.event.new_scene:
                    kept[0] = replace(kept[0], event=replace(kept[0].event, new_scene=True))
            superseded, self._waiting = len(self._waiting) + 1 - len(kept), kept
            self._changed.notify()
        return superseded

    def end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify()

    def wait(self) -> bool:
        """Return True once there is an event to `take`, or False after the last."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._ended)
            return bool(self._waiting)

    def take(self) -> News:
        with self._changed:
            return self._waiting.pop(0)
