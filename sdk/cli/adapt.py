"""`edgecap adapt`."""

import os
from pathlib import Path
from typing import Any

import click

from edgecap.adapt.options import DEFAULT_LABELS, AdaptOptions

_DEFAULTS = AdaptOptions()


@click.command("adapt", context_settings={"show_default": True})
@click.argument("footage", type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The job's folder.")
@click.option(
    "--labels",
    type=int,
    help=f"Pictures to label in all; by default {DEFAULT_LABELS}, or as many as before.",
)
@click.option(
    "--teacher",
    default=_DEFAULTS.teacher,
    help="A Hugging Face model, a folder, or the name of a model at the endpoint.",
)
@click.option("--prompt", default=_DEFAULTS.prompt, help="What the teacher is asked.")
@click.option(
    "--endpoint",
    metavar="URL",
    help="Send the pictures to this OpenAI-compatible server, with the key in EDGECAP_TEACHER_KEY.",
)
@click.option("--timeout", default=_DEFAULTS.timeout, help="Seconds to wait for the endpoint.")
@click.option("--student", default=_DEFAULTS.student, help="A built-in model or a checkpoint.")
@click.option("--target", help="A board or its JSON file; by default, this machine.")
@click.option("--steps", type=int, help="Steps of fine-tuning; by default, to suit the labels.")
def command(footage: Path, out: Path, **options: Any) -> None:
    """Make a model for your own cameras from a folder of videos or photos.

    Run it again to resume, or to retrain after editing labels.jsonl in the job's folder.
    """
    from edgecap.adapt.job import adapt

    key = os.environ.get("EDGECAP_TEACHER_KEY")
    made = adapt(footage, out, AdaptOptions(api_key=key, **options))
    click.echo(made.judgement.summary)
    for name in ("bundle", "checkpoint", "labels", "report"):
        click.echo(f"{name:<12}{click.format_filename(getattr(made, name))}")
