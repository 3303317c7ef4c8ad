"""Which samples make up each batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgecap.errors import EdgecapError
from edgecap.training.config import DataSet
from edgecap.training.data.samples import Sample, read_samples

Row = tuple[DataSet, Sample]


@dataclass(frozen=True)
class Mixture:
    """Data sets, each with its samples. The seed and an epoch's number fix its order."""

    parts: Sequence[tuple[DataSet, Sequence[Sample]]]

    @classmethod
    def read(cls, sets: Sequence[DataSet], purpose: str) -> "Mixture":
        """Read the annotation files of `sets`."""
        if not sets:
            raise EdgecapError(f"the config names no {purpose} data")
        return cls([(data, read_samples(data)) for data in sets])

    def __len__(self) -> int:
        """Count a clip once for each caption, as the papers' epochs do."""
        return sum(_size(samples) for _, samples in self.parts)

    def rows(self) -> list[Row]:
        """Return every sample with its data set."""
        return [(data, sample) for data, samples in self.parts for sample in samples]

    def samples(self) -> list[Sample]:
        """Return every sample, those of the sets that are drawn most often for their size first."""
        parts = sorted(self.parts, key=lambda part: -_weight(*part) / len(part[1]))
        return [sample for _, samples in parts for sample in samples]

    def shares(self) -> list[float]:
        """Return each set's share of the whole."""
        weights = [_weight(*part) for part in self.parts]
        return [weight / sum(weights) for weight in weights]

    def only(self, usable: Callable[[Row], bool]) -> "Mixture":
        """Return the mixture of the rows that are `usable`."""
        parts = [(data, [s for s in samples if usable((data, s))]) for data, samples in self.parts]
        for data, samples in parts:
            if not samples:
                raise EdgecapError(f"{data.path}: no sample is readable and labelled as needed")
        return Mixture(parts)

    def epoch(self, seed: int, number: int, count: int) -> list[Row]:
        """Return `count` rows. Each set is walked through in full before any sample repeats."""
        quotas = np.diff(np.rint(np.cumsum([0, *self.shares()]) * count).astype(int))
        rows = []
        for index, ((data, samples), quota) in enumerate(zip(self.parts, quotas, strict=True)):
            first_lap, skip = divmod(number * quota, len(samples))
            laps = range(first_lap, first_lap + (skip + quota) // len(samples) + 1)
            order = np.concatenate(
                [
                    np.random.default_rng([seed, index, lap]).permutation(len(samples))
                    for lap in laps
                ]
            )
            rows += [(data, samples[at]) for at in order[skip : skip + quota]]
        return [rows[at] for at in np.random.default_rng([seed, number]).permutation(count)]


def _size(samples: Sequence[Sample]) -> int:
    return sum(len(sample.captions) or 1 for sample in samples)


def _weight(data: DataSet, samples: Sequence[Sample]) -> float:
    return data.weight or _size(samples)
