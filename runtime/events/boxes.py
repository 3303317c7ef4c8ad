"""The geometry of boxes, and of the patches of a grid that they cover."""

import math

import numpy as np

from edgecap.runtime.arrays import Array, Floats
from edgecap.runtime.media.views import Box


def area(box: Box) -> float:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def common(a: Box, b: Box) -> Box:
    return max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])


def union(a: Box, b: Box) -> Box:
    return min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])


def inside(a: Box, b: Box) -> float:
    """Return the share of `a` that lies in `b`."""
    return area(common(a, b)) / (area(a) or 1)


def overlap(a: Box, b: Box) -> float:
    """Return the intersection over the union."""
    shared = area(common(a, b))
    return shared / (area(a) + area(b) - shared or 1)


def offset(a: Box, b: Box) -> tuple[float, float]:
    """Return the way from the middle of `a` to that of `b`."""
    return (b[0] + b[2] - a[0] - a[2]) / 2, (b[1] + b[3] - a[1] - a[3]) / 2


def moved(box: Box, x: float, y: float) -> Box:
    return box[0] + x, box[1] + y, box[2] + x, box[3] + y


def uncropped(box: Box, crop: Box) -> Box:
    """Turn fractions of a crop into fractions of the picture that it was taken from."""
    x, y, width, height = crop[0], crop[1], crop[2] - crop[0], crop[3] - crop[1]
    return x + box[0] * width, y + box[1] * height, x + box[2] * width, y + box[3] * height


def patch(grid: Array, box: Box, margin: int = 0) -> Array:
    """Return a view of the cells that a box touches, and of `margin` more all round."""
    height, width = grid.shape[:2]
    left, top = min(int(box[0] * width), width - 1), min(int(box[1] * height), height - 1)
    right, bottom = math.ceil(box[2] * width - 1e-6), math.ceil(box[3] * height - 1e-6)
    rows = slice(max(0, top - margin), max(bottom, top + 1, 1) + margin)
    return grid[rows, max(0, left - margin) : max(right, left + 1, 1) + margin]


def pooled(grid: Array, side: int) -> Floats:
    """Return the means of squares of `side` cells."""
    rows = grid.reshape(-1, side, grid.shape[1]).sum(1, dtype=np.float32)
    total: Floats = sum(rows[:, column::side] for column in range(side))  # type: ignore[assignment]
    return total / np.float32(side * side)


def likeness(a: Floats, b: Floats) -> float:
    """Return how well two patches' edges agree, from 0 to 1, however they are lit."""
    first, second = (
        np.concatenate([np.diff(each, axis=0).ravel(), np.diff(each).ravel()]) for each in (a, b)
    )
    scale = math.sqrt(float(np.square(first).sum()) * float(np.square(second).sum()))
    return abs(float((first * second).sum())) / (scale or 1)


def clusters(marked: Array) -> list[Box]:
    """Return the box round each group of marked cells that touch, if only at a corner."""
    height, width = marked.shape
    edges = np.diff(marked, prepend=False, append=False).nonzero()
    groups: list[list[int]] = []  # left, top, right, bottom
    parents: list[int] = []
    above: list[tuple[int, int, int]] = []  # the last row's runs: start, stop, group
    runs, current = above, -2
    rows, starts, stops = edges[0][::2].tolist(), edges[1][::2].tolist(), edges[1][1::2].tolist()
    for row, start, stop in zip(rows, starts, stops, strict=True):
        if row != current:
            above, runs, current = runs if row == current + 1 else [], [], row
        own, bounds = len(groups), [start, row, stop, row + 1]
        parents.append(own)
        for left, right, group in above:
            if left <= stop and start <= right:
                while parents[group] != group:
                    group = parents[group]
                if group != own:
                    parents[group], other = own, groups[group]
                    bounds[:3] = *map(min, bounds[:2], other[:2]), max(bounds[2], other[2])
        groups.append(bounds)
        runs.append((start, stop, own))
    return [
        (left / width, top / height, right / width, bottom / height)
        for number, (left, top, right, bottom) in enumerate(groups)
        if parents[number] == number
    ]
