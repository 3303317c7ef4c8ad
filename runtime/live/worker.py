"""The thread that turns a live source's newest frames into captions, one for each event."""

import logging
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Literal

from edgecap.errors import EdgecapError
from edgecap.runtime.caption import Caption
from edgecap.runtime.events.announcing import Announcer
from edgecap.runtime.events.following import Follower, Setup, Stretch
from edgecap.runtime.events.scenes import HOLD_SECONDS, INTERVAL
from edgecap.runtime.live.backlog import Backlog, News
from edgecap.runtime.live.outbox import Callback, Outbox
from edgecap.runtime.media.frames import view_of
from edgecap.runtime.media.resizing import Picture
from edgecap.runtime.media.views import View
from edgecap.runtime.model.objects import Detection
from edgecap.runtime.timing import StageTimer

OnCaption = Callable[[Caption], object]
State = Literal["connecting", "live", "reconnecting", "stopped", "failed"]
OnState = Callable[[State], object]

_MOST_OFFERS = 4  # of a burst, held at their full size; the reader waits with the next
_BURST_PATIENCE = 5.0  # seconds, after which it replaces one all the same
_PATIENCE = 4  # waits of `HOLD_SECONDS` without a frame, by which everything has been decided

_logger = logging.getLogger(__name__)


@dataclass
class Status:
    """The state of a live source, and what has become of its frames."""

    state: State = "connecting"
    error: str | None = None  # why it is reconnecting, or failed
    frames: int = 0  # received
    dropped: int = 0  # damaged, or stale before the model or the decoder was free
    examined: int = 0  # compared with the scene so far; about four a second
    embedded: int = 0  # runs of the watching backbone, on whole pictures and on crops
    captions: int = 0
    reconnections: int = 0
    latency: float | None = None  # seconds from the latest event's first look to its caption
    forgotten: int = 0  # captions that went unread for so long that newer ones replaced them
    skipped: int = 0  # frames that needed no decoding, as the view was still
    decoder: str | None = None  # FFmpeg's name for it, such as "h264" or "h264_v4l2m2m"
    superseded: int = 0  # events that a slow model passed over for a newer one
    lag: float | None = None  # seconds from the latest look's arrival until it was done with


@dataclass(frozen=True)
class _Offer:
    picture: View | bytes
    time: float  # seconds, by the source's clock
    taken: float  # by ours
    past: bool


class Worker:
    """A thread that takes the newest frame on offer, and speaks when something has happened.

    It shares no lock with the app's threads, since a signal handler or the garbage collector may
    close it in the middle of any call. `SimpleQueue` and `deque` need none. A model that is too
    slow to watch speaks from a second thread, so that no look waits for it.
    """

    def __init__(
        self, setup: Setup, on_caption: OnCaption | None, on_state: OnState | None = None
    ) -> None:
        self.on_caption, self._on_state = Callback(on_caption), Callback(on_state)
        self._setup, self._follower, self._announcer = setup, Follower(setup), Announcer(setup)
        self._offers: deque[_Offer] = deque()
        self._bell: SimpleQueue[None] = SimpleQueue()  # rung for an offer, and to stop
        self._backlog = Backlog()
        self._last_slot = self._last_arrival = -math.inf
        # The follower's times must rise, so they run ahead of a clock that stalls or is set back.
        self._ahead, self._set_back = 0.0, -math.inf
        self._looks: deque[tuple[float, float]] = deque(maxlen=64)  # its time, and ours
        self._reporting = threading.RLock()  # keeps the camera's state from replacing "stopped"
        self._stopped = self._looking = self._warned = False
        self._connection = self._announced = 0  # what is being followed; what was last spoken of
        self.failure: Exception | None = None
        self.outbox = Outbox(bool(on_caption))
        self.stopping = threading.Event()
        self.status = Status()
        self.latest: Caption | None = None
        self._slow = setup.watcher is not setup.describer.pipeline
        jobs = {"edgecap-worker": self._follow} | (
            {"edgecap-speaker": self._speak} if self._slow else {}
        )
        self._threads = [
            threading.Thread(None, self._run, name, [job], daemon=True)
            for name, job in jobs.items()
        ]
        for thread in self._threads:
            thread.start()
        _WORKERS.add(self)

    @property
    def objects(self) -> tuple[Detection, ...]:
        """What is in view now."""
        return self._follower.objects

    @property
    def camera(self) -> str | None:
        """The name that its captions carry."""
        return self._setup.camera

    @property
    def calm(self) -> bool:
        """Whether nothing is going on, so that a reader may leave out frames that are no news."""
        return not (self._offers or self._looking) and self._follower.calm

    def differs(self, picture: Picture) -> bool:
        """Return whether a picture is news after the last one looked at. Any thread may ask."""
        return self._follower.differs(View(picture))

    def offer(
        self, take: Callable[[], View | bytes], time: float, *, past: bool = False, age: float = 0
    ) -> None:
        """Hand over a frame if one is due, replacing any that the model has not got to.

        Args:
            take: Gives the frame, and is called only if it is due.
            past: One of a burst that the reader has gone back for, which nothing replaces.
            age: Seconds since the camera took it.
        """
        now = monotonic()
        self.status.frames += 1
        # By either clock: a recording may be pushed fast, and a webcam's time may stand still.
        if time // INTERVAL == self._last_slot and now - self._last_arrival < INTERVAL:
            return
        self._last_slot, self._last_arrival = time // INTERVAL, now
        offer = _Offer(take(), time, now - age, past)
        while past and len(self._offers) >= _MOST_OFFERS and monotonic() - now < _BURST_PATIENCE:
            if self.stopping.wait(0.002):
                break
        with suppress(IndexError):  # the worker may take it meanwhile
            if not self._offers[-1].past or len(self._offers) >= _MOST_OFFERS + (not past):
                self._offers.pop()
                self.status.dropped += 1
        self._offers.append(offer)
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
            self.status.reconnections += (before, state) == ("reconnecting", "live")
        if state != before:
            self._on_state(state)

    def stop(self, failure: Exception | None = None) -> None:
        """Caption what has been offered, and end. Readers will be told of any `failure`."""
        with self._reporting:
            if failure:
                self.status.state, self.status.error = "failed", str(failure)
                self.failure = failure
            elif not self.failure:
                self.status.state, self.status.error = "stopped", None
            again, self._stopped = self._stopped, True
        self._bell.put(None)
        if not again:  # a second signal may arrive while the event's lock is held
            self.stopping.set()
        if failure and self.on_caption:  # nobody may be iterating
            _logger.error("%s", failure)

    def close(self, patience: float | None = None) -> None:
        """Stop, and wait up to `patience` seconds for the last caption."""
        self.stop()
        if threading.current_thread() not in self._threads:  # a callback may close its own source
            self._threads[-1].join(patience)
            self._threads[0].join(0 if self._threads[-1].is_alive() else patience)

    def orphan(self) -> None:
        """Fail in a forked child, which has none of the threads, and whose locks may be held."""
        self._reporting, self.stopping = threading.RLock(), threading.Event()
        self._bell, self.outbox = SimpleQueue(), Outbox(False)
        self.on_caption, self._stopped = Callback(None), False
        self.outbox.end()
        self.stop(EdgecapError("this source was opened before a fork; open it in the child"))

    def _run(self, job: Callable[[], None]) -> None:
        try:
            job()
        except Exception as error:
            self.stop(error)
        finally:
            self._backlog.end()
            if threading.current_thread() is self._threads[-1]:
                self.outbox.end()

    def _wait(self, timeout: float | None) -> _Offer | None:
        """Return the next offer, or None on stopping or if none comes in time."""
        self._looking = False
        with suppress(Empty, IndexError):
            while not (self._offers or self._stopped):
                self._bell.get(timeout=timeout)
            self._looking = True
            return self._offers.popleft()
        return None

    def _follow(self) -> None:
        waits = _PATIENCE
        while True:
            undecided = waits < _PATIENCE and not self._follower.calm
            offer, timer = self._wait(HOLD_SECONDS if undecided else None), StageTimer()
            if offer:
                waits = 0
                self._look(offer, timer)
                del offer  # or a decoder would keep one more frame in its pool
                continue
            ending = self._stopped and not self._offers
            if self._looks and not self._offers:  # no frame has come to contradict the last one
                waits = _PATIENCE if ending else waits + 1
                now = self._looks[-1][0] + 1.01 * waits * HOLD_SECONDS
                self._report(self._follower.conclude(now, timer), timer)
            if ending:
                return

    def _look(self, offer: _Offer, timer: StageTimer) -> None:
        try:
            view = view_of(offer.picture)
        except EdgecapError as error:
            self.status.dropped += 1
            if not self._warned:
                self._warned = True
                _logger.warning("%s; such frames are dropped", error)
            return
        if self._connection != self.status.reconnections:
            self._connection, self._follower = self.status.reconnections, Follower(self._setup)
        if self._looks and offer.time + self._ahead <= self._looks[-1][0]:
            self._ahead, self._set_back = self._looks[-1][0] + INTERVAL - offer.time, offer.time
        time, embedded = offer.time + self._ahead, self._follower.embedded
        self._looks.append((time, offer.taken))
        self._report(self._follower.add(view, time, timer), timer)
        self.status.embedded += self._follower.embedded - embedded
        if not offer.past:
            self.status.lag = monotonic() - offer.taken
        self.status.examined += 1

    def _report(self, stretches: Iterable[Stretch], timer: StageTimer) -> None:
        for stretch in stretches:
            event = stretch.event()
            stretch.close()
            began = next((ours for time, ours in self._looks if time >= event.start), monotonic())
            start, end = (self._source_time(time) for time in (event.start, event.end))
            looks = [replace(look, time=self._source_time(look.time)) for look in event.looks]
            news = News(replace(event, start=start, end=end, looks=looks), began, self._connection)
            if self._slow:
                self.status.superseded += self._backlog.put(news)
            else:
                self._announce(news, timer)

    def _source_time(self, time: float) -> float:
        return max(time - self._ahead, self._set_back)

    def _speak(self) -> None:
        while self._backlog.wait():
            with self._setup.describer.turns.take():
                news = self._backlog.take()  # newer ones come while other cameras have the model
                caption = self._caption(news, StageTimer())
            self._publish(caption, news)
            del news  # and its pictures

    def _announce(self, news: News, timer: StageTimer) -> None:
        with self._setup.describer.turns.take():  # or every camera's JPEG is made at once
            caption = self._caption(news, timer)
        self._publish(caption, news)

    def _caption(self, news: News, timer: StageTimer) -> Caption | None:
        if news.connection != self._announced:
            self._announced = news.connection
            self._announcer.forget()
        return self._announcer.caption(news.event, timer)

    def _publish(self, caption: Caption | None, news: News) -> None:
        if caption is None:
            return
        self.status.latency = monotonic() - news.began
        time = (datetime.now().astimezone() - timedelta(seconds=self.status.latency)).astimezone()
        self.latest = caption = replace(caption, time=time, camera=self._setup.camera)
        self.status.captions += 1
        self.outbox.put(caption)
        self.status.forgotten = self.outbox.forgotten
        self.on_caption(caption)


def _orphan_all() -> None:
    for worker in _WORKERS:
        worker.orphan()


_WORKERS: weakref.WeakSet[Worker] = weakref.WeakSet()
os.register_at_fork(after_in_child=_orphan_all)
