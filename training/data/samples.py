"""One clip with its captions, and the JSONL manifest that lists them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from edgecap.errors import EdgecapError
from edgecap.runtime.sampling import spread
from edgecap.training.config import DataSet


@dataclass(frozen=True)
class Sample:
    """One video, one array of features (a .npy file), or any number of frames."""

    files: tuple[Path, ...]
    captions: tuple[str, ...] = ()
    span: tuple[float, float] | None = None  # seconds
    transcript: str = ""
    source: str = ""


def read_samples(data: DataSet) -> list[Sample]:
    """Return the samples that `data` selects."""
    samples = [s for s in _read_manifest(data.path) if not data.sources or s.source in data.sources]
    if not samples:
        raise EdgecapError(f"{data.path}: no samples to use")
    return [samples[index] for index in spread(len(samples), data.limit or len(samples))]


def _read_manifest(path: Path) -> Iterator[Sample]:
    root = path.absolute().parent
    for line in path.read_text(encoding="utf-8-sig").splitlines():
        row = json.loads(line)
        files = row.get("frames") or [row["video"]]
        yield Sample(
            tuple(root / name for name in files),
            tuple(row.get("captions", ())),
            source=row.get("source", ""),
        )
