import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecap.runtime.model.grounding import CUE_WORDS, Grounding
from edgecap.runtime.model.subjects import LABELS
from edgecap.training.reward.agreement import Agreement
from edgecap.training.tasks.cueing import agreeing, without_guesses, without_sex_or_age

GROUNDING = Grounding(LABELS)
SAID = ["a man and his dog", "people near a car", "an empty room", "a cake", "boys on bikes"]
CUES = st.sampled_from(
    [(), ("empty",), ("person",), ("people", "close"), ("cat", "car"), ("person", "cars", "bus")]
)


@pytest.mark.parametrize(
    ("caption", "plain"),
    [
        ("A man in a blue shirt is talking.", "a man is talking"),
        ("two black and white dogs run", "dogs run"),
        ("a red apple on a plate", "an apple on a plate"),
        ("a woman with blonde hair sings", "a woman with hair sings"),
        ("a girl is eating an orange", "a girl is eating an orange"),
    ],
)
def test_colours_and_counts_go(caption, plain):
    assert without_guesses(caption) == plain


@pytest.mark.parametrize(
    ("caption", "plain"),
    [
        ("an old man waves his hat", "a person waves their hat"),
        ("a young woman and a man are talking", "people are talking"),
        ("a little girl's toy", "a person's toy"),
    ],
)
def test_sex_and_age_go(caption, plain):
    assert without_sex_or_age(caption) == plain


@given(CUES, st.sampled_from(SAID))
def test_a_training_pair_obeys_the_rules_that_the_search_enforces(cues, caption):
    cues, caption = agreeing(GROUNDING, cues, caption)
    assert Agreement(GROUNDING, [caption])(cues)[0] and len(cues) <= CUE_WORDS - 2


def test_a_pair_that_agrees_is_left_alone():
    pair = ("person", "dog", "car", "close"), SAID[0]
    assert agreeing(GROUNDING, *pair) == pair


@pytest.mark.parametrize(
    ("cues", "fitting"),
    [((), [3]), (("empty",), [2, 3]), (("people", "car"), [1]), (("person", "dog", "close"), [0])],
)
def test_the_reward_chooses_only_among_captions_that_agree(cues, fitting):
    assert Agreement(GROUNDING, SAID)(cues).nonzero()[:, 0].tolist() == fitting
