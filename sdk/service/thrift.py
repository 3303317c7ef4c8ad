"""Keeping a process with many cameras small."""

import ctypes
import sys
import threading
from collections.abc import Mapping

from edgecap.captioner import Captioner
from edgecap.runtime.arrays import Array
from edgecap.runtime.engines.protocol import Engine
from edgecap.runtime.model.loading import usable_cores
from edgecap.runtime.model.spec import Graph

_MOST_RUNS = 2  # at once
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # from glibc's malloc.h
_LARGE = 1 << 20  # bytes; a 720p frame is larger


class _Queued:
    """An engine keeps, for good, the working memory of as many runs as ever overlapped."""

    def __init__(self, engine: Engine, runs: int) -> None:
        self._engine, self.provider = engine, engine.provider
        self._turns = threading.Semaphore(runs)

    def run(self, graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with self._turns:
            return self._engine.run(graph, inputs)


def economise(captioner: Captioner) -> Captioner:
    """Make threads take turns at the model, and share the process's free memory."""
    runs = min(_MOST_RUNS, usable_cores() // captioner.model.threads) or 1
    for pipeline in {captioner.pipeline, captioner._watcher}:
        pipeline.engine = _Queued(pipeline.engine, runs)
    # By default glibc gives threads their own heaps, each of which stays as large as it ever was.
    if sys.platform == "linux" and (tune := getattr(ctypes.CDLL(None), "mallopt", None)):
        tune(_M_ARENA_MAX, 1)
        tune(_M_MMAP_THRESHOLD, _LARGE)
    return captioner
