"""Features as arrays, which need no PyTorch."""

from dataclasses import dataclass

import numpy as np

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array
from edgecap.runtime.model.pipeline import Sight
from edgecap.training.data.samples import Sample


@dataclass(frozen=True)
class Seen:
    """A sample as a backbone saw it."""

    features: Array  # (frames, feature_width)
    evidence: Array | None = None  # (frames, labels, EVIDENCE_WIDTH), from an object head

    def sights(self) -> list[Sight]:
        """Return the frames as the pipeline takes them, without their boxes."""
        evidence = [None] * len(self.features) if self.evidence is None else self.evidence
        return list(map(Sight, self.features.astype(np.float32), evidence))


def is_array(sample: Sample) -> bool:
    """Return whether a sample brings its features, rather than footage."""
    return sample.files[0].suffix.lower() == ".npy"


def check_width(sample: Sample, features: Array, width: int) -> None:
    """Refuse features that were made for another model."""
    if features.shape[1] != width:
        raise EdgecapError(
            f"{sample.files[0]}: features are {features.shape[1]} wide, but the model's "
            f"feature_width is {width}"
        )


def read_array(sample: Sample) -> Array:
    """Read a (rows, width) array. A span counts one row a second, as UniVL's features do."""
    path = sample.files[0]
    try:
        array = np.atleast_2d(np.load(path, mmap_mode="r", allow_pickle=False))
        if sample.span:
            array = array[max(0, int(sample.span[0])) : int(sample.span[1]) + 1]
        rows = np.array(array, np.float32)
    except OSError as error:
        raise EdgecapError(f"{path}: {error.strerror}") from error
    except (EOFError, TypeError, ValueError) as error:
        raise EdgecapError(f"{path}: not a plain array of numbers") from error
    if rows.ndim != 2 or not rows.size or not np.isfinite(rows).all():
        raise EdgecapError(f"{path}: expected finite (frames, width) features, not {rows.shape}")
    return rows
