"""Holding a still view's packets back from the decoder, and going back for them when it changes.

Live sources and timelines both pass their packets through a `Gate`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import av

from edgecap.runtime.media.packet_sizes import PacketSizes

T = TypeVar("T")

_UNSEEN_SECONDS, _UNSEEN_KEYS = 7.5, 8  # after either, a key frame is decoded whatever its size
_MOMENT = 0.6  # seconds; a watcher that is busy for less was only taking a look
_SAME_KEY = 0.003  # the share by which key frames of one view differ in size


@dataclass(frozen=True)
class Attention:
    """What the watcher tells its reader. By default it wants every frame."""

    calm: Callable[[], bool] = bool  # nothing is going on
    differs: Callable[[av.VideoFrame], bool] = bool  # from the last picture that it was given


@dataclass(frozen=True)
class Release(Generic[T]):
    """What to do now. If it has neither part, the packets are being held."""

    items: list[T]  # to decode, in order; after a hold they start at a key frame
    picture: av.VideoFrame | None = None  # the key frame just added, which shows nothing new


class Gate(Generic[T]):
    """Decides which items, each one or more packets in decoding order, need decoding.

    Args:
        peek: Decodes an item's key frame alone, or returns None if it cannot.
        longest: Seconds between key frames, beyond which going back would take too long.
    """

    def __init__(
        self, attention: Attention, peek: Callable[[T], av.VideoFrame | None], longest: float
    ) -> None:
        self._attention, self._peek, self._longest = attention, peek, longest
        self._sizes = PacketSizes()
        self._held: list[list[T]] = []  # by group, since the last key frame that was decoded
        self._key = self._seen = 0.0, 0  # time and size: the last key frame, and the last decoded
        self._calm_at = -math.inf  # when the watcher was last found calm
        self._eventful = True  # the present group

    def add(
        self, item: T, time: float, key: bool, sizes: Sequence[int], urgent: bool = False
    ) -> Release[T]:
        """Take the next item, once all that was released before has been decoded and shown.

        Args:
            time: Of its first packet, in seconds.
            key: Whether that is a key frame.
            sizes: Of its packets, in bytes.
            urgent: It must be decoded: it is damaged, or the last.
        """
        calm = self.follow(time)
        still = self._begin_group(time, sizes[0], calm) if key else bool(self._held)
        back = 0  # groups to go back through
        for size in sizes[key:]:
            if not self._sizes.add(size) and not back:
                back = 1 + self._sizes.began_earlier()
        if key:
            self._held.append([item])
        elif self._held:
            self._held[-1].append(item)
        else:
            return Release([item])
        if not still:
            return self._wake(len(self._held))
        if back or urgent:
            return self._wake(back or 1)
        if not key or self._is_like_the_last():
            return Release([])
        picture = self._peek(item)
        if picture is None or self._attention.differs(picture):
            self._sizes.forget()  # they did not show this
            return self._wake(len(self._held))
        del self._held[:-1]
        self._seen = self._key
        return Release([], picture)

    def follow(self, time: float) -> bool:
        """Note and return whether the watcher is calm. Call it between the pictures of an item."""
        if calm := self._attention.calm():
            self._calm_at = time
        self._eventful |= abs(time - self._calm_at) > _MOMENT
        return calm

    def _begin_group(self, time: float, size: int, calm: bool) -> bool:
        """Return whether the group that starts here may be held."""
        seconds = time - self._key[0]
        self._sizes.begin(size, seconds, learn=calm and not self._eventful)
        if not self._held:
            self._sizes.settle()
        self._key, self._eventful = (time, size), False
        return calm and self._sizes.trusted and 0 < seconds <= self._longest

    def _is_like_the_last(self) -> bool:
        (time, size), (seen_time, seen_size) = self._key, self._seen
        recent = time - seen_time < _UNSEEN_SECONDS and len(self._held) <= _UNSEEN_KEYS
        return recent and abs(size - seen_size) <= _SAME_KEY * size

    def _wake(self, groups: int) -> Release[T]:
        held, self._held, self._seen = self._held[-groups:], [], self._key
        return Release([item for group in held for item in group])
