"""Score the built-in models on captioned clips: as they are, in grey, and dimmed.

Usage: python benchmarks/quality.py MANIFEST [MODEL...]
"""

import sys
from pathlib import Path

import numpy as np

from edgecap import Captioner
from edgecap.builtin import model_names
from edgecap.runtime.pictures import Resizer
from edgecap.runtime.sampling import spread
from edgecap.training.config import DataSet
from edgecap.training.data.media import read_pictures
from edgecap.training.data.samples import read_samples
from edgecap.training.evaluate import bundle_captions, evaluate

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
    print("| Model | Pictures | " + " | ".join(COLUMNS.values()) + " |")
    print("|---" * (2 + len(COLUMNS)) + "|")
    said = {}
    for model in models or model_names():
        captioner = Captioner(model)
        said[model] = bundle_captions(captioner.pipeline, samples)
        versions = {"as they are": said[model], **{name: {} for name in CHANGES}}
        resizer = Resizer(captioner.pipeline.spec.picture_size)
        for sample in said[model]:
            pictures = read_pictures(sample, captioner.frames, resizer)
            for name, change in CHANGES.items():
                versions[name][sample] = captioner.caption(change(pictures), color="rgb").text
        for name, captions in versions.items():
            scores = evaluate(captions)
            print(
                f"| `{model}` | {name} | " + " | ".join(f"{scores[c]:.1f}" for c in COLUMNS) + " |"
            )

    print("\n| Clip | A person's caption | " + " | ".join(f"`{model}`" for model in said) + " |")
    print("|---" * (2 + len(said)) + "|")
    for sample in (samples[index] for index in spread(len(samples), EXAMPLES)):
        cells = [sample.files[0].stem, sample.captions[0], *(c[sample] for c in said.values())]
        print("| " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main(*sys.argv[1:])
