"""Which frames stand for a stretch of video at the least cost of decoding.

A key frame decodes alone; any other needs everything since the key frame before it. All times
are in a track's ticks, and all lists are sorted.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from edgecap.runtime.media.containers import picture_shape
from edgecap.runtime.media.packets import Coded, Track

CHEAP_PIXELS = 8_000_000  # in a whole clip (four 1080p frames); short cuts would save little
_DEAR_PIXELS = 100_000_000  # likewise (2 s of 1080p); decoding is then nearly all of the time
_REORDER_FRAMES = 16  # the furthest that a codec stores a frame from where it is shown


class Run(NamedTuple):
    """Frames that are reached by decoding onwards from one key frame."""

    key: int
    wanted: list[int]


class Table(NamedTuple):
    """The sorted times of the frames that are shown, and of the key frames."""

    times: list[int]
    keys: list[int]

    @classmethod
    def read(cls, frames: Iterable[Coded], end: float = math.inf) -> "Table":
        """Read, without decoding, until no frame before `end` can follow."""
        times, keys, beyond = set(), set(), 0
        for frame in frames:
            if frame.shown:
                times.add(frame.time)
            if frame.key:
                keys.add(frame.time)
            beyond += frame.time >= end
            if beyond > _REORDER_FRAMES:
                break
        return cls(sorted(times), sorted(keys))


def plan(
    track: Track, table: Table | None, start: int, end: int, count: int, exact: bool
) -> list[Run]:
    """Choose `count` frames between two times. A searchable track needs no `table`."""
    pixels = (end - start) / (track.step or 1) * math.prod(picture_shape(track.media.stream))
    exact = exact or 0 < pixels <= CHEAP_PIXELS
    if table is None:
        keys = [] if exact else _search_keys(track, start, end, count)
        if chosen := choose_keys(keys, start, end, count):
            return runs(chosen, keys)
        track.rewind(start)
        table = Table.read(track, end)
    if not table.times:
        return []
    if exact:
        chosen = choose_exactly(table.times, start, end, count)
    else:
        chosen = choose_cheaply(table.times, table.keys, start, end, count)
        if pixels >= _DEAR_PIXELS:
            chosen = stop_early(chosen, table.times, table.keys, start, end, count)
    return runs(chosen, table.keys)


def _search_keys(track: Track, start: int, end: int, count: int) -> list[int]:
    """Return key frames around the middle of each stretch, or none if a stretch has none."""
    keys = set()
    for low, middle, high in slots(start, end, count):
        before = after = track.rewind(int(middle))
        if middle - before > (high - low) / 8:
            after = track.rewind(min(int(2 * middle - before), math.ceil(high) - 1))
        if after < low:
            return []
        keys |= {before, after}
    return sorted(keys)


def slots(start: int, end: int, count: int) -> list[tuple[float, float, float]]:
    """Return the start, middle and end of each of `count` equal stretches."""
    marks = [start + (end - start) * half / (2 * count) for half in range(2 * count + 1)]
    return list(zip(marks[:-1:2], marks[1::2], marks[2::2], strict=True))


def between(times: list[int], start: float, end: float) -> list[int]:
    """Return the times from `start` up to, but without, `end`."""
    return times[bisect_left(times, start) : bisect_left(times, end)]


def latest(times: list[int], moment: float) -> int:
    """Return the last time not after `moment`, or else the first."""
    return times[max(0, bisect_right(times, moment) - 1)]


def choose_exactly(times: list[int], start: int, end: int, count: int) -> list[int]:
    """Return the frames on display in the middles of `count` equal stretches."""
    inside = between(times, start, end)
    if 0 < len(inside) <= count:
        return inside
    return sorted({latest(times, middle) for _, middle, _ in slots(start, end, count)})


def choose_keys(keys: list[int], start: int, end: int, count: int) -> list[int] | None:
    """Return a key frame from each of `count` equal stretches, if every one has one."""
    chosen: list[int] = []
    for slot in slots(start, end, count):
        key = _nearest_key(keys, slot, chosen)
        if key is None:
            return None
        chosen.append(key)
    return chosen


def choose_cheaply(
    times: list[int], keys: list[int], start: int, end: int, count: int
) -> list[int]:
    """Return a frame from each of `count` equal stretches: a key frame, or else its middle."""
    stretches = slots(start, end, count)
    if not all(between(times, low, high) for low, _, high in stretches):
        return choose_exactly(times, start, end, count)
    chosen: list[int] = []
    for index, slot in enumerate(stretches):
        low, middle, high = slot
        time = _nearest_key(keys, slot, chosen)
        if time is None:
            if chosen and latest(keys, low) <= chosen[-1]:
                # Decoding will pass the middle of the stretch before, so that frame is free.
                chosen[-1] = max(chosen[-1], latest(times, stretches[index - 1][1]))
            time = latest(between(times, low, high), middle)
        chosen.append(time)
    return chosen


def stop_early(
    chosen: list[int], times: list[int], keys: list[int], start: int, end: int, count: int
) -> list[int]:
    """Move each frame at which decoding stops to the beginning of its stretch."""
    if len(chosen) != count:
        return chosen
    moved = list(chosen)
    for index, slot in enumerate(slots(start, end, count)):
        time, key = chosen[index], latest(keys, chosen[index])
        if index + 1 == count or latest(keys, chosen[index + 1]) != key:
            earlier = between(times, max(_earliest(slot, moved[:index]), key), time)
            moved[index] = earlier[0] if earlier and index else time
    return moved


def runs(chosen: list[int], keys: list[int]) -> list[Run]:
    """Group frames by the key frame that they depend on."""
    return [Run(key, list(group)) for key, group in groupby(chosen, lambda t: latest(keys, t))]


def _earliest(slot: tuple[float, float, float], chosen: list[int]) -> float:
    """Frames stay half a stretch apart, so that no two show the same moment."""
    low, middle, _ = slot
    return max(low, chosen[-1] + middle - low) if chosen else low


def _nearest_key(
    keys: list[int], slot: tuple[float, float, float], chosen: list[int]
) -> int | None:
    _, middle, high = slot
    options = between(keys, _earliest(slot, chosen), high)
    return min(options, key=lambda key: abs(key - middle), default=None)
