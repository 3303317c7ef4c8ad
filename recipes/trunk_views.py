"""Endless batches of views for train_trunks.py, made in worker processes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from edgecap.training.data.augment import random_crop, resized
from edgecap.training.data.mixture import Mixture
from edgecap.training.data.samples import Sample
from edgecap.training.data.views import Scene, camera_views, cheaply_filmed, doubting_specks
from edgecap.training.fitting.object_losses import Boxes

_DAMAGED = 0.5, 0.22  # shares of the views with boxes, and of the others
_PLAIN = 0.6  # share of the others that are only cropped, as captions are written from whole frames
_BATCHES_A_DRAW = 50


class Batch(NamedTuple):
    clean: Tensor  # (batch, size, size, 3) at the teacher's size; the first half has boxes
    damaged: Tensor  # some of them as the students see them, at the largest student's size
    damaged_rows: Tensor
    boxes: Boxes


class Views(IterableDataset[Batch]):
    """Half of each batch comes from `boxed`, and half from `others`."""

    def __init__(
        self,
        boxed: Mixture,
        others: Mixture,
        labels: Sequence[str],
        sizes: Sequence[int],
        batch_size: int,
    ) -> None:
        """`sizes` are the teacher's and then the students', largest first."""
        self._boxed, self._others, self._labels = boxed, others, labels
        self._sizes, self._half = sizes, batch_size // 2

    def __iter__(self) -> Iterator[Batch]:
        rng = np.random.default_rng(worker.id if (worker := get_worker_info()) else 0)
        while True:
            seed, count = int(rng.integers(2**31)), self._half * _BATCHES_A_DRAW
            drawn = [
                [sample for _, sample in mixture.epoch(seed, 0, count)]
                for mixture in (self._boxed, self._others)
            ]
            for at in range(0, count, self._half):
                yield self._batch(*(samples[at : at + self._half] for samples in drawn), rng)

    def _batch(self, boxed: list[Sample], others: list[Sample], rng: np.random.Generator) -> Batch:
        size, largest, smallest = self._sizes[0], self._sizes[1], self._sizes[-1]
        views = camera_views([self._scene(sample, rng) for sample in boxed], size, 0, rng)
        scenes, plain = [self._scene(sample, rng) for sample in others], round(_PLAIN * len(others))
        squares = (np.asarray(s.part((0, 0, 1, 1), (size, size)).picture) for s in scenes[:plain])
        clean = [
            *(picture for picture, _ in views),
            *(p if rng.random() < 0.25 else random_crop(p, size, rng) for p in squares),
            *(picture for picture, _ in camera_views(scenes[plain:], size, 0, rng)),
        ]
        # The rows are in random order, so the first of the boxed and any of the rest will do.
        counts = [math.ceil(share * self._half) for share in _DAMAGED]
        rows = np.r_[: counts[0], self._half + rng.permutation(self._half)[: counts[1]]]
        damaged = [cheaply_filmed(resized(clean[row], largest), rng) for row in rows]
        objects = [doubting_specks(own, smallest) for _, own in views]
        tensors = map(torch.from_numpy, (np.stack(clean), np.stack(damaged), rows))
        return Batch(*tensors, Boxes.of(objects, self._labels))

    def _scene(self, sample: Sample, rng: np.random.Generator) -> Scene:
        frame = replace(sample, files=(sample.files[rng.integers(len(sample.files))],))
        return Scene.read(frame, self._labels, self._sizes[0])
