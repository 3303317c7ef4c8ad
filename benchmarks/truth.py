"""Whether models are right about who and what is there: on cameras' stills, and on photos.

Usage: truth.py DATA [MODEL...], where DATA holds camera-val.jsonl and objects-val.jsonl. With
--sheet, it also draws evenly spaced camera stills with the first model's captions.
"""

import textwrap
from pathlib import Path

import click
from common import print_table
from PIL import Image, ImageDraw

from edgecap import Caption, Captioner
from edgecap.builtin import SIGLIP, model_names
from edgecap.runtime.sampling import spread
from edgecap.training.config import DataSet
from edgecap.training.data.samples import Sample, read_samples
from edgecap.training.scoring.evaluate import bundle_captions, evaluate
from edgecap.training.scoring.truth import score_labels

COLUMNS = {
    "invented": "People invented",
    "found": "People found",
    "stray": "Stray words",
    "distinct": "Distinct",
    "confidence_auc": "Confidence AUC",
}
FEWEST_PICTURES = 20  # of a label, for its row to mean something
ACROSS, DOWN, WIDTH, HEIGHT, TEXT = 4, 4, 240, 160, 40  # the sheet's cells, and their pixels


def draw_sheet(captions: dict[Sample, Caption], out: Path) -> None:
    sheet = Image.new("RGB", (ACROSS * WIDTH, DOWN * (HEIGHT + TEXT)), "white")
    draw, pairs = ImageDraw.Draw(sheet), list(captions.items())
    for cell, index in enumerate(spread(len(pairs), ACROSS * DOWN)):
        sample, caption = pairs[index]
        left, top, width = cell % ACROSS * WIDTH, cell // ACROSS * (HEIGHT + TEXT), WIDTH - 4
        sheet.paste(Image.open(sample.files[0]).resize((width, HEIGHT)), (left, top))
        for x0, y0, x1, y1 in (each.box for each in caption.objects):
            box = left + x0 * width, top + y0 * HEIGHT, left + x1 * width, top + y1 * HEIGHT
            draw.rectangle(box, outline="yellow", width=2)
        text = textwrap.fill(f"{caption.text} ({caption.confidence:.2f})", 36)
        draw.text((left + 2, top + HEIGHT + 2), text, "black", font_size=13)
    sheet.save(out, quality=82)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("models", nargs=-1)
@click.option("--sheet", type=Path, help="The picture to write.")
def main(data: Path, models: tuple[str, ...], sheet: Path | None) -> None:
    cameras, photos = (
        read_samples(DataSet(path=data / f"{n}-val.jsonl")) for n in ("camera", "objects")
    )
    models = models or (*model_names(), SIGLIP)
    rows, labels = [], {}
    for model in models:
        pipeline = Captioner(model).pipeline
        stills, said = (bundle_captions(pipeline, samples) for samples in (cameras, photos))
        if sheet and model == models[0]:
            draw_sheet(stills, sheet)
        scores = evaluate(stills)
        figures = [*(scores[name] for name in COLUMNS), evaluate(said)["named_right"]]
        rows.append([f"`{model}`", *(f"{figure:.1f}" for figure in figures)])
        for label, score in score_labels(said, pipeline.spec.objects).items():
            if score.pictures >= FEWEST_PICTURES:
                shares = score.precision, score.recall, score.boxes
                cell = " / ".join("-" if share is None else f"{share:.0f}" for share in shares)
                labels.setdefault(label, [label, score.pictures]).append(cell)
    print_table(["Model", *COLUMNS.values(), "Named rightly in photos"], rows)
    print_table(["Object", "Photos", *(f"`{model}`" for model in models)], labels.values())


if __name__ == "__main__":
    main()
