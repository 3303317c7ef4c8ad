"""The object that users hold."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgecap.builtin import DEFAULT_MODEL, StrPath
from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array
from edgecap.runtime.caption import Caption
from edgecap.runtime.engine import EngineOptions
from edgecap.runtime.loading import load_model
from edgecap.runtime.pictures import Color, Frame, Resizer
from edgecap.runtime.pipeline import BEAM_WIDTH, Pipeline
from edgecap.runtime.sampling import spread
from edgecap.runtime.timing import StageTimer
from edgecap.runtime.video import Clip, sample_clip

MAX_BEAM = 32
MAX_FRAMES = 256
MAX_THREADS = 64


class Captioner:
    """A loaded model. Threads may share one.

    Args:
        model: A built-in model's name, or a bundle's folder.
        threads: Processor threads; by default, what suits this board.
        beam: Captions that the search keeps at each step; 1 is greedy.
        frames: Frames to look at in each clip; by default, as many as the model was trained on.
        engine: "onnx" or "litert"; by default, the board's choice among those installed.
        provider: An ONNX Runtime execution provider that must run the backbone.
    """

    def __init__(
        self,
        model: StrPath = DEFAULT_MODEL,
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

    def caption(
        self,
        source: StrPath | Array | Sequence[Array],
        *,
        span: tuple[float, float] | None = None,
        color: Color = "bgr",
        transcript: str = "",
        timer: StageTimer | None = None,
    ) -> Caption:
        """Describe a video file, a photo file, one uint8 array, or several in time order.

        Args:
            source: Arrays may be grey or have three or four channels. They carry no clock, so
                their caption's times are 0.
            span: The start and end, in seconds, of the part of a video file to describe.
            color: The channel order of arrays.
            transcript: What is said in the clip, for a model trained with transcripts.
            timer: Receives every lap, for callers who want more than `Caption.milliseconds`.
        """
        timer = timer or StageTimer()
        resizer = Resizer(self.pipeline.spec.picture_size)
        if isinstance(source, str | os.PathLike):
            clip = sample_clip(Path(source), self.frames, resizer, timer, span)
        elif span:
            raise EdgecapError("span applies to files; slice the arrays instead")
        else:
            arrays = _choose_arrays(source, self.frames)
            clip = Clip([Frame(resizer.from_array(a, color), 0.0) for a in arrays], 0.0, 0.0)
            timer.lap("preprocess")
        features = self.pipeline.embed((frame.pixels for frame in clip.frames), timer)
        sentence = self.pipeline.describe(features, timer, transcript)
        times = tuple(frame.time for frame in clip.frames)
        return Caption(
            sentence.text, clip.start, clip.end, sentence.confidence, times, timer.milliseconds()
        )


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
