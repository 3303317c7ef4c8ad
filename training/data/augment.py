"""Crops, and the damage that cheap cameras do to a picture."""

import io
import math

import numpy as np
from PIL import Image

from edgecap.runtime.arrays import Pixels


def random_crop(picture: Pixels, size: int, rng: np.random.Generator) -> Pixels:
    """Return half or more of a square picture, stretched as wide and tall frames are."""
    side = len(picture)
    area, stretch = rng.uniform(0.5, 1), math.exp(rng.uniform(-0.35, 0.35))
    width, height = (side * min(1, math.sqrt(area * s)) for s in (stretch, 1 / stretch))
    left, top = rng.uniform(0, side - width), rng.uniform(0, side - height)
    box = (left, top, min(side, left + width), min(side, top + height))
    crop = np.asarray(Image.fromarray(picture).resize((size, size), Image.Resampling.BILINEAR, box))
    return crop[:, ::-1] if rng.random() < 0.5 else crop


def degrade(picture: Pixels, rng: np.random.Generator) -> Pixels:
    """Return the picture as a camera might see it at night: grey, dim, noisy or blocky."""
    grey, dim, noisy, blocky = rng.random(4) < (0.5, 0.5, 0.3, 0.3)
    if grey:
        picture = np.asarray(Image.fromarray(picture).convert("L").convert("RGB"))
    values = picture.astype(np.float32)
    if dim:
        values *= rng.uniform(0.15, 0.7)
    if noisy:
        values += rng.standard_normal((*values.shape[:2], 1), np.float32) * rng.uniform(2, 10)
    picture = values.clip(0, 255).astype(np.uint8)
    if blocky:
        jpeg = io.BytesIO()
        Image.fromarray(picture).save(jpeg, "JPEG", quality=int(rng.integers(15, 60)))
        picture = np.asarray(Image.open(jpeg))
    return picture
