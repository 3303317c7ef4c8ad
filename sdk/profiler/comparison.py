"""Two runs, side by side."""

from dataclasses import dataclass

from edgecap.profiler.results import Profile


@dataclass(frozen=True)
class Change:
    """One figure in both runs. For each of them, lower is better."""

    name: str
    before: float
    after: float
    percent: float | None  # None where `before` is zero


@dataclass(frozen=True)
class Comparison:
    """What changed between two runs, in their figures and in how they were made."""

    changes: tuple[Change, ...]
    differences: tuple[tuple[str, str, str], ...]  # name, before, after
    before: Profile
    after: Profile


def compare(before: Profile, after: Profile) -> Comparison:
    """Compare two profiles, such as those that `read_profile` returns."""
    old, new = _figures(before), _figures(after)
    changes = tuple(
        Change(name, old[name], new[name], 100 * (new[name] / old[name] - 1) if old[name] else None)
        for name in old
        if name in new
    )
    was, now = _conditions(before), _conditions(after)
    rows = ((name, was.get(name, "-"), now.get(name, "-")) for name in was | now)
    return Comparison(changes, tuple(row for row in rows if row[1] != row[2]), before, after)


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
