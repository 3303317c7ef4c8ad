"""Names that a student has no word for, matched to its features in SigLIP's text space."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgecap.runtime.arrays import Array, Floats
from edgecap.runtime.model.subjects import family

LEXICON = "lexicon.npz"
THING = "thing"  # the label of a name that is no kind of subject


@dataclass(frozen=True)
class Match:
    """A name that a picture fits."""

    name: str
    label: str  # of the objects that it is a kind of, or THING
    chance: float


@dataclass(frozen=True, eq=False)
class Lexicon:
    """Each name has one or more phrases, whose logits are `features @ (steps.T * scale) + biases`.

    A name whose label's family is not in `sure` is never said, and only competes.
    """

    names: Sequence[str]
    labels: Sequence[str]  # one for each name
    sure: Mapping[str, float]  # for each family, the chance from which its names are said
    owners: Array  # (phrases,), the name that each stands for
    steps: Array  # (phrases, feature_width), int8
    scales: Floats  # (phrases,)
    biases: Floats

    def chances(self, features: Floats) -> Floats:
        """Return how the belief about pictures (n, feature_width) is shared among the names."""
        logits = self._vectors @ features.mean(axis=0) + self.biases
        shares = np.bincount(self.owners, np.exp(logits - logits.max()))
        chances: Floats = shares / shares.sum()
        return chances

    def best(self, chances: Floats, kind: str | None = None, among: float = 0) -> Match | None:
        """Return the name that is sure enough to be said, if there is one.

        Once something of a `kind` has been seen, only its names compete, with any other name
        counting for the share `among` of its chance.
        """
        if kind:
            chances = np.where(self._families == kind, chances, chances * np.float32(among))
            chances /= max(float(chances.sum()), 1e-30)
        at = int(chances.argmax())
        own = self._families[at]
        if chances[at] < self.sure.get(own, np.inf) or kind not in (None, own):
            return None
        return Match(self.names[at], self.labels[at], float(chances[at]))

    def to_bytes(self) -> bytes:
        words = json.dumps([list(self.names), list(self.labels), dict(self.sure)])
        arrays = self.owners, self.steps, self.scales, self.biases
        np.savez(file := io.BytesIO(), np.frombuffer(words.encode(), np.uint8), *arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Lexicon":
        words, *arrays = np.load(io.BytesIO(content)).values()
        names, labels, sure = json.loads(words.tobytes())
        return cls(names, labels, sure, *arrays)

    @cached_property
    def _vectors(self) -> Floats:
        vectors: Floats = self.steps * self.scales[:, None]
        return vectors

    @cached_property
    def _families(self) -> Array:
        return np.array([family(label) for label in self.labels])
