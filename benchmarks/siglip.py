"""What is particular to `siglip`: its pull, start-up and memory, and naming beyond its student.

With NAMED, a folder with a subfolder of pictures for each name, it counts how often the caption
has that name. It pulls the model into a folder of its own, and so needs Hugging Face or its cache.
"""

import sys
import tempfile
from pathlib import Path
from statistics import fmean, median

import click
from common import EDGECAP, clock_option, footage, print_conditions, print_table, run_process

from edgecap import Captioner
from edgecap.builtin import SIGLIP
from edgecap.runtime.media.folders import media_files
from edgecap.store import pull

ROUNDS = 3
IMPORTS = "import av, click, edgecap, numpy, onnxruntime"
PLAIN_LOAD = f"""{IMPORTS}, sys
settings = onnxruntime.SessionOptions()
settings.intra_op_num_threads = 1
onnxruntime.InferenceSession(sys.argv[1], settings)"""
OUR_LOAD = f"{IMPORTS}, sys; captioner = edgecap.Captioner({SIGLIP!r}, threads=1)"
USE = f"{OUR_LOAD}; captioner.caption(sys.argv[1]); list(captioner.timeline(sys.argv[1]))"


def costs(clock: str) -> list[tuple[str, str, str]]:
    python, clip = (sys.executable, "-c"), footage("bigbuckbunny.mp4")
    with tempfile.TemporaryDirectory() as folder:
        pulling = run_process(*EDGECAP, "pull", SIGLIP, "--out", Path(folder, SIGLIP))
    tower = pull() / "backbone.onnx"
    loads = [
        [run_process(*python, code, tower).milliseconds(clock) for code in (OUR_LOAD, PLAIN_LOAD)]
        for _ in range(ROUNDS)
    ]
    ours, plain = map(median, zip(*loads, strict=True))
    captioning = run_process(*python, USE, clip)
    searching = run_process(*python, f"{USE}; captioner.embed_text('a rabbit')", clip)
    return [
        (f"A pull's peak ({pulling.cpu:.0f} s of processor)", f"{pulling.peak_mb:.0f} MB", "600"),
        ("A 720p clip's caption and timeline, peak", f"{captioning.peak_mb:.0f} MB", "300"),
        ("The same with the text tower", f"{searching.peak_mb:.0f} MB", "450"),
        (
            f"Start-up ({ours:.0f} ms) against our imports and a plain load of the tower",
            f"{ours / plain:.2f}x",
            "1.5",
        ),
    ]


def naming(named: Path) -> list[tuple[str, int, str]]:
    captioner, rows = Captioner(SIGLIP), []
    for folder in sorted(named.iterdir()):
        texts = [f" {captioner.caption(file).text}" for file in media_files(folder)]
        rows.append((folder.name, len(texts), fmean(f" {folder.name}" in t for t in texts)))
    unknown = [row for row in rows if row[0].split()[-1] not in captioner.pipeline.vocabulary.ids]
    for title, part in (("**All names**", rows[:]), ("**Those that the student lacks**", unknown)):
        rows.append((title, sum(row[1] for row in part), fmean(row[2] for row in part)))
    return [(name, count, f"{share:.0%}") for name, count, share in rows]


@click.command(help=__doc__)
@click.argument("named", required=False, type=click.Path(exists=True, path_type=Path))
@clock_option
def main(named: Path | None, clock: str) -> None:
    print_conditions(1, clock, "onnxruntime")
    print_table(["Cost", "Measured", "At most"], costs(clock))
    if named:
        print_table(["Name", "Pictures", "Named"], naming(named))


if __name__ == "__main__":
    main()
