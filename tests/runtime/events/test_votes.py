"""What looks must agree on before something is announced."""

import numpy as np
import pytest

from edgecap.runtime.events.ground import Ground
from edgecap.runtime.events.looking import Glimpse, Sign
from edgecap.runtime.events.motion import Background
from edgecap.runtime.events.votes import Ballot, distinct
from edgecap.runtime.model.objects import Detection
from edgecap.runtime.model.pipeline import Sight

BOX, ELSEWHERE = (0.4, 0.5, 0.5, 0.75), (0.7, 0.5, 0.8, 0.75)
CUTOFFS = {"person": 0.8, "animal": 0.8, "bicycle": 0.8}


@pytest.fixture(scope="module")
def ground():
    """A plain view, in which something patterned has come to stand in `BOX`."""
    levels = np.full((128, 240), 5, np.float32)
    background = Background(levels, 0, np.zeros(levels.shape, bool))
    levels = levels.copy()
    levels[64:96, 96:120] += np.random.default_rng(0).choice([-0.5, 0.5], (32, 24))
    background.compare(levels, 0.25)
    return Ground(background, background.separate())


def sign(label, chance, box=BOX):
    crop = Glimpse((0.2, 0.3, 0.9, 0.9), Sight(np.zeros(1, np.float32)))
    return Sign(Detection(label, chance, box), chance, crop, True)


def outcomes(ground, *looks):
    ballot = Ballot(CUTOFFS)
    for first, *rivals in looks:
        ballot.count(first, rivals, ground)
        yield ballot.label if ballot.carried else None


def test_one_object_boxed_several_times_is_one_but_a_rider_and_a_stranger_are_not(ground):
    person, beside = sign("person", 0.99), sign("person", 0.95, (0.45, 0.5, 0.54, 0.75))
    animal, bicycle = sign("animal", 0.6), sign("bicycle", 0.9)
    stranger = sign("person", 0.6, ELSEWHERE)
    found = distinct([person, beside, bicycle, animal, stranger], ground)
    assert found == {person: [animal], bicycle: [], stranger: []}


def test_a_close_vote_between_families_waits_and_a_carried_one_is_not_soon_overturned(ground):
    torn, animal = [sign("person", 0.95), sign("animal", 0.9)], [sign("animal", 0.95)]
    looks = torn, torn, animal, animal, *[[sign("person", 0.99)]] * 4
    assert list(outcomes(ground, *looks)) == [None] * 3 + ["animal"] * 4 + ["person"]


def test_a_family_is_not_announced_on_the_strength_of_another(ground):
    looks = [[sign("animal", 0.75)], *[[sign("person", 0.6)]] * 8]
    assert not any(outcomes(ground, *looks))


def test_a_sign_where_nothing_has_changed_is_voted_down(ground):
    ballot = Ballot(CUTOFFS)
    for _ in range(3):
        ballot.count(sign("person", 0.99, ELSEWHERE), [], ground)
    assert ballot.defeated
