"""Pictures to calibrate a bundle on, and other pictures to check it on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from edgecap.builtin import StrPath
from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Pixels
from edgecap.runtime.media.folders import media_files
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.model.spec import ModelSpec
from edgecap.runtime.sampling import spread
from edgecap.training.config import DataSet
from edgecap.training.data.augment import degrade, random_crop
from edgecap.training.data.media import read_pictures, readable
from edgecap.training.data.samples import Sample, read_samples

PICTURES = 128  # taken from the user's footage: half to calibrate, half to check
MANY_PICTURES = 1024  # the same, where each channel's range is measured
CHECKS = 16  # clips

_ASSETS = Path(__file__).parent / "assets"
_COLLAGES = 32
_TRANSCRIPT = "a person is talking about what they are doing"


@dataclass(frozen=True)
class TrialClip:
    """Pictures (n, size, size, 3) in time order, with whatever is known of them."""

    pictures: Pixels
    captions: tuple[str, ...] = ()
    transcript: str = _TRANSCRIPT


def gather(
    paths: Sequence[StrPath], spec: ModelSpec, many: bool = False
) -> tuple[Pixels, list[TrialClip]]:
    """Return calibration pictures, and clips that share none of them.

    Built-in pictures join in, so that footage of one dark night cannot set ranges that the day
    would overflow. With `many` they do not, as they are harsher than any camera's, and the footage
    must give hundreds.
    """
    rng = np.random.default_rng(0)
    photos = [np.asarray(Image.open(p).convert("RGB")) for p in sorted(_ASSETS.glob("*.jpg"))]
    calibration = [_collage(photos, spec.picture_size, rng) for _ in range(_COLLAGES * (not many))]
    clips: list[TrialClip] = []
    seen = 0
    for pictures in _read(paths, spec, MANY_PICTURES if many else PICTURES):
        calibration += list(pictures[seen % 2 :: 2])
        if len(others := pictures[1 - seen % 2 :: 2]):
            clips += [
                TrialClip(others[i : i + spec.frames]) for i in range(0, len(others), spec.frames)
            ]
        seen += len(pictures)
    if many and len(calibration) < MANY_PICTURES // 4:
        raise EdgecapError(
            f"MobileNet's int8 activations need {MANY_PICTURES // 2} varied pictures or more; "
            "give such footage with --calibration"
        )
    clips = [clips[index] for index in spread(len(clips), CHECKS)]
    for index in range(CHECKS - len(clips)):
        photo = photos[index % len(photos)]
        clips.append(
            TrialClip(np.stack([random_crop(photo, spec.picture_size, rng) for _ in "ab"]))
        )
    return np.stack(calibration), clips


def labelled_clips(manifest: StrPath, spec: ModelSpec) -> Iterator[TrialClip]:
    """Check a manifest now, and return its captioned clips to be read one at a time."""
    samples = [sample for sample in read_samples(DataSet(path=Path(manifest))) if sample.captions]
    if not samples:
        raise EdgecapError(f"{manifest}: no clip has captions; give it as calibration instead")
    return read_clips(samples, spec)


def read_clips(samples: Sequence[Sample], spec: ModelSpec) -> Iterator[TrialClip]:
    """Return each readable sample as the model would see it."""
    resizer = Resizer(spec.picture_size)
    clips = readable(samples, lambda s: read_pictures(s, spec.frames, resizer), "verifying")
    return (TrialClip(pictures, sample.captions, sample.transcript) for sample, pictures in clips)


def _read(paths: Sequence[StrPath], spec: ModelSpec, count: int) -> list[Pixels]:
    samples: list[Sample] = []
    for path in map(Path, paths):
        if not path.exists():
            raise EdgecapError(f"{path}: no such file or folder")
        if path.suffix.lower() == ".jsonl":
            samples += read_samples(DataSet(path=path))
        else:
            samples += [Sample((file,)) for file in media_files(path)]
    chosen = [samples[index] for index in spread(len(samples), count)]
    resizer = Resizer(spec.picture_size)
    read = readable(chosen, lambda s: read_pictures(s, count // len(chosen), resizer), "reading")
    footage = [pictures for _, pictures in read]
    if chosen and not footage:
        raise EdgecapError("none of the calibration footage could be read; give videos or photos")
    return footage


def _collage(photos: Sequence[Pixels], size: int, rng: np.random.Generator) -> Pixels:
    """Paste tinted patches over one another: a few photographs then wake most of the filters."""
    canvas = np.empty((size, size, 3), np.uint8)
    for layer in range(rng.integers(1, 8)):
        side = int(rng.integers(size // 4, size)) if layer else size
        patch = random_crop(photos[int(rng.integers(len(photos)))], side, rng).astype(np.float32)
        if rng.random() < 0.7:
            patch[:] = (patch - 128) * rng.uniform(0.5, 1.8) + rng.normal(128, 40, 3)
        top, left = rng.integers(size - side + 1, size=2)
        canvas[top : top + side, left : left + side] = patch.clip(0, 255)
    return degrade(canvas, rng) if rng.random() < 0.15 else canvas
