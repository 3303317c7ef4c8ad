"""What edgecap adds to the work itself: starting the process, and timing the stages."""

import sys
import time
from collections.abc import Sequence
from statistics import median

from common import EDGECAP, Cost, footage, run_process

from edgecap import Captioner
from edgecap.runtime.arrays import Pixels
from edgecap.runtime.timing import Stage, StageTimer


class _NoTimer(StageTimer):
    def lap(self, stage: Stage) -> None:
        pass

    def milliseconds(self) -> dict[Stage, float]:
        return {}


def process_costs(threads: int, rounds: int = 7) -> tuple[list[Cost], list[Cost]]:
    """Time `edgecap caption` on a small clip, in turns with importing its dependencies."""
    caption = *EDGECAP, "caption", footage("carphone_pristine.mp4"), "--threads", threads
    caption += "--engine", "onnx"  # as in the base install
    imports = sys.executable, "-c", "import av, click, numpy, onnxruntime"
    pairs = [(run_process(*caption), run_process(*imports)) for _ in range(rounds + 1)][1:]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def timing_share(captioner: Captioner, frames: Sequence[Pixels], clock: str) -> float:
    """Return the share by which stage timing lengthens a caption: the median of many pairs."""
    now = time.process_time if clock == "cpu" else time.perf_counter
    ratios = []
    for turn in range(150):
        seconds = {}
        for kind in (StageTimer, _NoTimer)[:: -1 if turn % 2 else 1]:
            started = now()
            captioner.caption(frames, timer=kind())
            seconds[kind] = now() - started
        ratios.append(seconds[StageTimer] / seconds[_NoTimer])
    return median(ratios) - 1
