"""`edgecap profile`."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from edgecap import profiler
from edgecap.builtin import DEMO_CLIP
from edgecap.cli._options import model_options
from edgecap.runtime.files import staged

OVER_BUDGET = 3  # 1 is a failure, and 2 a mistake on the command line

_OUTPUT = click.Path(dir_okay=False, allow_dash=True, path_type=Path)
_WRITERS: dict[str, Callable[[Any], str]] = {
    "json": profiler.to_json,
    "html": profiler.to_html,
    "trace": profiler.to_trace,
}


@click.command("profile")
@click.argument("source", default=str(DEMO_CLIP))
@click.option("--seconds", type=float, help="Length of the run: 10, or 600 to see heat build up.")
@click.option("--every", default=0.0, help="Seconds between captions; by default, no pause.")
@click.option("--operators", is_flag=True, help="Also time each kind of operator.")
@click.option("--sweep", is_flag=True, help="Try the settings left open, for 1 s each.")
@click.option("--budget-ms", type=float, help=f"Exit with {OVER_BUDGET} if p90 is over this.")
@click.option("--compare", nargs=2, metavar="BEFORE AFTER", help="Compare two --json files.")
@click.option("--json", type=_OUTPUT, help="Save the figures; - prints them.")
@click.option("--html", type=_OUTPUT, help="Save a report with plots.")
@click.option("--trace", type=_OUTPUT, help="Save a trace for ui.perfetto.dev.")
@click.option("--overwrite", is_flag=True, help="Replace output files that exist.")
@model_options
@click.pass_context
def command(context: click.Context, /, overwrite: bool, **options: Any) -> None:
    """Measure latency, memory and heat on this device.

    SOURCE is a video, a photo or a folder of them; by default, the built-in clip.
    """
    default = click.core.ParameterSource.DEFAULT
    given = {k: v for k, v in options.items() if context.get_parameter_source(k) != default}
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
    elif isinstance(result, profiler.Sweep):
        run = min(result.trials, key=lambda trial: trial.total.p90)
    else:
        run = result
    if budget is not None and not run.fits(budget):
        click.echo(f"Over the budget of {budget:g} ms: p90 is {run.total.p90:.2f} ms", err=True)
        sys.exit(OVER_BUDGET)


def _check(given: dict[str, Any]) -> None:
    """Refuse options that would otherwise be ignored."""
    unused = {
        "sweep": given.keys() & {"every", "operators", "trace"},
        "compare": given.keys() - {"compare", "budget_ms", "json", "html"},
    }
    for mode, names in unused.items():
        if mode in given and names:
            name = "a source" if "source" in names else f"--{min(names)}"
            raise click.UsageError(f"--{mode} cannot be combined with {name}")
    if not given.get("budget_ms", 1) > 0:
        raise click.UsageError("--budget-ms must be above 0")
    paths = [given[kind].resolve() for kind in _WRITERS if kind in given]
    if len(set(paths)) < len(paths):
        raise click.UsageError("give each output a file of its own")


def _measure(given: dict[str, Any]) -> profiler.Profile | profiler.Sweep | profiler.Comparison:
    def pick(*names: str) -> dict[str, Any]:
        return {name: given[name] for name in names if name in given}

    if "compare" in given:
        return profiler.compare(*map(profiler.read_profile, given["compare"]))
    settings = profiler.Settings(**pick(*vars(profiler.Settings())))
    if "sweep" in given:
        return profiler.sweep(settings=settings, **pick("source", "seconds", "budget_ms"))
    return profiler.profile(settings=settings, **pick("source", "seconds", "every", "operators"))
