"""Watch a 720p 30 fps RTSP stream: latency, memory and recovery.

Needs mediamtx on the PATH. It takes about a minute more than --minutes.
"""

import logging
import multiprocessing
import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

import av
import click
import numpy as np
import psutil
from common import print_row
from rtsp import RtspCamera

from edgecap import Captioner
from edgecap.builtin import DEFAULT_MODEL
from edgecap.runtime.arrays import Array
from edgecap.runtime.engines.protocol import Engine
from edgecap.runtime.model.spec import Graph

WIDTH, HEIGHT, FPS = 1280, 720, 30
PHOTOS = ("chelsea", "coffee", "rocket", "astronaut")
SCENE_SECONDS, KEYFRAME_SECONDS = 4, 2
WARM_UP, OUTAGE = 5, 12  # seconds; the outage lets the back-off reach its longest


class Slowed:
    """An engine that takes ten times as long."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def run(self, graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
        began = time.thread_time()
        outputs = self._engine.run(graph, inputs)
        time.sleep(9 * (time.thread_time() - began))
        return outputs


def view(role: str, url: str, model: str, pipe: Connection) -> None:
    """Read the stream in a process of its own, sending when each scene was seen and captioned."""
    if role == "decode":
        with av.open(url, options={"rtsp_transport": "tcp"}) as container:
            container.streams.video[0].codec_context.thread_count = 1
            for number, _ in enumerate(container.decode(video=0)):
                if number == 0:
                    pipe.send((0.0, 0.0))
        return
    logging.disable()
    captioner = Captioner(model, threads=1)
    if role == "slowed":
        captioner.pipeline.engine = Slowed(captioner.pipeline.engine)
    watch = captioner.watch(url)
    began = time.monotonic()
    for caption in watch:
        pipe.send((began + caption.start, time.monotonic()))


@dataclass
class Viewer:
    process: psutil.Process
    pipe: Connection
    captions: list[tuple[float, float]] = field(default_factory=list)  # first seen, captioned
    megabytes: list[float] = field(default_factory=list)

    def poll(self) -> None:
        while self.pipe.poll():
            self.captions.append(self.pipe.recv())
        self.megabytes.append(self.process.memory_info().rss / 1e6)


@contextmanager
def viewing(role: str, camera: RtspCamera, model: str) -> Iterator[Viewer]:
    ours, theirs = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=view, args=(role, camera.url, model, theirs))
    process.start()
    try:
        if not ours.poll(60):
            raise click.ClickException(f"the {role} viewer got no picture")
        yield Viewer(psutil.Process(process.pid), ours)
    finally:
        process.kill()
        process.join()


def render(path: Path, photos: tuple[str, ...], pan: int) -> Path:
    """Write a scene for each photograph, with sensor noise, moving `pan` pixels a frame."""
    from PIL import Image, ImageOps  # here, so as not to count towards the viewers' memory
    from skimage import data

    frames = SCENE_SECONDS * FPS
    noise = np.random.default_rng(0).integers(0, 8, (5, HEIGHT, WIDTH, 1), np.uint8)
    options = {"preset": "veryfast", "tune": "zerolatency", "g": str(KEYFRAME_SECONDS * FPS)}
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FPS, {**options, "sc_threshold": "0"})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.bit_rate = WIDTH, HEIGHT, 2_000_000
        for name in photos:
            photo = Image.fromarray(getattr(data, name)())
            wide = np.minimum(ImageOps.fit(photo, (WIDTH + pan * frames, HEIGHT)), 247)
            for index in range(frames):
                picture = wide[:, pan * index : pan * index + WIDTH] + noise[index % len(noise)]
                container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())
    return path


def soak(camera: RtspCamera, viewers: dict[str, Viewer], minutes: float) -> None:
    time.sleep(WARM_UP)
    began = time.monotonic()
    while (ended := time.monotonic()) < began + 60 * minutes:
        time.sleep(1)
        for viewer in viewers.values():
            viewer.poll()
    changes = [
        clock
        for position, clock in camera.sent
        if position % SCENE_SECONDS == 0 and began < clock < ended - SCENE_SECONDS
    ]
    for name, viewer in viewers.items():
        # A scene that got no caption of its own is charged the wait for the next one's.
        delays = [
            next((said for seen, said in viewer.captions if seen > change - 0.01), ended) - change
            for change in changes
        ]
        last_minute = delays[-60 // SCENE_SECONDS :]
        print_row(
            f"New scene to caption, {name}: median, worst, worst in the last minute",
            f"{statistics.median(delays):.2f}, {max(delays):.2f}, {max(last_minute):.2f} s"
            f" ({sum(delay > 1.5 for delay in delays)} of {len(delays)} scenes late)",
            "1.5 s",
        )
        sizes = viewer.megabytes
        print_row(
            f"Memory, {name}: after a tenth of {minutes:g} minutes, at the end, peak",
            f"{sizes[len(sizes) // 10]:.0f}, {sizes[-1]:.0f}, {max(sizes):.0f} MB",
            "flat, 200 MB",
        )


def recover(name: str, viewer: Viewer, down: Callable[[], None], up: Callable[[], None]) -> None:
    down()
    time.sleep(OUTAGE)
    viewer.poll()
    back = time.monotonic()
    up()
    resumed = f"{viewer.pipe.recv()[1] - back:.1f} s" if viewer.pipe.poll(60) else "never"
    print_row(f"Server's return to the next caption, {name} for {OUTAGE} s", resumed, "10 s")


@click.command(help=__doc__)
@click.option("--model", default=DEFAULT_MODEL, show_default=True)
@click.option("--minutes", default=20.0, show_default=True, help="The length of the long run.")
def main(model: str, minutes: float) -> None:
    print_row("Measure", "Result", "Target")
    print_row("---", "---", "---")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        video = render(folder / "moving.mp4", PHOTOS, 2)
        with RtspCamera(video, folder) as camera, viewing("watch", camera, model) as watch:
            with viewing("slowed", camera, model) as slowed:
                soak(camera, {"full speed": watch, "inference 10x slower": slowed}, minutes)
            recover("killed", watch, camera.kill, camera.start)
            recover(
                "stalled",
                watch,
                lambda: camera.server.send_signal(signal.SIGSTOP),
                lambda: camera.server.send_signal(signal.SIGCONT),
            )


if __name__ == "__main__":
    main()
