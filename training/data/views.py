"""Made-up camera views from photographs with boxes.

Photographers stand close and level, in good light. Cameras see small, tilted and cut-off subjects.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from edgecap.runtime.arrays import Pixels
from edgecap.runtime.model.subjects import labels_of
from edgecap.training.data.augment import degrade
from edgecap.training.data.samples import Sample
from edgecap.training.data.tables import Marked

Rectangle = tuple[float, float, float, float]  # fractions of a picture
View = tuple[Pixels, list[Marked]]

_WHOLE, _TILED, _PASTED = 0.2, 0.12, 0.35  # shares of the views; the rest are crops
_TILTED, _TOPPLED = 0.2, 0.12  # shares of pasted subjects, as seen from above or lying down
_FEWEST_PIXELS = 7  # a subject whose longer side is less is taught neither way
_LEAST_VISIBLE = 0.3  # likewise for one that is cut off or covered

_FEATHER = ImageOps.expand(Image.new("L", (26, 26), 255), 3).filter(ImageFilter.GaussianBlur(1.3))


@dataclass(frozen=True)
class Scene:
    """A picture and what is in it."""

    picture: Image.Image
    objects: Sequence[Marked]

    @classmethod
    def read(cls, sample: Sample, labels: Collection[str], size: int) -> "Scene":
        """Return a photograph with its objects among `labels`, for views of `size` pixels."""
        with Image.open(sample.files[0]) as picture:
            picture.draft("RGB", (size * 3 // 2,) * 2)
            upright = ImageOps.exif_transpose(picture).convert("RGB")
        objects = sample.objects or ()
        return cls(upright, [o for o in objects if not {*labels_of(o.label)}.isdisjoint(labels)])

    def part(self, area: Rectangle, size: tuple[int, int]) -> "Scene":
        """Return `area`, resized to `size` pixels."""
        left, top, right, bottom = area
        width, height = self.picture.size
        pixels = left * width, top * height, right * width, bottom * height
        picture = self.picture.resize(size, Image.Resampling.BILINEAR, pixels)
        x, y = 1 / (right - left), 1 / (bottom - top)
        return Scene(
            picture, _moved(self.objects, (-left * x, -top * y, x - left * x, y - top * y))
        )

    def mirrored(self) -> "Scene":
        boxes = [(1 - o.box[2], o.box[1], 1 - o.box[0], o.box[3]) for o in self.objects]
        return Scene(ImageOps.mirror(self.picture), list(map(_with_box, self.objects, boxes)))

    def turned(self, degrees: float) -> "Scene":
        """Return the picture turned anticlockwise on a canvas that holds it all."""
        picture = self.picture.rotate(degrees, Image.Resampling.BILINEAR, expand=True)
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        turn, boxes = np.array([[cos, sin], [-sin, cos]]), []
        for each in self.objects:
            low, high = (np.reshape(each.box, (2, 2)) - 0.5) * self.picture.size
            middle = turn @ (low + high) / 2
            reach = np.hypot(*(turn * (high - low) / 2).T)  # of the ellipse within the box
            corners = np.array([middle - reach, middle + reach]) / picture.size + 0.5
            boxes.append(tuple(corners.ravel().tolist()))
        return Scene(picture, list(map(_with_box, self.objects, boxes)))

    def covered(self, patch: "Scene", left: int, top: int) -> "Scene":
        """Return the picture with `patch` on it, through its alpha if it has one."""
        picture, (width, height) = self.picture.copy(), patch.picture.size
        picture.paste(
            patch.picture, (left, top), patch.picture if "A" in patch.picture.mode else None
        )
        side = picture.width
        area = left / side, top / side, (left + width) / side, (top + height) / side
        below = [
            replace(o, unsure=True) if _area(_within(o.box, area)) > _area(o.box) / 2 else o
            for o in self.objects
        ]
        return Scene(picture, [*below, *_moved(patch.objects, area)])


def camera_views(
    scenes: Sequence[Scene], size: int, degraded: float, rng: np.random.Generator
) -> list[View]:
    """Return a random view of each scene, which may borrow from the others."""
    views = []
    for scene in scenes:
        draw, others = rng.random(), [scenes[int(i)] for i in rng.integers(len(scenes), size=3)]
        view = scene.part((0, 0, 1, 1) if draw < _WHOLE else _crop(rng), (size, size))
        if _WHOLE <= draw < _WHOLE + _TILED:
            view, half = Scene(view.picture, []), size // 2
            for place, tile in enumerate([scene, *others]):
                small = tile.part((0, 0, 1, 1), (half, half))
                view = view.covered(small, place % 2 * half, place // 2 * half)
        elif draw > 1 - _PASTED:
            for other in others[: rng.integers(1, 4)]:
                patch = _cut_out(other, size, rng)
                left, top = (int(rng.uniform(-s / 4, size - 3 * s / 4)) for s in patch.picture.size)
                view = view.covered(patch, left, top)
        view = view.mirrored() if rng.random() < 0.5 else view
        pixels = np.asarray(view.picture)
        pixels = cheaply_filmed(pixels, rng) if rng.random() < degraded else pixels
        views.append((pixels, doubting_specks(view.objects, size)))
    return views


def cheaply_filmed(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """Return a square picture degraded, and sometimes as a small stream blown up."""
    if rng.random() < 1 / 3:
        picture, small = Image.fromarray(pixels), int(len(pixels) * rng.uniform(0.5, 0.9))
        picture = picture.resize((small, small), Image.Resampling.BOX).resize(picture.size)
        pixels = np.asarray(picture)
    return degrade(pixels, rng)


def doubting_specks(objects: Sequence[Marked], size: int) -> list[Marked]:
    """Mark as unsure what is too small to be seen at `size` pixels a side."""
    sides = (max(o.box[2] - o.box[0], o.box[3] - o.box[1]) * size for o in objects)
    return [
        replace(o, unsure=True) if side < _FEWEST_PIXELS else o
        for o, side in zip(objects, sides, strict=True)
    ]


def _crop(rng: np.random.Generator) -> Rectangle:
    """Mostly wider than tall: a wide view, squashed, has thin subjects."""
    area, stretch = rng.uniform(0.35, 1), math.exp(rng.uniform(-0.2, 0.5))
    width, height = (min(1, math.sqrt(area * s)) for s in (stretch, 1 / stretch))
    left, top = rng.uniform(0, 1 - width), rng.uniform(0, 1 - height)
    return left, top, min(1, left + width), min(1, top + height)


def _cut_out(scene: Scene, size: int, rng: np.random.Generator) -> Scene:
    """Return a small patch with soft edges. Many show no subject, or the edges would mean one."""
    subjects = [o.box for o in scene.objects if not o.unsure and _area(o.box) > 0.01]
    if subjects and rng.random() < 0.6:
        x0, y0, x1, y1 = subjects[rng.integers(len(subjects))]
    else:
        x0, y0 = rng.uniform(0, 0.6, 2)
        x1, y1 = x0 + rng.uniform(0.1, 0.4), y0 + rng.uniform(0.2, 0.4)
    x, y = rng.uniform(0.15, 0.5) * (x1 - x0), rng.uniform(0.1, 0.3) * (y1 - y0)
    area = _within((x0 - x, y0 - y, x1 + x, y1 + y), (0, 0, 1, 1))
    sides = np.subtract(area[2:], area[:2]) * scene.picture.size * (rng.uniform(0.55, 1.1), 1)
    longest = size * math.exp(rng.uniform(math.log(0.12), math.log(0.55)))
    width, height = (max(4, round(side * longest / sides.max())) for side in sides)
    patch = scene.part(area, (width, height))
    patch.picture.putalpha(_FEATHER.resize((width, height), Image.Resampling.BILINEAR))
    draw = rng.random()
    if draw < _TILTED + _TOPPLED:
        patch = patch.turned(rng.uniform(-30, 30) if draw < _TILTED else rng.uniform(-180, 180))
    return patch


def _moved(objects: Sequence[Marked], onto: Rectangle) -> list[Marked]:
    """Return the objects of a picture that comes to lie at `onto`, cut to what stays in view."""
    left, top, right, bottom = onto
    x, y, moved = right - left, bottom - top, []
    for each in objects:
        x0, y0, x1, y1 = each.box
        whole = left + x0 * x, top + y0 * y, left + x1 * x, top + y1 * y
        if visible := _area(box := _within(whole, (0, 0, 1, 1))):
            cut_off = visible < min(_LEAST_VISIBLE * _area(whole), 0.1)
            moved.append(Marked(each.label, box, each.unsure or cut_off))
    return moved


def _with_box(marked: Marked, box: Rectangle) -> Marked:
    return Marked(marked.label, box, marked.unsure)


def _within(box: Rectangle, frame: Rectangle) -> Rectangle:
    return (
        max(box[0], frame[0]),
        max(box[1], frame[1]),
        min(box[2], frame[2]),
        min(box[3], frame[3]),
    )


def _area(box: Rectangle) -> float:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])
