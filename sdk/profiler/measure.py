"""One run: load a model, warm it up, and time captions for a while."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from time import perf_counter, process_time, sleep

import numpy as np

from edgecap.builtin import DEMO_CLIP, model_names
from edgecap.captioner import Captioner
from edgecap.errors import EdgecapError
from edgecap.profiler.health import find_warnings
from edgecap.profiler.machine import describe_machine
from edgecap.profiler.operators import check_engine, time_operators
from edgecap.profiler.recorder import Recorder
from edgecap.profiler.results import Latency, Profile, Settings, Source
from edgecap.runtime.media.folders import media_files
from edgecap.runtime.timing import STAGES, StageTimer
from edgecap.targets.sensors import Sensors, memory

SECONDS = 10.0
MAX_SECONDS = 12 * 3600
MIN_CAPTIONS = 3
_PROGRESS_SECONDS = 15

_log = logging.getLogger(__name__)


def check_seconds(seconds: float) -> None:
    """Refuse a run's length if it is out of bounds."""
    if not 0 < seconds <= MAX_SECONDS:
        raise EdgecapError(f"seconds must be above 0 and at most {MAX_SECONDS}, not {seconds}")


@dataclass(frozen=True)
class Workload:
    """What to caption, and for how long."""

    name: str
    inputs: Sequence[Source]  # taken in turns
    seconds: float
    every: float  # seconds from one caption's start to the next; 0 is back to back

    @classmethod
    def of(cls, source: Source, seconds: float, every: float = 0.0) -> "Workload":
        """Check the arguments of a run, and list a folder's files."""
        check_seconds(seconds)
        if not 0 <= every <= seconds:
            raise EdgecapError(f"every must be from 0 to the run's {seconds:g} seconds")
        if not isinstance(source, str | os.PathLike):
            return cls("arrays", [source], seconds, every)
        path = Path(source)
        # A name that is not valid text could be neither printed nor written into a page.
        name = os.fsencode(path.absolute().name).decode(errors="replace")
        return cls(name, media_files(path) if path.is_dir() else [source], seconds, every)


@dataclass(frozen=True)
class Loaded:
    """A captioner, its settings with the defaults filled in, and the clock around its loading."""

    captioner: Captioner
    settings: Settings
    started: float
    ended: float

    @classmethod
    def of(cls, settings: Settings) -> "Loaded":
        started = perf_counter()
        captioner = Captioner(**settings.given())
        ended = perf_counter()
        actual = Settings(
            model=captioner.model.name,
            engine=captioner.model.engine_name,
            provider=settings.provider,
            threads=captioner.model.threads,
            frames=captioner.frames,
            beam=captioner.pipeline.beam,
        )
        return cls(captioner, actual, started, ended)


def profile(
    source: Source = DEMO_CLIP,
    settings: Settings | None = None,
    *,
    seconds: float = SECONDS,
    every: float = 0.0,
    operators: bool = False,
    sensors: Sensors | None = None,
) -> Profile:
    """Caption `source` over and over, and return what it took.

    Ctrl-C ends the run early; what was measured is returned, marked as `interrupted`.

    Args:
        source: What `Captioner.caption` takes, or a folder whose files are taken in turns.
        settings: The model, and how to run it.
        seconds: How long to go on after the warm-up. Heat takes ten minutes or so to show.
        every: Seconds from one caption's start to the next; by default, back to back.
        operators: Also time each kind of operator, in a separate, short run.
        sensors: Where to read heat, clock and throttling; by default, /sys and the firmware.
    """
    workload = Workload.of(source, seconds, every)
    settings = settings or Settings()
    if operators and not settings.engine and settings.model in (None, *model_names()):
        settings = replace(settings, engine="onnx")  # LiteRT cannot time them
    loaded = Loaded.of(settings)
    if operators:
        check_engine(loaded.captioner)
    result = measure(loaded, workload, sensors or Sensors())
    if operators and not result.interrupted:
        return replace(result, operators=time_operators(loaded.captioner, workload.inputs))
    return result


def measure(loaded: Loaded, workload: Workload, sensors: Sensors) -> Profile:
    """Warm a captioner up and time it."""
    captioner, first = loaded.captioner, StageTimer()
    text = captioner.caption(workload.inputs[0], timer=first).text
    if not any(stage == "decoder step" for stage, _ in first.laps):
        name = workload.inputs[0] if len(workload.inputs) > 1 else workload.name
        raise EdgecapError(f"{name!s}: {text}, so no model ran; profile a real scene")
    # Long enough for the processor's governor to raise the clock.
    while perf_counter() - first.started < min(workload.seconds / 10, 1):
        captioner.caption(workload.inputs[0])

    recorder = Recorder(sensors, interval=min(max(workload.seconds / 100, 0.5), 5))
    interrupted = False
    try:
        _repeat(captioner, workload, recorder)
    except KeyboardInterrupt:
        if not recorder.captions:
            raise
        interrupted = True
    recorder.close_moment()

    resident = memory()
    table = recorder.table()
    totals = table.sum(axis=1)
    result = Profile(
        source=workload.name,
        text=text,
        machine=describe_machine(),
        settings=loaded.settings,
        provider=captioner.model.provider,
        precision=captioner.model.bundle.precision,
        load_ms=(loaded.ended - loaded.started) * 1000,
        first_caption_ms=sum(first.milliseconds().values()),
        captions=len(totals),
        captions_per_second=float(1000 / totals.mean()),
        cpu_ms=recorder.cpu_seconds * 1000 / len(totals),
        peak_memory_mb=resident.peak if resident else None,
        decoder_steps=recorder.decoder_steps / len(totals),
        stages={stage: Latency.of(column) for stage, column in zip(STAGES, table.T, strict=True)},
        total=Latency.of(totals),
        percentiles=tuple(np.percentile(totals, range(101)).tolist()),
        moments=tuple(recorder.moments),
        warnings=(),
        interrupted=interrupted,
        every=workload.every,
        spans=(
            recorder.span("model load", loaded.started, loaded.ended),
            *recorder.spans_of("first caption", first),
            *recorder.spans,
        ),
    )
    steady = len(workload.inputs) == 1 and not workload.every
    return replace(result, warnings=find_warnings(result, steady))


def _repeat(captioner: Captioner, workload: Workload, recorder: Recorder) -> None:
    reported = 0.0
    for source in cycle(workload.inputs):
        cpu_before, timer = process_time(), StageTimer()
        captioner.caption(source, timer=timer)
        recorder.add(timer, process_time() - cpu_before)
        if recorder.seconds >= reported + _PROGRESS_SECONDS:
            reported, latest = recorder.seconds, recorder.moments[-1]
            heat = "" if latest.celsius is None else f", {latest.celsius:.0f} C"
            _log.info("%.0f of %g s: %.1f ms%s", reported, workload.seconds, latest.p50, heat)
        pause = max(timer.started + workload.every - perf_counter(), 0)
        if recorder.seconds + pause >= workload.seconds and recorder.captions >= MIN_CAPTIONS:
            return
        if pause:
            sleep(pause)
