"""Two kinds of chart as inline SVG, so that a report needs no plotting library and no script."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

_WIDTH, _RIGHT = 440, 424  # pixels; the drawing's width, and where its axis ends
_ROW = 22
_FURTHEST_LIMIT = 4  # times the longest bar; the bars would otherwise shrink to nothing


@dataclass(frozen=True)
class Bar:
    """A value in milliseconds, and a higher one that a line reaches out to."""

    label: str
    value: float
    reach: float
    faint: bool = False


@dataclass(frozen=True)
class Bars:
    """Horizontal bars, with a dashed line at the budget `limit`."""

    title: str
    bars: Sequence[Bar]
    limit: float | None = None

    def svg(self) -> str:
        labels = [bar.label if len(bar.label) < 36 else "…" + bar.label[-34:] for bar in self.bars]
        left, bottom = 12 + 6.2 * max(map(len, labels)), 4 + _ROW * len(self.bars)
        longest = max(bar.reach for bar in self.bars)
        axis = _Axis(max(longest, min(self.limit or 0, _FURTHEST_LIMIT * longest)), left, _RIGHT)
        parts = []
        for tick in axis.ticks:
            parts += [
                _line(axis(tick), 0, axis(tick), bottom, "grid"),
                _text(axis(tick), bottom + 14, f"{tick:g}"),
            ]
        for row, (label, bar) in enumerate(zip(labels, self.bars, strict=True)):
            y = 2 + _ROW * (row + 0.5)
            parts += [
                _text(left - 6, y + 4, label, "end"),
                _box(left, y - 7, axis(bar.value), y + 7, "faint" if bar.faint else "bar"),
                _line(axis(bar.value), y, axis(bar.reach), y, "reach"),
            ]
        if self.limit is not None:
            shown, label = self.limit <= axis.ticks[-1], f"budget, {self.limit:g} ms"
            if shown:
                parts.append(_line(axis(self.limit), 0, axis(self.limit), bottom, "limit"))
            parts.append(_line(4, bottom + 26, 28, bottom + 26, "limit"))
            parts.append(_text(34, bottom + 30, label + ", off the scale" * (not shown), "start"))
        parts.append(_text(_RIGHT, bottom + 30, "milliseconds", "end"))
        return _drawing(self.title, bottom + 36, parts)


@dataclass(frozen=True)
class Curve:
    """A line through `points`, over shaded stretches of the horizontal axis."""

    title: str
    unit: str  # of the horizontal axis
    points: Sequence[tuple[float, float]]
    shaded: Sequence[tuple[float, float]] = ()

    def svg(self) -> str:
        left, top, bottom = 44, 8, 136
        across = _Axis(max(x for x, _ in self.points), left, _RIGHT, snug=True)
        up = _Axis(max(y for _, y in self.points), bottom, top)
        parts = [_box(across(a), top, across(b), bottom, "shade") for a, b in self.shaded]
        for tick in up.ticks:
            parts += [
                _line(left, up(tick), _RIGHT, up(tick), "grid"),
                _text(left - 6, up(tick) + 4, f"{tick:g}", "end"),
            ]
        parts += [_text(across(tick), bottom + 16, f"{tick:g}") for tick in across.ticks]
        points = " ".join(f"{across(x):.1f},{up(y):.1f}" for x, y in self.points)
        parts += [f'<polyline points="{points}"/>', _text(_RIGHT, bottom + 32, self.unit, "end")]
        return _drawing(self.title, bottom + 38, parts)


Chart = Bars | Curve


class _Axis:
    """Maps values from zero up onto pixels. Unless `snug`, it ends on a round number."""

    def __init__(self, largest: float, start: float, end: float, snug: bool = False) -> None:
        largest = max(largest, 1e-3)
        decade = 10.0 ** math.floor(math.log10(largest / 5))
        step = next(size * decade for size in (1, 2, 5, 10, 20) if largest / (size * decade) <= 5)
        steps = math.floor(largest / step) if snug else math.ceil(largest / step)
        self.ticks = [step * index for index in range(steps + 1)]
        self._start, self._scale = start, (end - start) / max(largest, self.ticks[-1])

    def __call__(self, value: float) -> float:
        return self._start + value * self._scale


def _drawing(title: str, height: float, parts: list[str]) -> str:
    size = f'viewBox="0 0 {_WIDTH} {height}"'
    return f'<svg {size} role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'


def _line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<path class="{style}" d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}"/>'


def _box(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<path class="{style}" d="M{x1:.1f} {y1:.1f}H{x2:.1f}V{y2:.1f}H{x1:.1f}z"/>'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
