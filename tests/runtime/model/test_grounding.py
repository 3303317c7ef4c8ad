"""Sentences agree with the objects, whatever the features suggest."""

import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st

from edgecap import Captioner
from edgecap.builtin import model_names
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.model.grounding import Grounding
from edgecap.runtime.model.objects import Detection
from edgecap.runtime.model.pipeline import Sight, pooled_evidence
from edgecap.runtime.model.subjects import LABELS
from edgecap.runtime.timing import StageTimer

GROUNDING = Grounding(LABELS, {"rex": "dog"})


def evidence(labels=LABELS, doubt=0.01, **seen):
    """`seen` gives labels their count and their largest area."""
    table = np.zeros((len(labels), 4), np.float32)
    table[:, 0] = doubt
    for label, (count, area) in seen.items():
        table[list(labels).index(label)] = 0.9, 1, count > 1, area
    return table


@pytest.mark.parametrize(
    ("seen", "cues"),
    [
        ({}, ("empty",)),
        ({"doubt": 0.4}, ()),
        ({"person": (1, 0.01), "car": (2, 0.4)}, ("person", "cars")),
        ({"person": (3, 0.3)}, ("people", "close")),
        ({"dog": (1, 0.1), "bus": (1, 0.5), "animal": (1, 0.1)}, ("bus", "dog")),
    ],
)
def test_cues(seen, cues):
    assert GROUNDING.cues(evidence(**seen)) == cues


@pytest.mark.parametrize(
    ("cues", "allowed", "refused"),
    [
        ((), "hallway box", "person someone chef car dog package parcel empty man his rex"),
        (("empty",), "empty", "person traffic"),
        (("person",), "person player someone", "people crowd man she young dog empty"),
        (("person", "close"), "man woman her young", "men people"),
        (("people", "close"), "men people person kids crowd", "cars"),
        (("truck",), "truck van vehicle", "car trucks traffic driver"),
        (("car", "truck"), "vehicles traffic", "cars"),
        (("animal",), "animal deer rex", "dog cat"),
        (("dog",), "dog puppy pet animal rex", "deer cat dogs"),
    ],
)
def test_words_need_their_cues(cues, allowed, refused):
    words = f"{allowed} {refused}".split()
    assert [word for word in words if GROUNDING.allows(cues, word)] == allowed.split()


def test_a_head_leaves_alone_what_it_does_not_look_for():
    assert all(Grounding(["forklift"]).allows((), word) for word in ("man", "dog", "his"))
    assert not Grounding(["forklift"]).allows((), "forklifts")


def test_a_visitor_in_one_frame_of_a_clip_counts_but_one_alarm_among_many_looks_does_not():
    empty, visit = evidence(), evidence(person=(1, 0.05))
    assert GROUNDING.cues(pooled_evidence(np.stack([visit, *[empty] * 3]), 4)) == ("person",)
    assert "person" not in GROUNDING.cues(pooled_evidence(np.stack([visit, *[empty] * 31]), 4))


def test_the_chance_falls_with_doubt_about_what_is_said_and_what_is_left_out():
    sure, doubtful = evidence(car=(1, 0.2)), evidence(car=(1, 0.2), doubt=0.5)
    assert GROUNDING.chance("a car", sure) == pytest.approx(0.9 * 0.99)
    assert GROUNDING.chance("a car", doubtful) == pytest.approx(0.9 * 0.5)
    assert GROUNDING.chance("a room", evidence(doubt=0.3)) == pytest.approx(0.7)


@pytest.fixture(scope="module", params=model_names())
def pipeline(request):
    return Captioner(request.param).pipeline


@pytest.fixture(scope="module")
def features(pipeline):
    resizer = Resizer(pipeline.spec.picture_size)
    photos = skimage.data.astronaut(), skimage.data.chelsea(), skimage.data.coffee()
    pictures = [resizer.from_array(photo, "rgb") for photo in photos]
    return [sight.features for sight in pipeline.look(pictures, StageTimer())]


@given(
    st.integers(0, 2),
    st.dictionaries(
        st.sampled_from(LABELS), st.tuples(st.integers(1, 2), st.floats(0.01, 1)), max_size=4
    ),
)
def test_a_built_in_model_names_the_lead_and_nothing_unseen(pipeline, features, photo, seen):
    grounding = Grounding(pipeline.spec.objects)
    table = evidence(grounding.labels, **seen)
    objects = tuple(Detection(label, 0.9, (0, 0, 1, 1)) for label in seen)
    sentence = pipeline.describe([Sight(features[photo], table, objects)], StageTimer())
    words, cues = sentence.text.split(), grounding.cues(table)
    assert words and all(grounding.allows(cues, word) for word in words)
    assert words[0] not in LABELS  # a sentence does not open with a bare noun
    assert not seen or any(grounding.names(cues[0], word) for word in words)
    assert {each.label for each in sentence.objects} == set(grounding.seen(table))
