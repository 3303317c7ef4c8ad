"""A few frames from a video or photo file, decoding as little as possible."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from edgecap.errors import EdgecapError
from edgecap.runtime.media import MAX_PIXELS, Source, open_file
from edgecap.runtime.pictures import Frame, Resizer
from edgecap.runtime.sampling import spread
from edgecap.runtime.timing import StageTimer


@dataclass(frozen=True)
class Clip:
    """Frames spread over a stretch of a file, in time order."""

    frames: list[Frame]
    start: float  # seconds
    end: float
    partial: bool = False  # the file is cut short or damaged


def sample_clip(
    source: Source,
    count: int,
    resizer: Resizer,
    timer: StageTimer,
    span: tuple[float, float] | None = None,
    *,
    fps: float | None = None,
    threads: int = 1,
    max_pixels: int = MAX_PIXELS,
) -> Clip:
    """Return up to `count` distinct frames spread over the file, or over `span` seconds of it."""
    with open_file(source) as container:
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
        stream.codec_context.thread_count = threads
        for needed_packet in [*(packets[index] for index in sorted(needed)), None]:
            for frame in stream.decode(needed_packet):
                if frame.pts in wanted:
                    timer.lap("decode")
                    frames.append(Frame(resizer.from_frame(frame), (frame.pts - stamps[0]) * tick))
                    timer.lap("preprocess")
        if not frames:
            raise EdgecapError(f"{source}: no frame could be decoded")
        length = (stamps[-1] - stamps[0] + (packets[-1].duration or 0)) * tick * (len(stamps) > 1)
    timer.lap("decode")
    return Clip(frames, *(span or (0.0, length)))


class FrameReader:
    """Yields a frame about every `interval` seconds, in constant memory.

    `end` (seconds) and `partial` describe the file once iteration has finished.
    """

    def __init__(
        self,
        source: Source,
        interval: float,
        resizer: Resizer,
        timer: StageTimer,
        *,
        fps: float | None = None,
        threads: int = 1,
    ) -> None:
        self._source, self._interval, self._resizer, self._timer = source, interval, resizer, timer
        self.end, self.partial = 0.0, False

    def __iter__(self) -> Iterator[Frame]:
        with open_file(self._source) as container:
            stream = container.streams.video[0]
            rate, due = float(stream.guessed_rate or 25), 0.0
            for index, frame in enumerate(container.decode(stream)):
                time = index / rate
                self.end = (index + 1) / rate if index else 0.0
                if time >= due:
                    due += self._interval
                    self._timer.lap("decode")
                    pixels = self._resizer.from_frame(frame)
                    self._timer.lap("preprocess")
                    yield Frame(pixels, time)
