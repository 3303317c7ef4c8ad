"""Score the built-in models on captioned clips: as they are, in grey, and dimmed.

Usage: python benchmarks/quality.py MANIFEST [MODEL...]
"""

import sys
from pathlib import Path

import numpy as np
from common import print_table

from edgecap import Captioner
from edgecap.builtin import SIGLIP, model_names
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.sampling import spread
from edgecap.training.config import DataSet
from edgecap.training.data.media import read_pictures
from edgecap.training.data.samples import read_samples
from edgecap.training.scoring.evaluate import bundle_captions, evaluate

LUMA = (0.299, 0.587, 0.114)
CHANGES = {
    "grey": lambda pictures: (pictures @ LUMA).round().astype(np.uint8),
    "a quarter as bright": lambda pictures: pictures // 4,
}
COLUMNS = {
    "cider": "CIDEr",
    "findable": "Findable",
    "bleu4": "BLEU-4",
    "rouge_l": "ROUGE-L",
    "distinct": "Distinct %",
}
EXAMPLES = 8


def main(manifest: str, *models: str) -> None:
    samples = read_samples(DataSet(path=Path(manifest)))
    said, rows = {}, []
    for model in models or (*model_names(), SIGLIP):
        captioner = Captioner(model)
        said[model] = bundle_captions(captioner.pipeline, samples)
        versions = {"as they are": said[model], **{name: {} for name in CHANGES}}
        resizer = Resizer(captioner.pipeline.spec.picture_size)
        for sample in said[model]:
            pictures = read_pictures(sample, captioner.frames, resizer)
            for name, change in CHANGES.items():
                versions[name][sample] = captioner.caption(change(pictures), color="rgb")
        for name, captions in versions.items():
            scores = evaluate(captions)
            rows.append([f"`{model}`", name, *(f"{scores[c]:.1f}" for c in COLUMNS)])
    print_table(["Model", "Pictures", *COLUMNS.values()], rows)

    shown = [samples[index] for index in spread(len(samples), EXAMPLES)]
    print_table(
        ["Clip", "A person's caption", *(f"`{model}`" for model in said)],
        [[s.files[0].stem, s.captions[0], *(c[s].text for c in said.values())] for s in shown],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
