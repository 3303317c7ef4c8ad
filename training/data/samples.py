"""One clip with its captions, from an annotation file of any format."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from edgecap.errors import EdgecapError
from edgecap.runtime.files import natural_order
from edgecap.runtime.media.folders import MEDIA_SUFFIXES
from edgecap.runtime.sampling import spread
from edgecap.training.data.public import read_public
from edgecap.training.data.tables import (
    CLIP_SUFFIXES,
    Annotation,
    Marked,
    has_words,
    read_manifest,
    read_table,
    read_text,
)
from edgecap.training.settings import DataSet

logger = logging.getLogger(__name__)

_READERS = {
    ".jsonl": read_manifest,
    ".ndjson": read_manifest,
    ".json": read_public,
    ".csv": read_table,
    ".tsv": read_table,
    ".txt": read_table,
}

_Span = tuple[float, float] | None


@dataclass(frozen=True)
class Sample:
    """One video, one array of features (a .npy file), or any number of frames."""

    files: tuple[Path, ...]
    captions: tuple[str, ...] = ()
    span: tuple[float, float] | None = None  # seconds
    transcript: str = ""
    source: str = ""
    grey: bool = False  # its pictures are read without their colour
    degraded: bool = False  # or with the damage that a cheap camera does
    objects: tuple[Marked, ...] | None = field(default=None, compare=False)
    person: bool | None = field(default=None, compare=False)


def read_samples(data: DataSet) -> list[Sample]:
    """Return the samples that `data` selects. Rows about the same clip become one sample."""
    annotations = _select(data)
    rows_of: dict[tuple[tuple[str, ...], _Span, str, str], list[Annotation]] = defaultdict(list)
    for row in annotations:
        rows_of[tuple(row.names), row.span, row.transcript, row.source].append(row)

    root = (data.media or data.path.parent).expanduser().absolute()
    if not root.is_dir():
        raise EdgecapError(f"{root}: the media folder does not exist")
    found = _find({row.names[0] for row in annotations}, root) if annotations[0].by_id else {}
    first, last = (round(share * len(rows_of)) for share in data.part)
    clips, samples = list(rows_of)[first:last], []
    for index in spread(len(clips), data.limit or len(clips)):
        names, span, transcript, source = clip = clips[index]
        # A missing file keeps its place, to be counted among the unreadable.
        files = tuple(found.get(name) or root / name for name in names)
        if len(files) == 1 and files[0].suffix.lower() not in CLIP_SUFFIXES and files[0].is_dir():
            if span:
                raise EdgecapError(f"{files[0]}: frames have no clock; give a video or features")
            files = _frames(files[0]) or files
        rows = rows_of[clip]
        captions = tuple(caption for row in rows for caption in row.captions if has_words(caption))
        boxed = [row.objects for row in rows if row.objects is not None]
        objects = tuple(dict.fromkeys(chain(*boxed))) if boxed else None
        person = next((row.person for row in rows if row.person is not None), None)
        facts = span, transcript, source, data.grey, data.degraded, objects, person
        samples.append(Sample(files, captions, *facts))
    if 0 < (bare := sum(not sample.captions for sample in samples)) < len(samples):
        logger.warning("%s: %d of %d clips have no caption", data.path, bare, len(samples))
    return samples


def _select(data: DataSet) -> list[Annotation]:
    path = data.path.expanduser()
    if (read := _READERS.get(path.suffix.lower())) is None:
        raise EdgecapError(
            f"{path}: annotations are read from {', '.join(_READERS)} files, and never from pickles"
        )
    annotations = list(read(path))
    if not annotations:
        raise EdgecapError(f"{path}: the file lists no clips")
    splits = {row.split for row in annotations}
    if len(splits) > 1 and not (data.split or data.clips):
        # Reading them all would quietly train on the test clips.
        raise EdgecapError(f"{path}: choose a split among {_listed(splits)}")
    wanted = (data.split,) if isinstance(data.split, str) else data.split
    for column, values in (("split", wanted), ("source", data.sources)):
        if values:
            present = {getattr(row, column) for row in annotations}
            annotations = [row for row in annotations if getattr(row, column) in values]
            # Every split must exist, but a list of sources may serve several files.
            if not annotations or (column == "split" and not present >= set(values)):
                absent = _listed(set(values) - present)
                raise EdgecapError(f"{path}: no {column} {absent}; it has {_listed(present)}")
    if data.clips:
        listed = {line.strip() for line in read_text(data.clips.expanduser()).splitlines()}
        annotations = [row for row in annotations if row.names[0] in listed]
        if not annotations:
            raise EdgecapError(f"{data.clips}: none of these clips is in {path}")
    return annotations


def _listed(names: Collection[str]) -> str:
    return ", ".join(sorted(filter(None, names))) or "none"


def _find(clips: Collection[str], root: Path) -> dict[str, Path]:
    """Return the video, picture, array or folder of frames below `root` named after each clip."""
    # ActivityNet's names start with "v_", and downloaded files often do not.
    spellings = {name: clip for clip in clips for name in (clip.removeprefix("v_"), clip)}
    found: dict[str, Path] = {}
    for folder, children, files in os.walk(root, followlinks=True):
        parts = map(os.path.splitext, files)
        named = [(stem, stem + suffix) for stem, suffix in parts if suffix.lower() in CLIP_SUFFIXES]
        for stem, name in [*named, *zip(children, children, strict=True)]:
            if stem in spellings:
                path = Path(folder, name)
                if not (other := found.setdefault(spellings[stem], path)).samefile(path):
                    raise EdgecapError(
                        f"{other} and {path} are the same clip; set media to a folder with one"
                    )
        children[:] = sorted(c for c in children if c not in spellings and not c.startswith("."))
    if not found:
        raise EdgecapError(
            f"{root} holds no clip named like {min(clips)}; set media to the footage's folder"
        )
    return found


def _frames(folder: Path) -> tuple[Path, ...]:
    """Return a folder's pictures in the order of their numbers: 2.jpg comes before 10.jpg."""
    pictures = (p for p in folder.glob("[!.]*") if p.suffix.lower() in MEDIA_SUFFIXES)
    return tuple(sorted(pictures, key=natural_order))
