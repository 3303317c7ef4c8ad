"""The one file that describes a service. Reading it needs nothing of the [serve] extra."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli

from edgecap.builtin import SIGLIP, model_names
from edgecap.errors import EdgecapError, printable
from edgecap.runtime.events.regions import Regions, parse_region
from edgecap.service.addresses import Broker, Endpoint
from edgecap.service.settings import Table

RETRY_HOURS = 12.0
COOLDOWN = 60.0  # seconds
ALERT_TOPIC = "edgecap/alerts"

_MODEL_KEYS = {"threads": int, "beam": int, "frames": int, "engine": str, "provider": str}
_KEYS = (
    *("model", *_MODEL_KEYS, "host", "port", "token", "history", "keep_days", "keep_mb"),
    *("mqtt", "retry_hours", "cameras", "alerts"),
)
_CAMERA_KEYS = ("source", "detail", "ignore", "zones")
_RULE_KEYS = (
    *("name", "camera", "object", "zone", "phrase", "threshold", "hours", "cooldown"),
    *("webhook", "ntfy", "mqtt"),
)
_CLOCK = r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)"
_HOURS = re.compile(rf"{_CLOCK}\s*[-\N{{EN DASH}}]\s*{_CLOCK}")
_LONGEST_NAME = 64


@dataclass(frozen=True)
class CameraConfig:
    """One camera."""

    name: str
    source: str = field(repr=False)
    regions: Regions = field(default_factory=Regions)
    detail: str | None = field(default=None, repr=False)  # the same view, from a larger stream

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of `Captioner.watch` that follow the source."""
        options = {"camera": self.name, "zones": self.regions.zones, "ignore": self.regions.ignore}
        return options | ({"detail": self.detail} if self.detail else {})


@dataclass(frozen=True)
class Rule:
    """When to alert, and whom. An empty condition holds always."""

    name: str
    cameras: tuple[str, ...] = ()
    objects: tuple[str, ...] = ()  # labels, or their families
    zones: tuple[str, ...] = ()
    phrase: str | None = None
    threshold: float = 1.0  # the likeness that the phrase needs
    hours: tuple[int, int] | None = None  # from and until, in minutes after local midnight
    cooldown: float = COOLDOWN
    webhook: Endpoint | None = None
    ntfy: Endpoint | None = None
    mqtt: str | None = None  # a topic

    @property
    def channels(self) -> tuple[str, ...]:
        """The ways in which it is delivered."""
        return tuple(channel for channel in ("webhook", "ntfy", "mqtt") if getattr(self, channel))

    def covers(self, camera: str) -> bool:
        return not self.cameras or camera in self.cameras


@dataclass(frozen=True)
class Config:
    """A service. What is None was left to the command line, or to its default."""

    model: Mapping[str, Any] = field(default_factory=dict)  # the arguments of `Captioner`
    host: str | None = None
    port: int | None = None
    token: str | None = field(default=None, repr=False)
    history: Path | None = None
    keep_days: float | None = None
    keep_mb: float | None = None
    mqtt: Broker | None = None
    retry_hours: float = RETRY_HOURS
    cameras: tuple[CameraConfig, ...] = ()
    rules: tuple[Rule, ...] = ()


def read_config(path: Path) -> Config:
    """Read and check a file. Paths in it are relative to it."""
    try:
        return _config(Table(tomli.loads(path.read_text("utf-8-sig")), keys=_KEYS), path.parent)
    except OSError as error:
        raise EdgecapError(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise EdgecapError(f"{path}: save it as UTF-8 text") from error
    except tomli.TOMLDecodeError as error:
        raise EdgecapError(f"{path}: not valid TOML: {error}") from error
    except EdgecapError as error:
        raise EdgecapError(f"{path}: {error}") from error


def _config(top: Table, folder: Path) -> Config:
    model: dict[str, Any] = {k: top.get(k, t) for k, t in _MODEL_KEYS.items() if k in top.values}
    if name := top.text("model"):
        own = folder / Path(name).expanduser()
        if name not in (built_in := (*model_names(), SIGLIP)) and not own.is_dir():
            top.choices("model", built_in)
        model["model"] = name if name in built_in else own
    broker = None
    if url := top.text("mqtt"):
        with top.blaming("mqtt"):
            broker = Broker.parse(url)
        if broker.name:
            raise top.mistake("mqtt", "leave out the /NAME; each camera goes by its own")
    listed = Table(top.values.get("cameras", {}), "cameras")
    cameras = tuple(_camera(listed, name, folder) for name in listed.values)
    if not isinstance(alerts := top.values.get("alerts", []), list):
        raise top.mistake("alerts", "begin each rule with [[alerts]], in double brackets")
    rules: dict[str, Rule] = {}
    for number, values in enumerate(alerts, 1):
        table = _nested(values, f"alerts[{number}]", _RULE_KEYS)
        rule = _rule(table, cameras)
        if rule.mqtt and not broker:
            raise table.mistake("mqtt", 'name the broker at the top: mqtt = "mqtt://HOST"')
        if rules.setdefault(rule.name, rule) is not rule:
            raise table.mistake("name", f"another rule is called {rule.name!r}; rename one")
    top.number("port", 0, 65535)
    history = top.text("history")
    return Config(
        model=model,
        host=top.text("host"),
        port=top.get("port", int),
        token=top.text("token"),
        history=folder / Path(history).expanduser() if history else None,
        keep_days=top.number("keep_days", 0.001),
        keep_mb=top.number("keep_mb", 1),
        mqtt=broker,
        retry_hours=top.number("retry_hours", 0.001) or RETRY_HOURS,
        cameras=cameras,
        rules=tuple(rules.values()),
    )


def _nested(values: object, place: str, keys: tuple[str, ...]) -> Table:
    """TOML gives a key that is added at the end of a file to the last table."""
    table = Table(values, place)
    for key in table.values:
        if key in _KEYS and key not in (*keys, "cameras"):
            raise table.mistake(key, "move it to the top of the file, above the first [table]")
    return Table(values, place, keys)


def _camera(cameras: Table, name: str, folder: Path) -> CameraConfig:
    table = _nested(cameras.values[name], cameras.place(name), _CAMERA_KEYS)
    _check_name(cameras, name, name)
    device = table.values.get("source")
    source = str(device) if type(device) is int else table.text("source")
    if source is None:
        raise table.mistake("source", 'it is missing; give one such as "rtsp://HOST/stream"')
    # Path raises for a name as long as a pipeline.
    if not source.isdecimal() and os.path.isfile(file := folder / Path(source).expanduser()):  # noqa: PTH113
        source = str(file.absolute())
    zones = Table(table.values.get("zones", {}), table.place("zones"))
    for zone, region in zones.values.items():
        _check_name(zones, zone, zone)
        parse_region(region, zones.place(zone))
    with table.blaming("ignore" if "ignore" in table.values else "zones"):
        regions = Regions.parse(zones.values, table.get("ignore", list))
    return CameraConfig(name, source, regions, table.text("detail"))


def _rule(table: Table, cameras: tuple[CameraConfig, ...]) -> Rule:
    if (name := table.text("name")) is None:
        raise table.mistake("name", 'it is missing; give one such as "visitor"')
    _check_name(table, "name", name)
    chosen = table.choices("camera", [camera.name for camera in cameras])
    zones = [z for c in cameras if c.name in chosen or not chosen for z in c.regions.zones]
    phrase, threshold = table.text("phrase"), table.number("threshold", 0.1, 10)
    if threshold and not phrase:
        raise table.mistake("threshold", "it is for a rule with a phrase; give one")
    cooldown = table.number("cooldown", 0)
    return Rule(
        name=name,
        cameras=chosen,
        objects=table.choices("object"),  # the model says which there are
        zones=table.choices("zone", zones),
        phrase=phrase,
        threshold=threshold or 1.0,
        hours=_hours(table),
        cooldown=COOLDOWN if cooldown is None else cooldown,
        webhook=_endpoint(table, "webhook"),
        ntfy=_endpoint(table, "ntfy"),
        mqtt=_topic(table),
    )


def _hours(table: Table) -> tuple[int, int] | None:
    if (hours := table.values.get("hours")) is None:
        return None
    if match := _HOURS.fullmatch(str(hours).strip()):
        start, end = (60 * int(match[i]) + int(match[i + 1]) for i in (1, 3))
        if start != end:
            return start, end
    raise table.mistake("hours", 'give two different times of day, as "22:00-06:00"')


def _endpoint(table: Table, key: str) -> Endpoint | None:
    url = table.text(key)
    with table.blaming(key):
        return Endpoint.parse(url) if url else None


def _topic(table: Table) -> str | None:
    if isinstance(wanted := table.values.get("mqtt", False), bool):
        return ALERT_TOPIC if wanted else None
    topic = table.text("mqtt") or ""
    if re.search(r"[+#]|://", topic) or printable(topic) != topic or len(topic) > 200:
        raise table.mistake("mqtt", f'give true, or a topic such as "{ALERT_TOPIC}"')
    return topic


def _check_name(table: Table, key: str, name: str) -> None:
    if not name.strip() or len(name) > _LONGEST_NAME or printable(name) != name:
        raise table.mistake(key, f"a name needs 1 to {_LONGEST_NAME} printable characters")
