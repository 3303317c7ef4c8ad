"""A camera's background, and where a picture differs from it by more than light and weather."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edgecap.runtime.arrays import Array, Floats
from edgecap.runtime.events.boxes import area, clusters, likeness, patch, pooled, uncropped
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.media.views import Box, View

GRID = 240, 128  # cells; someone 60 pixels tall in 1080p covers about 20
TILE = 4  # cells a side

# Levels are logarithms of brightness, so that more light adds the same to all.
_BLACK = 24  # grey levels added first, or the noise in shadows would be a large change
_CHANGE = 0.06  # the least that counts
_NOISE_GAIN = 4.0  # times a cell's usual step, which a change must also exceed
_RELIT = 0.2  # a lamp's or a shadow's
_NIGHT = 48  # grey levels
_SHAKE = 0.15  # cells that an edge may move
_FEWEST = 4  # cells that make a blob
_LARGE = 100  # cells; so many are looked at even where nothing was ever found
_LARGEST = 0.35  # of the view; a larger blob is more likely weather than one thing

# Seconds over which each is learnt.
_BACKGROUND, _BEHIND_MOTION, _NOISE, _RESTLESS, _DULL = 2.0, 20.0, 8.0, 10.0, 60.0
_ABSORBED = 3.0  # seconds at rest, after which whatever was not recognised is background
_DULL_STEP, _DULL_LIMIT = 0.25, 0.7  # a place is dull after five looks in vain

_BLOCK = 8  # pairs of cells a side; their patterns are compared
_TEXTURE = 0.006  # the least root mean square of a pattern


def levels_of(view: View, resizer: Resizer) -> Floats:
    """Return a picture as this module compares it."""
    grid = GRID if view.shape[0] >= view.shape[1] else (GRID[1], GRID[0])
    levels: Floats = np.log(view.grey(resizer, grid) + np.float32(_BLACK), dtype=np.float32)
    return np.ascontiguousarray(levels)


@dataclass(frozen=True)
class Blob:
    """A patch that differs from the background."""

    box: Box
    interest: float  # its cells, less those where looking has been in vain
    rest: float  # seconds since any of it last changed


class Pattern:
    """A picture's shapes, without its light and shade or its finest grain."""

    def __init__(self, levels: Floats, hidden: Array) -> None:
        soft = _blurred(pooled(levels, 2))
        self._detail = soft - _blurred(soft)
        if hidden.any():
            self._detail[_blurred(_blurred(pooled(hidden, 2))) > 0] = 0
        self._energy = _blocks(np.square(self._detail))
        self.shape = levels.shape

    @property
    def contrast(self) -> float:
        return math.sqrt(self._energy.mean())

    def agreement(self, other: "Pattern") -> float:
        """Return the correlation over the whole picture."""
        return float((self._detail * other._detail).mean()) / (self.contrast * other.contrast or 1)

    def changed_share(self, before: "Pattern") -> float:
        changed, weights = self.changes(before)
        return float((weights * changed).sum() / weights.sum())

    def changes(self, before: "Pattern") -> tuple[Array, Floats]:
        """Return which blocks show something else, and how much each can tell."""
        shared, old, new = (
            np.abs(_blocks(self._detail * before._detail)),
            before._energy,
            self._energy,
        )
        # Rain adds to a pattern and haze weakens it; only something else takes it away.
        lost = (old > _TEXTURE**2) & (shared < 0.55 * np.sqrt(old * new)) & (shared < 0.5 * old)
        gained = new > 16 * np.maximum(old, _TEXTURE**2 / 2)
        gained &= shared < 0.55 * np.sqrt(old * new) + 1e-12
        changed = lost | gained
        return changed, np.where(changed | (old > _TEXTURE**2), 1, 0.4).astype(np.float32)


class Background:
    """What a fixed camera sees when nothing is passing.

    Each look calls `compare`, then `separate` if the view is still the same one, then `learn`.
    """

    def __init__(self, levels: Floats, time: float, hidden: Array) -> None:
        self.levels = self._last = levels  # the picture in hand, and the one before
        self.hidden = hidden  # cells that are ignored
        self.time = self.last_time = time
        self._mean = levels.copy()
        self._noise = np.zeros_like(levels)
        self._limit = np.full_like(levels, _CHANGE)
        self._dull = np.zeros_like(levels)
        self._stirred = np.full(levels.shape, -math.inf)  # when each cell last changed
        self._foreground = np.zeros(levels.shape, bool)
        self.pattern = self.usual = self._first = Pattern(levels, hidden)
        self._changed, self._weights = self.pattern.changes(self.usual)
        self._restless = np.zeros_like(self._weights)
        self._step, self._learnt = np.zeros_like(levels), 3

    def differs(self, levels: Floats) -> bool:
        """Return whether a picture is news after the last that was compared. It changes nothing."""
        if levels.shape != self.levels.shape:
            return True
        changed = (np.abs(levels - self.levels) > self._limit) & ~self.hidden
        if (count := np.count_nonzero(changed)) < _FEWEST:
            return False
        fresh = np.count_nonzero(self._dull[changed] < _DULL_LIMIT)
        return bool(count >= _LARGE or fresh >= _FEWEST)

    def compare(self, levels: Floats, time: float) -> None:
        """Take the next picture, and find the blocks whose shapes are not the background's."""
        self._last, self.levels, self.last_time, self.time = self.levels, levels, self.time, time
        self.pattern, self.usual = Pattern(levels, self.hidden), Pattern(self._mean, self.hidden)
        self._changed, self._weights = self.pattern.changes(self.usual)

    def changed_share(self, besides: Iterable[Box] = (), *, restless: bool = True) -> float:
        """Return how much of the view shows something else, `besides` what is known to be there.

        Without `restless`, places that are always changing count for less.
        """
        weights = self._weights.copy()
        for box in besides:
            patch(weights, box)[:] = 0
        if weights.sum() < 0.15 * self._weights.sum():  # too little is left to tell by
            weights = self._weights
        changed = self._changed * (1 if restless else (1 - 2 * self._restless).clip(0))
        return float((weights * changed).sum() / weights.sum())

    def last_step(self) -> float:
        """Return how much of the view shows something else than in the picture before."""
        return self.pattern.changed_share(Pattern(self._last, self.hidden))

    def drift(self) -> float:
        """Return the same of the background since it began, which follows a slow pan unawares."""
        return self.usual.changed_share(self._first)

    def separate(self) -> list[Blob]:
        """Return what stands out from the background, most interesting first."""
        self._step = step = _unlit(self.levels - self._last, self.hidden)
        change = _unlit(self.levels - self._mean, self.hidden)
        # The whole picture's grain is known at once, where each cell's takes a while to learn.
        brightness = np.exp(np.minimum(self.levels, self._mean))
        grain = 1.3 * _median((step[::4, ::4] * brightness[::4, ::4])[~self.hidden[::4, ::4]])
        usual = np.maximum(self._noise, grain / brightness, dtype=np.float32)
        self._limit = np.float32(_CHANGE) + np.float32(_NOISE_GAIN) * usual
        limit = 0.3 * _CHANGE + 0.7 * self._limit + _SHAKE * _slope(self._mean)
        self._stirred[step > limit] = self.time
        self._foreground = change > limit
        blobs = map(self._blob, clusters(pooled(self._foreground, TILE) > 1.5 / TILE**2))
        return sorted(filter(None, blobs), key=lambda blob: -blob.interest)

    def learn(self, blobs: Iterable[Blob], occupied: Iterable[Box]) -> None:
        """Take the picture into the background, except where something is known to stand."""
        passed = self.time - self.last_time
        step = min(passed, 0.5)  # a long gap says little about what came at its end
        free = np.ones_like(self.levels)
        for box in occupied:
            patch(free, box, 1)[:] = 0
        rate = np.full_like(free, _rate(passed, _BACKGROUND))
        rested = self._stirred[self._foreground] <= self.time - _ABSORBED
        rate[self._foreground] = np.where(rested, 1, _rate(step, _BEHIND_MOTION))
        for blob in blobs:  # the plain middle of something large passes for a change of light
            if blob.rest < _ABSORBED and area(blob.box) < _LARGEST:
                patch(rate, blob.box)[:] = _rate(step, _BEHIND_MOTION)
        self._mean += free * rate * (self.levels - self._mean)
        noise = np.minimum(self._step, self._limit) - self._noise
        self._learnt += 1  # the first looks count for more, or a gale would be news for seconds
        self._noise += free * np.float32(max(_rate(step, _NOISE), 1 / self._learnt)) * noise
        free_blocks = pooled(free, 2 * _BLOCK) > 0.9
        self._restless += free_blocks * _rate(step, _RESTLESS) * (self._changed - self._restless)
        self._dull *= np.float32(1 - _rate(passed, _DULL))

    def in_vain(self, box: Box) -> None:
        """Note that something moved here, and was nothing: a clock, say, or a branch."""
        dull = patch(self._dull, box, 1)
        dull += _DULL_STEP * (1 - dull)

    def filled(self, box: Box) -> float:
        """Return the share of a box that is foreground."""
        return float(patch(self._foreground, box).mean())

    def bare(self, box: Box) -> float:
        """Return how like the background a box is, from 0 to 1."""
        return likeness(patch(self.levels, box, 1), patch(self._mean, box, 1))

    def is_relit(self, box: Box) -> bool:
        """Return whether the light round a box has changed, more than over the whole view."""
        margin = max(patch(self.levels, box).shape) // 2 + 1
        change = self.levels - self._mean
        return abs(_median(patch(change, box, margin)) - _median(change[::4, ::4])) > _RELIT

    def is_lit_up(self, box: Box) -> bool:
        """Return whether a box was too dark to show its own edges well, and is now far brighter."""
        now, usual = (float(patch(each, box).mean()) for each in (self.levels, self._mean))
        return usual < math.log(_BLACK + _NIGHT) and now - usual > 2 * _RELIT

    def is_plainer(self, box: Box) -> bool:
        """Return whether a box has fewer edges than the background has there."""
        now, usual = (_slope(patch(each, box, 1)).sum() for each in (self.levels, self._mean))
        return bool(now < 0.85 * usual)

    def rest(self, box: Box) -> float:
        """Return the seconds since more than a speck of a box last changed."""
        times = patch(self._stirred, box).ravel()
        rank = max(0, len(times) - max(2, len(times) // 100))
        return self.time - float(np.partition(times, rank)[rank])

    def _blob(self, tiles: Box) -> Blob | None:
        cells = patch(self._foreground, tiles)
        if (count := np.count_nonzero(cells)) < _FEWEST:
            return None
        dull = float(patch(self._dull, tiles)[cells].mean())
        if count < _LARGE and dull > _DULL_LIMIT:
            return None
        (height, width), x, y = (
            cells.shape,
            np.flatnonzero(cells.any(0)),
            np.flatnonzero(cells.any(1)),
        )
        tight = (
            int(x[0]) / width,
            int(y[0]) / height,
            int(x[-1] + 1) / width,
            int(y[-1] + 1) / height,
        )
        box = uncropped(tight, tiles)
        return Blob(box, count * (1 - dull) ** 2, self.rest(box))


def _unlit(change: Floats, hidden: Array) -> Floats:
    """Return the size of a change that the light, overall or near by, does not explain."""
    change[hidden] = 0
    tiles = pooled(change, TILE)
    light = _blurred(_blurred(pooled(tiles, 2)))
    nearby = light.repeat(2 * TILE, 0).repeat(2 * TILE, 1)
    size: Floats = np.minimum(np.abs(change - nearby), np.abs(change - np.float32(_median(tiles))))
    size[hidden] = 0
    return size


def _median(values: Floats) -> float:
    middle = values.size // 2
    return float(np.partition(values, middle, axis=None)[middle]) if values.size else 0.0


def _blurred(grid: Floats) -> Floats:
    """Return the mean of each cell and its eight neighbours."""
    for _ in range(2):
        total = grid.copy()
        total[1:] += grid[:-1]
        total[:-1] += grid[1:]
        total[[0, -1]] += grid[[0, -1]]
        grid = total.T
    return grid / np.float32(9)


def _blocks(grid: Floats) -> Floats:
    height, width = grid.shape[0] // _BLOCK, grid.shape[1] // _BLOCK
    means: Floats = grid.reshape(height, _BLOCK, width, _BLOCK).sum(1).sum(2) / _BLOCK**2
    return means


def _slope(levels: Floats) -> Floats:
    slope = np.zeros_like(levels)
    slope[1:-1] = np.abs(levels[2:] - levels[:-2])
    slope[:, 1:-1] += np.abs(levels[:, 2:] - levels[:, :-2])
    return slope / np.float32(2)


def _rate(seconds: float, span: float) -> float:
    return 1 - math.exp(-seconds / span)
