"""A still camera with visits, and a plain watcher of it."""

import io
from functools import cache
from types import SimpleNamespace

import av
import numpy as np
import pytest
from skimage import data

from edgecap.runtime.media.stillness import Attention

FPS, SECONDS = 10, 30
ROOM = data.coffee()[60:240, 140:460]
VISITOR = data.astronaut()[40:400:18, 100:300:22]  # 20 pixels tall
RATES = {
    "constant quality": "crf=26:bframes=0",
    "with B-frames": "crf=26:bframes=2",
    "constant rate": "bitrate=400:vbv-maxrate=400:vbv-bufsize=400:bframes=0",
    "padded": "bitrate=2000:vbv-maxrate=2000:vbv-bufsize=100:nal-hrd=cbr:qpmin=24:bframes=0",
    "starved": "bitrate=20:vbv-maxrate=20:vbv-bufsize=40:bframes=0",
}


@cache
def record(rate, visit=(0, 0), step=2, form="matroska"):
    """Return a room under noise, key frames 2 s apart, with someone in it for the span `visit`."""
    file, rng = io.BytesIO(), np.random.default_rng(0)
    noisy = [(ROOM + rng.normal(0, 1, ROOM.shape)).clip(0, 255).astype(np.uint8) for _ in range(7)]
    options = {"preset": "veryfast", "x264-params": f"keyint={2 * FPS}:scenecut=0:{RATES[rate]}"}
    with av.open(file, "w", form) as container:
        video = container.add_stream("libx264", FPS, options)
        video.codec_context.height, video.codec_context.width = ROOM.shape[:2]
        video.codec_context.thread_count = 1
        for number in range(SECONDS * FPS):
            picture = noisy[number % len(noisy)].copy()
            if visit[0] <= number / FPS < visit[1]:
                left = 20 + step * round(number - visit[0] * FPS)
                picture[120:140, left : left + VISITOR.shape[1]] = VISITOR
            container.mux(video.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(video.encode())
    return file.getvalue()


class Watcher:
    """Is calm while it sees what it saw a second ago."""

    def __init__(self):
        self.times, self.visited = [], []
        self._room = self._last = None
        self._changed = 0.0
        self.attention = Attention(self.calm, self.differs)

    def calm(self):
        return bool(self.times) and self.times[-1] - self._changed >= 1

    def differs(self, frame, other=None):
        other = self._last if other is None else other
        return np.sum(abs(frame.to_ndarray(format="gray") - other) > 40) > 20

    def look(self, frame, time):
        grey = frame.to_ndarray(format="gray").astype(int)
        if self._room is None:
            self._room = self._last = grey
        if self.differs(frame):
            self._changed = time
        if self.differs(frame, self._room):
            self.visited.append(time)
        self._last = grey
        self.times.append(time)


@pytest.fixture
def room():
    return SimpleNamespace(record=record, watcher=Watcher(), fps=FPS, seconds=SECONDS)
