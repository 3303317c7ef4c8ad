"""A recording that stands in for a camera: sent round and round at its own pace, packet by packet.

Watching a file costs less than watching a camera, since a file's reader can see what is coming.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from time import monotonic, sleep

from edgecap.errors import EdgecapError
from edgecap.runtime.live.decoder import Packet
from edgecap.runtime.live.pacing import Player
from edgecap.runtime.live.shots import SetupError, Shots
from edgecap.runtime.media.containers import GUESSED_FPS, MAX_PIXELS, open_media
from edgecap.runtime.media.packets import Track

_MICROSECOND = Fraction(1, 1_000_000)
_LONGEST_PAUSE = 1.0  # seconds, so that closing never waits long


@dataclass(frozen=True)
class Rehearsal:
    """A source for `Captioner.watch`."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def play(self, player: Player) -> Shots:
        try:
            with open_media(self.path, MAX_PIXELS) as media:
                media.check_size()
                yield from player(self._packets(), media.stream.codec_context, False)
        except EdgecapError as error:
            raise SetupError(str(error)) from error

    def _packets(self) -> Iterator[Packet]:
        began, elapsed = monotonic(), 0.0
        while True:
            with open_media(self.path, MAX_PIXELS) as media:
                track = Track(media, None)
                for frame in track:
                    # Frames are stored out of order, but a camera sends them evenly.
                    elapsed += min(track.step * track.tick or 1 / GUESSED_FPS, _LONGEST_PAUSE)
                    sleep(max(began + elapsed - monotonic(), 0))
                    packet = frame.packet
                    packet.time_base = _MICROSECOND
                    packet.pts = packet.dts = round(elapsed / _MICROSECOND)
                    yield packet
                if not track.end:
                    raise EdgecapError(f"{self.path}: one picture cannot stand in for a camera")
