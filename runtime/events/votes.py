"""Voting over looks on whether something has arrived, and on what it is."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from edgecap.runtime.events.boxes import inside, overlap
from edgecap.runtime.events.ground import FILLED, SNUG, Ground
from edgecap.runtime.events.looking import BEYOND_DOUBT, Sign
from edgecap.runtime.model.objects import Detection
from edgecap.runtime.model.subjects import ANIMAL, PERSON, SPECIES, family

# Each sighting adds the log of its odds over those of an even vote, and a miss takes some away.
_EVEN, _MOST, _MISS, _ENOUGH = 0.3, 2.4, 0.45, 3.0
CLEAR = 0.7  # a score that one sighting at least must reach, as must an animal's kind to be told
_MAJORITY = 1.6  # times another family's votes, to be announced or to replace it
_HUNG = 6  # sightings, after which the most votes are enough
_HEAD_START = 3.0  # votes, for what a new scene already holds
# A fixed camera seldom sees these, while trunks, roofs and shadows often resemble them.
_RARE = frozenset({"train", "boat", "airplane", "elephant", "zebra", "giraffe"})


class Ballot:
    """The votes on one object, from a head whose labels count as seen from `cutoffs`."""

    def __init__(self, cutoffs: Mapping[str, float]) -> None:
        self.carried = False  # it is surely there
        self.kind = ""  # the family that the votes have chosen
        self._cutoffs, self._belief, self._sightings = cutoffs, 0.0, 0
        self._votes: defaultdict[str, float] = defaultdict(float)
        self._best: dict[str, float] = {}  # each label's highest score

    @property
    def label(self) -> str:
        """The label with most votes in its family."""
        votes, best = self._votes, self._best
        own = sorted((k for k in votes if family(k) == self.kind), key=lambda k: -votes[k])
        if self.kind != ANIMAL or ANIMAL not in best:
            return own[0]
        clear = (k for k in own if k in SPECIES and best[k] >= CLEAR)
        return next((k for k in clear if votes[k] > 0.4 * self._totals()[ANIMAL]), ANIMAL)

    @property
    def score(self) -> float:
        return self._best[self.label]

    @property
    def defeated(self) -> bool:
        return not self.carried and self._belief <= -2 * _MISS

    def assume(self, found: Detection) -> None:
        """Take an object for certain."""
        self._votes[found.label], self._best[found.label] = _HEAD_START, found.score
        self.kind, self.carried = family(found.label), True

    def count(self, sign: Sign, rivals: Sequence[Sign], ground: Ground) -> None:
        """Take one look's sighting, and those that took it for something else."""
        for each in sign, *rivals:
            label = each.found.label
            self._votes[label] += each.chance**2 / (3 if label in _RARE or each.distant else 1)
            for name, score in (label, each.found.score), (family(label), each.chance):
                if name in self._cutoffs:
                    self._best[name] = max(score, self._best.get(name, 0))
        totals = self._totals()
        first = max(totals, key=totals.__getitem__)
        if not self.carried or totals[first] >= _MAJORITY * totals[self.kind]:
            self.kind = first
        if not self.carried:
            self._belief += _weight(sign, ground)
            self._sightings += 1
            clear = any(family(k) == first and best >= CLEAR for k, best in self._best.items())
            enough = self._sightings >= (2 if self._ahead else _HUNG) and self._belief >= _ENOUGH
            self.carried = clear and enough

    def miss(self) -> None:
        """Note that a crop of its place showed nothing."""
        self._belief -= _MISS

    def close(self) -> None:
        """Decide on less, as no further look is coming."""
        own = (k for k in self._best if family(k) == self.kind)
        clear = any(self._best[label] >= self._cutoffs[label] for label in own)
        self.carried |= clear and self._ahead and self._belief > _ENOUGH / 2

    @property
    def _ahead(self) -> bool:
        totals = self._totals()
        return totals.pop(self.kind) >= _MAJORITY * max(totals.values(), default=0)

    def _totals(self) -> defaultdict[str, float]:
        totals: defaultdict[str, float] = defaultdict(float)
        for label, votes in self._votes.items():
            totals[family(label)] += votes
        return totals


def distinct(signs: Sequence[Sign], ground: Ground) -> dict[Sign, list[Sign]]:
    """Return a sign for each object, with those that take it for another family.

    Crops place one object differently, and a head boxes its halves as well as the whole.
    """
    rivals: dict[Sign, list[Sign]] = {}
    for sign in signs:
        if (better := next((s for s in rivals if _echoes(sign, s, ground)), None)) is None:
            rivals[sign] = []
        elif all(
            family(sign.found.label) != family(s.found.label) for s in (better, *rivals[better])
        ):
            rivals[better].append(sign)
    return rivals


def _echoes(sign: Sign, better: Sign, ground: Ground) -> bool:
    a, b = sign.found.box, better.found.box
    kinds, shared = {family(s.found.label) for s in (sign, better)}, max(inside(a, b), inside(b, a))
    if len(kinds) > 1 and kinds != {PERSON, ANIMAL}:
        return False
    if sign.chance < BEYOND_DOUBT and ground.joins(a, b):
        return shared > 0 or sign.chance < CLEAR
    return shared > 0.3 if len(kinds) == 1 else overlap(a, b) > SNUG


def stands_out(sign: Sign, ground: Ground) -> bool:
    """Return whether the pixels bear a sign out."""
    plain = sign.chance > BEYOND_DOUBT and ground.background.bare(sign.found.box) < 0.45
    return ground.stands_out(sign.found.box, plain)


def _weight(sign: Sign, ground: Ground) -> float:
    """Return how much a sighting speaks for an arrival."""
    box, label, background = sign.found.box, sign.found.label, ground.background
    if not stands_out(sign, ground):
        return -_MISS
    # Hedges in the wind and shrubs in a beam pass for animals far more often than for people.
    weak = label != PERSON and (background.filled(box) < 2 * FILLED or background.is_relit(box))
    if background.bare(box) > (0.25 if background.is_lit_up(box) else 0.4 if weak else 1):
        return -_MISS
    vote = min(_log_odds(sign.chance) - _log_odds(_EVEN), _MOST)
    if label not in _RARE and ground.blob_at(box)[1] > 0.2:
        return vote
    return vote * (0.6 if label == PERSON and sign.chance > CLEAR else 0.3)


def _log_odds(chance: float) -> float:
    return math.log(chance / max(1 - chance, 1e-6))
