"""Write a checkpoint of SigLIP's tower with its levels, from which `siglip`'s training starts."""

from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from edgecap.runtime.engines.onnx_engine import open_session
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.model.text import TOKENIZER
from edgecap.runtime.sampling import spread
from edgecap.towers import siglip
from edgecap.towers.hub import model_file
from edgecap.towers.levels import Levels, measure_ranges
from edgecap.training.config import DataSet
from edgecap.training.data.media import read_pictures
from edgecap.training.data.samples import read_samples
from edgecap.training.networks.tower import FrozenTower, tower_weights
from edgecap.training.weights.checkpoint import Checkpoint, save_checkpoint

RANGE_SHARE = 8  # one input in this many sets the ranges, which needs the slow fp32 graph


@click.command(help=__doc__)
@click.argument("manifests", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--tower", default="google/siglip-base-patch16-224", show_default=True)
@click.option("--count", default=400, show_default=True, help="Pictures, and texts, to measure on.")
@click.option("--out", type=Path, required=True, help="The folder to write.")
def main(manifests: tuple[Path, ...], tower: str, count: int, out: Path) -> None:
    model_file(tower, TOKENIZER)
    weights = tower_weights(tower)
    samples = [sample for path in manifests for sample in read_samples(DataSet(path=path))]
    resizer, words = Resizer(siglip.picture_size(weights.config)), siglip.tokenizer(weights)
    pictures = [read_pictures(samples[i], 1, resizer) for i in spread(len(samples), count)]
    captions = [caption for sample in samples for caption in sample.captions]
    texts = [np.int32([words.encode(captions[i]).ids]) for i in spread(len(captions), count)]
    pictures = [p // 4 if i % 35 == 0 else p for i, p in enumerate(pictures)]  # some by night

    towers = [(siglip.image_graph, "pixels", pictures), (siglip.text_graph, "ids", texts)]
    ranges = {}
    for build, _, inputs in towers:
        ranges |= measure_ranges(build(weights, None), inputs[::RANGE_SHARE])
    zero = np.zeros(1, np.float32)
    uncentred, centres = (
        Levels({n: r.astype(np.float16) for n, r in ranges.items()}, zero, zero),
        [],
    )
    for build, name, inputs in towers:
        session = open_session(build(weights, uncentred).model.SerializeToString(), 1)
        centres.append(np.mean([session.run(["features"], {name: x})[0][0] for x in inputs], 0))
    levels = replace(uncentred, picture_centre=centres[0], text_centre=centres[1])
    save_checkpoint(Checkpoint(backbone=FrozenTower(tower, levels)), out)


if __name__ == "__main__":
    main()
