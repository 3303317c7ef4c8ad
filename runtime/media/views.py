"""A picture at its full size, from which any part can be taken at any size."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import av
import numpy as np

from edgecap.runtime.arrays import Array, Pixels
from edgecap.runtime.media.resizing import Color, Picture, Resizer, Shape, filtered, upright

Box = tuple[float, float, float, float]  # (x0, y0, x1, y1), as fractions of the upright picture
WHOLE: Box = (0.0, 0.0, 1.0, 1.0)

_CORNERS = np.array([[(0, 0), (1, 0)], [(0, 1), (1, 1)]])
_LEAST = 4  # pixels a side of a part; colour is stored for pairs of them


@dataclass(frozen=True, eq=False)
class View:
    """A picture that nobody will change. Nothing is converted until it is asked for."""

    picture: Picture
    color: Color = "bgr"  # of an array
    detail: Callable[[], av.VideoFrame | None] | None = None  # the same moment, larger

    @property
    def sharp(self) -> "View":
        """The best picture that there is of this moment."""
        return self._larger or self

    @cached_property
    def shape(self) -> Shape:
        """The upright width and height, in pixels."""
        if isinstance(self.picture, av.VideoFrame):
            return self._stored((self.picture.width, self.picture.height))
        return self.picture.shape[1], self.picture.shape[0]

    def grey(self, resizer: Resizer, shape: Shape) -> Array:
        """Return the upright picture's brightness."""
        return self._upright(resizer.grey(self.picture, self._stored(shape)))

    def rgb(self, resizer: Resizer, shape: Shape, box: Box = WHOLE) -> Pixels:
        """Return a part of the upright picture, which must lie within it."""
        part = self.picture if box == WHOLE else self._part(box)
        if not isinstance(part, av.VideoFrame):
            return resizer.from_array(part, self.color, shape)
        pixels = self._upright(resizer.as_stored(part, self._stored(shape)))
        return np.array(pixels, np.uint8, order="C")

    def square(
        self,
        resizer: Resizer,
        box: Box = WHOLE,
        within: Box = WHOLE,
        fill: Literal["edge", "mean"] = "edge",
    ) -> Pixels:
        """Return `box` at the resizer's size, with `fill` for whatever is not `within`."""
        size = resizer.size
        if box == within == WHOLE:
            return self.rgb(resizer, (size, size))
        low, high = np.array(box[:2]), np.array(box[2:])
        inner = np.clip(np.reshape(within, (2, 2)), low, high)
        start, stop = np.rint((inner - low) / (high - low) * size).astype(int)
        start = start.clip(max=size - _LEAST)
        stop = stop.clip(min=start + _LEAST)
        width, height = (stop - start).tolist()
        pixels = self.rgb(resizer, (width, height), tuple(inner.ravel().tolist()))
        margins = (start[1], size - stop[1]), (start[0], size - stop[0]), (0, 0)
        return np.pad(pixels, margins, fill)

    def around(self, box: Box, zoom: float, least: float = 0) -> Box:
        """Return a square round a box: `zoom` times its longer side or `least` of the view's."""
        (width, height), (x0, y0, x1, y1) = self.sharp.shape, box
        half = zoom * max((x1 - x0) * width, (y1 - y0) * height, least * max(width, height)) / 2
        x, y = (x0 + x1) / 2, (y0 + y1) / 2
        return x - half / width, y - half / height, x + half / width, y + half / height

    @cached_property
    def _larger(self) -> "View | None":
        frame = self.detail() if self.detail else None
        return None if frame is None else View(frame)

    @cached_property
    def _corners(self) -> Array:
        """Where each corner of the upright picture is stored: (row, column, x and y)."""
        return (
            upright(_CORNERS, self.picture) if isinstance(self.picture, av.VideoFrame) else _CORNERS
        )

    def _upright(self, pixels: Array) -> Array:
        x, y = self._corners[0, 0].tolist()
        pixels = pixels[:: -1 if y else 1, :: -1 if x else 1]
        return pixels.swapaxes(0, 1) if self._on_its_side else pixels

    @property
    def _on_its_side(self) -> bool:
        return bool(self._corners[0, 0, 0] == self._corners[0, 1, 0])

    def _stored(self, shape: Shape) -> Shape:
        return (shape[1], shape[0]) if self._on_its_side else shape

    def _part(self, box: Box) -> Picture:
        (origin, right), (below, _) = self._corners
        points = origin + np.reshape(box, (2, 2)) @ (right - origin, below - origin)
        (x0, y0), (x1, y1) = np.sort(points, axis=0).tolist()
        width, height = self._stored(self.shape)
        (left, across), (top, down) = _span(x0, x1, width), _span(y0, y1, height)
        if isinstance(self.picture, av.VideoFrame):
            return filtered(self.picture, "crop", [f"{across}:{down}:{left}:{top}"])
        return self.picture[top : top + down, left : left + across]


def _span(start: float, end: float, pixels: int) -> tuple[int, int]:
    """Return the first pixel and the number of them between two fractions."""
    first = max(0, min(math.floor(start * pixels), pixels - _LEAST))
    return first, min(max(math.ceil(end * pixels) - first, _LEAST), pixels - first)
