"""Running a backbone on the whole of a view and on parts of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgecap.runtime.arrays import Array, Floats, Pixels
from edgecap.runtime.events.boxes import area, common, inside, uncropped
from edgecap.runtime.events.regions import Regions
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.media.views import WHOLE, Box, View
from edgecap.runtime.model.objects import (
    AREA,
    EVIDENCE_WIDTH,
    SCORE,
    SEEN,
    Detection,
    ObjectFinder,
)
from edgecap.runtime.model.pipeline import Pipeline, Sight
from edgecap.runtime.model.subjects import ANIMAL, PERSON, SPECIES, family
from edgecap.runtime.timing import StageTimer

# Where something has moved, a fainter sign of the usual subjects is worth following.
_FAINT_CUTOFFS = {
    **dict.fromkeys((PERSON, ANIMAL, "car"), 0.25),
    **dict.fromkeys(("truck", "bus"), 0.4),
    **dict.fromkeys(("dog", "cat", "bicycle", "motorcycle"), 0.5),
}
SMALL = 0.15  # of the picture; a smaller subject is better seen in a crop
BEYOND_DOUBT = 0.9  # a score that needs no second look
_EDGE = 0.02  # of a crop; a box that comes this near its side may be part of something larger


@dataclass(frozen=True, eq=False)
class Glimpse:
    """What the backbone made of one part of a picture."""

    box: Box
    sight: Sight  # its objects are in fractions of the whole picture


@dataclass(frozen=True, eq=False)
class Sign:
    """Something that may be there."""

    found: Detection
    chance: float  # that it is of this family, whatever its kind
    glimpse: Glimpse
    whole: bool  # the crop did not cut it

    @property
    def distant(self) -> bool:
        """Whether it is small and was seen in the whole view, where kinds are easily confused."""
        return self.glimpse.box == WHOLE and self.found.area < SMALL


class Looker:
    """Shows a model parts of pictures, with what is ignored painted out. One thread uses it."""

    def __init__(self, pipeline: Pipeline, regions: Regions) -> None:
        self.pipeline, self.regions = pipeline, regions
        self.passes = 0  # of the backbone
        cutoffs, size = pipeline.spec.objects, pipeline.spec.picture_size
        self._resizers = Resizer(size), Resizer(size)  # the whole view's keeps its tables
        self._labels = list(cutoffs)
        self._finder = ObjectFinder(
            {k: min(c, _FAINT_CUTOFFS.get(k, 1)) for k, c in cutoffs.items()}
        )

    def pixels(self, view: View, box: Box = WHOLE) -> Pixels:
        pixels = (view if box == WHOLE else view.sharp).square(self._resizers[box != WHOLE], box)
        if self.regions.ignore:
            hidden = self.regions.hidden(box, len(pixels), len(pixels))
            pixels[hidden] = _mean_colour(pixels, ~hidden)
        return pixels

    def look(self, pixels: Pixels, box: Box, timer: StageTimer) -> Glimpse:
        timer.lap("preprocess")
        (sight,) = self.pipeline.look([pixels], timer)
        self.passes += 1
        objects = self.regions.place(in_picture(sight.objects, box))
        if sight.evidence is not None and (box != WHOLE or len(objects) < len(sight.objects)):
            sight = replace(sight, evidence=evidence_of(objects, self._labels, sight.evidence))
        return Glimpse(box, replace(sight, objects=objects))

    def signs(self, glimpses: Iterable[Glimpse], known: Iterable[Sign] = ()) -> list[Sign]:
        """Return even the faint objects in some parts of one picture, each object once."""
        signs = [*known, *(sign for glimpse in glimpses for sign in self._signs(glimpse))]
        kept: list[Sign] = []
        for sign in sorted(
            signs, key=lambda each: 0.15 * each.distant - each.chance - 0.3 * each.whole
        ):
            if not any(_is_same(sign.found, other.found) for other in kept):
                kept.append(sign)
        # From behind, a head of hair passes for an animal.
        people = [s.found.box for s in kept if s.found.label == PERSON and s.chance > 0.8]
        return [
            sign
            for sign in kept
            if sign.found.label != ANIMAL
            or all(inside(sign.found.box, box) < 0.5 for box in people)
        ]

    def _signs(self, glimpse: Glimpse) -> Iterable[Sign]:
        if glimpse.sight.maps is None:
            return
        objects, evidence = self._finder.find(*glimpse.sight.maps)
        animal = evidence[self._labels.index(ANIMAL), SCORE] if ANIMAL in self._labels else 0
        x0, y0, x1, y1 = crop = glimpse.box
        sides = (x0 > 0, y0 > 0, x1 < 1, y1 < 1)  # those that are not the picture's own
        for each in objects:
            gaps = *each.box[:2], 1 - each.box[2], 1 - each.box[3]
            cut = any(side and gap < _EDGE for side, gap in zip(sides, gaps, strict=True))
            for found in self.regions.place(in_picture([each], crop)):
                chance = max(found.score, float(animal) * (found.label in SPECIES))
                yield Sign(found, chance, glimpse, not cut)


def in_picture(objects: Iterable[Detection], crop: Box, within: Box = WHOLE) -> list[Detection]:
    """Return a crop's objects in fractions of the whole picture, less those in its padding."""
    if crop == within == WHOLE:
        return list(objects)
    boxes = ((each, uncropped(each.box, crop)) for each in objects)
    return [replace(o, box=common(box, within)) for o, box in boxes if inside(box, within) > 0.3]


def evidence_of(
    objects: Iterable[Detection], labels: Sequence[str], doubts: Floats | None = None
) -> Floats:
    """Return evidence that shows just these objects. Other labels keep their scores in `doubts`."""
    evidence = np.zeros((len(labels), EVIDENCE_WIDTH), np.float32)
    if doubts is not None:
        evidence[:, SCORE] = doubts[:, SCORE] * (1 - doubts[:, SEEN])
    for each in objects:
        if each.label in labels:
            row = evidence[labels.index(each.label)]
            row[:] = (
                max(float(row[SCORE]), each.score),
                1,
                row[SEEN],
                max(float(row[AREA]), each.area),
            )
    return evidence


def _is_same(a: Detection, b: Detection) -> bool:
    shared = area(common(a.box, b.box))
    if family(a.label) == family(b.label):
        return shared > 0.6 * min(a.area, b.area)
    return shared > 0.7 * max(a.area, b.area)


def _mean_colour(pixels: Pixels, shown: Array) -> Array:
    sample = pixels[::8, ::8][shown[::8, ::8]]
    return np.asarray(sample.mean(0) if len(sample) else 128, np.uint8)
