"""Train plain and distilled students beside their teacher, and print the paper's tables.

Run it in the folder that holds train.jsonl and val.jsonl. With --siglip, run it in the folder where
`make models` worked, which has that model's teacher and features. Stopped at any point, the same
command carries on.
"""

import json
import logging
import statistics
from collections.abc import Sequence
from pathlib import Path

import click
from common import print_table

from edgecap.runtime.files import staged
from edgecap.training.config import Mode, read_config
from edgecap.training.data.samples import read_samples
from edgecap.training.scoring.evaluate import checkpoint_captions, evaluate
from edgecap.training.train import train
from edgecap.training.weights.checkpoint import load_checkpoint

SEEDS = (0, 1, 2)
COLUMNS = {
    "bleu3": "BLEU-3",
    "bleu4": "BLEU-4",
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "findable": "Findable",
}
INNER_LOSSES = ("text_states", "text_attention", "video_states", "video_attention")
RECIPE = str(Path(__file__).parents[1] / "recipes" / "siglip.toml")
SMALL_STUDENT = (  # under a quarter of the teacher's parameters, as in the paper
    "student.net.width=128",
    "student.pruning_rate=0.85",
    "student.schedule.steps_per_epoch=1500",
    "student.schedule.learning_rate=2.5e-3",
)

Scores = dict[str, float]


@click.command(help=__doc__)
@click.option("--out", type=Path, default=Path("runs/comparison"), show_default=True)
@click.option("--set", "overrides", multiple=True, help="Change a setting of the config.")
@click.option("--siglip", is_flag=True, help="Use the converged teacher of the siglip model.")
def main(out: Path, overrides: Sequence[str], siglip: bool) -> None:
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    (compare if siglip else vary)(out, overrides)


def compare(out: Path, overrides: Sequence[str]) -> None:
    rows = {"Teacher": [measure(RECIPE, "teacher", overrides)]}
    shared = [*SMALL_STUDENT, f"distill.teacher={read_config(RECIPE).best('teacher')}", *overrides]
    for seed in SEEDS:
        settings = [*shared, f"out={out / f'siglip-{seed}'}", f"seed={seed}"]
        rows.setdefault("Plain student", []).append(measure(RECIPE, "student", settings))
        rows.setdefault("Distilled student", []).append(measure(RECIPE, "distill", settings))
    show("Model", rows)


def vary(out: Path, overrides: Sequence[str]) -> None:
    def run(name: str, mode: Mode, *settings: str) -> Scores:
        teacher = out / "teacher" / "teacher" / "best"
        shared = [f"out={out / name}", f"distill.teacher={teacher}", *overrides]
        return measure("comparison", mode, [*shared, *settings])

    teacher = [run("teacher", "teacher")]
    plain, distilled = (
        [run(f"seed-{seed}", mode, f"seed={seed}") for seed in SEEDS]
        for mode in ("student", "distill")
    )
    show("Model", {"Teacher": teacher, "Plain student": plain, "Distilled student": distilled})
    only_output = run("output", "distill", *(f"distill.{n}=0" for n in INNER_LOSSES))

    def layer(number: int) -> list[Scores]:
        # The text encoder has two layers, and reads the same two tokens for every clip.
        return [run(f"layer-{number}", "distill", f"distill.video_layer={number}")]

    layers = {"1": layer(1), "2": layer(2), "3": distilled[:1], "4": layer(4)}
    show("Guiding video layer", {**layers, "none: decoder output only": [only_output]})

    def pruned(rate: float) -> list[Scores]:
        return [run(f"rate-{rate}", "student", f"student.pruning_rate={rate}")]

    rates = {"0": pruned(0), "0.7": pruned(0.7), "0.9": plain[:1]}
    show("Pruning rate", {**rates, "0.97": pruned(0.97), "0.99": pruned(0.99)})


def measure(name: str, mode: Mode, settings: Sequence[str]) -> Scores:
    """Train one model, then score it on all the validation clips."""
    config = read_config(name, settings)
    train(config, mode)  # refuses a folder from other settings, so stored scores are never stale
    stored = config.out / mode / "scores.json"
    if not stored.exists():
        model = load_checkpoint(config.best(mode))
        samples = read_samples(config.validation[0].model_copy(update={"limit": None}))
        captions = checkpoint_captions(model, samples, cache=config.cache)
        parameters = sum(p.numel() for p in model.captioner().parameters())
        sizes = {"parameters": parameters, "words": len(model.captioner().vocabulary)}
        with staged(stored) as draft:
            draft.write_text(json.dumps(sizes | evaluate(captions, with_meteor=True)))
    scores: Scores = json.loads(stored.read_text())
    return scores


def show(title: str, rows: dict[str, list[Scores]]) -> None:
    """Print a Markdown table. Several seeds give their mean and standard deviation."""
    table = []
    for name, runs in rows.items():
        cells = [name, f"{runs[0]['parameters'] / 1e6:.2f} M", f"{runs[0]['words']:,}"]
        for key in COLUMNS:
            values = [scores[key] for scores in runs if key in scores]
            spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
            cells.append(f"{statistics.mean(values):.1f}{spread}" if values else "-")
        table.append(cells)
    print_table([title, "Parameters", "Words", *COLUMNS.values()], table)


if __name__ == "__main__":
    main()
