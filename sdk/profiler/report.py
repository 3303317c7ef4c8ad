"""What a report says, apart from how the terminal or a page shows it."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from statistics import median

from edgecap.profiler.cameras import Load
from edgecap.profiler.charts import Bar, Bars, Chart, Curve
from edgecap.profiler.comparison import Change, Comparison
from edgecap.profiler.results import Profile, Reading
from edgecap.profiler.sweeping import Sweep
from edgecap.runtime.timing import Stage

Result = Profile | Sweep | Comparison | Load

_ADVICE: dict[Stage, str] = {
    "decode": "a smaller picture, such as a camera's substream, or more key frames",
    "preprocess": "a smaller picture or fewer --frames",
    "backbone": "fewer --frames, more --threads or a smaller --model",
    "encoder": "a smaller --model",
    "decoder step": "a narrower --beam",
    "search": "a narrower --beam",
}
_SUSTAINED_SECONDS = 30  # a run this long gets a table of its course
_COURSE_ROWS = 10
_OPERATOR_ROWS = 15


@dataclass(frozen=True)
class Section:
    """A table, charts, or both. Without a header, the rows are names and values."""

    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    charts: Sequence[Chart] = ()


@dataclass(frozen=True)
class Document:
    """The answer first, then reasons to doubt it, then the figures."""

    headline: str
    notes: Sequence[str]
    warnings: Sequence[str]
    sections: Sequence[Section]


def build_report(result: Result) -> Document:
    """Put any result into words, tables and charts."""
    if isinstance(result, Sweep):
        return _sweep(result)
    if isinstance(result, Load):
        return _load(result)
    return _comparison(result) if isinstance(result, Comparison) else _profile(result)


def _profile(profile: Profile) -> Document:
    total, stages = profile.total, profile.stages
    slowest = max(stages, key=lambda stage: stages[stage].mean)
    latencies = [*stages.items(), ("end to end", total)]
    rows = [
        (name, *map(_number, astuple(latency)), f"{latency.mean / total.mean:.0%}")
        for name, latency in latencies
    ]
    bars = [Bar(name, latency.p50, latency.p90) for name, latency in latencies]
    charts: list[Chart] = [
        Bars("p50, with a line to p90", bars, profile.budget_ms),
        Curve("End to end, ms", "percentile", list(enumerate(profile.percentiles))),
    ]
    header = "stage", "mean", "p50", "p90", "p99", "max", "share"
    sections = [
        Section("Milliseconds a caption", header, rows, charts),
        *([_operators(profile)] if profile.operators else []),
        _course(profile.moments),
        Section("Run", rows=_run_facts(profile)),
        Section("Machine", rows=list(profile.machine.items())),
    ]
    return Document(
        f"{_number(total.p50)} ms a caption, {_rate(profile)}",
        [
            *_verdict(profile, profile.budget_ms),
            f'{profile.source}: "{profile.text}"',
            f"The slowest stage is {slowest}; try {_ADVICE[slowest]}.",
            "--sweep names the best settings for a --budget-ms.",
        ],
        profile.warnings,
        sections,
    )


def _rate(profile: Profile) -> str:
    if not profile.every:
        return f"{profile.captions_per_second:.1f} captions a second"
    # A board that cannot keep the pace runs slower than it was asked to.
    last_start = profile.moments[-1].seconds - profile.total.mean / 1000
    return f"one every {max(last_start / max(profile.captions - 1, 1), profile.every):.3g} s"


def _verdict(profile: Profile, budget_ms: float | None, name: str = "The run") -> list[str]:
    if budget_ms is None:
        return []
    side, p90 = "within" if profile.fits(budget_ms) else "over", _number(profile.total.p90, "ms")
    return [f"{name} is {side} the budget of {budget_ms:g} ms: p90 is {p90}."]


def _run_facts(profile: Profile) -> list[tuple[str, str]]:
    steps, moments = profile.decoder_steps, profile.moments
    step_ms = profile.stages["decoder step"].mean / steps
    hottest = max((m.celsius for m in moments if m.celsius is not None), default=None)
    slowest = min((m.megahertz for m in moments if m.megahertz is not None), default=None)
    return [
        *profile.setup().items(),
        ("model load", _number(profile.load_ms, "ms")),
        ("first caption", _number(profile.first_caption_ms, "ms")),
        ("captions timed", str(profile.captions)),
        ("decoder steps", f"{steps:.1f} a caption, {_number(step_ms, 'ms')} each"),
        ("CPU time", _number(profile.cpu_ms, "ms a caption")),
        ("peak memory", _number(profile.peak_memory_mb, "MB")),
        ("highest temperature", _number(hottest, "C")),
        ("lowest clock", _number(slowest, "MHz")),
        ("throttling", _limits(moments)),
    ]


def _course(moments: Sequence[Reading]) -> Section:
    series: dict[str, list[float | None]] = {
        "Latency p50, ms": [m.p50 for m in moments],
        "Temperature, C": [m.celsius for m in moments],
        "Clock, MHz": [m.megahertz for m in moments],
        "Memory, MB": [m.memory_mb for m in moments],
    }
    times = [moment.seconds for moment in moments]
    starts = zip([0.0, *times], moments, strict=False)
    throttled = [(start, moment.seconds) for start, moment in starts if moment.limits]
    charts = [
        Curve(title, "seconds; throttling is shaded" if throttled else "seconds", points, throttled)
        for title, values in series.items()
        if len(points := [(t, v) for t, v in zip(times, values, strict=True) if v is not None]) > 1
    ]
    size = -(-len(moments) // _COURSE_ROWS)
    groups = [moments[start : start + size] for start in range(0, len(moments), size)]
    rows = [
        (
            f"{last.seconds:.0f}",
            *map(_number, (median(m.p50 for m in group), max(m.max for m in group))),
            *(_number(v, missing="-") for v in (last.celsius, last.megahertz, last.memory_mb)),
            _limits(group, missing="-"),
        )
        for group in groups
        if (last := group[-1]) and times[-1] >= _SUSTAINED_SECONDS
    ]
    header = "seconds", "p50 ms", "max ms", "C", "MHz", "MB", "throttling"
    return Section("Over time", header, rows, charts)


def _operators(profile: Profile) -> Section:
    total = sum(operator.milliseconds for operator in profile.operators)
    rows = [
        (
            f"{operator.graph} {operator.kind}",
            f"{operator.calls:.0f}",
            _number(operator.milliseconds),
            f"{operator.milliseconds / total:.0%}",
        )
        for operator in profile.operators[:_OPERATOR_ROWS]
    ]
    return Section("The slowest operators in a caption", ("operator", "calls", "ms", "share"), rows)


def _sweep(sweep: Sweep) -> Document:
    budget = "" if sweep.budget_ms is None else f" within {sweep.budget_ms:g} ms"
    fastest = min(sweep.trials, key=lambda trial: trial.total.p90)
    notes = [
        f"Fastest, at {_number(fastest.total.p90)} ms: {fastest.settings.flags()}",
        "Settings are ranked by the more accurate model, then frames, then beam width.",
        *(f"Skipped: {reason}" for reason in sweep.skipped),
    ]
    headline = f"No setting captions {fastest.source}{budget}"
    if best := sweep.best:
        headline = f"The best settings{budget} take {_number(best.total.p90)} ms at p90"
        notes.insert(0, f"Use: {best.settings.flags()}")

    names = "model", "engine", "threads", "frames", "beam"
    rows, bars = [], []
    for trial in sweep.trials:
        values = [str(getattr(trial.settings, name)) for name in names]
        fits = sweep.budget_ms is None or trial.fits(sweep.budget_ms)
        verdict = "best" if trial is best else "" if fits else "over"
        rows.append((*values, _number(trial.total.p50), _number(trial.total.p90), verdict))
        label = "{}, {}, {}, {}, {}".format(*values)
        bars.append(Bar(label, trial.total.p50, trial.total.p90, faint=trial is not best))
    chart = Bars("p50, with a line to p90", bars, sweep.budget_ms)
    spoiled = [trial for trial in sweep.trials if trial.warnings]
    warnings = [
        f"{len(spoiled)} of {len(sweep.trials)} trials were disturbed. {warning}"
        for warning in (spoiled[-1].warnings if spoiled else ())
    ]
    if sweep.interrupted:
        warnings.append("The sweep was interrupted, so some settings were not tried.")
    sections = [
        Section(f"Milliseconds for {fastest.source}", (*names, "p50", "p90", ""), rows, [chart]),
        Section("Machine", rows=list(fastest.machine.items())),
    ]
    return Document(headline, notes, warnings, sections)


def _comparison(comparison: Comparison) -> Document:
    names, runs, budget = comparison.names, comparison.runs, comparison.budget_ms
    named = list(zip(names, runs, strict=True))

    def rows(changes: Sequence[Change]) -> list[tuple[str, ...]]:
        return [
            (k.name, *map(_number, k.values), "" if k.percent is None else f"{k.percent:+.0f}%")
            for k in changes
        ]

    bars = [
        Bar(f"{stage}, {name}", run.stages[stage].p50, run.stages[stage].p90, run is not runs[-1])
        for stage in comparison.before.stages
        for name, run in named
    ]
    bars += [Bar(f"end to end, {n}", k.total.p50, k.total.p90, k is not runs[-1]) for n, k in named]
    chart = Bars("p50, with a line to p90", bars, budget)
    headline = f"From {_number(runs[0].total.p50)} to {_number(runs[-1].total.p50)} ms a caption"
    if comparison.between:
        name, fastest = min(named, key=lambda pair: pair[1].total.p50)
        headline = f"Of {len(runs)} runs, {name} is the fastest, at {_number(fastest.total.p50)} ms"
    notes = [note for name, run in named for note in _verdict(run, budget, name)]
    figures = rows(comparison.changes) + rows(comparison.quality)
    return Document(
        headline,
        notes + ["The settings and the machine are the same."] * (not comparison.differences),
        [f"{name}: {warning}" for name, run in named for warning in run.warnings],
        [
            Section("Figures", ("", *names, "change"), figures, [chart]),
            Section("What differs", ("", *names), comparison.differences),
        ],
    )


def _load(load: Load) -> Document:
    header = "camera", "of a core", "lag ms", "most lag", "dropped", "skipped", "captions"
    rows = [
        (
            camera.name,
            f"{camera.core_share:.1%}",
            *(f"{1000 * lag:.0f}" for lag in (camera.lag, camera.most_lag)),
            str(camera.dropped),
            f"{camera.skipped / max(camera.frames, 1):.0%}",
            str(camera.captions),
        )
        for camera in load.cameras
    ]
    facts = [(name, str(value)) for name, value in load.settings.given().items()]
    facts.append(("measured for", f"{load.seconds:.0f} s"))
    facts.append(("peak memory", _number(load.peak_memory_mb, "MB")))
    share, count = sum(camera.core_share for camera in load.cameras), len(load.cameras)
    return Document(
        f"This machine holds about {load.capacity} such camera{'s' * (load.capacity != 1)}",
        [
            f"Watching {count} took {share:.0%} of one core, out of {load.machine['cores']}.",
            f"The first limit is {load.limit}, of which a fifth is left spare.",
            "A busy view costs more than a still one, so measure at the busiest time of day.",
        ],
        load.warnings,
        [
            Section("Cameras", header, rows),
            Section("Streams", rows=[(camera.name, camera.stream) for camera in load.cameras]),
            Section("Run", rows=facts),
            Section("Machine", rows=list(load.machine.items())),
        ],
    )


def _limits(moments: Sequence[Reading], missing: str = "no sensor") -> str:
    if all(moment.limits is None for moment in moments):
        return missing
    return ", ".join(sorted({limit for m in moments for limit in m.limits or ()})) or "none"


def _number(value: float | None, unit: str = "", missing: str = "no sensor") -> str:
    """Return about three significant figures."""
    if value is None:
        return missing
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}".strip()
