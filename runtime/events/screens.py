"""Televisions and monitors in view, whose people are not there."""

from dataclasses import dataclass

import numpy as np

from edgecap.runtime.arrays import Floats
from edgecap.runtime.events.boxes import clusters, likeness, overlap, patch, pooled
from edgecap.runtime.events.motion import TILE
from edgecap.runtime.media.views import Box

_CUTS = 3  # that make a rectangle a screen
_SHOT = 1.0  # seconds between them at least, in which whatever is passing has moved on
_MEMORY = 120.0  # seconds without one, after which it is watched again
_CHANGE = 0.05  # in a tile's level
_FEWEST = 16  # tiles
_WIDEST = 0.75  # of the view; more is an edited video between bars
_FILLED = 0.72  # of the rectangle


@dataclass
class _Suspect:
    box: Box
    shown: list[Floats]  # the view's tiles before each of its latest cuts
    time: float
    cuts: int = 0


class Screens:
    """Finds rectangles that keep changing all at once, each time to something new."""

    def __init__(self) -> None:
        self._suspects: list[_Suspect] = []

    @property
    def boxes(self) -> list[Box]:
        return [each.box for each in self._suspects if each.cuts >= _CUTS]

    def add(self, before: Floats, after: Floats, time: float) -> None:
        """Take the levels of two successive pictures."""
        self._suspects = [each for each in self._suspects if time - each.time < _MEMORY]
        before, after = pooled(before, TILE), pooled(after, TILE)
        changed = np.abs(after - before) > _CHANGE
        if not _FEWEST <= np.count_nonzero(changed) < _WIDEST**2 * changed.size:
            return
        for box in clusters(changed):
            tiles, old, new = (patch(grid, box) for grid in (changed, before, after))
            if (
                tiles.size >= _FEWEST
                and min(tiles.shape) > 2
                and max(box[2] - box[0], box[3] - box[1]) < _WIDEST
                and tiles.mean() > _FILLED
                and np.abs(new - old).mean() > 3 * _CHANGE
                and likeness(old[1:-1, 1:-1], new[1:-1, 1:-1]) < 0.5
            ):
                self._cut(box, before, after, time)

    def _cut(self, box: Box, before: Floats, after: Floats, time: float) -> None:
        suspect = next((each for each in self._suspects if overlap(each.box, box) > 0.8), None)
        if suspect is None:
            self._suspects.append(suspect := _Suspect(box, [], time))
        elif time - suspect.time < _SHOT:
            return
        # Things that come and go find the same ground, and leave it behind them.
        back = any(
            np.abs(patch(shown, box) - patch(side, box)).mean() < _CHANGE
            for shown in suspect.shown
            for side in (before, after)
        )
        if back and suspect.cuts < _CUTS:
            self._suspects = [each for each in self._suspects if each is not suspect]
            return
        if suspect.cuts < _CUTS:
            suspect.shown.append(before)
        suspect.cuts, suspect.time = suspect.cuts + 1, time
