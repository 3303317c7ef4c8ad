import time
from contextlib import closing
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from edgecap import EdgecapError
from edgecap.service.history import search as searching
from edgecap.service.history.events import Filter
from edgecap.service.history.keeping import Keeper
from edgecap.service.history.search import search
from edgecap.service.history.vectors import UNITS, WIDTH

NOW = time.time()


def find(keeper, text, phrase=None, limit=10, offset=0, **wanted):
    found = search(keeper.database, text, lambda _: phrase, Filter(**wanted), limit, offset)
    return [event["id"] for event in found]


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def toward(phrase, cosine, random):
    """Return a random unit vector with that cosine to `phrase`."""
    other = random.normal(size=WIDTH)
    return unit(cosine * phrase + (1 - cosine**2) ** 0.5 * unit(other - (other @ phrase) * phrase))


@pytest.fixture(scope="module")
def day(add):
    with closing(Keeper(None, 30, 100)) as keeper:
        add(keeper, "person", "dog", text="a person walks a dog", at=NOW - 50)
        add(keeper, "person@step", text="a person on a porch", at=NOW - 40)
        add(keeper, "truck", text="a van in the street", camera="Drive", at=NOW - 30)
        add(keeper, "dog", text="a dog in the snow", at=NOW - 20)
        add(keeper, "person", "package", text="a person in the snow", at=NOW - 10)
        yield keeper


@pytest.mark.parametrize(
    ("text", "wanted", "expected"),
    [
        ("", {}, [5, 4, 3, 2, 1]),
        ("Dogs", {}, [4, 1]),
        ("someone walking the dog", {}, [1, 4, 5, 2]),  # all words, then the rarer
        ("parcel", {}, [5]),
        ("vehicle", {}, [3]),
        ("step", {}, [2]),
        ("an elephant", {}, []),
        ("dog", {"until": NOW - 30}, [1]),
        ("snow", {"label": "animal"}, [4]),
        ("", {"label": "pack"}, []),
        ("", {"camera": "Drive"}, [3]),
        ("", {"since": NOW - 35, "until": NOW - 15}, [4, 3]),
        ("person", {"limit": 1, "offset": 1}, [2]),
        ('dog" NOT "snow', {"limit": 1}, [4]),
    ],
)
def test_words_and_filters(day, text, wanted, expected):
    assert find(day, text, **wanted) == expected


@given(st.text(st.characters(exclude_categories=[]), max_size=30))
@example("NEAR(a b) OR * ^x col:y -z \0")
def test_no_text_is_syntax(day, text):
    assert 3 in find(day, f"van {text}")


def test_meaning_finds_what_an_exact_scan_would(keeper, add, monkeypatch):
    monkeypatch.setattr(searching, "_BLOCK", 64)
    monkeypatch.setattr(searching, "_SHORTLIST", 30)
    random = np.random.default_rng(0)
    phrase = unit(random.normal(size=WIDTH))
    cosines = random.permutation(np.r_[np.linspace(0.2, 0.4, 10), random.normal(0, 0.04, 400)])
    for cosine in cosines:
        add(keeper, embedding=toward(phrase, cosine, random), jpeg=None)
    add(keeper, text="a dark picture of kites", jpeg=None)
    assert find(keeper, "gliding", phrase) == list(np.argsort(-cosines)[:10] + 1)
    assert len(find(keeper, "gliding", phrase, limit=400)) < 100  # the unlike are left out
    assert 411 in find(keeper, "kite", phrase, limit=100)


def test_each_model_is_judged_on_its_own_scale(keeper, add, monkeypatch):
    monkeypatch.setitem(UNITS, "tiny", UNITS["siglip"] / 2)
    random = np.random.default_rng(0)
    phrase = unit(random.normal(size=WIDTH))
    for tower, likeness in [("siglip", 1.4), ("tiny", 1.2), ("siglip", 0.9), ("tiny", 0.6)]:
        add(keeper, embedding=toward(phrase, likeness * UNITS[tower], random), tower=tower)
    add(keeper, embedding=np.ones(5, np.float32))  # from a model with a space of its own
    assert find(keeper, "gliding", phrase) == [1, 2, 3, 4]


def test_a_repeated_phrase_runs_the_text_tower_once(monkeypatch):
    asked = []
    tower = SimpleNamespace(embed=lambda text: asked.append(text) or len(text))
    monkeypatch.setattr(searching, "text_tower_folder", lambda _: "pulled")
    monkeypatch.setattr(searching, "open_text_tower", lambda *_: tower)
    assert [*map(searching.Meaning("siglip", 1), ["a dog", "cats", "a dog"])] == [5, 4, 5]
    assert asked == ["a dog", "cats"]


def test_times_are_read_as_people_and_addresses_write_them():
    def since(text):
        return Filter.parse(None, None, text, None).since

    spellings = "2027-01-31T12:00Z", "2027-01-31T13:00:00 01:00", "2027-01-31 07:00-05:00"
    assert {*map(since, spellings)} == {since("1801396800")}
    assert since("2h") == pytest.approx(time.time() - 7200, abs=600)
    whole = Filter.parse(None, None, "2027-01-31", "2027-01-31")
    assert (whole.since, whole.until) == (
        datetime(2027, 1, 31).timestamp(),
        datetime(2027, 2, 1).timestamp(),
    )
    with pytest.raises(EdgecapError, match="since: give a time"):
        since("01/02/2027")
