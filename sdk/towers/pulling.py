"""Make a whole model on the device, from our parts of it and a tower's published weights."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from edgecap.errors import EdgecapError
from edgecap.runtime.files import file_digest, staged
from edgecap.runtime.model.bundle import MANIFEST, read_bundle, write_bundle
from edgecap.runtime.model.text import TEXT_GRAPH, TEXT_WEIGHTS, TOKENIZER
from edgecap.towers import joining
from edgecap.towers.hub import cached_file, download
from edgecap.towers.levels import LEVELS, Levels
from edgecap.towers.weights import CONFIG, WEIGHTS, Weights

logger = logging.getLogger(__name__)

ORIGIN = "origin.json"
FILES = (CONFIG, TOKENIZER, WEIGHTS)
_BUNDLE_SHARE = 0.3  # of the published bytes, which are fp32


@dataclass(frozen=True)
class Origin:
    """The very files that our parts were trained on."""

    model: str  # on Hugging Face
    revision: str
    sha256: dict[str, str]
    megabytes: int

    @classmethod
    def of(cls, model: str, folder: Path) -> "Origin":
        """Describe a snapshot in Hugging Face's cache, whose folder is named for its revision."""
        size = sum((folder / file).stat().st_size for file in FILES)
        digests = {file: file_digest(folder / file) for file in FILES}
        return cls(model, folder.name, digests, round(size / 1e6))

    def write(self, parts: Path) -> None:
        (parts / ORIGIN).write_text(json.dumps(asdict(self), indent=1) + "\n")


def pull(parts: Path, out: Path, weights: Path | None = None) -> None:
    """Make the model at `out`, unless it is there. An earlier release's is replaced.

    `parts` is a bundle whose backbone is only the object head, with the tower's origin and levels.
    """
    origin, out = Origin(**json.loads((parts / ORIGIN).read_bytes())), out.resolve()
    if _is_current(out, parts):
        return
    if out.is_file() or (out.is_dir() and any(out.iterdir()) and not (out / ORIGIN).is_file()):
        raise EdgecapError(f"{out} exists and is not a pulled model; choose another folder")
    downloads = out.with_name(f".{out.name}.download")
    with _alone(out):
        if _is_current(out, parts):  # another process has made it meanwhile
            return
        folder = weights or _fetch(origin, downloads)
        for file, digest in origin.sha256.items():
            if not (folder / file).is_file():
                raise EdgecapError(f"{folder} has no {file}; give a copy of {origin.model}")
            if file_digest(folder / file) != digest:
                shutil.rmtree(downloads, ignore_errors=True)
                raise EdgecapError(
                    f"{folder / file} is damaged, or is not {origin.model}'s; get it again"
                )
        logger.info("converting %s to int8", origin.model)
        with staged(out, overwrite=True) as draft:
            _assemble(parts, Weights(folder), draft)
        shutil.rmtree(downloads, ignore_errors=True)


def _assemble(parts: Path, weights: Weights, out: Path) -> None:
    ours, levels = read_bundle(parts), Levels.read(parts / LEVELS)
    head = ours.graphs["backbone"]
    whole = replace(head, source=joining.backbone(weights, levels, head.content))
    write_bundle(replace(ours, graphs={**ours.graphs, "backbone": whole}), out)
    del whole  # before the other tower takes as much again
    joining.write_text_tower(weights, levels, out)
    (out / ORIGIN).write_bytes(_stamp(parts, out))


def _stamp(parts: Path, out: Path) -> bytes:
    """Say what a pulled folder was made from, and vouch for the files that its bundle does not."""
    made = {file: out / file for file in (TEXT_GRAPH, TEXT_WEIGHTS, TOKENIZER)}
    made["parts"] = parts / MANIFEST
    origin = json.loads((parts / ORIGIN).read_bytes())
    origin["made"] = {name: file_digest(path) for name, path in made.items()}
    return json.dumps(origin, indent=1).encode()


def _is_current(out: Path, parts: Path) -> bool:
    try:
        read_bundle(out)
        return (out / ORIGIN).read_bytes() == _stamp(parts, out)
    except (EdgecapError, OSError):
        return False


def _fetch(origin: Origin, downloads: Path) -> Path:
    """Return a folder of the files: Hugging Face's own cache if it has them, or `downloads`."""
    found = [cached_file(origin.model, file, origin.revision) for file in FILES]
    if found[0] and all(found):
        return found[0].parent
    need, free = origin.megabytes * (1 + _BUNDLE_SHARE), shutil.disk_usage(downloads.parent).free
    if free / 1e6 < need and not downloads.exists():
        raise EdgecapError(
            f"pulling needs {need:.0f} MB of disk for a while, and {downloads.parent} has "
            f"{free / 1e6:.0f}; free some, or pull on another machine and copy the folder"
        )
    try:
        fetch = partial(download, origin.model, revision=origin.revision, cache=downloads)
        fetch(CONFIG)  # so that nothing is announced when there is no network
        logger.info("downloading %s (%d MB), once", origin.model, origin.megabytes)
        fetch(TOKENIZER)
        return fetch(WEIGHTS).parent
    except EdgecapError as error:
        raise EdgecapError(
            f"{error}; on a machine that is online run `edgecap pull siglip --out FOLDER`, copy "
            "the folder here, and give it as the model"
        ) from error


@contextmanager
def _alone(out: Path) -> Iterator[None]:
    """Wait for any other pull to `out`. The system drops the lock when its holder dies."""
    lock = FileLock(out.with_name(f".{out.name}.lock"))
    try:
        try:
            lock.acquire(timeout=0)
        except Timeout:
            logger.info("waiting for another pull to %s", out)
            lock.acquire()
    except OSError as error:
        raise EdgecapError(f"cannot write {out}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()
