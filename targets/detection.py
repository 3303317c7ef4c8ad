"""Which of the known boards this machine is."""

import os
import platform
import sys
from pathlib import Path

from edgecap.targets.catalogue import Target, known_targets, load_target


def detect(root: Path = Path("/"), machine: str | None = None) -> Target:
    """Return the board that EDGECAP_TARGET names, or else the closest match to this machine.

    A board's model says more than its chip, and its chip more than its processor's name.
    """
    if name := os.environ.get("EDGECAP_TARGET"):
        return load_target(name)
    machine = machine or machine_name()
    targets = known_targets()
    possible = [t for t in targets.values() if machine in t.machines or not t.machines]
    for entry in ("model", "compatible"):
        text = device_tree(entry, root)
        for target in possible:
            if any(part in text for part in target.device_tree):
                return target
    # On a processor that no file names, x86's settings ask the least: one thread, no GPU.
    return next((t for t in possible if t.machines and not t.device_tree), targets["x86"])


def machine_name() -> str:
    """Return the processor's name as this Python sees it."""
    # 32-bit Pi OS boots a 64-bit kernel on the Pi 4 and 5, and uname reports the kernel.
    machine = platform.machine()
    return "armv7l" if machine in ("aarch64", "armv8l") and sys.maxsize < 2**32 else machine


def device_tree(entry: str, root: Path = Path("/")) -> str:
    """Return an entry such as "model", or "" on a machine without a device tree."""
    try:
        text = (root / "proc/device-tree" / entry).read_text("utf-8", "replace")
    except OSError:
        return ""
    return text.replace("\0", " ").strip()
