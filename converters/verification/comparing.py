"""Running a bundle beside the checkpoint that it came from."""

import platform
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import fmean, median

import numpy as np

from edgecap.converters.preparation.footage import TrialClip
from edgecap.converters.quiet import quiet
from edgecap.converters.verification.report import GraphReport, Quality, Report
from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array
from edgecap.runtime.engines.protocol import Engine
from edgecap.runtime.model.bundle import Bundle
from edgecap.runtime.model.loading import EngineOptions, start_bundle
from edgecap.runtime.model.pipeline import Pipeline
from edgecap.runtime.model.spec import Graph
from edgecap.runtime.timing import StageTimer
from edgecap.targets import load_target
from edgecap.training.scoring.metrics import cider_scores
from edgecap.training.weights.checkpoint import Checkpoint

_TIMED_CLIPS = 16


class _Comparing:
    """An engine that answers as the original does, and sums how far the other would be off."""

    def __init__(self, original: Engine, other: Engine) -> None:
        self._original, self._other, self.provider = original, other, original.provider
        # For each output, the squared norms of the difference and of the original.
        self._squares: dict[tuple[Graph, str], Array] = defaultdict(lambda: np.zeros(2))

    def run(self, graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
        expected, found = self._original.run(graph, inputs), self._other.run(graph, inputs)
        for name in expected:
            pair = np.array([expected[name], found[name]], np.float64)
            # Logarithms would be judged on the thousands of words that are never chosen.
            want, got = np.exp(pair) if name == "log_probabilities" else pair
            self._squares[graph, name] += np.square(got - want).sum(), np.square(want).sum()
        return expected

    def refuse_overflow(self) -> None:
        """Stop before the search is given numbers that cannot be ranked."""
        for (graph, _), sums in self._squares.items():
            if not np.isfinite(sums).all():
                raise EdgecapError(
                    f"the {graph}'s error is not a finite number, so nothing was written; "
                    "check the checkpoint, or try a higher precision"
                )

    def error(self, graph: Graph) -> float:
        squares = np.array([sums for key, sums in self._squares.items() if key[0] == graph])
        return float(np.sqrt(squares[:, 0] / squares[:, 1].clip(1e-30)).max())


def start(bundle: Bundle) -> Pipeline:
    """Return the device's pipeline for `bundle`, on one thread of this machine's processor."""
    with quiet():
        return start_bundle(bundle, "the bundle", EngineOptions(1), load_target("x86")).pipeline()


def caption(pipeline: Pipeline, clip: TrialClip, timer: StageTimer | None = None) -> str:
    """Return the clip's caption."""
    timer = timer or StageTimer()
    transcript = clip.transcript if pipeline.spec.transcript_words else ""
    return pipeline.describe(pipeline.look(clip.pictures, timer), timer, transcript).text


def verify(
    bundle: Bundle,
    checkpoint: Checkpoint,
    clips: Iterable[TrialClip],
) -> Report:
    """Compare each graph on the original's own inputs, then the captions from end to end."""
    converted, original = start(bundle), checkpoint.pipeline()
    original.engine = comparing = _Comparing(original.engine, converted.engine)
    before, after, references = [], [], []
    timed: list[TrialClip] = []
    for clip in clips:
        before.append(caption(original, clip))
        comparing.refuse_overflow()
        after.append(caption(converted, clip))
        references.append(clip.captions)
        if len(timed) < _TIMED_CLIPS:
            timed.append(clip)
    if not timed:
        raise EdgecapError("none of the labelled clips could be read; check the manifest's paths")
    times = latencies(converted, timed)
    graphs = {
        g: GraphReport(file.arithmetic, comparing.error(g), file.megabytes, times[g])
        for g, file in bundle.graphs.items()
    }
    pairs = [(set(a.split()), set(b.split())) for a, b in zip(before, after, strict=True)]
    return Report(
        target=bundle.target,
        format=bundle.graphs["backbone"].format,
        precision=bundle.precision,
        machine=platform.machine(),
        graphs=graphs,
        clips=len(before),
        same_captions=fmean(a == b for a, b in zip(before, after, strict=True)),
        same_words=fmean(2 * len(a & b) / (len(a) + len(b) or 1) for a, b in pairs),
        milliseconds=times["caption"],
        quality=compare_quality(before, after, references) if all(references) else None,
    )


def compare_quality(
    before: Sequence[str], after: Sequence[str], references: Sequence[Sequence[str]]
) -> Quality:
    """Score two sets of captions for the same clips."""
    old, new = (cider_scores(c, references) for c in (before, after))
    margin = 2 * np.std(new - old) / np.sqrt(len(old))
    return Quality(float(old.mean()), float(new.mean()), float(margin))


def latencies(pipeline: Pipeline, clips: Sequence[TrialClip]) -> dict[str, float]:
    """Return median milliseconds for one call of each graph, and for a whole "caption"."""
    frames = pipeline.spec.frames
    seconds = defaultdict(list)
    for clip in clips:
        timer = StageTimer()
        pictures = clip.pictures[np.arange(frames) % len(clip.pictures)]
        caption(pipeline, TrialClip(pictures, transcript=clip.transcript), timer)
        for (_, began), (stage, ended) in pairwise([("", timer.started), *timer.laps]):
            calls = frames if stage == "backbone" else 1
            seconds[stage.removesuffix(" step")].append((ended - began) / calls)
        seconds["caption"].append(ended - timer.started)
    return {name: 1000 * median(values) for name, values in seconds.items()}


def check(report: Report, max_error: float, max_cider_loss: float) -> None:
    """Refuse a bundle that is past a tolerance."""
    remedy = "nothing was written; try your own footage, float activations or fp16"
    for name, graph in report.graphs.items():
        if graph.error > max_error:
            raise EdgecapError(
                f"the {name}'s error is {graph.error:.2%}, over the tolerance of "
                f"{max_error:.2%}, so {remedy}"
            )
    quality = report.quality
    if quality and quality.original - quality.bundle > max_cider_loss + quality.margin:
        raise EdgecapError(
            f"CIDEr falls from {quality.original:.1f} to {quality.bundle:.1f}, over the tolerance "
            f"of {max_cider_loss:g} and {quality.margin:.1f} for chance, so {remedy}"
        )
