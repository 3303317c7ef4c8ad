"""What a reader leaves out of a still recording, and what it must not."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecap.runtime.media.containers import Upload
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.media.stillness import Attention, Gate
from edgecap.runtime.media.video import FrameReader
from edgecap.runtime.timing import StageTimer

VISIT = 20.5, 21.5  # between the key frames at 20 and 22 s


def read(room, *scene):
    file, watcher = Upload("room", io.BytesIO(room.record(*scene))), room.watcher
    reader = FrameReader(file, 0.25, Resizer(64), StageTimer())
    reader.calm, reader.differs = watcher.calm, watcher.differs
    for frame, time in reader.decoded():
        watcher.look(frame, time)
    assert watcher.times == sorted(set(watcher.times))
    assert (reader.end, reader.partial) == (pytest.approx(room.seconds), False)
    return watcher


@pytest.mark.parametrize("rate", ["constant quality", "with B-frames"])
def test_a_still_stretch_is_passed_over_and_the_visit_after_it_is_not(room, rate):
    watcher = read(room, rate, VISIT)
    assert (
        len([time for time in watcher.times if 8 <= time < 20]) <= 16
    )  # of 48; one alarm may be false
    assert len(watcher.visited) >= 3
    assert VISIT[0] <= watcher.visited[0] <= VISIT[0] + 0.3


@pytest.mark.parametrize("rate", ["constant rate", "padded", "starved"])
def test_a_visit_is_seen_at_a_constant_bit_rate(room, rate):
    assert len(read(room, rate, VISIT).visited) >= 3


def test_something_that_appears_on_a_key_frame_and_stays_put_is_dated_rightly(room):
    watcher = read(room, "constant quality", (18, 99), 0)
    assert watcher.visited[0] == pytest.approx(18, abs=0.15)


def feed(sizes, differs=lambda _: False, urgent=(), visit=()):
    """Return the numbers of the packets that are decoded, at 10 a second and 20 a group."""
    decoded = []
    gate = Gate(Attention(lambda: not decoded or decoded[-1] not in visit, differs), int, 5)
    for number, size in enumerate(sizes):
        key = number % 20 == 0
        size = 40_000 if key else size
        decoded += gate.add(number, number / 10, key, [size], number in urgent).items
    return decoded


@given(st.integers(0, 380), st.integers(10, 300), st.randoms())
def test_every_packet_of_a_visit_is_decoded_once_in_order_from_a_key_frame(start, usual, random):
    visit = range(start, start + 10)
    decoded = feed(
        [usual + random.randint(0, 6) + 120 * (n in visit) for n in range(400)], visit=visit
    )
    assert decoded == sorted(set(decoded))
    assert all(number % 20 == 0 or number - 1 in decoded for number in decoded)
    assert set(visit) <= set(decoded)


def test_large_packets_are_never_held_however_steady():
    assert len(feed([50] * 400)) == 40
    assert len(feed([2000] * 400)) == 400


def test_a_key_frame_that_differs_brings_back_all_that_was_held():
    decoded = feed([50] * 400, differs=lambda key: key == 100)
    assert decoded == list(range(120))  # and then the sizes have earned trust again


def test_a_damaged_packet_reaches_the_decoder():
    assert feed([50] * 400, urgent=[305])[40:] == list(range(300, 320))
