"""Crops, and the damage that cheap cameras do to a picture."""

import io
import math

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from edgecap.runtime.arrays import Pixels

_FONT = ImageFont.load_default()


def random_crop(picture: Pixels, size: int, rng: np.random.Generator) -> Pixels:
    """Return half or more of a square picture, stretched as wide and tall frames are."""
    side = len(picture)
    area, stretch = rng.uniform(0.5, 1), math.exp(rng.uniform(-0.35, 0.35))
    width, height = (side * min(1, math.sqrt(area * s)) for s in (stretch, 1 / stretch))
    left, top = rng.uniform(0, side - width), rng.uniform(0, side - height)
    box = (left, top, min(side, left + width), min(side, top + height))
    crop = Image.fromarray(picture).resize((size, size), Image.Resampling.BILINEAR, box)
    return np.asarray(ImageOps.mirror(crop) if rng.random() < 0.5 else crop)


def resized(picture: Pixels, size: int) -> Pixels:
    """Return a square picture at `size` pixels a side."""
    return np.asarray(Image.fromarray(picture).resize((size, size), Image.Resampling.BILINEAR))


def blend(picture: Pixels, other: Pixels, rng: np.random.Generator) -> Pixels:
    """Return a double exposure: a picture that a long run cannot have learned by heart."""
    share = rng.uniform(0.2, 0.5)
    return np.asarray(Image.blend(Image.fromarray(picture), Image.fromarray(other), share))


def without_colour(picture: Pixels) -> Pixels:
    """Return the picture in grey, still with three channels."""
    return np.asarray(Image.fromarray(picture).convert("L").convert("RGB"))


def degrade(picture: Pixels, rng: np.random.Generator) -> Pixels:
    """Return the picture as a camera might give it: grey, dim, hazy, noisy, blocky or stamped."""
    grey, dim, hazy, noisy, blocky, stamped = rng.random(6) < (0.45, 0.45, 0.25, 0.25, 0.25, 0.3)
    image = Image.fromarray(without_colour(picture) if grey else picture)
    if hazy:
        image = image.filter(ImageFilter.BoxBlur(rng.uniform(0, 0.8)))
        image = Image.blend(image, Image.new("RGB", image.size, "grey"), rng.uniform(0.1, 0.5))
    if stamped:
        _stamp(image, rng)
    values = np.asarray(image, np.float32)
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


def _stamp(image: Image.Image, rng: np.random.Generator) -> None:
    """Print a clock at the top or the bottom. In captioned data, such print means a video game."""
    letters = Image.new("L", (110, 12))
    text = "{:02}-{:02}-20{:02} {:02}:{:02}:{:02}".format(*rng.integers(32, size=6))
    ImageDraw.Draw(letters).text((0, 0), text, 255, _FONT, stroke_width=rng.uniform(0, 0.4))
    width, height = (math.ceil(image.width * rng.uniform(*r)) for r in ((0.3, 0.7), (0.05, 0.1)))
    corner = int(rng.integers(image.width - width)), int(rng.choice([1, image.height - height - 1]))
    image.paste("white", corner, letters.resize((width, height), Image.Resampling.BILINEAR))
