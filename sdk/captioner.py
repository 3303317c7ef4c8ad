"""The object that users hold."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from edgecap.builtin import WATCHER, StrPath
from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Floats
from edgecap.runtime.caption import Caption
from edgecap.runtime.engines.protocol import Engine
from edgecap.runtime.model.loading import EngineOptions, load_model
from edgecap.runtime.model.pipeline import BEAM_WIDTH, Pipeline, embedding
from edgecap.runtime.timing import StageTimer
from edgecap.store import open_model, open_text_tower, text_tower_folder
from edgecap.targets.catalogue import MAX_THREADS

# Whatever needs PyAV is imported where it is used: `cv2.imshow` hangs if PyAV was imported before
# cv2, and `import edgecap` may well come first.
if TYPE_CHECKING:
    from edgecap.runtime.events.clips import Clippable
    from edgecap.runtime.events.following import Setup
    from edgecap.runtime.events.recordings import TimedFrames
    from edgecap.runtime.events.regions import Region
    from edgecap.runtime.live.stream import Stream
    from edgecap.runtime.live.watch import Watch
    from edgecap.runtime.live.worker import State
    from edgecap.runtime.media.containers import Upload
    from edgecap.runtime.media.frames import Layout
    from edgecap.runtime.model.text import TextTower

MAX_BEAM = 32
MAX_FRAMES = 256


class Captioner:
    """A loaded model. Threads may share one.

    Args:
        model: A built-in model's name, or a bundle's folder; by default, the board's choice.
        threads: Processor threads; by default, what suits this board.
        beam: Captions that the search keeps at each step; 1 is greedy.
        frames: Frames to look at in each clip; by default, as many as the model was trained on.
            It is also the most that a timeline's or a live source's event is described from.
        engine: "onnx", "litert" or one that you added; by default, the board's choice here.
        provider: What must run the backbone: an ONNX Runtime provider, or a LiteRT delegate's path.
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
        from edgecap.runtime.events.clips import Sampler
        from edgecap.runtime.events.describing import Describer

        if threads is not None:
            _check_range("threads", threads, MAX_THREADS)
        _check_range("beam", beam, MAX_BEAM)
        self.model = open_model(model, EngineOptions(threads, engine, provider))
        bundle = self.model.bundle
        self.frames = bundle.spec.frames if frames is None else frames
        _check_range("frames", self.frames, MAX_FRAMES)
        self.pipeline = self.model.pipeline(beam)
        self._describer = Describer(self.pipeline, frames)
        self._sampler = Sampler(bundle.spec.picture_size, self.model.threads)

    def caption(
        self,
        source: Clippable,
        *,
        span: tuple[float, float] | None = None,
        box: Region | None = None,
        color: Layout = "bgr",
        transcript: str = "",
        fps: float | None = None,
        max_pixels: int | None = None,
        timer: StageTimer | None = None,
    ) -> Caption:
        """Describe a video file, a photo file, one frame, or several in time order.

        Args:
            source: A frame is a uint8 array, JPEG bytes, a Pillow image or a PyAV frame. The
                times of a caption of frames are 0.
            span: The start and end, in seconds, of the part of a video file to describe.
            box: The part of the picture to describe: (x0, y0, x1, y1), as fractions.
            color: What arrays hold: "bgr", "rgb", "gray", "nv12", "i420" or "yuyv".
            transcript: What is said in the clip, for a model trained with transcripts.
            fps: The frame rate of a file that has no timestamps, such as raw H.264.
            max_pixels: Files with larger pictures are refused; by default, above 250 million.
            timer: Receives every lap, for callers who want more than `Caption.milliseconds`.
        """
        from edgecap.runtime.events.clips import Cropper, ReadOptions, clip_event

        timer, options = timer or StageTimer(), ReadOptions(span, color, fps, max_pixels)
        cropper = None if box is None else Cropper(self.pipeline.spec.picture_size, box)
        sample = partial(self._sampler.sample, source, options, timer, cropper=cropper)
        event = clip_event(sample, self.frames, timer)
        caption = self._describer.describe(event, timer, transcript)
        return cropper.restore(caption) if cropper else caption

    def embed(
        self,
        source: Clippable,
        *,
        span: tuple[float, float] | None = None,
        color: Layout = "bgr",
        fps: float | None = None,
        max_pixels: int | None = None,
    ) -> Floats:
        """Return a unit vector for whatever `caption` takes. Built-in models share one space."""
        from edgecap.runtime.events.clips import ReadOptions, clip_event

        timer, options = StageTimer(), ReadOptions(span, color, fps, max_pixels)
        sample = partial(self._sampler.sample, source, options, timer)
        return embedding(self._describer.sights(clip_event(sample, self.frames, timer), timer))

    def embed_text(self, text: str) -> Floats:
        """Return a unit vector in the space of `embed`. It needs `edgecap pull siglip`."""
        vector = self._text_tower.embed(text)
        if len(vector) != self.pipeline.spec.feature_width:
            raise EdgecapError(f"{self.model.name}'s features are not in the text tower's space")
        return vector

    @property
    def embeds_text(self) -> bool:
        """Whether the text tower that `embed_text` needs is on this machine."""
        return text_tower_folder(self.model.name) is not None

    def timeline(
        self,
        source: StrPath | Upload | TimedFrames,
        *,
        zones: Mapping[str, Region] | None = None,
        ignore: Iterable[Region] | None = None,
        color: Layout = "bgr",
        fps: float | None = None,
        max_pixels: int | None = None,
    ) -> Iterator[Caption]:
        """Caption each event of a recording. Nothing is read until iteration begins.

        Args:
            source: A video file, or any iterable of (frame, seconds). Frames may also come alone,
                with `fps` or PyAV's own times. Four a second are looked at, however fast they come.
            zones: Regions by name. Entering one is an event, and objects say which they are in.
            ignore: Regions in which nothing is an event or is named.

        The other arguments are as for `caption`.
        """
        from edgecap.runtime.events.clips import ReadOptions
        from edgecap.runtime.events.timeline import caption_timeline

        recording = self._sampler.recording(source, ReadOptions(None, color, fps, max_pixels))
        return caption_timeline(self._setup(zones, ignore), recording)

    def watch(
        self,
        source: int | StrPath,
        *,
        camera: str | None = None,
        zones: Mapping[str, Region] | None = None,
        ignore: Iterable[Region] | None = None,
        detail: str | None = None,
        wait: bool = False,
        fps: float | None = None,
        on_caption: Callable[[Caption], object] | None = None,
        on_state: Callable[[State], object] | None = None,
    ) -> Watch:
        """Start captioning a live source in the background, and reconnect whenever it is lost.

        Args:
            source: A camera's number or device, "picamera2", a GStreamer pipeline, the URL of a
                stream, or a file to play at its own pace.
            camera: The name that its captions carry; by default, the safe part of `source`.
            zones: As for `timeline`, and so is `ignore`.
            detail: The URL of the same camera's large stream, for crops and pictures.
            wait: Keep trying a camera that is not there at first, rather than fail.
            fps: The frame rate of a file that has no timestamps.
            on_caption: Called with each caption, on the captioning thread. A coroutine function
                runs on the caller's event loop.
            on_state: Called with "live" or "reconnecting" as the camera comes and goes, on the
                capturing thread.
        """
        from edgecap.runtime.live.watch import Watch

        setup = self._setup(zones, ignore, camera)
        return Watch(setup, source, wait, fps, on_caption, on_state, detail)

    def stream(
        self,
        *,
        camera: str | None = None,
        zones: Mapping[str, Region] | None = None,
        ignore: Iterable[Region] | None = None,
        color: Layout = "bgr",
        on_caption: Callable[[Caption], object] | None = None,
    ) -> Stream:
        """Start captioning frames that the app will `push`. Each camera needs its own stream.

        Args:
            camera: The name that its captions carry.
            zones: As for `timeline`, and so is `ignore`.
            color: What the arrays hold, as for `caption`.
            on_caption: As for `watch`.
        """
        from edgecap.runtime.live.stream import Stream

        return Stream(self._setup(zones, ignore, camera), color, on_caption)

    def _setup(
        self,
        zones: Mapping[str, Region] | None,
        ignore: Iterable[Region] | None,
        camera: str | None = None,
    ) -> Setup:
        from edgecap.runtime.events.following import Setup
        from edgecap.runtime.events.regions import Regions

        if not (camera is None or isinstance(camera, str)):
            raise EdgecapError(f"camera must be a name, not {type(camera).__name__}")
        return Setup(self._watcher, self._describer, Regions.parse(zones, ignore), camera)

    @cached_property
    def _text_tower(self) -> TextTower:
        return open_text_tower(self.model.name, self.model.threads)

    @cached_property
    def _small_watcher(self) -> Pipeline:
        return load_model(WATCHER, EngineOptions(self.model.threads)).pipeline()

    @property
    def _watcher(self) -> Pipeline:
        """What finds the events of timelines and live sources."""
        return self._small_watcher if self.pipeline.spec.slow else self.pipeline

    def _on_engine(self, engine: Engine) -> Captioner:
        """Return a twin that runs the same graphs on another engine."""
        twin = copy.copy(self)
        twin.pipeline = copy.copy(self.pipeline)
        twin.pipeline.engine = engine
        twin._describer = replace(self._describer, pipeline=twin.pipeline)
        return twin


def _check_range(name: str, value: int, largest: int) -> None:
    if not isinstance(value, int) or not 1 <= value <= largest:
        raise EdgecapError(f"{name} must be a whole number from 1 to {largest}, not {value!r}")
