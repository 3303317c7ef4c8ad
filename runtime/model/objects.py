"""From an object head's maps to the objects in a picture."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edgecap.runtime.arrays import Floats
from edgecap.runtime.model.subjects import ANIMAL, family

Box = tuple[float, float, float, float]

# The columns of a picture's evidence, which has a row for each label.
SCORE, SEEN, SEVERAL, AREA = range(4)  # the best score; 1 or 0, twice; the largest box's share
EVIDENCE_WIDTH = 4

MAX_OBJECTS = 20  # in one picture
_MAX_CELLS = 48  # that are considered for them
_SAME_OBJECT = 0.6  # two boxes are of one object when this share of the smaller is in the other


@dataclass(frozen=True)
class Detection:
    """Something that was seen."""

    label: str
    score: float  # 0 to 1: how often a picture with such a score really has one
    box: Box  # (x0, y0, x1, y1), as fractions of the upright picture
    zones: tuple[str, ...] = ()  # the named regions that it is in
    track: int | None = None  # the same for as long as a timeline or live source follows it

    @property
    def area(self) -> float:
        x0, y0, x1, y1 = self.box
        return (x1 - x0) * (y1 - y0)


class ObjectFinder:
    """Reads the maps of a head whose labels count as seen from the scores in `cutoffs`."""

    def __init__(self, cutoffs: Mapping[str, float]) -> None:
        self._labels = tuple(cutoffs)
        odds = [c / (1 - c) if c < 1 else math.inf for c in cutoffs.values()]
        self._cutoffs = np.log(odds).astype(np.float32)
        # A species, where it is clear, is told rather than that there is an animal.
        self._last = np.array([1000 * (label == ANIMAL) for label in cutoffs], np.float32)

    def expecting(self, logits: Floats, label: str, chance: float) -> Floats:
        """Return logits in which a `label` that is known to be there is seen in its best cell.

        They are left alone if anything of its family is seen already.
        """
        kin = [at for at, each in enumerate(self._labels) if family(each) == family(label)]
        if (logits[..., kin] >= self._cutoffs[kin]).any():
            return logits
        own, raised = self._labels.index(label), logits.copy()
        row, column = divmod(int(logits[..., kin].max(axis=2).argmax()), logits.shape[1])
        logit = math.log(chance / max(1 - chance, 0.01))
        raised[row, column, own] = max(logit, min(float(self._cutoffs[own]), 10))
        return raised

    def find(self, logits: Floats, reaches: Floats) -> tuple[tuple[Detection, ...], Floats]:
        """Return the objects, best first, and the evidence (labels, EVIDENCE_WIDTH).

        Args:
            logits: (rows, columns, labels).
            reaches: (rows, columns, 4); the logarithms of the distances from each cell's middle
                to its object's left, top, right and bottom, as fractions of the picture.
        """
        height, width, _ = logits.shape
        logits = logits.reshape(height * width, -1)
        evidence = np.zeros((len(self._labels), EVIDENCE_WIDTH), np.float32)
        evidence[:, SCORE] = _logistic(logits.max(axis=0))
        cells, kinds = np.divmod(np.flatnonzero(logits >= self._cutoffs), len(self._labels))
        if not len(cells):
            return (), evidence
        order = _best_first(logits[cells, kinds] - self._last[kinds], kinds)
        cells, kinds = cells[order], kinds[order]
        x, y = (cells % width + 0.5) / width, (cells // width + 0.5) / height
        offsets = np.exp(reaches.reshape(-1, 4)[cells].clip(max=1)) * (-1, -1, 1, 1)
        boxes = (np.array([x, y, x, y]).T + offsets).clip(0, 1)

        found: list[Detection] = []
        scores = _logistic(logits[cells, kinds])
        for kind, score, box in zip(kinds.tolist(), scores.tolist(), boxes.tolist(), strict=True):
            label = self._labels[kind]
            if not any(_is_same(label, box, other) for other in found):
                found.append(Detection(label, score, tuple(box)))
                row = evidence[kind]
                row[SEEN:] = 1, row[SEEN], max(row[AREA], found[-1].area)
        return tuple(sorted(found, key=lambda each: -each.score)[:MAX_OBJECTS]), evidence


def _best_first(ranks: Floats, kinds: np.ndarray) -> np.ndarray:
    """Return the places of the best cells, and of each label's best however many outrank it."""
    order = np.argsort(-ranks, kind="stable")
    if len(order) <= _MAX_CELLS:
        return order
    leaders = np.unique(kinds[order], return_index=True)[1]
    return order[np.union1d(leaders, np.arange(_MAX_CELLS))]


def _is_same(label: str, box: list[float], other: Detection) -> bool:
    if family(label) != family(other.label):
        return False
    (x0, y0, x1, y1), (u0, v0, u1, v1) = box, other.box
    shared = max(0, min(x1, u1) - max(x0, u0)) * max(0, min(y1, v1) - max(y0, v0))
    areas = (x1 - x0) * (y1 - y0), (u1 - u0) * (v1 - v0)
    # A bicycle may stand in front of a bus, so between two kinds the boxes must match.
    nested = label in (other.label, ANIMAL)
    return shared > _SAME_OBJECT * (min(areas) if nested else max(areas))


def _logistic(logits: Floats) -> Floats:
    chances: Floats = (1 + np.tanh(logits / 2)) / 2
    return chances
