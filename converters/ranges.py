"""The range over which each activation's 256 levels are spread."""

from collections.abc import Iterable, Mapping

from edgecap.runtime.arrays import Array

Ranges = Mapping[str, tuple[float, float]]


def choose_ranges(runs: Iterable[Mapping[str, Array]]) -> Ranges:
    """Return the extremes, with zero, of each tensor in the runs over several pictures.

    Pooling averages rounding away but not clipping, so narrower ranges measure worse.
    """
    ranges: dict[str, tuple[float, float]] = {}
    for tensors in runs:
        for name, tensor in tensors.items():
            low, high = ranges.get(name, (0.0, 1e-6))
            ranges[name] = min(low, float(tensor.min())), max(high, float(tensor.max()))
    return ranges
