import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecap import EdgecapError
from edgecap.runtime.events.regions import Regions, covered, parse_region
from edgecap.runtime.media.views import WHOLE

SQUARE = ((0.1, 0.5), (0.6, 0.5), (0.6, 1), (0.1, 1))


@pytest.mark.parametrize(
    "region",
    [
        "0.1,0.5,0.6,1",
        " .1, .5, .6, 1 ",
        [0.1, 0.5, 0.6, 1],
        [(0.1, 0.5), (0.6, 1)],
        np.array(SQUARE),
    ],
)
def test_a_region_may_be_written_in_any_usual_way(region):
    assert parse_region(region) == SQUARE


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ignore": [0, 0, 1, 0.2]}, "list of regions"),
        ({"ignore": [[0, 0, 1]]}, "two or more points"),
        ({"ignore": [[0, 0, 640, 480]]}, "divide pixels"),
        ({"ignore": ["0,0,nan,1"]}, "fractions"),
        ({"ignore": [[[0, 0], [1]]]}, "two or more points"),
        ({"ignore": [[0, 0, 1, 1]]}, "whole picture"),
        ({"zones": [[0, 0, 1, 1]]}, "names"),
        ({"zones": {"step": [0, 0, 0.5, 0.5, 1, 1]}}, "'step' has no area"),
        ({"zones": {"step": None}}, "'step' must be"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(EdgecapError, match=message):
        Regions.parse(**arguments)


@given(st.lists(st.floats(0, 1), min_size=6, max_size=6))
def test_a_triangle_covers_its_area(numbers):
    a, b, c = points = np.reshape(numbers, (3, 2))
    (x, y), (u, v) = b - a, c - a
    share = covered([tuple(map(tuple, points.tolist()))], WHOLE, 100, 100).mean()
    assert share == pytest.approx(abs(x * v - y * u) / 2, abs=0.012)


def test_something_is_in_the_zone_where_it_stands():
    regions = Regions.parse({"step": [0, 0.8, 1, 1], "window": [0, 0, 1, 0.5]})
    assert regions.zones_of((0.4, 0.1, 0.6, 1)) == ("step",)
    assert regions.zones_of((0.4, 0.1, 0.6, 0.55)) == ("window",)
    assert regions.zones_of((0.4, 0.3, 0.6, 0.7)) == ()
