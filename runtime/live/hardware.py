"""A board's own video decoder, which is used only once it has agreed with FFmpeg's software."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import av
import numpy as np
from av.codec.hwaccel import HWAccel, hwdevices_available
from av.video.codeccontext import VideoCodecContext
from av.video.reformatter import VideoReformatter

if TYPE_CHECKING:
    Packet = av.Packet[Any]
else:
    Packet = av.Packet

_MOST_ERROR = 2.0  # grey levels, on average
_MOST_OWED = 50  # packets without a picture

_logger = logging.getLogger(__name__)


class Hardware:
    """One of FFmpeg's decoders (such as h264_v4l2m2m) or devices (such as drm), for one stream."""

    def __init__(self, software: VideoCodecContext, name: str) -> None:
        self._software, self._device = software, name if name in hwdevices_available() else None
        self._codec = software.codec if self._device else av.Codec(name, "r")
        if self._codec.id != software.codec.id:
            raise ValueError("it is for another codec")
        self.name = f"{software.name} on {name}" if self._device else name
        self._reformatter = VideoReformatter()
        self.restart()

    def restart(self) -> None:
        """Get ready for a key frame. Not every driver can be flushed, so it is opened anew."""
        self._context: VideoCodecContext | None = None
        self._owed = 0

    def decode(self, packet: Packet | None) -> list[av.VideoFrame]:
        """Return the pictures that `packet` completes, or raise FFmpegError or ValueError."""
        self._context = self._context or self._open()
        frames = self._context.decode(packet)
        self._owed = 0 if frames else self._owed + 1
        if self._owed > _MOST_OWED:
            raise ValueError("it gives no pictures")
        return frames if self._device else [self._copy(frame) for frame in frames]

    def _open(self) -> VideoCodecContext:
        device = HWAccel(self._device, allow_software_fallback=False) if self._device else None
        context = cast(VideoCodecContext, av.CodecContext.create(self._codec, "r", device))
        if device and not context.is_hwaccel:  # PyAV would go on in software without a word
            raise ValueError("it is for another codec")
        context.extradata, context.thread_count = self._software.extradata, 1
        context.width, context.height = self._software.width, self._software.height
        return context

    def _copy(self, frame: av.VideoFrame) -> av.VideoFrame:
        """A driver has a few buffers, and stalls while the pictures in them are kept."""
        other = "yuv420p" if frame.format.name == "nv12" else "nv12"
        return self._reformatter.reformat(frame, format=other, threads=1)


def find_hardware(
    names: Sequence[str], software: VideoCodecContext, key: Packet, picture: av.VideoFrame
) -> Hardware | None:
    """Return the first of `names` that makes of a key frame the `picture` that software made."""
    for name in names:
        with suppress(av.FFmpegError, NotImplementedError, RuntimeError, ValueError):
            hardware = Hardware(software, name)
            (found,) = hardware.decode(key) + hardware.decode(None)
            ours, theirs = (frame.to_ndarray(format="gray") for frame in (picture, found))
            if np.abs(ours.astype(np.int16) - theirs).mean() <= _MOST_ERROR:
                hardware.restart()
                return hardware
            _logger.warning("%s decodes wrongly; using software", hardware.name)
    return None
