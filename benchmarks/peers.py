"""edgecap beside its peers: latency, memory, install size and quality, and the target ratios."""

import json
import multiprocessing
import sys
import time
import warnings
from collections import ChainMap
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import distribution
from pathlib import Path
from statistics import mean, median

import click
from common import (
    EDGECAP,
    Cost,
    clock_option,
    footage,
    print_conditions,
    print_table,
    run_process,
    work_option,
)
from contenders import (
    CLIP,
    EXPORTED,
    LITERT,
    OURS,
    PICTURE,
    PLAIN,
    SMALL_MODEL,
    SMOLVLM,
    STUDENT,
    Contender,
    Job,
    Run,
    backbones,
    exports_folder,
    read_frames,
)
from overhead import process_costs, timing_share
from packaging.requirements import Requirement

from edgecap import Caption, Captioner
from edgecap.builtin import DEFAULT_MODEL, locate
from edgecap.runtime.engines.registry import engine_named
from edgecap.runtime.files import staged
from edgecap.store import pull
from edgecap.targets.sensors import memory

CLIPS = "bikes.mp4", "bigbuckbunny.mp4", "carphone_pristine.mp4"
SCORES = {"invented": "Invented", "found": "Found", "cider": "CIDEr", "findable": "Findable"}
UNSCORED = PLAIN, STUDENT, PICTURE

_loaded: tuple[Job, Run]  # in a contender's own process


def _load(contender: Contender, job: Job) -> None:
    global _loaded
    warnings.simplefilter("ignore")
    _loaded = job, contender.load(job)
    _loaded[1](job.clips[0])


def _time(clip: int, repeats: int) -> list[Cost]:
    job, run = _loaded
    costs = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        run(job.clips[clip])
        costs.append(Cost(time.perf_counter() - wall, time.process_time() - cpu, memory().peak))
    return costs


def _caption(video: Path) -> str:
    return _loaded[1](video)


class Entrant:
    """A contender, loaded and warmed up in a process of its own."""

    def __init__(self, contender: Contender, job: Job) -> None:
        click.echo(f"loading {contender.name}", err=True)
        self.contender = contender
        self.costs: list[list[Cost]] = [[] for _ in job.clips]
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.process.submit(_load, contender, job).result()

    def time(self, clip: int) -> None:
        self.costs[clip] += self.process.submit(_time, clip, self.contender.repeats).result()

    def milliseconds(self, clock: str) -> float:
        """Return the mean over the clips of each one's median."""
        return mean(median(cost.milliseconds(clock) for cost in clip) for clip in self.costs)

    @property
    def peak_mb(self) -> float:
        return max(cost.peak_mb for clip in self.costs for cost in clip)


def library_mb(names: Iterable[str]) -> float:
    """Return the installed size of some packages and of all that they require."""
    sizes, waiting = {}, list(names)
    while waiting:
        package = distribution(waiting.pop())
        if package.name not in sizes:
            sizes[package.name] = sum(file.size or 0 for file in package.files or ())
            needs = map(Requirement, package.requires or ())
            waiting += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    return sum(sizes.values()) / 1e6


def weights_mb(job: Job) -> dict[Contender, float]:
    """Return the size of each contender's model files."""
    from huggingface_hub import hf_hub_download

    from edgecap.adapt.options import DEFAULT_TEACHER

    smolvlm = Path(hf_hub_download(DEFAULT_TEACHER, "model.safetensors", local_files_only=True))
    files = {
        **{
            contender: locate(model, engine_named(engine).format).iterdir()
            for (model, engine), contender in OURS.items()
        },
        LITERT: (job.exports / EXPORTED).iterdir(),
        **{
            contender: [p for p in pull().iterdir() if p.stem != "text"]
            for contender in (CLIP, PICTURE)
        },
        PLAIN: (job.exports / "plain").iterdir(),
        **{contender: [smolvlm] for contender in SMOLVLM.values()},
    }
    return {c: sum(file.stat().st_size for file in group) / 1e6 for c, group in files.items()}


def quality(entrant: Entrant, manifest: Path, work: Path, caption_peers: bool) -> dict[str, float]:
    """Return the scores on a manifest. SmolVLM2's captions are kept, since they take minutes."""
    from edgecap.training.config import DataSet
    from edgecap.training.data.samples import read_samples
    from edgecap.training.scoring.evaluate import evaluate

    samples = read_samples(DataSet(path=manifest))
    if any(len(sample.files) > 1 or sample.span for sample in samples):
        raise click.ClickException(f"{manifest}: each sample must be one whole video or photo")
    videos = [sample.files[0].resolve() for sample in samples]
    precision = next((p for p, peer in SMOLVLM.items() if peer is entrant.contender), None)
    kept = work / f"smolvlm2-{precision}-captions.json"
    texts = json.loads(kept.read_bytes()) if precision and kept.exists() else {}
    missing = [video for video in videos if str(video) not in texts]
    wanted = (
        caption_peers and precision == "bf16" if precision else entrant.contender not in UNSCORED
    )
    if missing and not wanted:
        return {}
    with click.progressbar(missing, label=entrant.contender.name, file=sys.stderr) as progress:
        for video in progress:
            texts[str(video)] = entrant.process.submit(_caption, video).result()
            if precision:
                with staged(kept, overwrite=True) as draft:
                    draft.write_text(json.dumps(texts, indent=0))
    pairs = zip(samples, videos, strict=True)
    return evaluate({sample: Caption(texts[str(video)], 0, 0, 0) for sample, video in pairs})


def figure(value: float) -> str:
    return f"{value:,.{0 if value >= 50 else 1 if value >= 5 else 2}f}"


def target(name: str, value: float, goal: int, unit: str = "x", most: bool = False) -> list[str]:
    """Return a row that sets a figure against its goal."""
    met = value <= goal if most else value >= goal
    bound = f"at {'most' if most else 'least'} {goal}{unit}"
    return [name, figure(value) + unit, bound, "yes" if met else "**no**"]


@click.command(help=__doc__)
@click.option("--threads", default=1, show_default=True, help="For every contender.")
@click.option("--rounds", default=1, show_default=True, help="Turns at each clip.")
@click.option(
    "--quality",
    "manifests",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A manifest of captioned videos, or of stills with `person`. May be repeated.",
)
@click.option("--caption-peers", is_flag=True, help="Have SmolVLM2 caption them too, in bf16.")
@click.option(
    "--calibration",
    type=click.Path(exists=True, path_type=Path),
    help="A folder or manifest of 512 or more varied pictures, for the first run.",
)
@clock_option
@work_option
def main(
    threads: int,
    rounds: int,
    manifests: tuple[Path, ...],
    caption_peers: bool,
    calibration: Path | None,
    clock: str,
    work: Path,
) -> None:
    exports = exports_folder(work)
    if not exports.exists():
        click.echo("exporting the baselines", err=True)
        run_process(sys.executable, Path(__file__).with_name("baselines.py"), SMALL_MODEL, exports)
    if not (exports / EXPORTED).exists():
        if calibration is None:
            raise click.UsageError("the first run exports MobileNet in int8: give --calibration")
        options = "--format", "tflite", "--int8-activations", "--calibration", calibration
        run_process(*EDGECAP, "export", DEFAULT_MODEL, *options, "--out", exports / EXPORTED)
    count = max(Captioner(name).frames for name, _ in OURS)
    job = Job(threads, exports, [read_frames(footage(name), count) for name in CLIPS])

    contenders = [*OURS.values(), LITERT, CLIP, PICTURE, PLAIN, STUDENT, *SMOLVLM.values()]
    captioners = {contender: Entrant(contender, job) for contender in contenders}
    trunks = [Entrant(contender, job) for contender in backbones()]
    click.echo("timing", err=True)
    for clip in list(range(len(CLIPS))) * rounds:
        for entrant in [*captioners.values(), *trunks]:
            entrant.time(clip)
    whole, imports = process_costs(threads)
    timing = timing_share(Captioner(SMALL_MODEL, threads=threads), job.clips[0], clock)

    ms = {contender: entrant.milliseconds(clock) for contender, entrant in captioners.items()}
    small, default = OURS[SMALL_MODEL, "onnx"], OURS[DEFAULT_MODEL, "onnx"]
    weights = weights_mb(job)
    header = ["Captioner", "Frames to caption, ms", f"Against `{SMALL_MODEL}`", "Peak memory, MB"]
    header += ["Libraries, MB", "Weights, MB", *(SCORES.values() if manifests else ())]

    def scores(entrant: Entrant) -> list[str]:
        found = ChainMap(*(quality(entrant, each, work, caption_peers) for each in manifests))
        return [f"{found[name]:.1f}" if name in found else "" for name in SCORES]

    rows = [
        [
            contender.name,
            figure(ms[contender]),
            figure(ms[contender] / ms[small]) + "x",
            f"{entrant.peak_mb:,.0f}",
            f"{library_mb(contender.libraries):,.0f}",
            f"{weights[contender]:,.0f}" if contender in weights else "",
            *(scores(entrant) if manifests else []),
        ]
        for contender, entrant in captioners.items()
    ]
    print_conditions(threads, clock, "onnxruntime", "torch", "transformers")
    print_table(header, rows)
    print_table(
        [f"`{SMALL_MODEL}` backbone", "ms a frame"],
        [(trunk.contender.name, figure(trunk.milliseconds(clock))) for trunk in trunks],
    )

    name, reference = f"`{SMALL_MODEL}`", SMOLVLM["fp32"]
    quickest = min(ms[contender] for contender in SMOLVLM.values())
    lighter = captioners[reference].peak_mb / max(captioners[c].peak_mb for c in (small, default))
    whole_ms, imports_ms = (median(c.milliseconds(clock) for c in cs) for cs in (whole, imports))
    start_up = f"`edgecap caption` ({whole_ms:.0f} ms) against its imports ({imports_ms:.0f} ms)"
    targets = [
        target("The default model against SmolVLM2 in fp32", ms[reference] / ms[default], 300),
        target("On LiteRT, against SmolVLM2's fastest setting", quickest / ms[LITERT], 200),
        target(f"{name} on LiteRT, the same", quickest / ms[OURS[SMALL_MODEL, "litert"]], 350),
        target("`siglip` on one picture against SmolVLM2 in fp32", ms[reference] / ms[PICTURE], 40),
        target("`siglip` on a clip, the same", ms[reference] / ms[CLIP], 20),
        target(f"{name} against the paper's student", ms[STUDENT] / ms[small], 20),
        target(f"{name} against its plain export", ms[PLAIN] / ms[small], 2),
        target("SmolVLM2's memory against ours", lighter, 10),
        target(start_up, whole_ms / imports_ms, 2, most=True),
        target("Its peak memory", max(cost.peak_mb for cost in whole), 150, " MB", most=True),
        target("Time added by stage timing", 100 * timing, 2, "%", most=True),
    ]
    print_table(["Target", "Measured", "Goal", "Met"], targets)


if __name__ == "__main__":
    main()
