"""A stream's packets as shots: at the camera's pace, or by a recording's own clock."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

import av
from av.video.codeccontext import VideoCodecContext

from edgecap.runtime.live import timeouts
from edgecap.runtime.live.decoder import Decoder, Packet
from edgecap.runtime.live.shots import Shot
from edgecap.runtime.media.stillness import Attention, Gate

# Takes the packets, what decodes them, and whether they are to be played by their own clock.
Player = Callable[[Iterable[Packet], VideoCodecContext, bool], Iterator[Shot]]

_BACKLOG = 2.0  # seconds of decoding without ever waiting for data, which must be queueing up
_WAIT = 0.002  # seconds; a read that returns sooner found its data waiting
_LONGEST_GROUP = 5.0  # seconds; going back through more would delay a caption too long
_CALM_GAP = 0.2  # seconds between the pictures of a calm view, where any may be left out


class _Arrival(NamedTuple):
    packet: Packet
    time: float  # by the machine's clock


class _Outcome(NamedTuple):
    """What became of one packet."""

    arrival: _Arrival
    frames: list[av.VideoFrame] | None  # None if it was of no use
    skipped: bool = False
    recalled: bool = False


@dataclass(frozen=True)
class Decoding:
    """The usual `Player`, which decodes what the watcher may want to see."""

    attention: Attention = field(default_factory=Attention)
    hardware: Sequence[str] = ()

    def __call__(
        self, packets: Iterable[Packet], context: VideoCodecContext, by_clock: bool
    ) -> Iterator[Shot]:
        sifter = _Sifter(Decoder(context, self.hardware), self.attention)
        return (_paced if by_clock else _fresh)(packets, sifter)


class _Sifter:
    """Holds packets back while the view is still, and decodes the others."""

    def __init__(self, decoder: Decoder, attention: Attention) -> None:
        self.decoder, self._calm = decoder, attention.calm
        self._gate = Gate[_Arrival](attention, lambda key: decoder.peek(key.packet), _LONGEST_GROUP)
        self._decoded = -_CALM_GAP

    def take(self, new: _Arrival, stale: bool = False) -> Iterator[_Outcome]:
        packet, decoder = new.packet, self.decoder
        urgent = stale or packet.is_corrupt or not packet.size
        if decoder.independent:
            picture, spare = None, not urgent and new.time - self._decoded < _CALM_GAP
            released = [] if spare and self._calm() else [new]
        else:
            time = stamp(packet, new.time)
            release = self._gate.add(new, time, packet.is_keyframe, [packet.size], urgent)
            picture, released = release.picture, release.items
        if not released:
            decoder.decode(packet, stale=True)
            yield _Outcome(new, [picture] if picture else [], skipped=picture is None)
        for each in released:
            self._decoded, recalled = each.time, each is not new
            frames = decoder.decode(each.packet, stale and not recalled)
            yield _Outcome(each, frames, recalled=recalled)


def stamp(packet: Packet, otherwise: float) -> float:
    """Return a packet's time in seconds by its stream's clock, if it has one."""
    ticks = packet.pts if packet.dts is None else packet.dts
    return otherwise if ticks is None or not packet.time_base else float(ticks * packet.time_base)


def _without_picture(outcome: _Outcome) -> Iterator[Shot]:
    if outcome.skipped or (outcome.frames is None and outcome.arrival.packet.size):
        yield Shot(None, skipped=outcome.skipped, recalled=outcome.recalled)


def _paced(packets: Iterable[Packet], sifter: _Sifter) -> Iterator[Shot]:
    """Say when each picture is due."""
    time, previous = 0.0, None
    for packet in packets:
        for outcome in sifter.take(_Arrival(packet, stamp(packet, monotonic()))):
            yield from _without_picture(outcome)
            for frame in outcome.frames or ():
                now = None if frame.pts is None else float(frame.pts * packet.time_base)
                if now is not None and previous is not None:  # clocks jump between segments
                    time += min(max(now - previous, 0), timeouts.READ)
                previous = now
                yield Shot(frame, time, recalled=outcome.recalled, decoder=sifter.decoder.name)


def _fresh(packets: Iterable[Packet], sifter: _Sifter) -> Iterator[Shot]:
    """Show each picture at once, but leap to a new keyframe when decoding has fallen behind."""
    asked, busy = monotonic(), 0.0
    ahead: float | None = None  # of the machine's clock over the stream's, while catching up
    for packet in packets:
        now = arrived = monotonic()
        if now - asked > _WAIT:
            busy, ahead = 0.0, None
        elif ahead is not None:  # it came while held packets were being decoded
            arrived = stamp(packet, now - ahead) + ahead
            if not now - timeouts.READ < arrived < now:
                arrived, ahead = now, None
        for outcome in sifter.take(_Arrival(packet, arrived), stale=busy > _BACKLOG):
            if outcome.recalled:
                ahead = arrived - stamp(packet, arrived)
            yield from _without_picture(outcome)
            for frame in outcome.frames or ():
                age = 0.0 if ahead is None else monotonic() - outcome.arrival.time
                yield Shot(frame, age=age, recalled=outcome.recalled, decoder=sifter.decoder.name)
        asked = monotonic()
        # After one hiccup, decoding the backlog is quicker than waiting for a keyframe.
        busy += min(asked - now, _BACKLOG / 8)
