"""The parts of a view that a user has named, or wants ignored."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real

import numpy as np

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array
from edgecap.runtime.media.views import WHOLE, Box
from edgecap.runtime.model.objects import Detection

Region = Sequence[float] | Sequence[Sequence[float]] | str  # fractions, x then y
Polygon = tuple[tuple[float, float], ...]

MAX_POINTS, MAX_REGIONS = 200, 64

_FEET = 0.97  # of the way down a box; its very edge may lie on the picture's
_WITHIN = 0.8  # of a box; then it is in a zone wherever it stands
_HIDDEN = 0.6  # of a box; then it is ignored
_RASTER = 512  # cells a side of the mask of what is ignored
_SAMPLES = 8  # points along each side of a box, by which those shares are judged


def parse_region(region: object, what: str = "a region", overhang: float = 0) -> Polygon:
    """Return the corners of "X,Y,X,Y" or a list of such fractions. Two points are a rectangle.

    A point up to `overhang` outside the picture is moved to its edge.
    """
    numbers = _numbers(region)
    if numbers is None or len(numbers) < 4 or len(numbers) % 2:
        raise EdgecapError(
            f"{what} must be two or more points, x then y, as in 0.1,0.5,0.6,1; not {region!r:.80}"
        )
    if len(numbers) > 2 * MAX_POINTS:
        raise EdgecapError(f"{what} has over {MAX_POINTS} points; draw it more simply")
    if not all(-overhang <= number <= 1 + overhang for number in numbers):
        raise EdgecapError(
            f"{what} must be in fractions from 0 to 1; divide pixels by the width and the height"
        )
    numbers = [min(max(number, 0.0), 1.0) for number in numbers]
    points = tuple(zip(numbers[::2], numbers[1::2], strict=True))
    if len(points) == 2:
        points = corners((*points[0], *points[1]))
    if np.linalg.matrix_rank(np.subtract(points, points[0]), 1e-6) < 2:
        raise EdgecapError(f"{what} has no area; give opposite corners, or a polygon's")
    return points


def corners(box: Box) -> Polygon:
    x0, y0, x1, y1 = box
    return (x0, y0), (x1, y0), (x1, y1), (x0, y1)


def _numbers(region: object) -> list[float] | None:
    try:
        if isinstance(region, str):
            return [float(part) for part in region.split(",")]
        array = np.array(region, object)
    except ValueError:
        return None
    if array.shape[1:] not in ((), (2,)) or not all(isinstance(x, Real) for x in array.flat):
        return None
    return [float(number) for number in array.flat]


def covered(polygons: Iterable[Polygon], box: Box, width: int, height: int) -> Array:
    """Return which cells of a grid (height, width) over `box` have their middle in a polygon."""
    x, rows = _middles(box, width, height)
    y = rows[:, None]
    mask = np.zeros((height, width), bool)
    for points in polygons:
        inside = np.zeros_like(mask)  # those with an odd number of edges to their right
        for (u0, v0), (u1, v1) in zip(points, (*points[1:], points[0]), strict=True):
            if v0 != v1:
                inside ^= ((v0 > y) != (v1 > y)) & (x < u0 + (y - v0) * (u1 - u0) / (v1 - v0))
        mask |= inside
    return mask


@dataclass(frozen=True)
class Regions:
    """One camera's zones and ignored parts."""

    zones: Mapping[str, Polygon] = field(default_factory=dict)
    ignore: tuple[Polygon, ...] = ()

    @classmethod
    def parse(
        cls, zones: Mapping[str, Region] | None = None, ignore: Iterable[Region] | None = None
    ) -> "Regions":
        """Check what a user has given."""
        zones = {} if zones is None else zones
        if not isinstance(zones, Mapping) or not all(isinstance(k, str) and k for k in zones):
            raise EdgecapError('zones must map names to regions, as {"step": [0.1, 0.5, 0.6, 1]}')
        ignore = () if ignore is None else ignore
        parts = [*ignore] if isinstance(ignore, Iterable) and not isinstance(ignore, str) else [0]
        if any(isinstance(part, Real) for part in parts):
            raise EdgecapError("ignore must be a list of regions, as [[0, 0, 1, 0.2]]")
        if len(zones) + len(parts) > MAX_REGIONS:
            raise EdgecapError(f"a camera may have {MAX_REGIONS} regions; join some into polygons")
        regions = cls(
            {name: parse_region(region, f"zone {name!r}") for name, region in zones.items()},
            tuple(parse_region(part, "a region to ignore") for part in parts),
        )
        if regions.hidden(WHOLE, 64, 64).all():
            raise EdgecapError("the whole picture is ignored; leave something to watch")
        return regions

    def hidden(self, box: Box, width: int, height: int) -> Array:
        """Return which cells of a grid (height, width) over `box` are ignored."""
        if not self.ignore:
            return np.zeros((height, width), bool)
        x, y = (
            (_RASTER * each).astype(int).clip(0, _RASTER - 1)
            for each in _middles(box, width, height)
        )
        mask: Array = self._raster[y][:, x]
        return mask

    @cached_property
    def _raster(self) -> Array:
        return covered(self.ignore, WHOLE, _RASTER, _RASTER)

    def hides(self, box: Box) -> bool:
        """Return whether most of a box is ignored."""
        return bool(self.ignore) and self.hidden(box, _SAMPLES, _SAMPLES).mean() > _HIDDEN

    def zones_of(self, box: Box) -> tuple[str, ...]:
        """Return the zones that something stands in, or lies nearly all within."""
        x0, y0, x1, y1 = box
        feet = y0 + _FEET * (y1 - y0)
        return tuple(
            name
            for name, zone in self.zones.items()
            if covered([zone], (x0, feet, x1, feet), 1, 1).all()
            or covered([zone], box, _SAMPLES, _SAMPLES).mean() > _WITHIN
        )

    def place(self, objects: Iterable[Detection]) -> tuple[Detection, ...]:
        """Return the objects that are not ignored, each with its zones."""
        shown = (each for each in objects if not self.hides(each.box))
        return tuple(replace(each, zones=self.zones_of(each.box)) for each in shown)


def _middles(box: Box, width: int, height: int) -> tuple[Array, Array]:
    x0, y0, x1, y1 = box
    across, down = ((np.arange(count) + 0.5) / count for count in (width, height))
    return x0 + (x1 - x0) * across, y0 + (y1 - y0) * down
