"""Whether captions and objects are right about who and what is there. Figures are percentages."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgecap.runtime.caption import Caption
from edgecap.runtime.model.grounding import Grounding
from edgecap.runtime.model.objects import Box, Detection
from edgecap.runtime.model.subjects import LABELS, PERSON, labels_of
from edgecap.runtime.model.vocabulary import split_words
from edgecap.training.data.samples import Sample
from edgecap.training.data.tables import Marked

# What a camera's picture never is, and what nobody may be called from one.
STRAY_WORDS = frozenset(
    """game gameplay minecraft cartoon animated animation movie trailer thief suspect burglar
    criminal""".split()  # noqa: SIM905
)
_OVERLAP = 0.5  # intersection over union, from which a box counts as right


@dataclass(frozen=True)
class LabelScore:
    """One label, picture by picture. A figure is None if nothing counts towards it."""

    pictures: int  # that have it
    precision: float | None
    recall: float | None
    boxes: float | None  # of those reported, the share that fit a true one


def score_truth(captions: Mapping[Sample, Caption], names: Mapping[str, str]) -> dict[str, float]:
    """Return the figures that the samples' `person` flags and boxes allow.

    `names` are the model's own words for subjects.
    """
    grounding = Grounding(LABELS, names)
    people = [
        (there, frozenset({PERSON}) in grounding.named(caption.text), caption)
        for sample, caption in captions.items()
        if (there := _has_person(sample)) is not None
    ]
    boxed = _boxed_labels(captions)
    figures = {
        "invented": _percent(said for there, said, _ in people if not there),
        "found": _percent(said for there, said, _ in people if there),
        "stray": _percent(not STRAY_WORDS.isdisjoint(split_words(c.text)) for *_, c in people),
        "named_right": _percent(
            there
            for sample, caption in captions.items()
            for labels in grounding.named(caption.text)
            if labels & boxed and (there := _has(sample.objects, labels)) is not None
        ),
        "confidence_auc": _auc(
            [caption.confidence for *_, caption in people], [a == b for a, b, _ in people]
        ),
    }
    return {name: value for name, value in figures.items() if value is not None}


def score_labels(
    captions: Mapping[Sample, Caption], labels: Iterable[str]
) -> dict[str, LabelScore]:
    """Return a score for each of a head's labels that the samples have boxes for."""
    scores, boxed = {}, _boxed_labels(captions)
    for label in (label for label in labels if label in boxed):
        pictures = [
            (there, [o for o in caption.objects if label in labels_of(o.label)], sample.objects)
            for sample, caption in captions.items()
            if (there := _has(sample.objects, {label})) is not None
        ]
        scores[label] = LabelScore(
            pictures=sum(there for there, *_ in pictures),
            precision=_percent(there for there, found, _ in pictures if found),
            recall=_percent(bool(found) for there, found, _ in pictures if there),
            boxes=_percent(_fits(o, true or ()) for _, found, true in pictures for o in found),
        )
    return scores


def _boxed_labels(samples: Iterable[Sample]) -> set[str]:
    """A label that has no box anywhere was most likely not looked for."""
    return {label for s in samples for o in s.objects or () for label in labels_of(o.label)}


def _has(objects: Sequence[Marked] | None, labels: Iterable[str]) -> bool | None:
    """Return whether any of `labels` is there, or None if that is unknown."""
    unsure = [o.unsure for o in objects or () if not {*labels_of(o.label)}.isdisjoint(labels)]
    return None if objects is None or (unsure and all(unsure)) else bool(unsure)


def _has_person(sample: Sample) -> bool | None:
    return _has(sample.objects, {PERSON}) if sample.person is None else sample.person


def _fits(found: Detection, objects: Sequence[Marked]) -> bool:
    return any(
        found.label in labels_of(true.label) and _overlap(found.box, true.box) >= _OVERLAP
        for true in objects
    )


def _overlap(first: Box, second: Box) -> float:
    boxes = np.array([first, second])
    shared = (boxes[:, 2:].min(axis=0) - boxes[:, :2].max(axis=0)).clip(min=0).prod()
    return float(shared / max((boxes[:, 2:] - boxes[:, :2]).prod(axis=1).sum() - shared, 1e-12))


def _percent(flags: Iterable[bool]) -> float | None:
    counted = list(flags)
    return 100 * sum(counted) / len(counted) if counted else None


def _auc(scores: Sequence[float], right: Sequence[bool]) -> float | None:
    """Return how often a right caption has a higher score than a wrong one."""
    good = sum(right)
    if good in (0, len(right)):
        return None
    values, hit = np.array(scores), np.array(right)
    others = np.sort(values[~hit])  # a tie with one of them is half a win
    wins = (others.searchsorted(values[hit]) + others.searchsorted(values[hit], "right")).sum() / 2
    return float(100 * wins / (good * (len(right) - good)))
