"""The range over which each activation's 256 levels are spread."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal

import numpy as np

from edgecap.runtime.arrays import Array, Pixels
from edgecap.runtime.sampling import spread

Ranges = Mapping[str, tuple[float, float]]
# How much of a backbone computes in integers. Only "whole" includes its last layers and outputs.
Extent = Literal["from the pixels", "past the stem", "whole"]

_FINE_SIDE = 20  # pixels; a map this large holds edges, a few of which are far stronger than most
_RARE = 1e-4  # of a fine map's values, at each end
_FITTING = 0.8  # of the pictures, whose other values the range of a fine map holds
_SURE_LOGIT = 8.0
_ENOUGH = 96  # pictures


def enough_for_ranges(pictures: Pixels) -> Pixels:
    """Return an even choice of pictures. Only the reach of each single channel needs more."""
    return pictures[spread(len(pictures), _ENOUGH)]


def grid(low: float, high: float) -> tuple[float, int]:
    """Return the step and the zero point of 256 levels over a range."""
    step = (high - low) / 255
    return step, round(-low / step)


def for_any_object(ranges: Ranges, scores: Iterable[str]) -> Ranges:
    """Widen the ranges of the head's `scores`, as the pictures may have lacked some object."""
    return {**ranges, **{k: (ranges[k][0], max(ranges[k][1], _SURE_LOGIT)) for k in scores}}


def choose_ranges(runs: Iterable[Mapping[str, Array]]) -> Ranges:
    """Return a range, with zero, for each tensor in the runs over several pictures.

    Fine maps give up their rarest values. The others keep their extremes, which carry the meaning.
    """
    ends: dict[str, list[Array]] = defaultdict(list)
    fine: dict[str, bool] = {}
    for tensors in runs:
        for name, tensor in tensors.items():
            fine[name] = tensor.ndim == 4 and min(tensor.shape[1:]) >= _FINE_SIDE
            ordered = np.sort(tensor, axis=None)  # which is quicker than finding two quantiles
            rare = round(_RARE * (ordered.size - 1)) if fine[name] else 0
            ends[name].append(np.array([-ordered[rare], ordered[-1 - rare]]))
    ranges = {}
    for name, pairs in ends.items():
        below, above = np.quantile(pairs, _FITTING if fine[name] else 1, axis=0).tolist()
        ranges[name] = min(-below, 0.0), max(above, 1e-6)
    return ranges
