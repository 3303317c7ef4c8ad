"""A camera's large stream, which is received all the time and decoded only when it is asked for."""

import logging
import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from time import monotonic, sleep

import av
from av.video.codeccontext import VideoCodecContext

from edgecap.errors import EdgecapError
from edgecap.runtime.live.decoder import Decoder, Packet
from edgecap.runtime.live.network import read_url
from edgecap.runtime.live.pacing import stamp
from edgecap.runtime.live.shots import PasswordError, SetupError, Shot
from edgecap.runtime.media.urls import is_url, redact

_KEPT_SECONDS, _KEPT_BYTES = 12.0, 32 << 20  # the small stream may be gone back through for 10 s
_NEAR = 0.3  # seconds; a picture from further off may no longer hold the subject
_MOST_WORK = 150  # packets for one picture; past that, the small stream's is the better bargain
_PAUSE = 4.0  # seconds between attempts to connect

_logger = logging.getLogger(__name__)


@dataclass
class _Group:
    """A key frame and the packets that depend on it, with the times at which they arrived."""

    decoder: Decoder
    packets: list[Packet] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    size: int = 0


class DetailStream:
    """Reads from `start` until `stopping` is set. If it fails, the small stream serves alone."""

    def __init__(self, url: str) -> None:
        if not (isinstance(url, str) and is_url(url.strip())):
            raise EdgecapError("detail must be the URL of the camera's large stream")
        self._url = url.strip()
        self._groups: deque[_Group] = deque()
        self._snapshot: tuple[float, av.VideoFrame] | None = None
        self._decoding = threading.Lock()
        self._group: _Group | None = None  # where decoding stands
        self._sent = self._shown = 0  # packets of it, and pictures
        self._picture: av.VideoFrame | None = None

    def start(self, stopping: threading.Event) -> threading.Thread:
        thread = threading.Thread(None, self._run, "edgecap-detail", [stopping], daemon=True)
        thread.start()
        return thread

    def at(self, moment: float) -> av.VideoFrame | None:
        """Return the picture that arrived at `moment`, by `time.monotonic`, if there is one."""
        if (snapshot := self._snapshot) and abs(snapshot[0] - moment) <= _NEAR:
            return snapshot[1]
        begun = [group for group in self._groups.copy() if group.times[0] <= moment]
        if not begun:
            return None
        group = begun[-1]
        count = bisect_right(group.times, moment)
        if moment - group.times[count - 1] > _NEAR:
            return None
        with self._decoding, suppress(EdgecapError):
            onward = group is self._group and count >= self._shown
            if count - (self._sent if onward else 0) > _MOST_WORK:
                return None
            if not onward:
                self._group, self._sent, self._shown, self._picture = group, 0, 0, None
                group.decoder.reset()
            # A decoder that reorders frames gives each a few packets late.
            while self._shown < count and self._sent < len(group.packets):
                frames = group.decoder.decode(group.packets[self._sent])
                if frames is None:
                    self._group = None
                    return None
                self._sent, self._shown = self._sent + 1, self._shown + len(frames)
                self._picture = frames[-1] if frames else self._picture
            return self._picture
        return None

    def _run(self, stopping: threading.Event) -> None:
        said = None
        while not stopping.is_set():
            try:
                with closing(read_url(self._url, self._keep)) as shots:
                    for shot in shots:
                        if stopping.is_set():
                            break
                        if isinstance(shot.picture, av.VideoFrame):
                            self._snapshot = monotonic(), shot.picture
                return
            except EdgecapError as error:
                if str(error) != said and not stopping.is_set():
                    said = str(error)
                    _logger.warning("%s: %s (using the small stream)", redact(self._url), said)
                worked = self._groups or self._snapshot
                if isinstance(error, SetupError | PasswordError) and not worked:
                    return
            stopping.wait(_PAUSE)

    def _keep(
        self, packets: Iterable[Packet], context: VideoCodecContext, by_clock: bool
    ) -> Iterator[Shot]:
        decoder, groups, ahead = Decoder(context), self._groups, None
        group: _Group | None = None
        for packet in filter(lambda packet: packet.size, packets):
            if by_clock:
                ahead = monotonic() - stamp(packet, 0) if ahead is None else ahead
                sleep(min(max(stamp(packet, 0) + ahead - monotonic(), 0), 1))
            now = monotonic()
            if packet.is_keyframe:
                group = _Group(decoder)
            if group and group.size < _KEPT_BYTES // 2:
                group.packets.append(packet)
                group.times.append(now)
                group.size += packet.size
                if packet.is_keyframe:
                    groups.append(group)
            while len(groups) > 1 and (
                now - groups[1].times[0] > _KEPT_SECONDS
                or sum(g.size for g in groups) > _KEPT_BYTES
            ):
                groups.popleft()
            yield Shot(None, skipped=True)
