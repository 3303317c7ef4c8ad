"""Temperature, clock, throttling and memory, as Linux reports them. Any sensor may be missing."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Limit = Literal["heat", "power"]

# Other zones mislead: a Jetson Nano's power chip reports a constant 100 degrees.
_PROCESSOR_ZONE = re.compile(r"cpu|gpu|soc|tj|pkg", re.IGNORECASE)
# Cooling devices that work by lowering a clock, unlike a fan.
_CLOCK_COOLER = re.compile(r"cpufreq|devfreq|balanced|^Processor")

# The bits of a Raspberry Pi's `get_throttled`. Sixteen places up, they stay set until a reboot.
_UNDER_VOLTAGE, _CLOCK_CAPPED, _THROTTLED, _SOFT_HEAT_LIMIT = 1, 2, 4, 8
_STICKY_SHIFT = 16


@dataclass(frozen=True)
class Reading:
    """The state of the board. None means that it has no such sensor."""

    celsius: float | None  # the hottest of the processor's zones
    megahertz: float | None  # the fastest core
    limits: tuple[Limit, ...] | None  # what has slowed the board since the previous reading


@dataclass(frozen=True)
class Memory:
    """A process's resident memory, in megabytes of a million bytes."""

    now: float
    peak: float


class Sensors:
    """The board's sensors. Throttling from before this object was made is not reported."""

    def __init__(self, sysfs: Path = Path("/sys")) -> None:
        thermal, monitors = sysfs / "class/thermal", sysfs / "class/hwmon"
        self._zones = _having(thermal, "thermal_zone*/type", _PROCESSOR_ZONE, "temp")
        self._coolers = _having(thermal, "cooling_device*/type", _CLOCK_COOLER, "cur_state")
        self._alarms = _having(monitors, "*/name", re.compile("rpi_volt"), "in0_lcrit_alarm")
        self._over_current = list(monitors.glob("*/oc?_event_cnt"))  # Jetson Orin
        self._clocks = list(sysfs.glob("devices/system/cpu/cpufreq/policy*/scaling_cur_freq"))
        self._flags = _firmware("get_throttled")
        self._surges = sum(_numbers(self._over_current))

    def read(self) -> Reading:
        """Read every sensor, which takes a few milliseconds on a Raspberry Pi."""
        # A Jetson's sleeping zones report -256 degrees.
        celsius = max((n / 1000 for n in _numbers(self._zones) if n > -100_000), default=None)
        return Reading(celsius, self._megahertz(), self._limits())

    def _megahertz(self) -> float | None:
        # A Pi's firmware lowers the clock without telling the kernel.
        if self._flags is not None and (hertz := _firmware("measure_clock", "arm")):
            return hertz / 1e6
        return max((kilohertz / 1000 for kilohertz in _numbers(self._clocks)), default=None)

    def _limits(self) -> tuple[Limit, ...] | None:
        if self._flags is None and not (self._coolers or self._alarms or self._over_current):
            return None
        bits = 0
        if self._flags is not None and (flags := _firmware("get_throttled")) is not None:
            bits = flags | (flags & ~self._flags) >> _STICKY_SHIFT
            self._flags = flags
        surges, self._surges = self._surges, sum(_numbers(self._over_current))
        power = bits & _UNDER_VOLTAGE or any(_numbers(self._alarms)) or self._surges > surges
        # Low voltage also sets the bits for a lowered clock, so they mean heat only without it.
        slowed = bits & (_CLOCK_CAPPED | _THROTTLED) and not power
        heat = slowed or bits & _SOFT_HEAT_LIMIT or any(_numbers(self._coolers))
        found: dict[Limit, object] = {"heat": heat, "power": power}
        return tuple(limit for limit, active in found.items() if active)


def memory() -> Memory | None:
    """Return this process's memory, or None where there is no /proc."""
    # getrusage() will not do: its peak includes that of the program that started this one.
    kibibytes = dict(re.findall(r"(\w+):\s+(\d+) kB", _text(Path("/proc/self/status"))))
    if "VmHWM" not in kibibytes:
        return None
    return Memory(*(int(kibibytes[name]) * 1024 / 1e6 for name in ("VmRSS", "VmHWM")))


def _having(folder: Path, labels: str, wanted: re.Pattern[str], name: str) -> list[Path]:
    """Return the file `name` of each device whose label matches."""
    return [label.with_name(name) for label in folder.glob(labels) if wanted.search(_text(label))]


def _numbers(files: list[Path]) -> list[int]:
    texts = (_text(file).strip() for file in files)
    return [int(text) for text in texts if re.fullmatch(r"-?\d+", text)]


def _text(file: Path) -> str:
    try:
        # A sleeping sensor answers "try again", which Python returns as None.
        return (file.read_bytes() or b"").decode(errors="replace")
    except OSError:
        return ""


def _firmware(*request: str) -> int | None:
    """Ask a Raspberry Pi's firmware, whose replies read "throttled=0x50005"."""
    try:
        reply = subprocess.run(["vcgencmd", *request], capture_output=True, timeout=2, check=True)
        return int(reply.stdout.partition(b"=")[2], 0)
    except (OSError, subprocess.SubprocessError, ValueError):
        return None
