"""A few frames from a video or photo file, decoding as little as possible."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
from av.container import InputContainer

from edgecap.errors import EdgecapError, EmptyFileError
from edgecap.runtime.pictures import Frame, Resizer
from edgecap.runtime.sampling import spread
from edgecap.runtime.timing import StageTimer


@dataclass(frozen=True)
class Clip:
    """Frames spread over a stretch of a file, in time order."""

    frames: list[Frame]
    start: float  # seconds
    end: float


@contextmanager
def open_file(path: Path) -> Iterator[InputContainer]:
    """Open a local file that has a picture, turning FFmpeg's errors into ours."""
    try:
        if path.is_dir():
            raise EdgecapError(f"{path}: is a folder, not a video or photo")
        if path.stat().st_size == 0:
            raise EmptyFileError(f"{path}: the file is empty")
        # An absolute path keeps a name with a colon from being read as a protocol.
        with av.open(str(path.absolute()), metadata_errors="replace") as container:
            if not container.streams.video:
                raise EdgecapError(f"{path}: the file has no video stream")
            yield container
    except OSError as error:
        raise EdgecapError(f"{path}: {error.strerror}") from error
    except av.FFmpegError as error:
        raise EdgecapError(f"{path}: not a video or photo that can be read") from error


def sample_clip(
    path: Path,
    count: int,
    resizer: Resizer,
    timer: StageTimer,
    span: tuple[float, float] | None = None,
) -> Clip:
    """Return up to `count` distinct frames spread over the file, or over `span` seconds of it."""
    with open_file(path) as container:
        stream = container.streams.video[0]
        packets = [packet for packet in container.demux(stream) if packet.size]
        for index, packet in enumerate(packets):
            if packet.pts is None:
                packet.pts = index
        stamps = sorted(packet.pts or 0 for packet in packets)
        tick = float(stream.time_base or 0)
        inside = [t for t in stamps if not span or span[0] <= (t - stamps[0]) * tick < span[1]]
        wanted = {inside[index] for index in spread(len(inside), count)}
        keys = [0] + [index for index, packet in enumerate(packets) if packet.is_keyframe]
        needed: set[int] = set()
        for index, packet in enumerate(packets):
            if packet.pts in wanted:
                needed.update(range(keys[bisect_right(keys, index) - 1], index + 1))
        frames = []
        stream.codec_context.thread_count = 1
        for needed_packet in [*(packets[index] for index in sorted(needed)), None]:
            for frame in stream.decode(needed_packet):
                if frame.pts in wanted:
                    timer.lap("decode")
                    frames.append(Frame(resizer.from_frame(frame), (frame.pts - stamps[0]) * tick))
                    timer.lap("preprocess")
        if not frames:
            raise EdgecapError(f"{path}: no frame could be decoded")
        length = (stamps[-1] - stamps[0] + (packets[-1].duration or 0)) * tick * (len(stamps) > 1)
    timer.lap("decode")
    return Clip(frames, *(span or (0.0, length)))
