"""Captions for frames that keep coming. Whoever supplies them never waits for the model."""

import logging
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from queue import Empty
from time import monotonic
from typing import TypeVar

from edgecap.errors import EdgecapError
from edgecap.runtime.caption import Caption
from edgecap.runtime.events.following import Setup
from edgecap.runtime.events.recordings import seconds
from edgecap.runtime.events.scenes import INTERVAL
from edgecap.runtime.live.worker import OnCaption, Status, Worker
from edgecap.runtime.media.frames import AnyFrame, Layout, check_frame, check_layout, own
from edgecap.runtime.model.objects import Detection

_Self = TypeVar("_Self", bound="Live")

# A signal handler may have interrupted the holder of a lock that the model or a callback needs.
_MAIN_THREAD_PATIENCE = 5.0  # seconds
_RUSHED = 10.0  # seconds by which pushed times outrun the clock, when they must be a recording's

_logger = logging.getLogger(__name__)


class Live:
    """Captions as they happen. Like a file, it closes after `with` or once it is let go of."""

    def __init__(self, worker: Worker, close: Callable[[float | None], None]) -> None:
        self._worker, self._close = worker, close
        weakref.finalize(self, close, None)  # also at exit, which an engine must not run through

    @property
    def latest(self) -> Caption | None:
        """The latest event's caption."""
        return self._worker.latest

    @property
    def objects(self) -> tuple[Detection, ...]:
        """What is in view now."""
        return self._worker.objects

    @property
    def status(self) -> Status:
        """A copy of the state and the counters."""
        return replace(self._worker.status)

    def wait(self, timeout: float | None = None) -> Caption | None:
        """Return the next caption, or None if `timeout` seconds pass without one."""
        endless = timeout is None or (isinstance(timeout, Real) and timeout > threading.TIMEOUT_MAX)
        try:
            caption = self._worker.outbox.get(None if endless else max(0, seconds(timeout)))
        except Empty:
            return None
        return self._or_raise(caption, EdgecapError("this source has ended; no caption will come"))

    def close(self) -> None:
        """Stop, from any thread or a signal handler. The captions so far can still be read."""
        main = threading.current_thread() is threading.main_thread()
        self._close(_MAIN_THREAD_PATIENCE if main else None)

    def __iter__(self: _Self) -> _Self:
        return self

    def __next__(self) -> Caption:
        return self._or_raise(self._worker.outbox.get(), StopIteration())

    def __aiter__(self: _Self) -> _Self:
        return self

    async def __anext__(self) -> Caption:
        return self._or_raise(await self._worker.outbox.get_async(), StopAsyncIteration())

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close(None)

    async def __aenter__(self: _Self) -> _Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        import asyncio

        await asyncio.to_thread(self._close, None)
        await asyncio.gather(*map(asyncio.wrap_future, self._worker.on_caption.running.copy()))

    def _or_raise(self, caption: Caption | None, end: Exception) -> Caption:
        if caption is None:
            raise self._worker.failure or end
        return caption


class Stream(Live):
    """Captions the frames of a camera that the app owns."""

    def __init__(self, setup: Setup, color: Layout, on_caption: OnCaption | None) -> None:
        check_layout(color)
        worker = Worker(setup, on_caption)
        worker.report("live")
        super().__init__(worker, worker.close)
        self._color, self._began = color, monotonic()
        self._lead: float | None = None  # of the app's clock over ours, when nothing was dropped
        self._warned = False

    def push(self, frame: AnyFrame, timestamp: float | None = None) -> None:
        """Offer a frame and return at once; the app may then reuse its buffer.

        Args:
            frame: A uint8 array in the stream's `color`, JPEG bytes, a Pillow image or a PyAV
                frame, of any size. It is converted only if it is looked at.
            timestamp: In seconds; by default, those since the stream began.
        """
        check_frame(frame, self._color)
        time = monotonic() - self._began if timestamp is None else seconds(timestamp)
        if self._worker.stopping.is_set():
            raise EdgecapError(self._worker.status.error or "this stream is closed")
        self._worker.offer(partial(own, frame, self._color), time)
        self._warn_if_rushed(time - monotonic())

    def _warn_if_rushed(self, lead: float) -> None:
        dropped = self._worker.status.dropped
        if self._lead is None or not dropped:
            self._lead = lead
        elif lead - self._lead > _RUSHED and dropped > _RUSHED / INTERVAL / 2 and not self._warned:
            self._warned = True
            _logger.warning("frames come faster than their times, and are dropped; use timeline()")
