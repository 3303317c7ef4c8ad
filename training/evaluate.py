"""Caption labelled clips with a bundle or a checkpoint, and score the captions."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array
from edgecap.runtime.pictures import Resizer
from edgecap.runtime.pipeline import BEAM_WIDTH, Pipeline
from edgecap.runtime.timing import StageTimer
from edgecap.training.checkpoint import Checkpoint
from edgecap.training.config import DEFAULT_CACHE
from edgecap.training.data.features import check_width, is_array, load_features, read_array
from edgecap.training.data.media import read_pictures, readable
from edgecap.training.data.samples import Sample
from edgecap.training.hardware import current_device
from edgecap.training.metrics import meteor, score_captions

logger = logging.getLogger(__name__)


def bundle_captions(
    pipeline: Pipeline, samples: Sequence[Sample], frames: int | None = None
) -> dict[Sample, str]:
    """Return the device's caption for each readable sample."""
    spec = pipeline.spec
    resizer = Resizer(spec.picture_size)

    def read(sample: Sample) -> Array:
        if is_array(sample):
            return read_array(sample)
        return read_pictures(sample, frames or spec.frames, resizer)

    captions = {}
    for sample, array in readable(samples, read, "captions"):
        features = array if is_array(sample) else pipeline.embed(array, StageTimer())
        check_width({sample: features}, spec.feature_width)
        captions[sample] = _describe(pipeline, sample, features)
    return captions


def checkpoint_captions(
    checkpoint: Checkpoint,
    samples: Sequence[Sample],
    frames: int | None = None,
    beam: int = BEAM_WIDTH,
    cache: Path = DEFAULT_CACHE,
) -> dict[Sample, str]:
    """Return a checkpoint's caption for each readable sample, by way of the feature cache."""
    net = checkpoint.captioner().to(current_device())
    features = load_features(samples, checkpoint, frames or net.config.frames, cache)
    pipeline = checkpoint.pipeline(beam)
    seen = [sample for sample in samples if sample in features]
    return dict(readable(seen, lambda s: _describe(pipeline, s, features[s]), "captions"))


def evaluate(captions: Mapping[Sample, str], with_meteor: bool = False) -> dict[str, float]:
    """Score captions against their samples' own. METEOR is left out if Java cannot run it."""
    if not captions:
        raise EdgecapError("no clip could be read, so there is nothing to score")
    texts, references = list(captions.values()), [sample.captions for sample in captions]
    scores = score_captions(texts, references)
    if with_meteor:
        try:
            scores["meteor"] = meteor(texts, references)
        except EdgecapError as error:
            logger.warning("%s", error)
    return scores


def _describe(pipeline: Pipeline, sample: Sample, features: Array) -> str:
    transcript = sample.transcript if pipeline.spec.transcript_words else ""
    return pipeline.describe(features.astype(np.float32), StageTimer(), transcript).text
