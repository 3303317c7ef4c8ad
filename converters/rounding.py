"""Weights as signed bytes."""

import numpy as np
from numpy.typing import NDArray

from edgecap.runtime.arrays import Floats

# Small layers lose the most by rounding to int8, and save the least.
FEWEST_INT8_WEIGHTS = 16384


def round_weights(weights: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Return int8 weights (outputs, ...) and the scale (outputs,) that restores each row."""
    rows = weights.reshape(len(weights), -1)
    scales = np.maximum(np.abs(rows).max(axis=1) / 127, 1e-12, dtype=np.float32)
    return np.rint(rows / scales[:, None]).astype(np.int8).reshape(weights.shape), scales
