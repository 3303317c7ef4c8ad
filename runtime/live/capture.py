"""Reading a camera without pause, and reopening it when it is lost."""

import atexit
import logging
import threading
from contextlib import closing
from functools import partial
from time import monotonic

from edgecap.errors import EdgecapError
from edgecap.runtime.live.detail import DetailStream
from edgecap.runtime.live.shots import Connect, PasswordError, SetupError, Shot
from edgecap.runtime.live.worker import Worker
from edgecap.runtime.media.resizing import Picture
from edgecap.runtime.media.stillness import Attention
from edgecap.runtime.media.views import View

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 4.0  # seconds between attempts; each doubles the last
_CLOSING = 1.0  # seconds to wait for a read, which nothing but its own timeout can interrupt
_EXITING = 5.0  # seconds more at exit; a read that outlasts them is only waiting for the network

_logger = logging.getLogger(__name__)


class Capture:
    """Offers a source's pictures to a worker, from a thread of its own."""

    def __init__(
        self, name: str, connect: Connect, worker: Worker, wait: bool, detail: DetailStream | None
    ) -> None:
        self._name, self._connect, self._worker, self._wait = name, connect, worker, wait
        self._detail, self._threads = detail, list[threading.Thread]()
        self._began = self._opened = monotonic()
        self.newest: Picture | None = None

    def start(self, keep: object) -> None:
        """Begin to read. The thread refers to `keep` until it ends."""
        if self._detail:
            self._threads.append(self._detail.start(self._worker.stopping))
        thread = threading.Thread(None, self._run, "edgecap-capture", [keep], daemon=True)
        self._threads.append(thread)
        thread.start()

    def close(self, patience: float | None = None) -> None:
        self._worker.close(patience)
        for thread in set(self._threads) - {threading.current_thread()}:
            thread.join(_CLOSING)
            if thread.is_alive():
                # A process that unloads its libraries under a thread still in FFmpeg can crash.
                atexit.register(thread.join, _EXITING)

    def _run(self, _keep: object) -> None:
        try:
            self._keep_reading()
        except Exception as error:
            self._worker.stop(error)
        else:
            self._worker.stop()

    def _keep_reading(self) -> None:
        worker, pause = self._worker, _FIRST_PAUSE
        while not worker.stopping.is_set():
            try:
                return self._read()
            except EdgecapError as error:
                failure = error
            if worker.stopping.is_set():
                return
            reason = str(failure).removeprefix(f"{self._name}: ")
            worked = self.newest is not None
            # A camera that once worked is never given up: one that is restarting may say anything.
            patient = worked or (self._wait and not isinstance(failure, PasswordError))
            if isinstance(failure, SetupError) or not patient:
                raise EdgecapError(f"{self._name}: {reason}")
            if worker.status.state == "live" and monotonic() - self._opened > _LONGEST_PAUSE:
                pause = _FIRST_PAUSE
            if reason != worker.status.error:
                _logger.warning("%s: %s (trying again)", worker.camera, reason)
            worker.report("reconnecting" if worked else "connecting", reason)
            worker.stopping.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _read(self) -> None:
        worker, first, latest = self._worker, True, 0.0
        with closing(self._connect(Attention(lambda: worker.calm, worker.differs))) as shots:
            for shot in shots:
                if worker.stopping.is_set():
                    return
                self._count(shot)
                if shot.picture is None:
                    continue
                now = monotonic()
                if first:
                    self._opened = now
                    if worker.status.error:
                        _logger.info("%s: connected", worker.camera)
                    worker.report("live")
                    # A recording keeps its own times; only a live source is opened a second time.
                    offset = 0.0 if self.newest is None else now - self._began
                    first = False
                if shot.time is not None and worker.stopping.wait(self._opened + shot.time - now):
                    return
                self.newest = shot.picture
                time = now - shot.age - self._began if shot.time is None else offset + shot.time
                latest = max(latest, time)  # going back starts at a key frame that has been shown
                detail = partial(self._detail.at, now - shot.age) if self._detail else None
                take, past = (
                    partial(View, shot.picture, "bgr", detail),
                    shot.recalled or shot.age > 0,
                )
                worker.offer(take, latest, past=past, age=shot.age)

    def _count(self, shot: Shot) -> None:
        status = self._worker.status
        status.decoder = shot.decoder or status.decoder
        change = shot.skipped - (shot.recalled and status.skipped > 0)
        status.skipped += change
        status.frames += change
        if shot.picture is None and not shot.skipped:
            self._worker.discard()
