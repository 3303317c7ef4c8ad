"""`edgecap profile`."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from edgecap import profiler
from edgecap.builtin import DEMO_CLIP
from edgecap.cli._options import model_options
from edgecap.errors import EdgecapError
from edgecap.profiler.cameras import MAX_CAMERAS
from edgecap.profiler.report import Result
from edgecap.runtime.files import staged

OVER_BUDGET = 3  # 1 is a failure, and 2 a mistake on the command line

_OUTPUT = click.Path(dir_okay=False, allow_dash=True, path_type=Path)
_WRITERS: dict[str, Callable[[Any], str]] = {
    "json": profiler.to_json,
    "html": profiler.to_html,
    "markdown": profiler.to_markdown,
    "trace": profiler.to_trace,
}
_QUALITY = {
    "cider": "CIDEr",
    "findable": "findable, %",
    "found": "people found, %",
    "invented": "people invented, %",
}


@click.command("profile")
@click.argument("sources", nargs=-1, metavar="[SOURCE]")
@click.option("--seconds", type=float, help="Length of the run: 10, or 600 to see heat build up.")
@click.option("--every", default=0.0, help="Seconds between captions; by default, no pause.")
@click.option("--operators", is_flag=True, help="Also time each kind of operator.")
@click.option("--sweep", is_flag=True, help="Try the settings left open, for 1 s each.")
@click.option("--budget-ms", type=float, help=f"Exit with {OVER_BUDGET} if p90 is over this.")
@click.option(
    "--cameras", type=click.IntRange(1, MAX_CAMERAS), help="Watch SOURCE this many times."
)
@click.option("--config", type=click.Path(path_type=Path), help="Watch a service's cameras.")
@click.option(
    "--compare", is_flag=True, help="Compare any number of --json files, given as SOURCE."
)
@click.option("--manifest", type=click.Path(path_type=Path), help="Also compare quality on this.")
@click.option("--json", type=_OUTPUT, help="Save the figures; - prints them.")
@click.option("--html", type=_OUTPUT, help="Save a report with plots.")
@click.option("--markdown", type=_OUTPUT, help="Save a report to post; - prints it.")
@click.option("--trace", type=_OUTPUT, help="Save a trace for ui.perfetto.dev.")
@click.option("--overwrite", is_flag=True, help="Replace output files that exist.")
@model_options
@click.pass_context
def command(context: click.Context, /, overwrite: bool, **options: Any) -> None:
    """Measure latency, memory, heat and the cost of cameras on this device.

    SOURCE is a video, a photo or a folder of them; by default, the built-in clip. With
    --cameras it is a camera's URL, or a recording that stands in for one.
    """
    default = click.core.ParameterSource.DEFAULT
    given = {k: v for k, v in options.items() if context.get_parameter_source(k) != default}
    given = {name: value for name, value in given.items() if value != ()}
    _check(given)
    budget = given.get("budget_ms")
    paths = {kind: given[kind] for kind in _WRITERS if kind in given}
    with ExitStack() as stack:
        drafts = {
            kind: stack.enter_context(staged(path, overwrite=overwrite))
            for kind, path in paths.items()
            if path != Path("-")
        }
        result = _measure(given)
        for kind, draft in drafts.items():
            draft.write_text(_WRITERS[kind](result), encoding="utf-8")
    printed = next((_WRITERS[kind] for kind in paths if kind not in drafts), profiler.to_text)
    click.echo(printed(result), nl=False)

    if isinstance(result, profiler.Comparison):
        run = result.after
    elif result.interrupted:
        raise KeyboardInterrupt
    elif isinstance(result, profiler.Load):
        return
    elif isinstance(result, profiler.Sweep):
        run = min(result.trials, key=lambda trial: trial.total.p90)
    else:
        run = result
    if budget is not None and not run.fits(budget):
        click.echo(f"Over the budget of {budget:g} ms: p90 is {run.total.p90:.2f} ms", err=True)
        sys.exit(OVER_BUDGET)


def _check(given: dict[str, Any]) -> None:
    """Refuse options that would otherwise be ignored."""
    reports, live = {"json", "html", "markdown"}, {"seconds", *vars(profiler.Settings())}
    unused = {
        "compare": given.keys() - {"compare", "sources", "manifest", "budget_ms", *reports},
        "config": given.keys() - {"config", *live, *reports},
        "cameras": given.keys() - {"cameras", "sources", *live, *reports},
        "sweep": given.keys() & {"every", "operators", "trace"},
    }
    for mode, names in unused.items():
        if mode in given and names:
            name = "a source" if "sources" in names else f"--{min(names).replace('_', '-')}"
            raise click.UsageError(f"--{mode} cannot be combined with {name}")
    count = len(given.get("sources", ()))
    if "compare" in given and count < 2:
        raise click.UsageError("--compare needs two --json files or more")
    if "compare" not in given and count > 1:
        raise click.UsageError("give one source, or --compare")
    if "compare" not in given and "manifest" in given:
        raise click.UsageError("--manifest goes with --compare")
    if not given.get("budget_ms", 1) > 0:
        raise click.UsageError("--budget-ms must be above 0")
    paths = [given[kind].resolve() for kind in _WRITERS if kind in given]
    if len(set(paths)) < len(paths):
        raise click.UsageError("give each output a file of its own")


def _measure(given: dict[str, Any]) -> Result:
    def pick(*names: str) -> dict[str, Any]:
        return {name: given[name] for name in names if name in given}

    budget, sources = given.get("budget_ms"), given.get("sources", ())
    if "compare" in given:
        return replace(_compare(sources, given.get("manifest")), budget_ms=budget)
    source, chosen = next(iter(sources), DEMO_CLIP), pick(*vars(profiler.Settings()))
    settings = profiler.Settings(**chosen)
    if "config" in given:
        from edgecap.service.config import read_config

        config = read_config(given["config"])
        if not config.cameras:
            raise EdgecapError(f"{given['config']} names no camera; add a [cameras.NAME] table")
        cameras = [profiler.Camera(k.name, k.source, k.options) for k in config.cameras]
        settings = profiler.Settings(**{**config.model, **chosen})
        return profiler.profile_cameras(cameras, settings, **pick("seconds"))
    if "cameras" in given:
        cameras = [profiler.Camera(f"camera {n + 1}", source) for n in range(given["cameras"])]
        return profiler.profile_cameras(cameras, settings, **pick("seconds"))
    if "sweep" in given:
        return profiler.sweep(source, settings, **pick("seconds", "budget_ms"))
    run = profiler.profile(source, settings, **pick("seconds", "every", "operators"))
    return replace(run, budget_ms=budget)


def _compare(paths: Sequence[str], manifest: Path | None) -> profiler.Comparison:
    runs = [profiler.read_profile(path) for path in paths]
    stems = [os.fsencode(Path(path).stem).decode(errors="replace") for path in paths]
    names = stems if len(set(stems)) == len(stems) else ()
    quality = [_score(run.settings, manifest) for run in runs] if manifest else []
    return profiler.compare(*runs, names=names, quality=quality)


def _score(settings: profiler.Settings, manifest: Path) -> dict[str, float]:
    """Score a run's settings on this machine, which need not be the one that it was timed on."""
    from edgecap.captioner import Captioner
    from edgecap.training.data.samples import read_samples
    from edgecap.training.scoring.evaluate import bundle_captions, evaluate
    from edgecap.training.settings import DataSet

    pipeline = Captioner(**replace(settings, provider=None, threads=None).given()).pipeline
    captions = bundle_captions(pipeline, read_samples(DataSet(path=manifest)), settings.frames)
    scores = evaluate(captions, names=pipeline.spec.names)
    return {title: scores[name] for name, title in _QUALITY.items() if name in scores}
