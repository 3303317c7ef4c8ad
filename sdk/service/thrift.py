"""Keeping a process with many cameras small."""

import ctypes
import platform
import threading
import time
from collections.abc import Mapping

from edgecap.captioner import Captioner
from edgecap.runtime.arrays import Array
from edgecap.runtime.engines.protocol import Engine
from edgecap.runtime.events.turns import Turns
from edgecap.runtime.model.spec import Graph

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # from glibc's malloc.h
_LARGE = 1 << 19  # bytes; blocks such as a picture's go straight back to the system
_TRIM_SECONDS = 5


class _Queued:
    """An engine keeps, for good, the working memory of as many runs as ever overlapped."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self.provider = engine, engine.provider
        self._turns = Turns()

    def run(self, graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with self._turns.take():
            return self._engine.run(graph, inputs)


def economise(captioner: Captioner) -> Captioner:
    """Make threads take turns at the model, in order of arrival, and share their free memory."""
    for pipeline in {captioner.pipeline, captioner._watcher}:
        pipeline.engine = _Queued(pipeline.engine)
    # By default glibc gives threads their own heaps, each of which stays as large as it ever was.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGE)
        threading.Thread(None, _keep_trimming, "edgecap-trim", [libc], daemon=True).start()
    return captioner


def _keep_trimming(libc: ctypes.CDLL) -> None:
    """Return the gaps in the heap, which glibc does not do by itself."""
    while True:
        time.sleep(_TRIM_SECONDS)
        libc.malloc_trim(0)
