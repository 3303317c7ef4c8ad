"""Boards as JSON files: those that ship in boards/, and the user's own."""

import json
import math
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, get_args

from edgecap.errors import EdgecapError

Format = Literal["onnx", "tflite"]
Precision = Literal["fp32", "fp16", "int8"]
FORMATS: tuple[Format, ...] = get_args(Format)
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
MAX_THREADS = 64

_BUILT_IN = Path(__file__).parent / "boards"
_LARGEST_FILE = 1 << 20  # bytes
_LISTS = ("providers", "machines", "device_tree", "decoders")


@dataclass(frozen=True)
class Target:
    """What suits one board. Its name is its file's."""

    name: str
    title: str
    format: Format
    precision: Precision
    threads: int
    memory_mb: int  # of the board's smallest variant
    providers: tuple[str, ...] = (CPU,)  # ONNX Runtime's, best first
    machines: tuple[str, ...] = ()  # processor names as `uname -m` gives them; none means any
    device_tree: tuple[str, ...] = ()  # text in the board's `model` or `compatible` entry
    decoders: tuple[str, ...] = ()  # FFmpeg's hardware decoders and devices, best first

    @property
    def has_gpu(self) -> bool:
        return any(provider != CPU for provider in self.providers)


def user_folder() -> Path:
    """Return the folder that is searched for the user's own boards."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "edgecap/boards").expanduser()


def known_targets() -> dict[str, Target]:
    """Return every board by name, the user's first. Theirs replaces a built-in of that name."""
    targets: dict[str, Target] = {}
    for folder in (user_folder(), _BUILT_IN):
        for path in sorted(folder.glob("[!.]*.json")):
            targets.setdefault(path.stem, _read(path))
    return targets


def load_target(name: str | os.PathLike[str]) -> Target:
    """Return the board of this name, or the one that a JSON file describes."""
    targets = known_targets()
    if isinstance(name, str) and name in targets:
        return targets[name]
    if not Path(name).is_file():
        raise EdgecapError(
            f"no target {os.fspath(name)!r}: give a JSON file, or one of {', '.join(targets)}"
        )
    return _read(Path(name))


def _read(path: Path) -> Target:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError("it is over 1 MB")
        table = json.loads(path.read_bytes())
        if not isinstance(table, dict):
            raise ValueError("it must hold one JSON object")
        return Target(path.stem, **_checked(table))
    except OSError as error:
        raise EdgecapError(f"{path}: {error.strerror}") from error
    except (RecursionError, ValueError) as error:
        raise EdgecapError(f"{path}: not a board file ({error}); correct or remove it") from error


def _checked(table: dict[str, Any]) -> dict[str, Any]:
    names = [field.name for field in fields(Target)][1:]
    if unknown := table.keys() - names:
        raise ValueError(f"{min(unknown)!r} is none of {', '.join(names)}")
    threads, memory = table.get("threads"), table.get("memory_mb")
    lists = {name: table[name] for name in _LISTS if name in table}
    rules = {
        "title must be text": isinstance(table.get("title"), str),
        f"format must be {' or '.join(FORMATS)}": table.get("format") in FORMATS,
        f"precision must be {' or '.join(PRECISIONS)}": table.get("precision") in PRECISIONS,
        f"threads must be a whole number from 1 to {MAX_THREADS}": _is_count(threads, MAX_THREADS),
        "memory_mb must be a whole number above 0": _is_count(memory, math.inf),
        **{f"{name} must be a list of names": _is_names(value) for name, value in lists.items()},
    }
    for rule, kept in rules.items():
        if not kept:
            raise ValueError(rule)
    # A stray or non-breaking space would silently keep a name from matching.
    return table | {key: tuple(" ".join(n.split()) for n in lists[key]) for key in lists}


def _is_count(value: object, largest: float) -> bool:
    return type(value) is int and 0 < value <= largest


def _is_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) and item.strip() for item in value)
