"""Time caption, embed, timeline, push, index, search and export, from Python and as commands.

The videos are a street scene scaled to each size: H.264 at 25 fps, without B-frames and with a
key frame every 2 s, as cameras record. Needs ffmpeg on the PATH and 2 GB of disk.
"""

import io
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import av
import click
import numpy as np
from common import (
    EDGECAP,
    clock_option,
    footage,
    print_conditions,
    print_table,
    run_process,
    work_option,
)

from edgecap import Captioner
from edgecap.builtin import DEFAULT_MODEL, model_names
from edgecap.runtime.files import staged
from edgecap.targets.catalogue import FORMATS

SIZES = {  # width, height, kilobits a second
    "240p": (426, 240, 300),
    "720p": (1280, 720, 1500),
    "1080p": (1920, 1080, 3000),
    "4K": (3840, 2160, 10000),
}
LENGTHS = {"2 s": 2, "10 s": 10, "1 min": 60, "10 min": 600, "1 h": 3600}
CAPTIONED = [(size, length) for size in SIZES for length in ("2 s", "10 s", "1 min")]
FOLDER_FILES = 20


class Media:
    """Makes each test file once. Only 10 s of each size is encoded; the rest is stream copy."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def video(self, size: str, length: str = "10 s") -> Path:
        name = f"{size}-{LENGTHS[length]}.mp4"
        if length != "10 s":
            loop = "-stream_loop", -1, "-i", self.video(size)
            return self._make(name, *loop, "-t", LENGTHS[length], "-c", "copy")
        width, height, rate = SIZES[size]
        picture = "-i", footage("bikes.mp4"), "-vf", f"scale={width}:{height}:flags=bilinear"
        codec = "-c:v", "libx264", "-preset", "superfast", "-b:v", f"{rate}k", "-bf", 0
        return self._make(name, *picture, *codec, "-g", 50, "-sc_threshold", 0)

    def photo(self) -> Path:
        frame = "-ss", 5, "-i", footage("bikes.mp4"), "-frames:v", 1
        return self._make("photo.jpg", *frame, "-vf", "scale=4000:3000,noise=alls=6", "-q:v", 3)

    def folder_of(self, file: Path) -> Path:
        folder = self._folder / f"{file.stem}-copies"
        if not folder.exists():
            with staged(folder) as draft:
                draft.mkdir()
                for index in range(FOLDER_FILES):
                    shutil.copy(file, draft / f"{index}{file.suffix}")
        return folder

    def _make(self, name: str, *arguments: object) -> Path:
        path = self._folder / name
        if not path.exists():
            click.echo(f"making {name}", err=True)
            with staged(path) as draft:
                command = "ffmpeg", "-nostdin", "-v", "error", *arguments, draft
                subprocess.run([str(part) for part in command], check=True)
        return path


class Bench:
    """Times one piece of work from Python and as a command, keeping the best of a few tries."""

    def __init__(self, threads: int, clock: str) -> None:
        self.captioner = Captioner(threads=threads)
        self._threads, self._clock = threads, clock
        self._now = time.process_time if clock == "cpu" else time.perf_counter

    def call(self, work: Callable[[], object], tries: int = 1) -> float:
        """Return milliseconds."""
        best = float("inf")
        for _ in range(tries):
            started = self._now()
            work()
            best = min(best, 1000 * (self._now() - started))
        return best

    def command(self, *arguments: object, tries: int = 1) -> tuple[float, float]:
        """Return the milliseconds and the peak megabytes of `edgecap caption`."""
        line = *EDGECAP, "caption", *arguments, "--threads", self._threads
        costs = [run_process(*line) for _ in range(tries)]
        return min(cost.milliseconds(self._clock) for cost in costs), costs[0].peak_mb

    def caption(self, video: Path) -> Sequence[str]:
        python = self.call(partial(self.captioner.caption, video), tries=3)
        stages = self.captioner.caption(video).milliseconds
        decoding = stages["decode"] / sum(stages.values())
        whole, peak = self.command(video, tries=2)
        return f"{python:.0f}", f"{decoding:.0%}", f"{whole:.0f}", f"{peak:.0f}"

    def timeline(self, video: Path, seconds: int) -> Sequence[str]:
        python = self.call(lambda: list(self.captioner.timeline(video))) / 1000
        whole, peak = self.command(video, "--timeline")
        return f"{python:.2f}", f"{seconds / python:.0f}x", f"{whole / 1000:.2f}", f"{peak:.0f}"

    def folder(self, folder: Path) -> Sequence[str]:
        python = self.call(lambda: [self.captioner.caption(file) for file in folder.iterdir()])
        whole, peak = self.command(folder)
        return f"{python / FOLDER_FILES:.0f}", f"{whole / FOLDER_FILES:.0f}", f"{peak:.0f}"

    def arrays(self, video: Path) -> Sequence[str]:
        """Time `caption` on one array, and `push` for three seconds of a 30 fps camera."""
        with av.open(str(video)) as container:
            frame = next(container.decode(video=0)).to_ndarray(format="bgr24")
        python = self.call(partial(self.captioner.caption, frame), tries=10)
        # The calling thread's own CPU time: with one core, the captioning thread interrupts it.
        now = time.thread_time if self._clock == "cpu" else time.perf_counter
        pushes = []
        with self.captioner.stream() as live:
            for _ in range(90):
                started = now()
                live.push(frame)
                pushes.append(1000 * (now() - started))
                time.sleep(1 / 30)
        return f"{python:.1f}", f"{np.median(pushes):.2f}", f"{max(pushes):.2f}"

    def forms(self, video: Path) -> dict[str, str]:
        """Time `caption` on one picture in each form that it takes, and `embed`."""
        with av.open(str(video)) as container:
            frame = next(container.decode(video=0))
        caption, image, jpeg = self.captioner.caption, frame.to_image(), io.BytesIO()
        image.save(jpeg, "JPEG")
        bgr, packed = frame.to_ndarray(format="bgr24"), frame.to_ndarray(format="yuyv422")
        work = {
            "BGR": partial(caption, bgr),
            "BGRA": partial(caption, frame.to_ndarray(format="bgra")),
            "Grey": partial(caption, frame.to_ndarray(format="gray")),
            "NV12": partial(caption, frame.to_ndarray(format="nv12"), color="nv12"),
            "I420": partial(caption, frame.to_ndarray(format="yuv420p"), color="i420"),
            "YUYV": partial(caption, packed, color="yuyv"),
            "JPEG bytes": partial(caption, jpeg.getvalue()),
            "Pillow image": partial(caption, image),
            "PyAV frame": partial(caption, frame),
            "A `box` in BGR": partial(caption, bgr, box=(0.3, 0.3, 0.5, 0.7)),
            "`embed` of BGR": partial(self.captioner.embed, bgr),
        }
        return {name: f"{self.call(each, tries=5):.1f}" for name, each in work.items()}

    def history(self, folder: Path) -> Sequence[str]:
        """Time the commands that index a folder, find it indexed, and search it."""
        with tempfile.TemporaryDirectory() as history:
            index = *EDGECAP, "index", folder, "--history", history, "--threads", self._threads
            lines = index, index, (*EDGECAP, "search", "street", "--history", history)
            return [f"{run_process(*line).milliseconds(self._clock):.0f}" for line in lines]

    def features(self, folder: Path) -> Sequence[str]:
        """Time the features that training makes of each file, and finding them in the cache."""
        import torch

        from edgecap.training.data.features import load_features
        from edgecap.training.data.samples import Sample
        from edgecap.training.weights.checkpoint import load_checkpoint

        torch.set_num_threads(self._threads)
        model, samples = load_checkpoint(DEFAULT_MODEL), [Sample((f,)) for f in folder.iterdir()]
        with tempfile.TemporaryDirectory() as cache:
            work = partial(load_features, samples, model, model.spec().frames, Path(cache))
            return [f"{self.call(work) / FOLDER_FILES:.1f}" for _ in ("made", "cached")]

    def export(self, model: str, form: str) -> Sequence[str]:
        with tempfile.TemporaryDirectory() as out:
            cost = run_process(*EDGECAP, "export", model, "--format", form, "--out", out)
        return f"{cost.milliseconds(self._clock) / 1000:.0f}", f"{cost.peak_mb:,.0f}"


@click.command(help=__doc__)
@click.option("--threads", default=1, show_default=True)
@click.option("--long", is_flag=True, help="Add timelines of 10 minutes and of an hour.")
@click.option("--workstation", is_flag=True, help="Add feature extraction and export.")
@clock_option
@work_option
def main(threads: int, long: bool, workstation: bool, clock: str, work: Path) -> None:
    media, bench = Media(work / "media"), Bench(threads, clock)
    print_conditions(threads, clock, "onnxruntime", "av")
    print(f"The engine is {bench.captioner.model.engine_name}.\n")
    print_table(
        ["`caption`", "Python, ms", "Of that, decoding", "Command, ms", "Command's peak, MB"],
        [
            (", ".join(case), *bench.caption(media.video(*case)))
            for case in [*CAPTIONED, ("240p", "1 h"), ("1080p", "1 h")]
        ],
    )
    timelines = [*((size, "10 s") for size in SIZES), ("240p", "1 min")]
    print_table(
        ["`timeline`", "Python, s", "Against real time", "Command, s", "Command's peak, MB"],
        [
            (f"{size}, {length}", *bench.timeline(media.video(size, length), LENGTHS[length]))
            for size, length in timelines + [("240p", "10 min"), ("240p", "1 h")] * long
        ],
    )
    print_table(
        ["Arrays", "`caption` of one, ms", "`push`, median ms", "`push`, longest ms"],
        [(size, *bench.arrays(media.video(size))) for size in SIZES],
    )
    forms = [bench.forms(media.video(size)) for size in SIZES]
    print_table(["One picture, ms", *SIZES], [(k, *(each[k] for each in forms)) for k in forms[0]])
    files = {"720p videos of 10 s": media.video("720p"), "12-megapixel photos": media.photo()}
    print_table(
        ["Folder", "Python, ms a file", "Command, ms a file", "Command's peak, MB"],
        [
            (f"{FOLDER_FILES} {name}", *bench.folder(media.folder_of(file)))
            for name, file in files.items()
        ],
    )
    print_table(
        ["Commands, ms", "`index`", "`index` again", "`search`"],
        [
            (f"{FOLDER_FILES} {name}", *bench.history(media.folder_of(file)))
            for name, file in files.items()
        ],
    )
    if workstation:
        print_table(
            ["Features for training", "Made, ms a file", "Cached, ms a file"],
            [(name, *bench.features(media.folder_of(file))) for name, file in files.items()],
        )
        print_table(
            ["`export` at int8", "Command, s", "Command's peak, MB"],
            [(f"`{m}`, {f}", *bench.export(m, f)) for m in model_names() for f in FORMATS],
        )


if __name__ == "__main__":
    main()
