"""CIDEr-D for use as a reward: the references are prepared once and each caption is cheap.

pycocoevalcap, which reports our scores, prepares them again on every call.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from edgecap.runtime.arrays import Array
from edgecap.runtime.vocabulary import split_words

_ORDERS = 4
_LENGTH_DEVIATION = 6.0  # words

Gram = tuple[str, ...]


class Consensus:
    """Scores captions against one clip's references, with frequencies from all the clips."""

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self._references = references
        self._frequency = Counter(
            gram for group in references for gram in {g for text in group for g in _grams(text)}
        )
        self._prepared: dict[int, tuple[dict[Gram, list[tuple[int, float, float]]], Array]] = {}

    def score(self, caption: str, clip: int) -> float:
        """Return CIDEr-D on the scale where 1 is reported as 100."""
        if clip not in self._prepared:
            self._prepared[clip] = self._prepare(clip)
        holders, lengths = self._prepared[clip]
        weights, norms = self._vector(caption)
        overlaps = [0.0] * len(lengths)
        for gram, weight in weights.items():
            for reference, limit, unit in holders.get(gram, ()):
                overlaps[reference] += min(weight, limit) * unit / norms[len(gram)]
        closeness = np.exp(
            -((lengths - len(split_words(caption))) ** 2) / (2 * _LENGTH_DEVIATION**2)
        )
        return float(10 * closeness @ overlaps / (_ORDERS * len(lengths)))

    def _prepare(self, clip: int) -> tuple[dict[Gram, list[tuple[int, float, float]]], Array]:
        """Return each gram's references, with its weight there raw and normalised; and lengths."""
        holders = defaultdict(list)
        for reference, text in enumerate(self._references[clip]):
            weights, norms = self._vector(text)
            for gram, weight in weights.items():
                holders[gram].append((reference, weight, weight / norms[len(gram)]))
        return dict(holders), np.array([len(split_words(t)) for t in self._references[clip]])

    def _vector(self, text: str) -> tuple[dict[Gram, float], dict[int, float]]:
        """Return the TF-IDF weight of each gram, and the norm for each gram length."""
        clips = len(self._references)
        weights = {
            gram: count * math.log(clips / self._frequency.get(gram, 1))
            for gram, count in Counter(_grams(text)).items()
        }
        squares: dict[int, float] = defaultdict(float)
        for gram, weight in weights.items():
            squares[len(gram)] += weight**2
        return weights, {order: math.sqrt(square) or 1.0 for order, square in squares.items()}


def _grams(text: str) -> list[Gram]:
    words = split_words(text)
    orders = range(1, _ORDERS + 1)
    return [tuple(words[at : at + n]) for n in orders for at in range(len(words) - n + 1)]
