"""Boxes and a caption on a frame."""

import textwrap
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array, Pixels
from edgecap.runtime.caption import Caption
from edgecap.runtime.model.objects import Detection
from edgecap.runtime.model.subjects import ANIMAL, PERSON, family

_Rgb = tuple[int, int, int]

_COLOURS = {PERSON: (255, 200, 40), "vehicle": (80, 190, 255), ANIMAL: (110, 225, 120)}
_OTHER, _DARK, _LIGHT = (255, 130, 190), (20, 22, 28), (255, 255, 255)


def draw(
    frame: Pixels,
    caption: Caption | None,
    objects: Iterable[Detection] | None = None,
    *,
    color: str = "bgr",
) -> None:
    """Draw a caption and its objects' boxes on a frame, in place.

    Args:
        frame: uint8, with three or four channels in the order `color`: "bgr" or "rgb".
        caption: None draws no sentence, as before a live source's first.
        objects: To draw instead of the caption's, such as a live source's `objects`.
    """
    usable = isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and frame.flags.writeable
    if not (usable and frame.shape[2:] in ((3,), (4,)) and color in ("bgr", "rgb")):
        raise EdgecapError("draw needs a writable uint8 array of BGR or RGB; convert the frame")
    rgb = frame[..., :3] if color == "rgb" else frame[..., 2::-1]
    height, width = rgb.shape[:2]
    size = max(11, round(min(height, width) / 22))  # of the sentence's letters
    labelled = np.zeros((height, width), bool)
    for found in (caption.objects if caption else ()) if objects is None else objects:
        _draw_box(rgb, found, size, labelled)
    if caption:
        bottom = height - size // 2
        for line in reversed(textwrap.wrap(caption.text, max(8, int(1.7 * width / size)))):
            label = _label(line, size, _LIGHT, _DARK)
            bottom -= len(label)
            _put(rgb, label, (width - label.shape[1]) // 2, bottom)


def _draw_box(rgb: Pixels, found: Detection, size: int, labelled: Array) -> None:
    colour, line = _COLOURS.get(family(found.label), _OTHER), max(1, round(size / 9))
    corners = np.clip(found.box, 0, 1) * (rgb.shape[1::-1] * 2)
    left, top, right, bottom = corners.round().astype(int).tolist()
    box = rgb[top:bottom, left:right]
    box[:line] = box[-line:] = box[:, :line] = box[:, -line:] = colour
    text = " ".join([found.label, f"{found.score:.2f}", *(f"[{zone}]" for zone in found.zones)])
    label = _label(text, max(10, round(0.7 * size)), _DARK, colour)
    (height, width), left = label.shape[:2], max(0, min(left, rgb.shape[1] - label.shape[1]))
    # Above the box, or else below it, or else inside it.
    tops = (y for y in (top - height, bottom) if 0 <= y <= len(rgb) - height)
    top = next((y for y in tops if not labelled[y : y + height, left : left + width].any()), top)
    labelled[top : top + height, left : left + width] = True
    _put(rgb, label, left, top)


def _put(rgb: Pixels, label: Array, left: int, top: int) -> None:
    place = rgb[max(0, top) :, max(0, left) :][: len(label), : label.shape[1]]
    place[:] = label[: len(place), : place.shape[1]]


@lru_cache(64)
def _label(text: str, size: int, ink: _Rgb, paper: _Rgb) -> Array:
    from PIL import Image, ImageDraw, ImageFont

    font = ImageFont.load_default(size)
    image = Image.new("RGB", (round(font.getlength(text)) + size, round(1.45 * size)), paper)
    ImageDraw.Draw(image).text((size // 2, size // 10), text, ink, font)
    return np.asarray(image)
