"""Make a sentence agree with the objects.

What was seen is put into a few words, the cues: "people close dog", or "empty". A student is
trained to follow its cues, and the search holds it to them.
"""

import math
from collections.abc import Iterable, Mapping

from edgecap.runtime.arrays import Floats
from edgecap.runtime.model.objects import AREA, SCORE, SEEN, SEVERAL
from edgecap.runtime.model.subjects import (
    ANIMAL,
    PERSON,
    PLAIN_WORDS,
    SPECIES,
    claims,
    plural,
    with_article,
)
from edgecap.runtime.model.vocabulary import split_words

Cues = tuple[str, ...]  # the subjects, most prominent first; then CLOSE. Or EMPTY, or nothing

CLOSE = "close"  # someone is near enough for their sex or age to be told
EMPTY = "empty"  # nothing was seen, and nothing was nearly seen
MAX_SUBJECTS = 3  # among the cues
CUE_WORDS = MAX_SUBJECTS + 3  # with CLOSE, and the start and end tokens

_CLOSE_AREA = 0.15  # of the picture
_EMPTY_SCORE = 0.25


class Grounding:
    """The rules for a head with these labels, for some of which a user may have `names`."""

    def __init__(self, labels: Iterable[str], names: Mapping[str, str] | None = None) -> None:
        self.labels, self.own_names = tuple(labels), frozenset(names or ())
        self.claims = claims(self.labels, names or {})
        self._labels_of = {plural(label): label for label in self.labels}
        self._labels_of |= {label: label for label in self.labels}
        # Every word that some cues rule out.
        self.words = frozenset(
            {*self.claims, *(PLAIN_WORDS if PERSON in self.labels else ()), EMPTY}
        )

    @property
    def cue_words(self) -> list[str]:
        """Every word that can be a cue."""
        return [*self._labels_of, CLOSE, EMPTY]

    def seen(self, evidence: Floats) -> list[str]:
        """Return the labels that a clip's evidence (labels, EVIDENCE_WIDTH) shows.

        A person comes first however small, then the others by size.
        """
        rows = dict(zip(self.labels, evidence.tolist(), strict=True))
        seen = [label for label, row in rows.items() if row[SEEN] >= 0.5]
        if ANIMAL in seen and not set(SPECIES).isdisjoint(seen):
            seen.remove(ANIMAL)  # most likely the same one, less clear in another frame
        return sorted(seen, key=lambda k: (k != PERSON, -rows[k][AREA] * rows[k][SCORE]))

    def cues(self, evidence: Floats) -> Cues:
        """Put a clip's evidence into words."""
        rows = {k: evidence[self.labels.index(k)] for k in self.seen(evidence)[:MAX_SUBJECTS]}
        if not rows:
            return (EMPTY,) if evidence[:, SCORE].max() < _EMPTY_SCORE else ()
        close = PERSON in rows and rows[PERSON][AREA] >= _CLOSE_AREA
        names = (plural(label) if row[SEVERAL] >= 0.5 else label for label, row in rows.items())
        return (*names, *[CLOSE] * bool(close))

    def allows(self, cues: Cues, word: str) -> bool:
        """Return whether a sentence may have `word`."""
        if word not in self.words:
            return True
        if word == EMPTY:
            return EMPTY in cues
        if word in PLAIN_WORDS and CLOSE not in cues:
            return False
        if (claim := self.claims.get(word)) is None:
            return True
        fitting = [cue for cue in cues if self._labels_of.get(cue) in claim.labels]
        if claim.several:
            return len(fitting) > 1 or any(cue not in self.labels for cue in fitting)
        return bool(fitting)

    def names(self, cue: str, word: str) -> bool:
        """Return whether `word` names the subject of a cue."""
        return word in self.claims and self._labels_of.get(cue) in self.claims[word].labels

    def named(self, text: str) -> set[frozenset[str]]:
        """Return the subjects that a sentence names, each as the labels that it could have."""
        return {self.claims[word].labels for word in split_words(text) if word in self.claims}

    def lead(self, cues: Cues) -> str | None:
        """Return the cue that a sentence must name."""
        return cues[0] if cues and cues[0] in self._labels_of else None

    def opening(self, cue: str) -> str:
        """Return words that begin a sentence about a cue's subject."""
        return with_article(cue) if cue in self.labels else cue

    def chance(self, text: str, evidence: Floats) -> float:
        """Return the chance that a sentence is right about who and what is there."""
        scores: dict[str, float] = dict(zip(self.labels, evidence[:, SCORE].tolist(), strict=True))
        named = self.named(text)
        chance = math.prod(max(scores.get(label, 0) for label in labels) for labels in named)
        if not named:
            return 1 - max(scores.values())
        if not any(PERSON in labels for labels in named):
            chance *= 1 - scores.get(PERSON, 0)
        return chance
