"""Give a checkpoint on SigLIP's tower the names of names.toml, as a new checkpoint."""

from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import tomli
from tqdm import tqdm

from edgecap.runtime.engines.onnx_engine import open_session
from edgecap.runtime.model.lexicon import Lexicon
from edgecap.runtime.model.subjects import with_article
from edgecap.runtime.sampling import spread
from edgecap.towers import siglip
from edgecap.towers.graph import rounded
from edgecap.training.data.cache import ArrayCache
from edgecap.training.networks.tower import tower_weights
from edgecap.training.weights.checkpoint import load_checkpoint, save_checkpoint

STYLES = ("a photo of {}.", "{}")  # a phrase's vector is the mean over these


def read(name: str) -> dict:
    return tomli.loads(Path(__file__).with_name(name).read_text())


def entries() -> list[tuple[str, str, list[str]]]:
    """Return each name with its label and its phrases."""
    found = []
    for label, text in read("names.toml")["names"].items():
        for entry in " ".join(text.split()).split("; "):
            name, _, phrases = entry.partition(": ")
            found.append((name, label, (phrases or name).split(", ")))
    places = [place for kind in read("scenes.toml")["kinds"] for place in kind["places"]]
    return found + [(place, "other", [place]) for place in places]


@click.command(help=__doc__)
@click.argument("checkpoint")
@click.option("--cache", type=Path, required=True, help="The folder of SigLIP's embeddings.")
@click.option("--limit", type=int, help="Keep only this many names, to rehearse.")
@click.option("--out", type=Path, required=True, help="The folder to write.")
def main(checkpoint: str, cache: Path, limit: int | None, out: Path) -> None:
    model = load_checkpoint(checkpoint)
    tower, weights = model.backbone, tower_weights(model.backbone.name)
    graph, words = siglip.text_graph(weights, tower.levels), siglip.tokenizer(weights)
    session, known = open_session(graph.model.SerializeToString(), 1), ArrayCache(cache, "texts")

    def embed(text: str) -> np.ndarray:
        if (vector := known.get(key := f"{tower.name} {text}".encode())) is None:
            features = session.run(["features"], {"ids": np.int32([words.encode(text).ids])})[0]
            known.put(key, vector := features[0] + tower.levels.text_centre)
        return vector

    every = entries()
    names, labels, phrases = zip(
        *(every[i] for i in spread(len(every), limit or len(every))), strict=True
    )
    flat = [with_article(phrase) for own in phrases for phrase in own]
    vectors = np.array([sum(embed(s.format(p)) for s in STYLES) for p in tqdm(flat, "names")])
    vectors *= np.exp(weights["logit_scale"]) / np.linalg.norm(vectors, axis=1, keepdims=True)
    owners = np.repeat(np.arange(len(names), dtype=np.int16), list(map(len, phrases)))
    # The features lack their centre, and what all the phrases share changes no chance.
    biases = vectors @ tower.levels.picture_centre
    table = *rounded(vectors - vectors.mean(axis=0)), biases
    lexicon = Lexicon(names, labels, read("names.toml")["sure"], owners, *table)
    save_checkpoint(replace(model, lexicon=lexicon), out, overwrite=True)


if __name__ == "__main__":
    main()
