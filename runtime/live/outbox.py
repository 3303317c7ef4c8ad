"""Handing a live source's captions to the app: to readers, coroutines and callbacks."""

import inspect
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from sys import modules
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from edgecap.errors import EdgecapError
from edgecap.runtime.caption import Caption

if TYPE_CHECKING:
    from concurrent.futures import Future

# Captions. An app that only looks at `latest`, or has a callback, never reads them.
MAX_UNREAD, MAX_UNREAD_AFTER_CALLBACK = 10_000, 256
# Bytes of their pictures; older ones lose theirs.
PICTURE_BYTES, PICTURE_BYTES_AFTER_CALLBACK = 32 << 20, 2 << 20

_logger = logging.getLogger(__name__)
_Value = TypeVar("_Value")


class Outbox:
    """Unread captions. Like the worker, it shares no lock with the app's threads."""

    def __init__(self, has_callback: bool) -> None:
        self.forgotten = self._reported = 0
        self._most = MAX_UNREAD_AFTER_CALLBACK if has_callback else MAX_UNREAD
        self._most_bytes = PICTURE_BYTES_AFTER_CALLBACK if has_callback else PICTURE_BYTES
        self._unread: SimpleQueue[list[Caption] | None] = SimpleQueue()  # None follows the last
        self._pictured: deque[list[Caption]] = deque()  # the same holders, while they have pictures
        self._sleepers: set[Callable[[], object]] = set()

    def put(self, caption: Caption) -> None:
        if self._unread.qsize() >= self._most:
            with suppress(Empty):
                self._unread.get_nowait()
                self.forgotten += 1
        while len(self._pictured) > self._unread.qsize():  # those have been read
            self._pictured.popleft()
        held = sum(len(holder[0].jpeg or b"") for holder in self._pictured)
        while held > self._most_bytes:
            holder = self._pictured.popleft()
            held -= len(holder[0].jpeg or b"")
            holder[0] = replace(holder[0], jpeg=None)
        self._pictured.append([caption])
        self._send(self._pictured[-1])

    def end(self) -> None:
        self._send(None)

    def get(self, timeout: float | None = None) -> Caption | None:
        """Return the next caption, or None after the last. Raise `Empty` if none comes in time."""
        if (holder := self._unread.get(timeout=timeout)) is None:
            self.end()  # for the next reader
            return None
        if missed := self.forgotten - self._reported:
            self._reported += missed
            _logger.warning("%d unread captions were forgotten; read them sooner", missed)
        return holder[0]

    async def get_async(self) -> Caption | None:
        """As `get`, without holding a thread. Cancelling it loses nothing."""
        import asyncio

        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(woken.set)

        self._sleepers.add(wake)
        try:
            while True:
                woken.clear()
                with suppress(Empty):
                    return self.get(0)
                await woken.wait()
        finally:
            self._sleepers.discard(wake)

    def _send(self, holder: list[Caption] | None) -> None:
        self._unread.put(holder)
        for wake in self._sleepers.copy():
            wake()


class Callback(Generic[_Value]):
    """An app's function. A coroutine runs on the event loop that was running when it was given."""

    def __init__(self, function: Callable[[_Value], object] | None) -> None:
        if not (function is None or callable(function)):
            raise EdgecapError(f"a callback must be a function, not {type(function).__name__}")
        self._function, self._loop = function, None
        self.running: set[Future[Any]] = set()
        with suppress(KeyError, RuntimeError):
            self._loop = modules["asyncio"].get_running_loop()

    def __bool__(self) -> bool:
        return self._function is not None

    def __call__(self, value: _Value) -> None:
        try:
            if self._function and inspect.isawaitable(result := self._function(value)):
                self._finish(result)
        except Exception:
            _failed()

    def _finish(self, result: Awaitable[object]) -> None:
        import asyncio

        async def logged() -> None:
            try:
                await result
            except Exception:
                _failed()

        if self._loop is None or self._loop.is_closed():
            asyncio.run(logged())
            return
        future = asyncio.run_coroutine_threadsafe(logged(), self._loop)
        self.running.add(future)
        future.add_done_callback(self.running.discard)


def _failed() -> None:
    _logger.exception("a callback failed; captioning goes on")
