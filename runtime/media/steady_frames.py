"""Frames at a steady pace through a whole track, in one pass and constant memory."""

from collections.abc import Iterator

import av

from edgecap.runtime.media.decoding import FrameDecoder
from edgecap.runtime.media.packets import Coded, Track
from edgecap.runtime.media.stillness import Attention, Gate

_GROUP_FRAMES, _GROUP_BYTES = 600, 16 << 20  # the most that is read ahead
_LONGEST_GROUP = 12.0  # seconds; encoders' own default is 250 frames

_Part = tuple[list[Coded], Coded | None]  # frames between key frames, and the frame after


def paced_pictures(
    track: Track, decoder: FrameDecoder, interval: float, attention: Attention
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yield times and pictures about `interval` ticks apart, or further while the view is still.

    After a fault or a still stretch, some come twice.
    """
    player = _Player(track, decoder, interval)
    gate = Gate(attention, player.peek, _LONGEST_GROUP)
    for part in _groups(track):
        (head, *_), following = part
        sizes = [frame.packet.size for frame in part[0]]
        urgent = not (player.can_jump and head.shown and following and following.key)
        release = gate.add(part, head.time * track.tick, head.key, sizes, urgent)
        if release.picture:
            yield head.time, release.picture
        for each in release.items:
            for time, picture in player.play(*each):
                yield time, picture
                gate.follow(time * track.tick)


class _Player:
    """Decodes the frames that are due in one part after another."""

    def __init__(self, track: Track, decoder: FrameDecoder, interval: float) -> None:
        self._track, self._decoder, self._pacer = track, decoder, _Pacer(interval)
        self._jumping = True  # what lies between a wanted frame and the next key is passed over
        self._midway = False

    @property
    def can_jump(self) -> bool:
        return self._jumping and not self._midway

    def peek(self, part: _Part) -> av.VideoFrame | None:
        key = part[0][0]
        pictures = dict(self._decoder.decode([key], [key.time], careful=False))
        return None if self._decoder.faulty else pictures.get(key.time)

    def play(
        self, group: list[Coded], following: Coded | None
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        track, decoder, jumping = self._track, self._decoder, self._jumping
        head, next_key = group[0], following.time if following and following.key else None
        # Frames shown before their key frame depend on the group before.
        first = head.time if head.key else 0
        times = sorted(frame.time for frame in group if frame.shown and frame.time >= first)
        wanted = self._pacer.choose(times, head.key and head.shown, next_key) if times else []
        finish = following is None or (jumping and next_key is not None)
        if wanted or self._midway or not finish:
            yield from decoder.decode(group, wanted, careful=not jumping, finish=finish)
            if jumping and decoder.faulty and (self._midway or not finish):
                track.partial = True  # the group's beginning is gone, so it cannot be tried again
            elif jumping and decoder.faulty:
                yield from decoder.decode(group, wanted, careful=True, finish=False)
                # Without damage, these key frames need the frames before them (intra refresh).
                self._jumping = finish = decoder.faulty or following is None
                if finish:
                    yield from decoder.decode([], [], careful=True)
        if following is None and track.doubtful and head.key:
            decoder.inspect(group)
        self._midway = not finish


class _Pacer:
    """Chooses frames about `interval` apart from one group of frames after another."""

    def __init__(self, interval: float) -> None:
        self._interval, self._due = max(interval, 1), 0.0

    def choose(self, times: list[int], keyed: bool, next_key: int | None) -> list[int]:
        """Return some of `times`, of which the first is a key frame if `keyed`."""
        chosen, half = [], self._interval / 2
        # A key frame within half an interval is preferred, unless the next is nearer still.
        early = self._due - times[0]
        if keyed and early <= half and (next_key is None or early <= next_key - self._due):
            chosen.append(times[0])
            self._due = times[0] + self._interval
        for time in times[len(chosen) :]:
            if next_key is not None and next_key - self._due <= half:
                break
            if time >= self._due - 0.5:
                chosen.append(time)
                # Keeping to the beat stops rounding from adding up.
                self._due = max(self._due + self._interval, time + half)
        return chosen


def _groups(track: Track) -> Iterator[_Part]:
    """Yield the frames between key frames, in parts if they are many, and the frame after."""
    group: list[Coded] = []
    size = latest = 0
    for frame in track:
        # Parts are cut before a frame shown later than all so far, so that their times are apart.
        full = len(group) >= _GROUP_FRAMES or size >= _GROUP_BYTES
        apart = frame.time > latest or len(group) >= 2 * _GROUP_FRAMES
        if group and (frame.key or (full and apart)):
            yield group, frame
            group, size = [], 0
        group.append(frame)
        size, latest = size + frame.packet.size, max(latest, frame.time)
    yield group, None
