"""Handing a container's video packets to a player, and telling how they ended."""

from collections.abc import Callable, Iterator
from time import monotonic

import av
from av.container import InputContainer

from edgecap.errors import EdgecapError
from edgecap.runtime.live import timeouts
from edgecap.runtime.live.decoder import Packet
from edgecap.runtime.live.download import Download
from edgecap.runtime.live.pacing import Player
from edgecap.runtime.live.shots import SetupError, Shots

_LEEWAY = 0.5  # seconds by which a recording may miss the length that it states


def play(
    container: InputContainer,
    player: Player,
    reply: Download | None = None,
    lost: Callable[[], bool] = bool,
    whole: bool = False,
) -> Shots:
    """Play until a recording ends, or raise when a live stream does.

    Args:
        reply: What the container reads, if FFmpeg does not fetch it.
        lost: Tells whether a packet has gone missing since it was last asked.
        whole: The server stated the size, so a clean end is the end of a file.
    """
    if not container.streams.video:
        raise EdgecapError("the stream has no video")
    video, kind = container.streams.video[0], container.format.name.partition(",")[0]
    if video.codec_context is None:
        raise EdgecapError("the video's codec has no decoder; set the camera to H.264")
    stated, reached = (container.duration or 0) / av.time_base, 0.0  # seconds

    def packets() -> Iterator[Packet]:
        nonlocal reached
        start, doubtful, asked = (container.start_time or 0) / av.time_base, False, monotonic()
        for packet in container.demux():  # sound too, or it would hide that the video has stopped
            if packet.pts is not None:
                end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                reached = max(reached, end - start)
            if packet.stream_index == video.index:
                # A transport stream flags the frame before the damaged one. HLS flags sound ones,
                # as its counters may start anew in each segment.
                flagged = packet.is_corrupt and kind != "hls"
                packet.is_corrupt, doubtful = lost() or flagged or doubtful, flagged
                yield packet
                asked = monotonic()
                if reply:  # video on a new stream never comes out of `demux`
                    reply.deadline = asked + timeouts.READ
            elif monotonic() - asked > timeouts.READ:
                raise EdgecapError("the video stopped, though other data comes; check the camera")

    failure = None
    try:
        # HLS arrives a segment at a time, so it too has to be played by its own clock.
        yield from player(packets(), video.codec_context, whole or stated > 0 or kind == "hls")
        if reply:
            reply.check()
    except av.FFmpegError as error:
        failure = error
    # Live streams state lengths too: nothing, the first fragment's, or one that is made up.
    fixed = stated > 0 and reached < stated + _LEEWAY and (whole or kind != "mov" or video.frames)
    filed = whole or (fixed and kind in ("hls", "mov"))
    if (filed and not failure) or (fixed and reached > stated - _LEEWAY):
        return
    if fixed and filed and failure:  # it would otherwise play again from its start
        raise SetupError(f"the recording broke off ({failure.strerror}); download it first")
    raise failure or EdgecapError("the stream ended")
