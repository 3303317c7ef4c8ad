"""What live cameras cost this machine, and how many like them it holds."""

import logging
import math
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median
from time import monotonic, process_time, sleep
from typing import Any

from edgecap.builtin import DEMO_CLIP, StrPath
from edgecap.captioner import Captioner
from edgecap.errors import EdgecapError
from edgecap.profiler.health import REMEDIES
from edgecap.profiler.machine import describe_machine
from edgecap.profiler.measure import Loaded, check_seconds
from edgecap.profiler.results import Settings
from edgecap.runtime.media.memory import budget
from edgecap.runtime.model.loading import usable_cores
from edgecap.targets.sensors import Limit, Sensors, memory

SECONDS = 30.0
MAX_CAMERAS = 64

_WARM_UP = 8.0  # seconds at most, in which a still camera shows that it can be skipped
_POLL = 0.1
_PROGRESS_SECONDS = 15
_USABLE = 0.8  # of the processor and the memory; the rest is for bursts and for the system
_MOST_DROPPED, _MOST_LAG = 0.05, 1.0  # a share of the looks, and seconds

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Camera:
    """A camera to measure. A file is sent round and round, as a camera would send it."""

    name: str
    source: int | StrPath = DEMO_CLIP
    options: Mapping[str, Any] = field(default_factory=dict)  # for `Captioner.watch`


@dataclass(frozen=True)
class CameraCost:
    """One camera's part of a run. It holds no address, so that a report can be posted."""

    name: str
    stream: str  # its size, rate and decoder
    core_share: float  # 1 is a whole core
    lag: float  # seconds from a frame's arrival until it has been looked at; the median
    most_lag: float
    frames: int
    skipped: int
    dropped: int
    examined: int
    captions: int

    @property
    def keeps_up(self) -> bool:
        return self.dropped <= _MOST_DROPPED * self.examined and self.lag <= _MOST_LAG


@dataclass(frozen=True)
class Load:
    """Some cameras, watched at once by one model."""

    machine: Mapping[str, str]
    settings: Settings
    seconds: float
    cameras: tuple[CameraCost, ...]
    peak_memory_mb: float | None
    capacity: int  # how many such cameras the machine should hold
    limit: str  # what would run out first
    warnings: tuple[str, ...]
    interrupted: bool


class _Meter:
    """Watches one camera, and reads its counters and its threads' clocks."""

    def __init__(self, captioner: Captioner, camera: Camera, stack: ExitStack) -> None:
        from edgecap.runtime.live.rehearsal import Rehearsal

        source, others = camera.source, set(threading.enumerate())
        if not isinstance(source, int) and os.path.isfile(source):  # noqa: PTH113 - or a pipeline
            source = Rehearsal(Path(source))
        self.name = camera.name
        self.watch = stack.enter_context(captioner.watch(source, **camera.options))
        self._threads = set(threading.enumerate()) - others
        self.restart()

    def restart(self) -> None:
        self._before, self._lags = self.watch.status, list[float]()
        self._examined, self._clocks = self._before.examined, self._read_clocks()

    def poll(self) -> bool:
        """Note the lag of any new look, and return whether the camera has given a picture."""
        status = self.watch.status
        if status.state == "failed":
            raise EdgecapError(str(status.error))
        if status.examined > self._examined and status.lag is not None:
            self._examined = status.examined
            self._lags.append(status.lag)
        return status.examined > 0

    def seconds(self) -> tuple[float, float]:
        """Return the processor time of all its threads, and of the one that runs the model."""
        spent = {name: now - self._clocks.get(name, 0) for name, now in self._read_clocks().items()}
        return sum(spent.values()), spent.get("edgecap-worker", 0.0)

    def count(self, name: str) -> int:
        return max(int(getattr(self.watch.status, name) - getattr(self._before, name)), 0)

    def cost(self, core_share: float, seconds: float) -> CameraCost:
        status, picture = self.watch.status, self.watch.picture(1 << 16)
        size = "" if picture is None else f"{picture.shape[1]}x{picture.shape[0]}"
        parts = size, f"{self.count('frames') / seconds:.0f} fps", status.decoder
        lags = self._lags or [status.lag or 0.0]
        counts = map(self.count, ("frames", "skipped", "dropped", "examined", "captions"))
        stream = ", ".join(filter(None, parts))
        return CameraCost(self.name, stream, core_share, median(lags), max(lags), *counts)

    def _read_clocks(self) -> dict[str, float]:
        clocks = {}
        for thread in self._threads:
            with suppress(OSError):  # it has ended, or this is not Linux
                stat = Path(f"/proc/self/task/{thread.native_id}/stat").read_text()
                user, system = map(int, stat.rpartition(")")[2].split()[11:13])
                clocks[thread.name] = (user + system) / os.sysconf("SC_CLK_TCK")
        return clocks


def profile_cameras(
    cameras: Sequence[Camera],
    settings: Settings | None = None,
    *,
    seconds: float = SECONDS,
    sensors: Sensors | None = None,
) -> Load:
    """Watch all of `cameras` at once for `seconds` after a warm-up. Ctrl-C ends the run early."""
    check_seconds(seconds)
    if not 1 <= len(cameras) <= MAX_CAMERAS:
        raise EdgecapError(f"give from 1 to {MAX_CAMERAS} cameras, not {len(cameras)}")
    loaded, sensors = Loaded.of(settings or Settings()), sensors or Sensors()
    unwatched, interrupted, limits = memory(), False, set[Limit]()
    with ExitStack() as stack:
        meters = [_Meter(loaded.captioner, camera, stack) for camera in cameras]
        while not all([meter.poll() for meter in meters]):  # noqa: C419 - any may have failed
            sleep(_POLL)
        sleep(min(seconds / 2, _WARM_UP))
        for meter in meters:
            meter.restart()
        began, cpu_before = monotonic(), process_time()
        try:
            _poll(meters, seconds, sensors, limits)
        except KeyboardInterrupt:
            interrupted = True
        seconds, total = monotonic() - began, process_time() - cpu_before
        own, models = zip(*(meter.seconds() for meter in meters), strict=True)
        # What is left is mostly the engine's threads, which work for whoever runs the backbone.
        passes = [meter.count("embedded") + 1 for meter in meters]
        rest = max(total - sum(own), 0) / sum(passes)
        costs = tuple(
            meter.cost((mine + rest * count) / seconds, seconds)
            for meter, mine, count in zip(meters, own, passes, strict=True)
        )
        resident = memory()
        lost = [meter.name for meter in meters if meter.count("reconnections")]
        lost += [meter.name for meter in meters if meter.watch.status.state != "live"]

    rooms = {
        "the processor": _room(usable_cores(), fmean(cost.core_share for cost in costs)),
        # Python runs one thread at a time, and LiteRT one backbone.
        "the one model that they share": _room(1, fmean(models) / seconds),
    }
    if resident and unwatched:
        each = (resident.peak - unwatched.now) / len(costs)
        rooms["memory"] = _room(2 * budget() / 1e6 - unwatched.now, each)
    limit = min(rooms, key=rooms.__getitem__)
    capacity, warnings = rooms[limit], []
    if behind := [cost.name for cost in costs if not cost.keeps_up]:
        capacity = min(capacity, len(costs) - 1)
        warnings.append(
            f"{', '.join(behind)} fell behind, which makes a camera seem cheaper than it is; "
            "measure fewer, stop other programs, or use smaller streams."
        )
    warnings += [f"{name} was away for a part of the run." for name in dict.fromkeys(lost)]
    warnings += [f"{k.capitalize()} throttled the board; {REMEDIES[k]}." for k in sorted(limits)]
    if interrupted:
        warnings.append(f"The run was interrupted after {seconds:.0f} s.")
    peak = resident.peak if resident else None
    figures = seconds, costs, peak, capacity, limit, tuple(warnings), interrupted
    return Load(describe_machine(), loaded.settings, *figures)


def _poll(meters: list[_Meter], seconds: float, sensors: Sensors, limits: set[Limit]) -> None:
    began, reported = monotonic(), 0.0
    while (elapsed := monotonic() - began) < seconds:
        sleep(_POLL)
        for meter in meters:
            meter.poll()
        if elapsed >= reported + _PROGRESS_SECONDS:
            reported = elapsed
            limits.update(sensors.read().limits or ())
            _log.info("%.0f of %g s", elapsed, seconds)
    limits.update(sensors.read().limits or ())


def _room(available: float, each: float) -> int:
    return max(math.floor(_USABLE * available / max(each, 1e-3)), 0)
