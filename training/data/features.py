"""What a backbone sees in a sample, computed once; or features that are brought as arrays."""

import hashlib
import logging
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array, Pixels
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.model.objects import EVIDENCE_WIDTH, ObjectFinder
from edgecap.training.data.arrays import Seen as Seen
from edgecap.training.data.arrays import check_width, is_array, read_array
from edgecap.training.data.batches import pixel_batch
from edgecap.training.data.cache import ArrayCache
from edgecap.training.data.media import read_pictures, readable
from edgecap.training.data.samples import Sample
from edgecap.training.hardware import autocast, current_device
from edgecap.training.networks.backbone import Backbone
from edgecap.training.weights.checkpoint import Checkpoint

logger = logging.getLogger(__name__)


_PICTURES_A_BATCH = {"cpu": 8, "cuda": 256}


def load_features(
    samples: Sequence[Sample],
    model: Checkpoint,
    count: int,
    cache_folder: Path,
    embedding_minutes: float | None = None,
) -> dict[Sample, Seen]:
    """Return up to `count` frames of each sample that can be read, as `model` sees them.

    An image teacher is slow, so it stops after `embedding_minutes` and later samples go without.
    """
    arrays = [sample for sample in samples if is_array(sample)]
    seen = {sample: Seen(array) for sample, array in readable(arrays, read_array, "features")}
    if footage := list(dict.fromkeys(s for s in samples if not is_array(s))):
        if (backbone := model.backbone) is None:
            raise EdgecapError(
                "this model takes .npy features; to use footage, set backbone or image_teacher"
            )
        identity = hashlib.sha256(backbone.identity()).hexdigest()[:16]
        cache = ArrayCache(cache_folder, f"features-{identity}-{count}")
        minutes = embedding_minutes if backbone.slow else None
        missing = [sample for sample in footage if sample not in cache]
        if missing and minutes != 0:
            deadline = time.monotonic() + (math.inf if minutes is None else 60 * minutes)
            for sample, array in _extract(backbone, missing, count):
                cache.put(sample, array)
                if time.monotonic() > deadline:
                    break
        labels = len(backbone.cutoffs)
        seen |= {s: _unpack(rows, labels) for s in footage if (rows := cache.get(s)) is not None}
        logger.info("%d of %d samples have features", len(seen), len({*samples}))
    if model.net:
        for sample, each in seen.items():
            check_width(sample, each.features, model.net.config.feature_width)
    return seen


def _extract(
    backbone: Backbone, samples: Sequence[Sample], count: int
) -> Iterator[tuple[Sample, Array]]:
    """Yield an fp16 row for each frame of each readable sample: its features, then any evidence."""
    resizer, finder = Resizer(backbone.picture_size), ObjectFinder(backbone.cutoffs)
    backbone = backbone.fastest()

    def run(batch: dict[Sample, Pixels]) -> Iterator[tuple[Sample, Array]]:
        with torch.no_grad(), autocast():
            outputs = backbone(pixel_batch([p for pictures in batch.values() for p in pictures]))
        rows, *maps = (tensor.float().cpu().numpy() for tensor in outputs.values())
        if maps:
            rows = np.hstack([rows, [found[1].ravel() for found in map(finder.find, *maps)]])
        edges = np.cumsum([len(pictures) for pictures in batch.values()])
        return zip(batch, np.split(rows.astype(np.float16), edges[:-1]), strict=True)

    batch: dict[Sample, Pixels] = {}
    for sample, pixels in readable(samples, lambda s: read_pictures(s, count, resizer), "features"):
        batch[sample] = pixels
        if sum(map(len, batch.values())) >= _PICTURES_A_BATCH[current_device().type]:
            yield from run(batch)
            batch = {}
    if batch:
        yield from run(batch)


def _unpack(rows: Array, labels: int) -> Seen:
    if not labels:
        return Seen(rows)
    features, evidence = np.hsplit(rows, [-labels * EVIDENCE_WIDTH])
    return Seen(features, evidence.reshape(len(rows), labels, -1).astype(np.float32))
