"""Score timelines on test clips joined end to end, on a still scene, and on a longer video.

MANIFEST is test.jsonl. Needs ffmpeg on the PATH, and takes about a minute.
"""

import json
import multiprocessing
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import click
import numpy as np
import psutil
from common import print_table

from edgecap import Captioner
from edgecap.builtin import DEFAULT_MODEL, DEMO_CLIP

CLIPS = 20  # in each joined video
FPS = 3  # the test clips' own
TOLERANCE = 1.0  # seconds


def join(clips: list[Path], out: Path) -> list[float]:
    """Write the clips one after another, and return the time of each join."""
    ends, count = [], 0
    with av.open(out, "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = 320, 240
        for clip in clips:
            with av.open(clip) as source:
                for frame in source.decode(video=0):
                    pixels = frame.to_ndarray(width=320, height=240, format="rgb24")
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
                    count += 1
            ends.append(count / FPS)
        container.mux(stream.encode())
    return ends[:-1]


def ffmpeg(*arguments: object) -> None:
    subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], check=True)


def repeat(video: Path, times: int) -> Path:
    out = video.with_stem(f"{video.stem}-{times}")
    ffmpeg("-stream_loop", times - 1, "-i", video, "-c", "copy", out)
    return out


def usage(model: str, video: Path) -> tuple[float, float]:
    """Return a timeline's processor seconds, and the most megabytes in use at any event."""
    captioner, process = Captioner(model, threads=1), psutil.Process()
    began = time.process_time()
    peak = max(process.memory_info().rss for _ in captioner.timeline(video))
    return time.process_time() - began, peak / 1e6


def usage_alone(model: str, video: Path) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(usage, model, video).result()


@click.command(help=__doc__)
@click.argument("manifest", type=click.Path(exists=True, path_type=Path))
@click.option("--model", default=DEFAULT_MODEL, show_default=True)
@click.option("--videos", default=2, show_default=True, help=f"Videos of {CLIPS} clips to join.")
def main(manifest: Path, model: str, videos: int) -> None:
    captioner = Captioner(model, threads=1)
    lines = manifest.read_text().splitlines()[: videos * CLIPS]
    clips = [manifest.parent / json.loads(line)["video"] for line in lines]
    found, chance, events = [], [], 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for first in range(0, len(clips), CLIPS):
            joins = join(clips[first : first + CLIPS], folder / "joined.mp4")
            timeline = list(captioner.timeline(folder / "joined.mp4"))
            starts = np.array([event.start for event in timeline[1:]])
            moments = np.arange(0, timeline[-1].end, 1 / FPS)
            found.append([(abs(starts - t) <= TOLERANCE).any() for t in joins])
            chance += [(abs(starts - t) <= TOLERANCE).any() for t in moments]
            events += len(timeline)

        # One picture under sensor noise, compressed as a camera would.
        held = "trim=end_frame=1,loop=-1:1,setpts=N/15/TB,noise=alls=12:allf=t"
        ffmpeg("-i", DEMO_CLIP, "-vf", held, "-t", 10, "-preset", "veryfast", folder / "still.mp4")
        still = list(captioner.timeline(repeat(folder / "still.mp4", 60)))

        join(clips[:4], short := folder / "short.mp4")
        long = repeat(short, 10)
        runs = [[usage_alone(model, video) for video in (short, long)] for _ in range(2)]
        (short_seconds, short_size), (long_seconds, long_size) = np.min(runs, axis=0)
    blank = sum(captioner.caption(clip).blank is not None for clip in clips)

    joined = f"Joins found within {TOLERANCE:g} s, in {len(found)} videos of {CLIPS} clips"
    worst = np.mean(found, axis=1).min()
    seconds = f"{long_seconds:.1f} s against {short_seconds:.2f} s"
    rows = [
        (joined, f"{np.mean(found):.1%} (worst video {worst:.1%})", "90%"),
        ("The same for moments taken at random", f"{np.mean(chance):.1%}", ""),
        ("Events a clip; many clips have cuts of their own", f"{events / len(clips):.1f}", ""),
        (f"Events in a still scene of {still[-1].end / 60:.0f} minutes", len(still), 1),
        (
            "Processor time for a video ten times as long",
            f"{long_seconds / short_seconds:.1f}x ({seconds})",
            "11x",
        ),
        ("Memory for it", f"{long_size:.0f} MB against {short_size:.0f} MB", "the same"),
        ("Clips called blank", f"{blank} of {len(clips)}", ""),
    ]
    print_table(["Measure", "Result", "Target"], rows)


if __name__ == "__main__":
    main()
