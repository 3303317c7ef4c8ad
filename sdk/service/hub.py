"""The running service. Cameras hand it their events; it stores each, and only then announces it.

cameras -> one queue -> the history -> the page, Home Assistant, and the alerts' couriers
"""

from __future__ import annotations

import logging
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from edgecap.captioner import Captioner
from edgecap.errors import EdgecapError
from edgecap.service.alerts import Lookout, Rules
from edgecap.service.cameras import Camera, Sighting
from edgecap.service.config import Config
from edgecap.service.delivery import Courier
from edgecap.service.history import outages
from edgecap.service.history.keeping import Keeper
from edgecap.service.history.search import Meaning
from edgecap.service.home_assistant import Device

BACKLOG = 300  # events that wait in memory while the history cannot be written

_TICK = 0.25  # seconds between looks at the cameras' states
_RETRY, _TIDY = 2.0, 30.0
_FAREWELL = 3.0  # for alerts in hand

_logger = logging.getLogger(__name__)


class Hub:
    """A context manager that runs what `config` describes."""

    def __init__(self, captioner: Captioner, config: Config) -> None:
        self.captioner = captioner
        self.meaning = Meaning(captioner.model.name, captioner.model.threads)
        rules = Rules(config.rules, captioner, self.meaning)
        self.keeper = keeper = Keeper(config.history, config.keep_days, config.keep_mb)
        saved = keeper.visits()
        self.cameras = {
            c.name: Camera(c, captioner, Lookout(rules, saved.get(c.name, {}), keeper.stopped))
            for c in config.cameras
        }
        self._devices = {
            name: Device(config.mqtt, name, [r.name for r in config.rules if r.covers(name)])
            for name in self.cameras
            if config.mqtt
        }
        self._couriers = [
            Courier(keeper, rule, channel, config.retry_hours * 3600, self._publish)
            for rule in config.rules
            for channel in rule.channels
        ]
        self._jobs: queue.Queue[Callable[[], object]] = queue.Queue(BACKLOG)
        self._down: set[str] = set()
        self._stuck: str | None = None  # why the history cannot be written
        self._lost = 0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="edgecap-history", daemon=True)

    def __enter__(self) -> Hub:
        if self.keeper.stopped and self.cameras:
            self._write(partial(outages.restart, stopped=self.keeper.stopped, moment=time.time()))
        for device in self._devices.values():
            device.__enter__()
        for courier in self._couriers:
            courier.start()
        self._thread.start()
        for camera in self.cameras.values():
            camera.start(self.record)
        return self

    def __exit__(self, *_: object) -> None:
        with ThreadPoolExecutor(len(self.cameras) or 1) as pool:  # each may wait for its network
            list(pool.map(Camera.close, self.cameras.values()))
            self._stopping.set()
            self._thread.join()
            deadline = time.monotonic() + _FAREWELL
            for courier in self._couriers:
                courier.stop(deadline)
            list(pool.map(Device.__exit__, self._devices.values()))
        self.keeper.close()

    def record(self, sighting: Sighting) -> None:
        """Take an event from any thread, without waiting for the disk."""
        self._later(partial(self._store_and_announce, sighting))

    def problems(self) -> list[str]:
        """Return what is wrong, other than with a camera."""
        found = [
            self._stuck and f"{self._stuck}; events and alerts are waiting for that",
            self.keeper.warning,
            self._lost and f"{self._lost} events were lost while the history could not be written",
            *(device.problem for device in self._devices.values()),
            *(courier.problem for courier in self._couriers),
        ]
        return [*dict.fromkeys(problem for problem in found if problem)]

    def _later(self, job: Callable[[], object]) -> None:
        try:
            self._jobs.put_nowait(job)
        except queue.Full:
            self._lost += 1

    def _write(self, work: Callable[[sqlite3.Connection], object]) -> None:
        self._later(partial(self.keeper.write, work))

    def _run(self) -> None:
        job, next_tidy = None, 0.0
        while True:
            stopping = self._stopping.is_set()
            with suppress(queue.Empty):
                job = job or self._jobs.get(not stopping and time.monotonic() < next_tidy, _TICK)
            if not stopping:
                self._check_cameras()
            elif job is None:
                return
            if job and self._attempt(job):
                job = None
            elif job:
                if stopping:
                    return _logger.error("%d events could not be stored", self._jobs.qsize() + 1)
                self._stopping.wait(_RETRY)
            if time.monotonic() >= next_tidy:
                next_tidy = time.monotonic() + _TIDY
                with suppress(EdgecapError):  # the next event will tell of it
                    next_tidy = 0 if self.keeper.tidy() else next_tidy

    def _attempt(self, job: Callable[[], object]) -> bool:
        """Return False if the job is worth trying again."""
        try:
            job()
        except EdgecapError as error:
            if not self._stuck:
                _logger.error("%s (events and alerts are waiting)", error)
            self._stuck = str(error)
            return False
        except Exception:
            _logger.exception("an event could not be stored; the service goes on")
        self._stuck = None
        return True

    def _check_cameras(self) -> None:
        for name, camera in self.cameras.items():
            status, now = camera.status, time.time()
            if status.state == "live" and name in self._down:
                self._down.remove(name)
                self._write(partial(outages.end, camera=name, moment=now))
            elif status.error and name not in self._down:
                self._down.add(name)
                self._write(partial(outages.begin, camera=name, moment=now, reason=status.error))
            if device := self._devices.get(name):  # its sensors must not look sound while stale
                device.set_available(status.state == "live" and not self._stuck)

    def _store_and_announce(self, sighting: Sighting) -> None:
        entry, name = sighting.entry, sighting.entry.fields["camera"]
        alerts = [(rule.name, channel) for rule in sighting.fired for channel in rule.channels]
        event = {"id": self.keeper.add(entry, alerts, sighting.visits), **entry.fields}
        self.cameras[name].latest = event
        for courier in self._couriers:
            if courier.rule in sighting.fired:
                courier.ring()
        if device := self._devices.get(name):
            device.announce(event, entry.jpeg, sighting.arrivals)

    def _publish(self, topic: str, payload: str) -> None:
        if not self._devices:
            raise EdgecapError("the broker is joined for cameras, and there is none")
        next(iter(self._devices.values())).deliver(topic, payload)
