"""Caption labelled clips with a bundle or a checkpoint, and score the captions."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array
from edgecap.runtime.caption import Caption
from edgecap.runtime.events.clips import clip_event
from edgecap.runtime.events.describing import Describer
from edgecap.runtime.files import cache_folder
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.model.pipeline import BEAM_WIDTH, Pipeline, Sentence
from edgecap.runtime.timing import StageTimer
from edgecap.training.data.arrays import Seen, check_width, is_array, read_array
from edgecap.training.data.media import read_clip, readable
from edgecap.training.data.samples import Sample
from edgecap.training.scoring.metrics import meteor, score_captions
from edgecap.training.scoring.truth import score_truth

if TYPE_CHECKING:  # a bundle is scored without PyTorch
    from edgecap.training.weights.checkpoint import Checkpoint

logger = logging.getLogger(__name__)


def bundle_captions(
    pipeline: Pipeline, samples: Sequence[Sample], frames: int | None = None
) -> dict[Sample, Caption]:
    """Return the device's caption for each readable sample."""
    spec, describer = pipeline.spec, Describer(pipeline)
    resizer = Resizer(spec.picture_size)

    def read(sample: Sample) -> Array | Caption:
        if is_array(sample):
            return read_array(sample)
        take, timer = partial(read_clip, sample, resizer=resizer), StageTimer()
        event = clip_event(take, frames or spec.frames, timer)
        return describer.describe(event, timer, sample.transcript if spec.transcript_words else "")

    captions = {}
    for sample, result in readable(samples, read, "captions"):
        if not isinstance(result, Caption):
            check_width(sample, result, spec.feature_width)  # stops the run, skipping nothing
            result = _caption(pipeline, sample, Seen(result))
        captions[sample] = result
    return captions


def checkpoint_captions(
    checkpoint: "Checkpoint",
    samples: Sequence[Sample],
    frames: int | None = None,
    beam: int = BEAM_WIDTH,
    cache: Path | None = None,
) -> dict[Sample, Caption]:
    """Return a checkpoint's caption for each readable sample, by way of the feature cache."""
    from edgecap.training.data.features import load_features
    from edgecap.training.hardware import current_device

    net = checkpoint.captioner().to(current_device())
    if any(sample.objects is not None for sample in samples):  # the cache holds no boxes
        checkpoint.networks().to(current_device())
        return bundle_captions(checkpoint.pipeline(beam), samples, frames)
    seen = load_features(samples, checkpoint, frames or net.config.frames, cache or cache_folder())
    pipeline = checkpoint.pipeline(beam)
    usable = [sample for sample in samples if sample in seen]
    return dict(readable(usable, lambda s: _caption(pipeline, s, seen[s]), "captions"))


def describe_sample(pipeline: Pipeline, sample: Sample, seen: Seen) -> Sentence:
    """Return the sentence for a sample whose features are known."""
    transcript = sample.transcript if pipeline.spec.transcript_words else ""
    return pipeline.describe(seen.sights(), StageTimer(), transcript)


def evaluate(
    captions: Mapping[Sample, Caption],
    with_meteor: bool = False,
    names: Mapping[str, str] | None = None,
) -> dict[str, float]:
    """Score captions by all that their samples tell. METEOR is left out if Java cannot run it."""
    if not captions:
        raise EdgecapError("no clip could be read, so there is nothing to score")
    scores = score_truth(captions, names or {})
    texts = [caption.text for sample, caption in captions.items() if sample.captions]
    if not texts:
        return {
            "distinct": 100 * len({c.text for c in captions.values()}) / len(captions),
            **scores,
        }
    references = [sample.captions for sample in captions if sample.captions]
    scores |= score_captions(texts, references)
    if with_meteor:
        try:
            scores["meteor"] = meteor(texts, references)
        except EdgecapError as error:
            logger.warning("%s", error)
    return scores


def _caption(pipeline: Pipeline, sample: Sample, seen: Seen) -> Caption:
    sentence = describe_sample(pipeline, sample, seen)
    return Caption(sentence.text, 0.0, 0.0, sentence.confidence)
