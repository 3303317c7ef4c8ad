"""The memory that the files being decoded in this process share: half of the board's."""

import os
import resource
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from edgecap.errors import EdgecapError

_PATIENCE = 60  # seconds; the holder may be a timeline that its caller has left unfinished
_CLAIMS: dict[int, tuple[threading.Condition, list[int]]] = {}  # by process, as a fork starts anew


def budget() -> int:
    """Return the bytes that decoding may take."""
    return machine_memory() // 2


@cache
def machine_memory() -> int:
    """Return this machine's bytes, or a container's or a service's limit if that is less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition(":/")[2].strip())
        for group in (own, *own.parents):
            for name in (f"{group}/memory.max", f"memory/{group}/memory.limit_in_bytes"):
                with suppress(OSError, ValueError):  # absent, or "max"
                    limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limit for limit in limits if limit > 0)


@contextmanager
def claim(source: object, need: int) -> Iterator[None]:
    """Hold `need` bytes of the budget, waiting until other files have left that much."""
    changed, held = _CLAIMS.setdefault(os.getpid(), (threading.Condition(), []))
    with changed:
        if not changed.wait_for(lambda: sum(held) + need <= budget(), _PATIENCE):
            raise EdgecapError(f"{source}: other files are using the memory; try again after them")
        held.append(need)
    try:
        yield
    finally:
        with changed:
            held.remove(need)
            changed.notify_all()


def check_size(source: object, shape: tuple[int, int], max_pixels: int, need: int) -> None:
    """Refuse a picture that has too many pixels, or whose `need` in bytes can never be met."""
    if shape[0] * shape[1] > max_pixels:
        cause = f"above the limit of {max_pixels / 1e6:g} megapixels"
    elif need > budget():
        cause = f"too large for this machine's memory ({need >> 20} MB of {budget() >> 20} allowed)"
    else:
        return
    raise EdgecapError(f"{source}: the picture is {shape[0]}x{shape[1]}, {cause}; scale it down")
