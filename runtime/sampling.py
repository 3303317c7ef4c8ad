"""Which moments stand for a clip."""

import numpy as np

from edgecap.runtime.arrays import Array, Floats


def middles(total: int, count: int) -> Array:
    """Return the middles of `count` equal stretches of `total` items, repeating any if need be."""
    return (2 * np.arange(count) + 1) * total // (2 * count)


def spread(total: int, count: int) -> list[int]:
    """Return up to `count` distinct indices below `total`: the middles of equal stretches."""
    count = min(count, total)
    return [(2 * part + 1) * total // (2 * count) for part in range(count)]


def fit_length(features: Floats, length: int) -> Floats:
    """Return exactly `length` rows, repeating those of a short clip or averaging a long one's.

    Nothing is cut off or padded, so the graphs have fixed shapes and need no frame mask.
    """
    total = len(features)
    if total <= length:
        return features[middles(total, length)]
    edges = np.arange(length + 1) * total // length
    return np.divide(
        np.add.reduceat(features, edges[:-1]), np.diff(edges)[:, None], dtype=np.float32
    )
