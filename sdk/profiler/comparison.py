"""Any number of runs, side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from edgecap.errors import EdgecapError
from edgecap.profiler.results import Profile


@dataclass(frozen=True)
class Change:
    """One figure in every run."""

    name: str
    before: float
    after: float
    percent: float | None  # from the first run to the last; None where `before` is zero
    between: tuple[float, ...] = ()

    @property
    def values(self) -> tuple[float, ...]:
        return self.before, *self.between, self.after


@dataclass(frozen=True)
class Comparison:
    """What changed from run to run, in their figures and in how they were made."""

    changes: tuple[Change, ...]  # for each of these, lower is better
    differences: tuple[tuple[str, ...], ...]  # a name, and its value in each run
    before: Profile
    after: Profile
    between: tuple[Profile, ...] = ()
    names: tuple[str, ...] = ("before", "after")
    quality: tuple[Change, ...] = ()
    budget_ms: float | None = None

    @property
    def runs(self) -> tuple[Profile, ...]:
        return self.before, *self.between, self.after


def compare(
    *runs: Profile, names: Sequence[str] = (), quality: Sequence[Mapping[str, float]] = ()
) -> Comparison:
    """Compare profiles, such as those that `read_profile` returns.

    Args:
        names: What to call each run.
        quality: Each run's scores by name, to be shown beside its speed.
    """
    if len(runs) < 2 or {len(names), len(quality)} - {0, len(runs)}:
        raise EdgecapError("a comparison needs two runs or more, with any names or scores for each")
    numbers = [f"run {number + 1}" for number in range(len(runs))]
    names = names or (numbers if len(runs) > 2 else Comparison.names)
    facts = [_conditions(run) for run in runs]
    known = dict.fromkeys(name for each in facts for name in each)
    rows = ((name, *(each.get(name, "-") for each in facts)) for name in known)
    differences = tuple(row for row in rows if len(set(row[1:])) > 1)
    changes, scores = _changes([_figures(run) for run in runs]), _changes(quality)
    return Comparison(changes, differences, runs[0], runs[-1], runs[1:-1], tuple(names), scores)


def _changes(tables: Sequence[Mapping[str, float]]) -> tuple[Change, ...]:
    changes = []
    for name in tables[0] if tables else ():
        if all(name in table for table in tables):
            first, *between, last = (table[name] for table in tables)
            percent = 100 * (last / first - 1) if first else None
            changes.append(Change(name, first, last, percent, tuple(between)))
    return tuple(changes)


def _figures(profile: Profile) -> dict[str, float]:
    figures = {
        **{f"{stage}, p50 ms": latency.p50 for stage, latency in profile.stages.items()},
        "end to end, p50 ms": profile.total.p50,
        "end to end, p90 ms": profile.total.p90,
        "end to end, p99 ms": profile.total.p99,
        "CPU time, ms": profile.cpu_ms,
        "model load, ms": profile.load_ms,
        "first caption, ms": profile.first_caption_ms,
        "peak memory, MB": profile.peak_memory_mb,
    }
    return {name: value for name, value in figures.items() if value is not None}


def _conditions(profile: Profile) -> dict[str, str]:
    facts = {"source": profile.source, **profile.setup(), **profile.machine}
    return {name: str(value) for name, value in facts.items()}
