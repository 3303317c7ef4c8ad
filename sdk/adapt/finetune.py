"""Teach a student the labels. Its backbone stays as it is, so this takes about a minute."""

import json
import logging
from collections.abc import Iterable
from pathlib import Path

from edgecap.adapt.judging import Labels
from edgecap.adapt.options import AdaptOptions
from edgecap.builtin import locate
from edgecap.runtime.vocabulary import split_words
from edgecap.training.config import CaptionerStage, DataSet, RunConfig, Schedule
from edgecap.training.data.samples import Sample
from edgecap.training.train import train

logger = logging.getLogger(__name__)

_BATCH = 32
_PASSES = 30  # over the labels
_FEWEST_STEPS = 100


def step_count(labels: int, options: AdaptOptions) -> int:
    """Return how many steps to train for on this many labels."""
    return options.steps or max(_FEWEST_STEPS, labels * _PASSES // _BATCH)


def fine_tune(labels: Labels, options: AdaptOptions, work: Path) -> Path:
    """Train in the empty folder `work`, and return the checkpoint's folder.

    The schedule is fixed and its last step is kept, so the held-out labels choose nothing. They
    serve only to calibrate the confidence, which changes no caption.
    """
    config = RunConfig(
        out=work,
        cache=work,
        train=(_write(labels.train, work / "train.jsonl"),),
        validation=(_write(labels.held_out or labels.train, work / "held-out.jsonl"),),
        student=CaptionerStage(
            init=str(locate(options.student, "checkpoint").absolute()),
            new_words=1,
            feature_noise=0.3,
            schedule=Schedule(
                epochs=1,
                steps_per_epoch=step_count(len(labels.train), options),
                batch_size=_BATCH,
                learning_rate=1e-3,
            ),
        ),
    )
    train(config, "student")
    return config.best("student")


def warn_of_long_labels(labels: Labels, longest: int) -> None:
    """Say which labels have words that the student has no room to learn."""
    long = [c for sample in labels.train for c in sample.captions if len(split_words(c)) > longest]
    if long:
        logger.warning(
            "only the first %d words of a label are learned; %d are longer, such as %r",
            *(longest, len(long), long[0][:200]),
        )


def _write(samples: Iterable[Sample], manifest: Path) -> DataSet:
    with manifest.open("w") as lines:
        for sample in samples:
            files = [str(file) for file in sample.files]
            start, end = sample.span or (None, None)
            media = {"frames": files} if len(files) > 1 else {"video": files[0]}
            row = {**media, "start": start, "end": end, "captions": sample.captions}
            print(json.dumps(row), file=lines)
    return DataSet(path=manifest)
