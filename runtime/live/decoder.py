"""A live stream's packets as pictures, without the corrupt ones."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic

import av
from av.video.codeccontext import VideoCodecContext

from edgecap.errors import EdgecapError
from edgecap.runtime.live import timeouts
from edgecap.runtime.live.hardware import Hardware, find_hardware
from edgecap.runtime.live.hardware import Packet as Packet

_MISSED_KEYFRAMES = 3  # in a row without a picture; the codec may have changed

_logger = logging.getLogger(__name__)


class Decoder:
    """Gives no picture that is damaged, or that is built on one which was damaged or skipped.

    Args:
        hardware: The board's decoders, to be tried in turn at the first key frame.
    """

    def __init__(self, context: VideoCodecContext, hardware: Sequence[str] = ()) -> None:
        self._context, self._untried = context, hardware
        self._hardware: Hardware | None = None
        context.thread_count = 1
        if context.name == "mjpeg":  # which would otherwise leave the missing rows as they were
            context.options = {"err_detect": "explode"}
        self.independent = bool(context.codec.intra_only)  # no picture is built on another
        self._sound = False  # nothing is missing since the last key frame
        self._pictured = monotonic()
        self._keyed: float | None = None
        self._longest_gap = 0.0  # seconds between key frames

    @property
    def name(self) -> str:
        """What is decoding, as FFmpeg calls it."""
        return self._hardware.name if self._hardware else self._context.name

    def decode(self, packet: Packet, stale: bool = False) -> list[av.VideoFrame] | None:
        """Return the pictures that `packet` completes, or None if it is of no use."""
        now, frames = monotonic(), None
        if packet.is_keyframe:
            self._longest_gap = max(self._longest_gap, now - (self._keyed or now))
            self._keyed = now
        if (self._sound or packet.is_keyframe) and not (stale or packet.is_corrupt):
            if not self._sound:
                self._restart(packet)
            frames = self._decode(packet)
        if frames and any(frame.is_corrupt for frame in frames):
            frames = None
        self._sound = frames is not None
        patience = _MISSED_KEYFRAMES * self._longest_gap or timeouts.KEYFRAME
        if frames or stale:
            self._pictured = now
        elif now - self._pictured > max(patience, timeouts.RECOVERY):
            raise EdgecapError("no picture can be decoded; check the network and the video's codec")
        return frames

    def reset(self) -> None:
        """Expect a key frame next, however long it has been since the last picture."""
        self._sound, self._pictured = False, monotonic()

    def peek(self, key: Packet) -> av.VideoFrame | None:
        """Return a key frame's picture at once, in software. Decoding must resume at a key."""
        self._sound, frames = False, []
        self._context.flush_buffers()
        with suppress(av.FFmpegError):
            frames = self._context.decode(key) + self._context.decode(None)
        return frames[0] if frames and not frames[0].is_corrupt else None

    def _restart(self, key: Packet) -> None:
        if self._untried and (picture := self.peek(key)):
            self._hardware = find_hardware(self._untried, self._context, key, picture)
            self._untried = ()
        self._context.flush_buffers()
        if self._hardware:
            self._hardware.restart()

    def _decode(self, packet: Packet) -> list[av.VideoFrame] | None:
        try:
            return (self._hardware or self._context).decode(packet)
        except (av.FFmpegError, ValueError) as error:
            if self._hardware:
                _logger.warning("%s failed (%s); using software", self._hardware.name, error)
                self._hardware = None
            return None
