import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecap.runtime.model.grounding import Grounding
from edgecap.runtime.model.lexicon import Lexicon
from edgecap.runtime.model.naming import Namer
from edgecap.runtime.model.objects import Detection, ObjectFinder
from edgecap.runtime.model.subjects import LABELS
from edgecap.runtime.model.vocabulary import SPECIAL_TOKENS, Vocabulary

NAMES = {
    **dict.fromkeys(["deer", "otter", "wolf"], "animal"),
    **{"dog": "dog", "forklift": "truck", "astronaut": "person", "forest": "other"},
    **dict.fromkeys(["harp", "guitar"], "thing"),
}
SURE = {"person": 0.9, "animal": 0.5, "vehicle": 0.7, "thing": 0.7}
_TABLE = np.arange(9), np.eye(9, dtype=np.int8), np.ones(9, "f"), np.zeros(9, "f")
LEXICON = Lexicon.from_bytes(Lexicon(list(NAMES), list(NAMES.values()), SURE, *_TABLE).to_bytes())
NAMER = Namer(LEXICON, Grounding(LABELS, {"rex": "dog"}), Vocabulary([*SPECIAL_TOKENS, "guitar"]))


def features(**chances):
    return np.log([[chances.get(name, 1e-6) for name in NAMES]])


def named(text, labels, **chances):
    seen = labels.split()
    return NAMER.name(text, seen, seen[0] if seen else None, features(**chances))


@pytest.mark.parametrize(
    ("text", "labels", "chances", "expected"),
    [
        ("an animal on a path", "animal", {"deer": 1}, "a deer on a path"),
        ("an animal on a path", "animal", {"deer": 0.05, "forest": 0.95}, "a deer on a path"),
        ("an animal in a room", "dog", {"dog": 1}, "a dog in a room"),
        ("a small dog is swimming", "dog", {"otter": 1}, "an otter is swimming"),
        ("animals in a field", "animal", {"wolf": 1}, "wolves in a field"),
        ("a man near a truck", "person truck", {"forklift": 1}, "a man near a forklift"),
        ("a woman is smiling", "person", {"astronaut": 1}, "an astronaut is smiling"),
        ("a man is playing music", "person", {"harp": 1}, "a person with a harp"),
        ("an empty room", "", {"guitar": 1}, "a view of a guitar"),
        ("an empty room", "", {"harp": 1}, "a view of a harp"),
    ],
)
def test_a_sure_name_goes_into_the_sentence(text, labels, chances, expected):
    assert named(text, labels, **chances).text == expected


@pytest.mark.parametrize(
    ("text", "labels", "chances"),
    [
        ("an animal on a path", "animal", {"deer": 0.3, "wolf": 0.3, "otter": 0.3}),
        ("an animal on a path", "animal", {"deer": 0.001, "forest": 1}),
        ("a dog on a path", "dog", {"wolf": 0.05, "forest": 0.95}),
        ("a dog on a path", "dog", {"wolf": 0.8, "dog": 0.2}),
        ("a dog and a cat", "dog cat", {"wolf": 1}),
        ("a puppy on a sofa", "dog", {"dog": 1}),
        ("rex on a sofa", "dog", {"wolf": 1}),
        ("a man is playing music", "person", {"guitar": 1}),
    ],
)
def test_a_doubtful_or_needless_name_stays_out(text, labels, chances):
    assert named(text, labels, **chances).text == text


def test_the_objects_and_the_confidence_follow_the_name():
    result = named("a person with a dog", "person dog", wolf=0.95, dog=0.05)
    objects = [Detection(label, 0.9, (0, 0, 1, 1)) for label in ("person", "dog")]
    assert [each.label for each in result.relabel(objects)] == ["person", "animal"]
    assert result.chance == pytest.approx(0.95, abs=1e-3)


@given(st.lists(st.floats(1e-6, 1), min_size=9, max_size=9))
def test_no_subject_is_named_unless_it_was_seen(chances):
    text = named("an empty room", "", **dict(zip(NAMES, chances, strict=True))).text
    assert text in ("an empty room", "a view of a harp", "a view of a guitar")


def test_a_subject_that_the_head_missed_is_put_where_it_saw_the_most():
    finder, logits = ObjectFinder({"person": 0.5, "animal": 0.6}), np.full((2, 2, 2), -6, "f")
    logits[1, 0, 1] = -2
    match = NAMER.witness(features(otter=0.9, forest=0.1)[0])
    (otter,), _ = finder.find(
        finder.expecting(logits, match.label, match.chance), np.full((2, 2, 4), np.log(0.25))
    )
    assert (otter.label, otter.box) == ("animal", pytest.approx((0, 0.5, 0.5, 1)))
    assert otter.score == pytest.approx(0.9, abs=1e-3)
    assert NAMER.witness(features(otter=0.3, forest=0.7)[0]) is None
