"""What a fixed camera costs, as a recording and live, beside decoding it.

The view is a photograph at 1080p and 25 fps, under sensor noise, with key frames 2 s apart. Once
in a recording, someone crosses it in 4 s, and someone a tenth of its height shows for one second
between two key frames. Needs ffmpeg and mediamtx on the PATH. With dvr-scan there too, that is
timed on the 12 s with the visits and scaled to the whole, as it spends the same on each frame.
"""

import shutil
import subprocess
import time
from pathlib import Path
from unittest import mock

import av
import click
import numpy as np
from common import print_conditions, print_table, run_process, work_option
from live import viewing
from PIL import Image, ImageOps
from rtsp import RtspCamera
from skimage import data

from edgecap import Captioner
from edgecap.builtin import DEFAULT_MODEL
from edgecap.runtime.files import staged
from edgecap.runtime.media.stillness import Gate

WIDTH, HEIGHT, FPS = 1920, 1080, 25
PIECE = 12  # seconds that are encoded, and then repeated
RUN_UP = 2 * FPS  # frames at each end of a piece, which an encoder treats unlike the rest
VISITS = (1.0, 5.0, 400, 12), (8.5, 9.5, 108, 3)  # from, until, height and pixels a frame
STREAMS = {  # the deviation of the noise in grey levels, and the rate control
    "constant quality, little noise": (1, "crf=23"),
    "constant quality, noisy": (3, "crf=23"),
    "constant rate, 3 Mbit/s": (3, "bitrate=3000:vbv-maxrate=3000:vbv-bufsize=3000"),
}
WARM_UP = 12  # seconds


def render(path: Path, stream: str, visited: bool) -> Path:
    if path.exists():
        return path
    (deviation, rate), rng = STREAMS[stream], np.random.default_rng(int(visited))
    view = ImageOps.fit(Image.fromarray(data.stereo_motorcycle()[0]), (WIDTH, HEIGHT))
    visitor = Image.fromarray(data.astronaut()[:, 40:380])
    noise = np.rint(deviation * rng.standard_normal(2 * WIDTH * HEIGHT)).astype(np.int16)
    options = {"preset": "veryfast", "x264-params": f"keyint={2 * FPS}:scenecut=0:bframes=0:{rate}"}
    empty = av.VideoFrame.from_image(view).to_ndarray(format="yuv420p")
    with staged(path) as draft, av.open(draft, "w", "mp4") as container:
        video = container.add_stream("libx264", FPS, options)
        video.codec_context.width, video.codec_context.height = WIDTH, HEIGHT
        packets = []
        for number in range(-RUN_UP, PIECE * FPS + RUN_UP // 2):
            planes = empty.copy()
            for start, end, height, step in VISITS * visited:
                if start <= number / FPS < end:
                    picture, left = view.copy(), 100 + step * round(number - start * FPS)
                    picture.paste(visitor.resize((height * 2 // 3, height)), (left, 640))
                    planes = av.VideoFrame.from_image(picture).to_ndarray(format="yuv420p")
            grain = noise[rng.integers(WIDTH * HEIGHT) :][: WIDTH * HEIGHT].reshape(HEIGHT, WIDTH)
            planes[:HEIGHT] = (planes[:HEIGHT] + grain).clip(0, 255)
            packets += video.encode(av.VideoFrame.from_ndarray(planes, "yuv420p"))
        for packet in [*packets, *video.encode()][RUN_UP : RUN_UP + PIECE * FPS]:
            packet.pts = packet.dts = packet.pts - RUN_UP
            container.mux(packet)
    return path


def pieces(stream: str, work: Path) -> tuple[Path, Path]:
    name = list(STREAMS).index(stream)
    still = render(work / f"{name}-still.mp4", stream, False)
    return still, render(work / f"{name}-visited.mp4", stream, True)


def recording(stream: str, minutes: int, work: Path) -> Path:
    still, visited = pieces(stream, work)
    listing, out = work / "pieces.txt", work / "recording.mp4"
    order = [still] * (60 * minutes // PIECE)
    order[len(order) // 2] = visited
    listing.write_text("".join(f"file {piece.name}\n" for piece in order))
    command = "ffmpeg", "-v", "error", "-y", "-f", "concat", "-i", listing, "-c", "copy", out
    subprocess.run(command, check=True)
    return out


def timeline(captioner: Captioner, video: Path) -> tuple[float, list[tuple[float, frozenset[str]]]]:
    began = time.process_time()
    events = [(event.start, frozenset(event.labels)) for event in captioner.timeline(video)]
    return time.process_time() - began, events


def recorded(captioner: Captioner, video: Path, piece: Path, minutes: int) -> list[str]:
    decode = "-v", "error", "-threads", 1, "-i", video, "-f", "null", "-"
    ffmpeg = run_process(shutil.which("ffmpeg"), "-nostdin", *decode).cpu
    seconds, events = timeline(captioner, video)
    with mock.patch.object(Gate, "_begin_group", return_value=False):
        whole, every = timeline(captioner, video)
    same = sum(any(abs(t - u) <= 0.3 and k == m for u, m in events) for t, k in every)
    scan = ""
    if program := shutil.which("dvr-scan"):
        scanning = run_process(program, "-i", piece, "--scan-only", "--quiet").cpu
        scanning -= run_process(program, "--version").cpu
        scan = f"{scanning * 60 * minutes / PIECE:.0f}"
    times = f"{ffmpeg:.1f}", f"{seconds:.2f}", f"{ffmpeg / seconds:.1f}x", f"{whole:.1f}", scan
    return [
        *times,
        f"{same} of {len(every)}" + f", {len(events) - same} other" * (len(events) > same),
    ]


def watched(video: Path, model: str, seconds: float, work: Path) -> list[str]:
    with (
        RtspCamera(video, work) as camera,
        viewing("decode", camera, model) as decode,
        viewing("watch", camera, model) as watch,
    ):
        time.sleep(WARM_UP)
        before = [sum(viewer.process.cpu_times()[:2]) for viewer in (decode, watch)]
        time.sleep(seconds)
        after = [sum(viewer.process.cpu_times()[:2]) for viewer in (decode, watch)]
    alone, ours = ((b - a) / seconds for a, b in zip(before, after, strict=True))
    return [f"{alone:.1%}", f"{ours:.1%}", f"{ours / alone:.2f}x"]


@click.command(help=__doc__)
@click.option("--model", default=DEFAULT_MODEL, show_default=True)
@click.option("--minutes", default=2, show_default=True, help="Of each recording; 0 for none.")
@click.option("--seconds", default=24, show_default=True, help="Of each live run; 0 for none.")
@click.option("--stream", "chosen", multiple=True, type=click.IntRange(0, len(STREAMS) - 1))
@work_option
def main(model: str, minutes: int, seconds: int, chosen: tuple[int, ...], work: Path) -> None:
    (work := work / "stillness").mkdir(parents=True, exist_ok=True)
    streams = [name for number, name in enumerate(STREAMS) if not chosen or number in chosen]
    captioner = Captioner(model, threads=1)
    print_conditions(1, "cpu", "av")
    if minutes:
        header = "FFmpeg, s", "Timeline, s", "Faster by", "Holding nothing back, s", "DVR-Scan, s"
        rows = (
            [
                name,
                *recorded(
                    captioner, recording(name, minutes, work), pieces(name, work)[1], minutes
                ),
            ]
            for name in streams
        )
        print_table([f"{minutes} minutes at", *header, "Same events"], list(rows))
    if seconds:
        views = [(f"Still, {name}", pieces(name, work)[0]) for name in streams]
        views += [(f"Busy, {name}", pieces(name, work)[1]) for name in streams]
        rows = ([name, *watched(video, model, seconds, work)] for name, video in views)
        print_table(["Live", "Decoding, of a core", "Watching", "Ratio"], list(rows))


if __name__ == "__main__":
    main()
