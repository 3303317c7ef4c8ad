"""The object that users hold."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgecap.builtin import StrPath
from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array
from edgecap.runtime.blank import BLANK_TEXTS, without_blanks
from edgecap.runtime.caption import Caption
from edgecap.runtime.engine import EngineOptions
from edgecap.runtime.loading import load_model
from edgecap.runtime.media import MAX_PIXELS, Source, Upload
from edgecap.runtime.pictures import Color, Frame, Resizer
from edgecap.runtime.pipeline import BEAM_WIDTH, Pipeline
from edgecap.runtime.sampling import spread
from edgecap.runtime.timing import StageTimer
from edgecap.runtime.urls import is_url, redact
from edgecap.runtime.video import Clip, FrameReader, sample_clip
from edgecap.targets.catalogue import MAX_THREADS

if TYPE_CHECKING:  # imported where they are used, to keep start-up short
    from edgecap.runtime.live import State, Stream
    from edgecap.runtime.watch import Watch

MAX_BEAM = 32
MAX_FRAMES = 256

_BLANK_FRAMES = 32  # looked at before a whole clip is called blank


class Captioner:
    """A loaded model. Threads may share one.

    Args:
        model: A built-in model's name, or a bundle's folder; by default, the board's choice.
        threads: Processor threads; by default, what suits this board.
        beam: Captions that the search keeps at each step; 1 is greedy.
        frames: Frames to look at in each clip; by default, as many as the model was trained on.
        engine: "onnx" or "litert"; by default, the board's choice among those installed.
        provider: An ONNX Runtime execution provider that must run the backbone.
    """

    def __init__(
        self,
        model: StrPath | None = None,
        *,
        threads: int | None = None,
        beam: int = BEAM_WIDTH,
        frames: int | None = None,
        engine: str | None = None,
        provider: str | None = None,
    ) -> None:
        if threads is not None:
            _check_range("threads", threads, MAX_THREADS)
        _check_range("beam", beam, MAX_BEAM)
        self.model = load_model(model, EngineOptions(threads, engine, provider))
        bundle = self.model.bundle
        self.frames = bundle.spec.frames if frames is None else frames
        _check_range("frames", self.frames, MAX_FRAMES)
        self.pipeline = Pipeline(bundle.spec, bundle.vocabulary, self.model.engine, beam)
        self._local = threading.local()

    def caption(
        self,
        source: StrPath | Upload | Array | Sequence[Array],
        *,
        span: tuple[float, float] | None = None,
        color: Color = "bgr",
        transcript: str = "",
        fps: float | None = None,
        max_pixels: int = MAX_PIXELS,
        timer: StageTimer | None = None,
    ) -> Caption:
        """Describe a video file, a photo file, one uint8 array, or several in time order.

        Args:
            source: Arrays may be grey or have three or four channels. They carry no clock, so
                their caption's times are 0.
            span: The start and end, in seconds, of the part of a video file to describe.
            color: The channel order of arrays.
            transcript: What is said in the clip, for a model trained with transcripts.
            fps: The frame rate of a file that has no timestamps, such as raw H.264.
            max_pixels: Files with larger pictures are refused.
            timer: Receives every lap, for callers who want more than `Caption.milliseconds`.
        """
        timer = timer or StageTimer()
        resizer = self._resizer()

        def sample(count: int) -> Clip:
            if isinstance(source, str | os.PathLike | Upload):
                return sample_clip(
                    _file(source),
                    count,
                    resizer,
                    timer,
                    span,
                    fps=fps,
                    threads=self.model.threads,
                    max_pixels=max_pixels,
                )
            if span:
                raise EdgecapError("span applies to files; slice the arrays instead")
            arrays = _choose_arrays(source, count)
            return Clip([Frame(resizer.from_array(a, color), 0.0) for a in arrays], 0.0, 0.0)

        clip = sample(self.frames)
        frames, blank = without_blanks(clip.frames)
        if blank and len(frames) == self.frames:  # a light may come on between the frames
            timer.lap("preprocess")
            frames, blank = without_blanks(sample(max(self.frames, _BLANK_FRAMES)).frames)
            frames = [frames[index] for index in spread(len(frames), self.frames)]
        timer.lap("preprocess")
        if blank:
            text, confidence = BLANK_TEXTS[blank], 0.0
        else:
            features = self.pipeline.embed((frame.pixels for frame in frames), timer)
            sentence = self.pipeline.describe(features, timer, transcript)
            text, confidence = sentence.text, sentence.confidence
        times = tuple(frame.time for frame in frames)
        return Caption(
            text, clip.start, clip.end, confidence, times, timer.milliseconds(), blank, clip.partial
        )

    def timeline(
        self, source: StrPath | Upload, *, fps: float | None = None, max_pixels: int = MAX_PIXELS
    ) -> Iterator[Caption]:
        """Caption each event of a video file. Nothing is read until iteration begins.

        `fps` and `max_pixels` are as for `caption`.
        """
        from edgecap.runtime.scenes import INTERVAL
        from edgecap.runtime.timeline import find_events

        if not isinstance(source, str | os.PathLike | Upload):
            raise EdgecapError("timeline reads a file; push arrays to stream() instead")
        timer, resizer = StageTimer(), Resizer(self.pipeline.spec.picture_size)
        reader = FrameReader(
            _file(source),
            INTERVAL,
            resizer,
            timer,
            fps=fps,
            threads=self.model.threads,
            max_pixels=max_pixels,
        )
        return find_events(self.pipeline, reader, timer)

    def watch(
        self,
        source: int | StrPath,
        *,
        wait: bool = False,
        fps: float | None = None,
        on_caption: Callable[[Caption], object] | None = None,
        on_state: Callable[["State"], object] | None = None,
    ) -> "Watch":
        """Start captioning a live source in the background, and reconnect whenever it is lost.

        Args:
            source: A camera's number or device, "picamera2", a GStreamer pipeline, the URL of a
                stream, or a file to play at its own pace.
            wait: Keep trying a camera that is not there at first, rather than fail.
            fps: The frame rate of a file that has no timestamps.
            on_caption: Called with each caption, on the captioning thread.
            on_state: Called with "live" or "reconnecting" as the camera comes and goes, on the
                capturing thread.
        """
        from edgecap.runtime.watch import Watch

        return Watch(self.pipeline, source, wait, fps, on_caption, on_state)

    def stream(
        self, *, color: Color = "bgr", on_caption: Callable[[Caption], object] | None = None
    ) -> "Stream":
        """Start captioning frames that the app will `push`. Each camera needs its own stream.

        Args:
            color: The channel order of the frames.
            on_caption: Called with each caption, on the captioning thread.
        """
        from edgecap.runtime.live import Stream

        return Stream(self.pipeline, color, on_caption)

    def _resizer(self) -> Resizer:
        """Return this thread's own, whose tables cost as much to build as a small resize."""
        if not hasattr(self._local, "resizer"):
            self._local.resizer = Resizer(self.pipeline.spec.picture_size)
        resizer: Resizer = self._local.resizer
        return resizer


def _file(source: StrPath | Upload) -> Source:
    if isinstance(source, Upload):
        return source
    if is_url(name := os.fspath(source)) and not os.path.exists(name):  # noqa: PTH110
        raise EdgecapError(f"{redact(name)}: not a file; download it, or use watch for a stream")
    return Path(source)


def _choose_arrays(source: Array | Sequence[Array], count: int) -> list[Array]:
    if isinstance(source, np.ndarray):
        # Three axes are one picture when the last could be its channels, else grey frames.
        if source.ndim < 3 or (source.ndim == 3 and source.shape[2] <= 4):
            return [source]
    elif not isinstance(source, Sequence):
        raise EdgecapError(f"cannot caption a {type(source).__name__}: give a path or arrays")
    if not len(source):
        raise EdgecapError("there are no frames to caption")
    return [source[index] for index in spread(len(source), count)]


def _check_range(name: str, value: int, largest: int) -> None:
    if not isinstance(value, int) or not 1 <= value <= largest:
        raise EdgecapError(f"{name} must be a whole number from 1 to {largest}, not {value!r}")
