"""Captions for frames that keep coming. Whoever supplies them never waits for the model."""

import math
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from time import monotonic
from typing import TypeVar

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array
from edgecap.runtime.caption import Caption
from edgecap.runtime.events.following import Setup
from edgecap.runtime.live.worker import OnCaption, Status, Worker
from edgecap.runtime.media.resizing import check_array
from edgecap.runtime.model.objects import Detection

_Self = TypeVar("_Self", bound="Live")

# A signal handler may have interrupted the holder of a lock that the model or a callback needs.
_MAIN_THREAD_PATIENCE = 5.0  # seconds


class Live:
    """Captions as they happen. Like a file, it closes after `with` or once it is let go of."""

    def __init__(self, worker: Worker, close: Callable[[float | None], None]) -> None:
        self._worker, self._close = worker, close
        weakref.finalize(self, close, None)  # also at exit, which an engine must not run through

    @property
    def latest(self) -> Caption | None:
        """The current scene's caption."""
        return self._worker.latest

    @property
    def objects(self) -> tuple[Detection, ...]:
        """What is in view now."""
        return self.latest.objects if self.latest else ()

    @property
    def status(self) -> Status:
        """A copy of the state and the counters."""
        return replace(self._worker.status)

    def close(self) -> None:
        """Stop, from any thread or a signal handler. The captions so far can still be read."""
        main = threading.current_thread() is threading.main_thread()
        self._close(_MAIN_THREAD_PATIENCE if main else None)

    def __iter__(self: _Self) -> _Self:
        return self

    def __next__(self) -> Caption:
        return self._worker.next_caption()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close(None)


class Stream(Live):
    """Captions the frames of a camera that the app owns."""

    def __init__(self, setup: Setup, on_caption: OnCaption | None) -> None:
        worker = Worker(setup, on_caption)
        worker.report("live")
        super().__init__(worker, worker.close)
        self._color, self._began = setup.color, monotonic()

    def push(self, frame: Array, timestamp: float | None = None) -> None:
        """Offer a uint8 frame and return at once; the app may then reuse its buffer.

        Args:
            frame: Grey, or with three or four channels, of any size.
            timestamp: In seconds; by default, those since the stream began.
        """
        check_array(frame, self._color)
        if timestamp is None:
            timestamp = monotonic() - self._began
        elif not isinstance(timestamp, Real) or not math.isfinite(timestamp):
            raise EdgecapError(f"timestamp must be a number of seconds, not {timestamp!r}")
        if self._worker.stopping.is_set():
            raise EdgecapError(self._worker.status.error or "this stream is closed")
        self._worker.offer(frame, float(timestamp), borrowed=True)
