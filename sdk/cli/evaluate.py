"""`edgecap evaluate`."""

import json
from importlib.util import find_spec
from pathlib import Path

import click

from edgecap.builtin import DEFAULT_MODEL, SIGLIP, model_names
from edgecap.captioner import MAX_BEAM, MAX_FRAMES, Captioner
from edgecap.errors import EdgecapError
from edgecap.runtime.model.pipeline import BEAM_WIDTH
from edgecap.runtime.tables import aligned

_TITLES = {
    "bleu3": "BLEU-3",
    "bleu4": "BLEU-4",
    "meteor": "METEOR 1.5",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "cider_standard_error": "  standard error",
    "findable": "findable, %",
    "distinct": "distinct, %",
    "invented": "people invented, %",
    "found": "people found, %",
    "stray": "stray words, %",
    "named_right": "named rightly, %",
    "confidence_auc": "confidence AUC, %",
}


@click.command("evaluate")
@click.argument("manifest", type=click.Path(path_type=Path))
@click.option(
    "--model",
    default=DEFAULT_MODEL,
    show_default=True,
    help="A built-in model, or the folder of a bundle or checkpoint.",
)
@click.option("--format", "style", type=click.Choice(["text", "json"]), default="text")
@click.option("--media", type=click.Path(path_type=Path), help="The footage's folder.")
@click.option("--split", multiple=True, help="Score only this split.")
@click.option("--source", "sources", multiple=True, help="Score only rows with this source.")
@click.option("--clips", type=click.Path(path_type=Path), help="A list of the clips to score.")
@click.option("--limit", type=click.IntRange(1), help="Score this many clips, evenly spread.")
@click.option("--beam", type=click.IntRange(1, MAX_BEAM), default=BEAM_WIDTH, help="Beam width.")
@click.option("--frames", type=click.IntRange(1, MAX_FRAMES), help="Frames to look at in a clip.")
@click.option("--meteor/--no-meteor", default=True, help="METEOR needs Java and 15 seconds.")
def command(
    manifest: Path,
    model: str,
    style: str,
    beam: int,
    frames: int | None,
    meteor: bool,
    **selection: object,
) -> None:
    """Score a model against a manifest, CSV or public set's annotations.

    Clips that cannot be read, or have nothing to score against, are counted and left out.
    """
    from edgecap.training.data.samples import read_samples
    from edgecap.training.scoring.evaluate import bundle_captions, checkpoint_captions, evaluate
    from edgecap.training.scoring.truth import score_labels
    from edgecap.training.settings import CHECKPOINT_SETTINGS, DataSet

    samples = read_samples(DataSet.model_validate({"path": manifest, **selection}))
    labelled = [
        sample
        for sample in samples
        if sample.captions or (sample.objects, sample.person) != (None, None)
    ]
    if not labelled:
        raise EdgecapError(f"{manifest}: no clip has a caption or captions to score against")
    if model not in (*model_names(), SIGLIP) and Path(model, CHECKPOINT_SETTINGS).is_file():
        if not find_spec("torch"):
            raise EdgecapError(f"{model} is a checkpoint; export it, or install the [train] extra")
        from edgecap.training.weights.checkpoint import load_checkpoint

        checkpoint = load_checkpoint(model)
        spec, captions = checkpoint.spec(), checkpoint_captions(checkpoint, labelled, frames, beam)
    else:
        pipeline = Captioner(model, beam=beam).pipeline
        spec, captions = pipeline.spec, bundle_captions(pipeline, labelled, frames)
    scores, labels = evaluate(captions, meteor, spec.names), score_labels(captions, spec.objects)

    counts = {"clips": len(captions), "skipped": len(samples) - len(captions)}
    if style == "json":
        figures = {name: _rounded(scores.get(name)) for name in _TITLES}
        objects = {k: {n: _rounded(v) for n, v in vars(s).items()} for k, s in labels.items()}
        click.echo(json.dumps({**counts, **figures, "objects": objects}))
        return
    rows = [(name, str(count)) for name, count in counts.items()]
    rows += [(title, f"{scores[name]:.1f}") for name, title in _TITLES.items() if name in scores]
    click.echo("\n".join(aligned(rows)))
    if labels:
        table = [["Object", "Pictures", "Precision, %", "Recall, %", "Boxes right, %"]]
        for label, score in labels.items():
            table.append([label, *("-" if v is None else f"{v:.0f}" for v in vars(score).values())])
        click.echo("\n".join(["", *aligned(table)]))


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 2)
