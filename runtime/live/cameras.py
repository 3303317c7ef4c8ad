"""Which kind of source a name stands for."""

import logging
import os
import re
from functools import partial
from pathlib import Path

from edgecap.builtin import StrPath
from edgecap.errors import EdgecapError
from edgecap.runtime.caption import PARTIAL_WARNING
from edgecap.runtime.events.scenes import INTERVAL
from edgecap.runtime.live.devices import read_opencv, read_picamera2
from edgecap.runtime.live.network import read_url
from edgecap.runtime.live.pacing import Decoding
from edgecap.runtime.live.rehearsal import Rehearsal
from edgecap.runtime.live.shots import SHARP_SIZE, Connect, SetupError, Shot, Shots
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.media.stillness import Attention
from edgecap.runtime.media.urls import is_url, redact
from edgecap.runtime.media.video import FrameReader
from edgecap.runtime.timing import StageTimer
from edgecap.targets import detect

_logger = logging.getLogger(__name__)


def find_camera(source: int | StrPath, fps: float | None) -> tuple[str, Connect]:
    """Return a name that is safe to show, and a function that connects."""
    if not isinstance(source, int | str | os.PathLike):
        raise EdgecapError(f"cannot watch a {type(source).__name__}; push arrays to stream()")
    text = str(source) if isinstance(source, int) else os.fspath(source).strip()
    if isinstance(source, Rehearsal):
        return text, lambda attention: source.play(_decoding(attention))
    if text.isdecimal() and not isinstance(source, os.PathLike):
        return text, lambda _: read_opencv(int(text))
    if text.startswith(("/dev/video", "/dev/v4l/")):
        return text, lambda _: read_opencv(text)
    if match := re.fullmatch(r"picamera2(?::(\d+))?", text):
        return text, lambda _: read_picamera2(int(match[1] or 0))
    if os.path.isfile(text):  # noqa: PTH113 - Path raises for a name as long as a pipeline
        return text, partial(_read_file, Path(text), fps)
    if is_url(text):
        return redact(text), lambda attention: read_url(text, _decoding(attention))
    if "!" in text and "appsink" in text:
        return redact(text), lambda _: read_opencv(text)
    raise EdgecapError(
        f"{redact(text)}: no such file; give a file, a camera's number, 'picamera2', a URL such as"
        " rtsp://HOST/PATH, or a GStreamer pipeline that ends in appsink"
    )


def _decoding(attention: Attention) -> Decoding:
    return Decoding(attention, detect().decoders)


def _read_file(path: Path, fps: float | None, attention: Attention) -> Shots:
    reader = FrameReader(path, INTERVAL, Resizer(SHARP_SIZE), StageTimer(), fps=fps)
    reader.calm, reader.differs = attention.calm, attention.differs
    try:
        for frame, time in reader.decoded():
            yield Shot(frame, time, decoder=reader.decoder)
    except EdgecapError as error:
        raise SetupError(str(error)) from error
    if reader.partial:
        _logger.warning("%s: %s", path, PARTIAL_WARNING)
