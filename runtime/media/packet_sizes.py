"""What the sizes of a stream's packets tell of its view, without decoding them.

A visit shows only if the packets are small and repeat from one group to the next. At a constant
bit rate they are large or they wander, as they do under heavy noise, so such streams are never
trusted.

Bytes are measured in square roots of the key frame's size. In that unit, over a range of views,
sizes and qualities, someone an eighteenth of the picture's height adds 3 to 6 in a second.
"""

import math
from collections import deque
from itertools import islice, zip_longest
from statistics import fmean, median, median_high

_SMALL = 0.01  # the mean packet over a key frame; rate control could hide a visitor in larger ones
_STEADY = 1.8  # how far a second of packets may usually stray from what was expected
_LEAST_ALARM, _MOST_ALARM = 0.6, 2.4  # how far it may ever stray
_LEAST_SPIKE = 0.15  # in one packet, which is all that something costs if it appears and stays put
_HEADROOM, _SPIKE_HEADROOM = 1.5, 2.0  # of an alarm over what calm groups have reached
_REMEMBERED = 5  # groups
_FEWEST, _MOST = 4, 60  # packets that are taken for a second
_LONGEST_GROUP = 3600  # packets; key frames may never come


class PacketSizes:
    """Expects each packet to be as large as it was at that place in the last calm groups."""

    def __init__(self) -> None:
        self._groups: deque[list[int]] = deque(maxlen=_REMEMBERED)
        self._reached: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED)  # stray and spike
        self._expected: list[float] = []
        self._group: list[int] = []
        self._excess: deque[float] = deque(maxlen=_FEWEST)  # of each packet in the last second
        self._stray = self._spike = self._stray_alarm = self._spike_alarm = 0.0
        self._unit = 1.0  # bytes
        self.trusted = False  # whether a visit would show in the present group

    def begin(self, key_size: int, seconds: float, learn: bool) -> None:
        """Start a group. The last one lasted `seconds`, and if `learn`, nothing happened in it."""
        group, self._group, self._unit = self._group, [], math.sqrt(max(key_size, 1))
        if learn and len(group) >= _FEWEST and seconds > 0:
            if self._expected:
                self._reached.append((self._stray, self._spike))
            self._groups.append(group)
            self._expected = [median(filter(None, sizes)) for sizes in zip_longest(*self._groups)]
            second = min(max(round(len(group) / seconds), _FEWEST), _MOST)
            self._excess = deque(self._excess, second)
        self._stray = self._spike = 0.0
        self.trusted = bool(
            self._reached
            and median_high(stray for stray, _ in self._reached) <= _STEADY
            and fmean(self._expected) <= _SMALL * key_size
        )
        if self.trusted:
            strays, spikes = zip(*(k for k in self._reached if k[0] <= _STEADY), strict=True)
            self._stray_alarm = min(max(_HEADROOM * max(strays), _LEAST_ALARM), _MOST_ALARM)
            self._spike_alarm = max(_SPIKE_HEADROOM * max(spikes), _LEAST_SPIKE)

    def add(self, size: int) -> bool:
        """Take the size of a packet that is no key frame, and return whether it is no news."""
        place, expected = len(self._group), self._expected
        if place < _LONGEST_GROUP:
            self._group.append(max(size, 1))
        if not expected:
            return False
        spike = (size - expected[min(place, len(expected) - 1)]) / self._unit
        self._excess.append(spike)
        stray = abs(sum(self._excess))  # too few count too: what was learnt may have held someone
        self._stray, self._spike = max(self._stray, stray), max(self._spike, spike)
        overdue = place >= min(len(expected) + _FEWEST, _LONGEST_GROUP)
        return stray <= self._stray_alarm and spike <= self._spike_alarm and not overdue

    def began_earlier(self) -> bool:
        """Return whether a good part of the last second's excess came before the key frame."""
        earlier = islice(self._excess, max(len(self._excess) - len(self._group), 0))
        return sum(earlier) > self._stray_alarm / 3

    def settle(self) -> None:
        """Count nothing so far towards an alarm, as it has been decoded."""
        self._excess.clear()

    def forget(self) -> None:
        """Trust nothing until it has been shown again."""
        self._reached.clear()
        self.trusted = False
