"""The thread that turns a live source's newest frames into captions, one for each scene."""

import logging
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Literal, TypeVar

import numpy as np

from edgecap.errors import EdgecapError
from edgecap.runtime.caption import Caption
from edgecap.runtime.events.describing import Event
from edgecap.runtime.events.following import Announcer, Follower, Setup
from edgecap.runtime.events.scenes import HOLD_SECONDS, INTERVAL
from edgecap.runtime.media.resizing import Picture, Resizer
from edgecap.runtime.timing import StageTimer

OnCaption = Callable[[Caption], object]
State = Literal["connecting", "live", "reconnecting", "stopped", "failed"]
OnState = Callable[[State], object]

# Captions. An app that only looks at `latest`, or has a callback, never reads them.
MAX_UNREAD, MAX_UNREAD_AFTER_CALLBACK = 10_000, 256

_logger = logging.getLogger(__name__)
_Value = TypeVar("_Value")
_Offer = tuple[Picture, float, float, bool]  # with its time, its arrival, and whether it is past


@dataclass
class Status:
    """The state of a live source, and what has become of its frames."""

    state: State = "connecting"
    error: str | None = None  # why it is reconnecting, or failed
    frames: int = 0  # received
    dropped: int = 0  # damaged, or stale before the model or the decoder was free
    examined: int = 0  # compared with the scene so far; about four a second
    embedded: int = 0  # of those, the ones that needed the backbone
    captions: int = 0
    reconnections: int = 0
    latency: float | None = None  # seconds from the latest scene's first look to its caption
    forgotten: int = 0  # captions that went unread for so long that newer ones replaced them
    skipped: int = 0  # frames that needed no decoding, as the view was still
    decoder: str | None = None  # FFmpeg's name for it, such as "h264" or "h264_v4l2m2m"


class Worker:
    """A thread that takes the newest frame on offer, and speaks when the scene has changed.

    It shares no lock with the app's threads, since a signal handler or the garbage collector may
    close it in the middle of any call. `SimpleQueue` and `deque` need none.
    """

    def __init__(
        self,
        setup: Setup,
        on_caption: OnCaption | None,
        on_state: OnState | None = None,
    ) -> None:
        self._setup, watcher = setup, setup.watcher
        self._on_caption, self._on_state = on_caption, on_state
        self._resizer = Resizer(watcher.spec.picture_size)
        self._follower = Follower(watcher, setup.color)
        self._announcer = Announcer(setup.describer, watcher.spec.scenes.alike)
        self._offers: deque[_Offer] = deque()
        self._bell: SimpleQueue[None] = SimpleQueue()  # rung for an offer, and to stop
        self._last_slot = self._last_arrival = -math.inf
        self._unread: SimpleQueue[Caption | None] = SimpleQueue()  # None follows the last
        self._reporting = threading.RLock()  # keeps the camera's state from replacing "stopped"
        self._repeat = self._stopped = False
        self._reported_forgotten = 0
        self._failure: Exception | None = None
        self.stopping = threading.Event()
        self.status = Status()
        self.latest: Caption | None = None
        self._thread = threading.Thread(target=self._run, name="edgecap-worker", daemon=True)
        self._thread.start()
        _WORKERS.add(self)

    @property
    def calm(self) -> bool:
        """Whether nothing is going on, so that a reader may leave out frames that are no news."""
        return not (self._offers or self._follower.pending)

    def offer(
        self, picture: Picture, time: float, *, borrowed: bool = False, past: bool = False
    ) -> None:
        """Hand over a frame if one is due, replacing any that the model has not got to.

        Args:
            borrowed: The caller will reuse the picture's memory.
            past: One of a burst that the reader has gone back for, which nothing replaces.
        """
        now = monotonic()
        self.status.frames += 1
        # By either clock: a recording may be pushed fast, and a webcam's time may stand still.
        if time // INTERVAL == self._last_slot and now - self._last_arrival < INTERVAL:
            return
        self._last_slot, self._last_arrival = time // INTERVAL, now
        if borrowed and isinstance(picture, np.ndarray):
            picture = self._resizer.keep(picture)
        with suppress(IndexError):  # the worker may take it meanwhile
            if not self._offers[-1][3]:
                self._offers.pop()
                self.status.dropped += 1
        self._offers.append((picture, time, now, past))
        if self._bell.empty():  # or rings would pile up while the model is busy
            self._bell.put(None)

    def discard(self) -> None:
        """Count a frame that was damaged, or too stale to decode."""
        self.status.frames += 1
        self.status.dropped += 1

    def report(self, state: State, error: str | None = None) -> None:
        """Record the source's state. After a gap, the scene is announced even if it is the same."""
        with self._reporting:
            if self._stopped:
                return
            before, self.status.state, self.status.error = self.status.state, state, error
            if (before, state) == ("reconnecting", "live"):
                self.status.reconnections += 1
                self._repeat = True
        if state != before:
            _call(self._on_state, state)

    def stop(self, failure: Exception | None = None) -> None:
        """Caption what has been offered, and end. `next_caption` will raise any `failure`."""
        with self._reporting:
            if failure:
                self.status.state, self.status.error = "failed", str(failure)
                self._failure = failure
            elif not self._failure:
                self.status.state, self.status.error = "stopped", None
            again, self._stopped = self._stopped, True
        self._bell.put(None)
        if not again:  # a second signal may arrive while the event's lock is held
            self.stopping.set()
        if failure and self._on_caption:  # nobody may be iterating
            _logger.error("%s", failure)

    def close(self, patience: float | None = None) -> None:
        """Stop, and wait up to `patience` seconds for the last caption."""
        self.stop()
        if threading.current_thread() is not self._thread:  # a callback may close its own source
            self._thread.join(patience)

    def next_caption(self) -> Caption:
        if (caption := self._unread.get()) is None:
            self._unread.put(None)  # for the next reader
            raise self._failure or StopIteration
        if missed := self.status.forgotten - self._reported_forgotten:
            self._reported_forgotten += missed
            _logger.warning("%d unread captions were forgotten; read them sooner", missed)
        return caption

    def orphan(self) -> None:
        """Fail in a forked child, which has none of the threads, and whose locks may be held."""
        self._reporting, self.stopping = threading.RLock(), threading.Event()
        self._bell, self._unread = SimpleQueue(), SimpleQueue()
        self._on_caption, self._stopped = None, False
        self._unread.put(None)
        self.stop(EdgecapError("this source was opened before a fork; open it in the child"))

    def _run(self) -> None:
        try:
            self._follow()
        except Exception as error:
            self.stop(error)
        finally:
            self._unread.put(None)

    def _wait(self) -> _Offer | None:
        """Return the next offer, or None on stopping or once a pending change has lasted."""
        with suppress(Empty, IndexError):
            while not (self._offers or self._stopped):
                self._bell.get(timeout=HOLD_SECONDS if self._follower.pending else None)
            return self._offers.popleft()
        return None

    def _follow(self) -> None:
        since = 0.0  # when the first pending look arrived
        while True:
            offer, timer = self._wait(), StageTimer()
            if self._repeat:
                self._repeat = False
                self._follower.forget()
                self._announcer.forget()
            if offer is None:  # no frame has come to contradict the last one
                self._announce(self._follower.event(), since, timer)
                if self._stopped and not self._offers:
                    return
                continue
            picture, time, arrival, _ = offer
            self._announce(self._follower.event(time), since, timer)
            self._follower.add(picture, time, timer)
            self.status.examined += 1
            self.status.embedded = self._follower.embedded
            if self._follower.pending == 1:
                since = arrival
            self._announce(self._follower.event(time), since, timer)

    def _announce(self, event: Event | None, since: float, timer: StageTimer) -> None:
        event = event and replace(event, regions=self._setup.regions)
        if not (event and (caption := self._announcer.caption(event, timer))):
            return
        began = datetime.now().astimezone() - timedelta(seconds=monotonic() - since)
        caption = replace(caption, time=began, camera=self._setup.camera)
        self.latest = caption
        self.status.captions += 1
        self.status.latency = monotonic() - since
        if self._unread.qsize() >= (MAX_UNREAD_AFTER_CALLBACK if self._on_caption else MAX_UNREAD):
            with suppress(Empty):
                self._unread.get_nowait()
                self.status.forgotten += 1
        self._unread.put(caption)
        _call(self._on_caption, caption)


def _orphan_all() -> None:
    for worker in _WORKERS:
        worker.orphan()


_WORKERS: weakref.WeakSet[Worker] = weakref.WeakSet()
os.register_at_fork(after_in_child=_orphan_all)


def _call(callback: Callable[[_Value], object] | None, value: _Value) -> None:
    try:
        if callback:
            callback(value)
    except Exception:
        _logger.exception("a callback failed; captioning goes on")
