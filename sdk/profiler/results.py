"""What a profile holds, and its form in JSON. Times are milliseconds unless named otherwise."""

import json
import math
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, asdict, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from edgecap.builtin import StrPath
from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array
from edgecap.runtime.timing import STAGES, Stage
from edgecap.targets.sensors import Limit

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

FORMAT_VERSION = 1

Source = StrPath | Array | Sequence[Array]


@dataclass(frozen=True)
class Settings:
    """The arguments of `Captioner`. None leaves one to its default, or for a sweep to vary."""

    model: StrPath | None = None
    engine: str | None = None
    provider: str | None = None
    threads: int | None = None
    frames: int | None = None
    beam: int | None = None

    def given(self) -> dict[str, Any]:
        """Return the settings that are not None, as keyword arguments for `Captioner`."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def flags(self) -> str:
        """Return the options that choose these settings on the command line."""
        return " ".join(f"--{k} {shlex.quote(str(value))}" for k, value in self.given().items())


@dataclass(frozen=True)
class Latency:
    """The spread of one time over many captions."""

    mean: float
    p50: float
    p90: float
    p99: float
    max: float

    @classmethod
    def of(cls, milliseconds: ArrayLike) -> "Latency":
        values = np.asarray(milliseconds, np.float64)
        return cls(float(values.mean()), *np.percentile(values, [50, 90, 99, 100]).tolist())


@dataclass(frozen=True)
class Reading:
    """The captions since the previous moment, and the sensors just after them."""

    seconds: float  # since the warm-up ended
    p50: float
    max: float
    celsius: float | None
    megahertz: float | None
    memory_mb: float | None
    limits: tuple[Limit, ...] | None  # None where the board does not report throttling


@dataclass(frozen=True)
class Operator:
    """All nodes of one kind in one graph, for the mean caption."""

    graph: str
    kind: str
    calls: float
    milliseconds: float


@dataclass(frozen=True)
class Span:
    """A stretch of the trace, in microseconds since the warm-up ended."""

    name: str
    start: int
    end: int


@dataclass(frozen=True)
class Profile:
    """One run with one choice of settings."""

    source: str
    text: str  # the first caption, which shows that the run did real work
    machine: Mapping[str, str]
    settings: Settings  # with the defaults filled in, except the provider
    provider: str  # what really ran the backbone
    precision: str
    load_ms: float
    first_caption_ms: float
    captions: int  # timed ones, after the warm-up
    captions_per_second: float  # back to back
    cpu_ms: float  # for the mean caption, over all threads
    peak_memory_mb: float | None  # of the whole process
    decoder_steps: float  # in the mean caption
    stages: Mapping[Stage, Latency]  # their means add up to the total's
    total: Latency
    percentiles: tuple[float, ...]  # of the total, from 0 to 100
    moments: tuple[Reading, ...]
    warnings: tuple[str, ...]  # reasons to distrust the figures
    interrupted: bool
    operators: tuple[Operator, ...] = ()
    spans: tuple[Span, ...] = field(default=(), compare=False, repr=False)  # not kept in JSON
    every: float = 0.0  # seconds from one caption's start to the next; 0 is back to back
    budget_ms: float | None = None  # for the report to show

    def setup(self) -> dict[str, str]:
        """Return how the model was run, for display."""
        facts = self.settings.given() | {"provider": self.provider, "precision": self.precision}
        if self.every:
            facts["pace"] = f"every {self.every:g} s"
        return {name: str(value) for name, value in facts.items()}

    def fits(self, budget_ms: float) -> bool:
        """Say whether nine captions in ten took at most `budget_ms`."""
        return self.total.p90 <= budget_ms


def to_json(result: "DataclassInstance") -> str:
    """Return any result as JSON."""
    table = asdict(result, dict_factory=lambda pairs: {k: v for k, v in pairs if k != "spans"})
    head = {"format_version": FORMAT_VERSION, "kind": type(result).__name__.lower()}
    return json.dumps(head | table, indent=1, default=os.fspath) + "\n"


def read_profile(path: StrPath) -> Profile:
    """Read a profile that was saved as JSON."""
    try:
        table = json.loads(Path(path).read_bytes())
        if table.pop("format_version") > FORMAT_VERSION:
            raise EdgecapError(f"{path}: a newer edgecap wrote this profile; upgrade edgecap")
        if (kind := table.pop("kind")) != "profile":
            raise EdgecapError(f"{path}: holds a {kind} report; give the JSON of a single run")
        nested = {
            "machine": dict(table["machine"]),
            "settings": Settings(**table["settings"]),
            "stages": {stage: _build(Latency, table["stages"][stage]) for stage in STAGES},
            "total": _build(Latency, table["total"]),
            "moments": tuple(_build(Reading, moment) for moment in table["moments"]),
            "operators": tuple(_build(Operator, row) for row in table["operators"]),
        }
        profile: Profile = _build(Profile, table | nested)
    except OSError as error:
        raise EdgecapError(f"{path}: {error.strerror}") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise EdgecapError(
            f"{path}: not a profile ({cause}); save one with `edgecap profile --json FILE`"
        ) from error
    return profile


def _build(kind: Any, table: Mapping[str, Any]) -> Any:
    """Make a dataclass from JSON's values, checking its numbers."""
    for entry in fields(kind):
        value = table.get(entry.name, None if entry.default is MISSING else entry.default)
        number = entry.type in (int, float) or (entry.type == float | None and value is not None)
        if number and not (isinstance(value, int | float) and math.isfinite(value)):
            raise ValueError(f"{entry.name} is {value!r}")
    return kind(**{k: tuple(v) if isinstance(v, list) else v for k, v in table.items()})
