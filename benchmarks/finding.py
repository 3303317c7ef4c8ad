"""How fast and how well a history is searched, and how well phrase rules fire.

All three need `edgecap pull siglip`.
"""

import json
import random
import resource
import statistics
import time
import tracemalloc
from contextlib import closing
from pathlib import Path

import click
import numpy as np
from common import print_table, work_option

from edgecap import Captioner
from edgecap.builtin import SIGLIP
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.media.video import sample_clip
from edgecap.runtime.timing import StageTimer
from edgecap.service.history import vectors
from edgecap.service.history.database import Database
from edgecap.service.history.events import Entry, Filter, insert, iso
from edgecap.service.history.indexing import Indexer
from edgecap.service.history.search import Meaning, search

SUBJECTS = {"a person": "person", "people": "person", "a car": "car", "a dog": "dog"}
DOINGS = ["walking", "standing", "sitting", "waiting", ""]
PLACES = ["on a street", "in a room", "in a garden", "on a porch", "at night", "in the snow"]
QUERIES = ["a person", "someone carrying a box", "a person walking a dog in the snow", "zebra"]
# Stanford 40 names its folders for what people do, but for these not in plain English.
REWORDED = {
    "phoning": "talking on a phone",
    "texting_message": "texting",
    "throwing_frisby": "throwing a frisbee",
    "writing_on_a_book": "writing in a book",
}
PEER = "google/siglip-base-patch16-224"


@click.group(help=__doc__)
def main() -> None:
    pass


def fill(database: Database, count: int) -> None:
    """Add made-up events without pictures, from eight cameras. Half show people."""
    with database.reading() as db:
        (have,) = db.execute("SELECT count() FROM events").fetchone()
    database.pragma("synchronous = OFF")
    chance, numbers, now = random.Random(have), np.random.default_rng(have), time.time()
    for first in range(have, count, 10_000):
        with database.writing() as db:
            for number in range(first, min(first + 10_000, count)):
                subject, label = chance.choice([*SUBJECTS.items()])
                fields = {
                    "text": f"{subject} {chance.choice(DOINGS)} {chance.choice(PLACES)}",
                    "objects": [{"label": label, "score": 0.9, "box": [0.1, 0.2, 0.3, 0.4]}],
                    "camera": f"camera{number % 8}",
                    "time": iso(now - 2e6 + 2 * number),
                }
                embedding = numbers.random(vectors.WIDTH, np.float32) - np.float32(0.5)
                insert(db, Entry(fields, None, embedding, "tiny"))


@main.command()
@click.option("--events", "sizes", multiple=True, default=[100_000, 1_000_000], show_default=True)
@work_option
def speed(sizes: tuple[int, ...], work: Path) -> None:
    """Time whole searches on one core, the text tower included. A million events take 2 GB."""
    meaning, rows = Meaning(SIGLIP, 1), []
    embedded = {query: meaning.embed(query) for query in QUERIES}
    ways = {
        "meaning and words": (meaning.embed, Filter()),
        "the same, less the text tower": (embedded.get, Filter()),
        "words alone": (lambda _: None, Filter()),
    }
    for size in sizes:
        with closing(Database(work / f"history-{size}")) as database:
            fill(database, size)

            def seconds(query: str, way: tuple, database: Database = database) -> float:
                started = time.process_time()
                search(database, query, *way, 50)
                return time.process_time() - started

            for name, way in ways.items():
                times = [statistics.median(seconds(q, way) for _ in range(3)) for q in QUERIES]
                tracemalloc.start()
                seconds(QUERIES[2], way)
                peak = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
                whole = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
                span = f"{1000 * min(times):.0f} to {1000 * max(times):.0f} ms"
                rows.append([f"{size:,}", name, span, f"{peak / 1e6:.1f} MB", f"{whole:.0f} MB"])
    print_table(["Events", "Search", "Processor time", "Its arrays", "The process"], rows)


@main.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", "models", multiple=True, default=[SIGLIP, "mobilenet", "shufflenet"])
@click.option("--each", default=20, show_default=True, help="Pictures of each action.")
@work_option
def phrases(folder: Path, models: tuple[str, ...], each: int, work: Path) -> None:
    """Try "someone ACTION" on Stanford 40. FOLDER holds a folder of pictures for each action.

    Every other picture chooses the cosine with the best F1, and the rest give the figures.
    """
    actions, meaning = sorted(folder.iterdir()), Meaning(SIGLIP, 1)
    files = [file for action in actions for file in sorted(action.iterdir())[:each]]
    truth = np.array([[file.parent == action for action in actions] for file in files])
    wordings = (REWORDED.get(action.name, action.name.replace("_", " ")) for action in actions)
    texts, rows = np.array([meaning.embed(f"someone {doing}") for doing in wordings]), []

    def rates(cosines: np.ndarray, half: int, cut: float) -> tuple[float, float, float]:
        fired, right = cosines[half::2] >= cut, truth[half::2]
        hits = (fired & right).sum()
        return hits / max(fired.sum(), 1), hits / right.sum(), fired[~right].mean()

    for model in models:
        if not (cache := work / f"actions-{Path(model).name}-{len(files)}.npy").exists():
            captioner = Captioner(model, threads=1)
            work.mkdir(parents=True, exist_ok=True)
            np.save(cache, [captioner.embed(file) for file in files])
        cosines, cuts = np.load(cache) @ texts.T, np.arange(0.05, 0.6, 0.005)
        precision, recall, _ = np.transpose([rates(cosines, 0, cut) for cut in cuts])
        best = cuts[np.argmax(precision * recall / (precision + recall + 1e-9))]
        unit = vectors.UNITS["siglip" if model == SIGLIP else "tiny"]
        for threshold in (0.8, 1, 1.2):
            shares = (f"{100 * rate:.1f}%" for rate in rates(cosines, 1, threshold * unit))
            rows.append([model, f"{best:.3f}", threshold, f"{threshold * unit:.3f}", *shares])
    header = ["Model", "Best cosine", "Threshold", "Its cosine", "Precision", "Recall"]
    print_table([*header, "Other pictures that fire"], rows)


def peer_ranks(videos: list[Path], queries: list[str], owners: np.ndarray) -> np.ndarray:
    """Rank with Hugging Face's own fp32 SigLIP, by the mean of two frames' unit vectors."""
    import torch
    from tokenizers import Tokenizer
    from transformers import SiglipModel

    from edgecap.towers.hub import model_file

    model = SiglipModel.from_pretrained(PEER)
    tokenizer = Tokenizer.from_file(str(model_file(PEER, "tokenizer.json")))
    tokenizer.enable_padding(pad_id=1, length=64)
    tokenizer.enable_truncation(64)
    unit, resizer, clips, texts = torch.nn.functional.normalize, Resizer(224), [], []
    with torch.inference_mode():
        for video in videos:
            frames = sample_clip(video, 2, resizer, StageTimer(), exact=True).frames
            pixels = torch.tensor(np.array([f.pixels for f in frames])).permute(0, 3, 1, 2)
            clips.append(unit(model.vision_model(pixels / 127.5 - 1).pooler_output).mean(0))
        for first in range(0, len(queries), 20):
            ids = [each.ids for each in tokenizer.encode_batch(queries[first : first + 20])]
            texts.append(model.text_model(torch.tensor(ids)).pooler_output)
    scores = (torch.cat(texts) @ unit(torch.stack(clips)).T).numpy()
    return (scores > scores[np.arange(len(queries)), owners][:, None]).sum(1)


@main.command()
@click.argument("manifest", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--model", "models", multiple=True, default=[SIGLIP, "mobilenet", "siglip+mobilenet"])
@click.option("--captions", default=3, show_default=True, help="Drawn at random for each clip.")
@work_option
def clips(manifest: Path, models: tuple[str, ...], captions: int, work: Path) -> None:
    """Index a manifest's videos, and search for each by captions that people wrote.

    Models joined by + take turns at the videos of one history.
    """
    samples = [json.loads(line) for line in manifest.read_text().splitlines()]
    videos, chance = [(manifest.parent / s["video"]).absolute() for s in samples], random.Random(0)
    queries = [text for sample in samples for text in chance.sample(sample["captions"], captions)]
    owners, meaning = np.repeat(np.arange(len(videos)), captions), Meaning(SIGLIP, 1)
    embedded, ranks = {query: meaning.embed(query) for query in queries}, {}
    work.mkdir(parents=True, exist_ok=True)
    if not (cache := work / f"peer-{manifest.stem}-{captions}.npy").exists():
        np.save(cache, peer_ranks(videos, queries, owners))
    ranks["fp32 SigLIP, two frames"] = np.load(cache)
    for model in models:
        with closing(Database(work / f"{manifest.stem}-{model}")) as database:
            indexers = [Indexer(database, Captioner(m, threads=1), False) for m in model.split("+")]
            for number, video in enumerate(videos):
                if not (indexer := indexers[number % len(indexers)]).has(video):
                    list(indexer.add(video))
            for name, embed in {model: embedded.get, f"{model}, words alone": {}.get}.items():
                found = (search(database, query, embed, Filter(), 10) for query in queries)
                places = ({e["source"]: n for n, e in enumerate(events)} for events in found)
                own = zip(places, owners, strict=True)
                ranks[name] = np.array([place.get(str(videos[n]), 10) for place, n in own])
    rows = [[k, *(f"{100 * np.mean(v < top):.1f}%" for top in (1, 10))] for k, v in ranks.items()]
    print_table([f"{len(queries)} captions, {len(videos)} clips", "First", "In the top ten"], rows)


if __name__ == "__main__":
    main()
