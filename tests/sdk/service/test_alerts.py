import json
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pytest

from edgecap import EdgecapError
from edgecap.service.alerts import Lookout, Rules
from edgecap.service.config import Rule
from edgecap.service.history.vectors import UNITS

NOON = datetime(2027, 1, 31, 12).timestamp()
PHRASE, OTHER = np.eye(768, dtype=np.float32)[:2]
DARK, RESTART = {"blank": "dark"}, "restart"
MEANING = SimpleNamespace(embed=lambda _: PHRASE)


@pytest.fixture
def fires(captioner, seen):
    """Return which of some scenes, `step` seconds apart, set off a rule."""

    def play(scenes, step=20, **rule):
        rules = Rules([Rule("r", **{"cooldown": 0} | rule)], captioner, MEANING)
        lookout, fired = Lookout(rules, {}), []
        for number, scene in enumerate(scenes):
            more, now = scene if isinstance(scene, dict) else {}, NOON + number * step
            if scene == RESTART:
                lookout = Lookout(rules, json.loads(json.dumps(lookout.state())), now)
            else:
                caption = seen(*([] if more else scene.split()), at=now, **more)
                fired += [number] * len(lookout.see(caption)[0])
        return fired

    return play


@pytest.mark.parametrize(
    ("scenes", "rule", "expected"),
    [
        (["person", "person person", "person dog", "", "person"], {"objects": ("person",)}, [0, 4]),
        (["car", "car", "car truck", "car", "car person"], {}, [0, 2, 4]),
        (["person", DARK, "person", RESTART, "person"], {}, [0]),
        (["person", DARK, "person", RESTART, "person", "person"], {"step": 900}, [0, 2, 4]),
        (["person", DARK, DARK, "person"], {"step": 400}, [0, 3]),
        (["car package", DARK, "car package", RESTART, "car package"], {"step": 900}, [0]),
        (["dog", "", RESTART, "dog"], {"cooldown": 9000, "step": 900}, [0]),
        (["person", "cat", "animal"], {"objects": ("animal",)}, [1]),
        (["cat", "dog"], {"objects": ("dog",)}, [1]),
        (["person dog@step", "person@step"], {"objects": ("person",), "zones": ("step",)}, [1]),
        (["person"], {"cameras": ("garden",)}, []),
        (["dog", "", "dog", "dog", "", "dog"], {"cooldown": 50}, [0, 5]),
        (["dog"] * 9 + ["", "dog"], {"cooldown": 30, "step": 5}, [0]),  # only lost from sight
        (["dog", ""] * 4, {"hours": (22 * 60, 6 * 60), "step": 3 * 3600}, [4]),
        (["dog", ""] * 4, {"hours": (6 * 60, 18 * 60), "step": 3 * 3600}, [0, 6]),
    ],
)
def test_a_rule_fires_once_a_visit(fires, scenes, rule, expected):
    assert fires(scenes, **rule) == expected


def test_a_phrase_fires_at_its_threshold_and_holds_a_little_below(fires):
    cosines = UNITS["tiny"] * np.array([0.9, 1.1, 0.8, 1.2, 0.1, 1.6])
    scenes = [{"embedding": c * PHRASE + (1 - c**2) ** 0.5 * OTHER} for c in cosines]
    assert fires(scenes, phrase="a box") == [1, 5]
    assert fires(scenes, phrase="a box", threshold=1.5) == [5]
    assert fires(scenes, phrase="a box", objects=("person",)) == []


def test_a_parked_car_does_not_arrive_again_after_a_restart(captioner, seen):
    rules = Rules([], captioner, MEANING)
    first = Lookout(rules, {})
    assert first.see(seen("car")) == ([], ["vehicle"])
    assert Lookout(rules, first.state(), NOON).see(seen("car", "cat")) == ([], ["animal"])


def test_a_label_that_the_model_lacks_is_named(captioner):
    with pytest.raises(EdgecapError, match=r"alerts\[1\].object: .*did you mean 'person'"):
        Rules([Rule("r", objects=("persons",))], captioner, MEANING)
