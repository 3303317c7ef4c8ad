"""The pictures in a multipart stream, found by their own marks.

Cameras get boundaries, lengths and headers wrong in every way that a browser forgives, so none
of those is read.
"""

import re
from collections.abc import Generator, Iterable, Iterator
from itertools import chain
from time import monotonic

import av

from edgecap.errors import EdgecapError
from edgecap.runtime.live import timeouts
from edgecap.runtime.live.decoder import Packet
from edgecap.runtime.live.download import Download
from edgecap.runtime.live.pacing import Player
from edgecap.runtime.live.shots import Shot

_START = re.compile(rb"\xff\xd8\xff|\x89PNG\r\n")
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")  # not stuffing, padding or a restart
_PNG_END = b"IEND\xaeB`\x82"
_MAX_BYTES = 32 << 20  # in one picture


def play_pictures(reply: Download, player: Player) -> Generator[Shot, None, bool]:
    """Return True if the reply held one picture, as a snapshot does. A stream's end raises."""

    def packets() -> Iterator[Packet]:
        for picture in split_pictures(iter(reply.read, b"")):
            packet: Packet = av.Packet(len(picture))  # with the padding that decoders read into
            packet.update(picture)
            packet.is_keyframe = True
            yield packet
            reply.deadline = monotonic() + timeouts.READ

    source, pictures = packets(), 0
    if first := next(source, None):
        codec = av.Codec("png" if bytes(first).startswith(b"\x89") else "mjpeg", "r")
        for shot in player(chain([first], source), codec.create("video"), False):
            pictures += shot.picture is not None or shot.skipped
            yield shot
    if pictures != 1 or monotonic() > reply.deadline:
        raise EdgecapError("the pictures stopped; check the camera and the network")
    return True


def split_pictures(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield each JPEG or PNG as soon as it has arrived, or if it is cut short, at the next."""
    data, at = bytearray(), 0  # `data` starts with a picture once `at`, how far it is read, is set
    for chunk in chunks:
        data += chunk
        while True:
            if not at:
                start = _START.search(data)
                del data[: start.start() if start else -5]
                if not start:
                    break
                at = 2
            at, ended = (_follow_jpeg if data[0] == 0xFF else _follow_png)(data, at)
            if not ended and len(data) < _MAX_BYTES:
                break
            yield bytes(data[:at])
            del data[:at]
            at = 0


def _follow_jpeg(data: bytearray, at: int) -> tuple[int, bool]:
    """Return how far the picture is known to reach, and whether it ends there."""
    while marker := _MARKER.search(data, at):
        if marker[0] in (b"\xff\xd8", b"\xff\xd9"):  # the next one's start, or this one's end
            return marker.end() if marker[0][1] == 0xD9 else marker.start(), True
        if len(length := data[marker.end() : marker.end() + 2]) < 2:
            return marker.start(), False
        at = marker.end() + int.from_bytes(length, "big")  # over any thumbnail inside
    return max(at, len(data) - 1), False


def _follow_png(data: bytearray, at: int) -> tuple[int, bool]:
    end = data.find(_PNG_END, at)
    return (end + len(_PNG_END), True) if end >= 0 else (max(at, len(data) - len(_PNG_END)), False)
