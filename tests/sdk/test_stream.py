import subprocess
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from skimage import data

from edgecap import EdgecapError
from edgecap.runtime.live import outbox

CAT, COFFEE = data.chelsea()[:300, :400, ::-1], data.coffee()[:300, :400, ::-1]


def show(live, picture, start, looks=4):
    """Push a picture four times a second of its own clock, letting each push be examined."""
    for look in range(looks):
        examined = live.status.examined
        live.push(picture, start + look / 4)
        while live.status.examined == examined and live.status.state == "live":
            time.sleep(0.002)


@pytest.fixture
def stuck(captioner, monkeypatch):
    """Hold the backbone: the first event says that it was reached, the second lets it go."""
    embed, reached, released = captioner.pipeline.look, threading.Event(), threading.Event()

    def held(*arguments):
        reached.set()
        released.wait(60)
        return embed(*arguments)

    monkeypatch.setattr(captioner.pipeline, "look", held)
    return reached, released


def test_each_scene_is_captioned_once_by_callback_and_iterator(captioner, of_the_cat):
    heard = []
    with captioner.stream(on_caption=heard.append) as live:
        show(live, CAT, 0, looks=40)
        assert live.status.embedded == 1
        show(live, 0 * CAT, 10)
        show(live, COFFEE, 11)
        show(live, CAT, 12)
    assert list(live) == heard
    assert [(c.start, c.blank) for c in heard] == [(0, None), (10, "dark"), (11, None), (12, None)]
    assert of_the_cat(heard[0].text)
    assert live.latest.text == heard[0].text
    assert live.status.state == "stopped"


def test_a_scene_that_returns_keeps_its_words(captioner, monkeypatch):
    with captioner.stream() as live:
        show(live, CAT, 0)
        show(live, 0 * CAT, 1)
        describe = captioner.pipeline.describe
        monkeypatch.setattr(
            captioner.pipeline, "describe", lambda *a: replace(describe(*a), text="other words")
        )
        show(live, CAT[1:], 2)
    first, _, last = live
    assert (last.text, last.start) == (first.text, 2)


def test_push_never_waits_and_copies_the_buffer(captioner, stuck, of_the_cat):
    reached, released = stuck
    buffer = COFFEE.copy()
    with captioner.stream() as live:
        live.push(buffer, 0)
        assert reached.wait(60)
        for second in range(1, 11):
            buffer[:] = CAT if second == 10 else COFFEE
            live.push(buffer, second)
        buffer[:] = 0
        released.set()
    assert (live.status.frames, live.status.dropped, live.status.examined) == (11, 9, 2)
    assert live.latest.start == 10
    assert of_the_cat(live.latest.text)


@pytest.mark.parametrize(
    ("frame", "color"),
    [
        (CAT[..., 1], "bgr"),
        (CAT[:97, :33], "bgr"),
        (np.dstack([CAT[..., ::-1], 0 * CAT[..., 0]]), "rgb"),
        (CAT.repeat(7, 0).repeat(9, 1), "bgr"),
        (CAT[:1, :1], "bgr"),
    ],
)
def test_one_frame_of_any_shape_gets_the_caption_of_a_photo(captioner, frame, color):
    with captioner.stream(color=color) as live:
        live.push(frame)
        assert next(live).text == captioner.caption(frame, color=color).text


def test_a_camera_whose_clock_stands_still_is_followed(captioner):
    with captioner.stream() as live:
        for picture in CAT, 0 * CAT:
            before = live.latest
            while live.latest is before:
                live.push(picture, 0)
                time.sleep(0.03)
    assert [caption.blank for caption in live] == [None, "dark"]


def test_cameras_share_a_model_but_not_their_scenes(captioner):
    with captioner.stream() as door, captioner.stream() as kitchen:
        for look in range(8):
            door.push(CAT, look / 4)
            kitchen.push(COFFEE, look / 4)
    assert [caption.text for caption in door] == [captioner.caption(CAT).text]
    assert [caption.text for caption in kitchen] == [captioner.caption(COFFEE).text]


def test_a_failing_callback_is_logged_and_captioning_goes_on(captioner, caplog):
    with captioner.stream(on_caption=lambda caption: 1 / 0) as live:
        show(live, CAT, 0)
        show(live, COFFEE, 1)
    assert len(list(live)) == caplog.text.count("ZeroDivisionError") == 2


def test_a_recording_pushed_at_full_speed_is_pointed_to_timeline(captioner, stuck, caplog):
    with captioner.stream() as live:
        for second in range(0, 6000, 100):
            live.push(CAT, second)
        stuck[1].set()
    assert ["timeline()" in message for message in caplog.messages] == [True]


def test_a_callback_may_close_its_stream(captioner):
    live = captioner.stream(on_caption=lambda caption: live.close())
    live.push(CAT)
    assert len(list(live)) == 1


def test_a_failing_engine_reaches_the_app(captioner, monkeypatch):
    monkeypatch.setattr(captioner.pipeline, "look", lambda *_: 1 / 0)
    with captioner.stream() as live:
        live.push(CAT)
        with pytest.raises(ZeroDivisionError):
            next(live)
        with pytest.raises(EdgecapError, match="division by zero"):
            live.push(CAT)
    assert live.status.state == "failed"


def test_bad_pushes_are_refused_at_once(captioner):
    with captioner.stream() as live:
        for frame, timestamp in (None, 0), (CAT / 255, 0), (CAT, float("nan")), (CAT, "noon"):
            with pytest.raises(EdgecapError, match="must"):
                live.push(frame, timestamp)
    with pytest.raises(EdgecapError, match="closed"):
        live.push(CAT)


def test_a_stream_that_is_let_go_of_leaves_no_thread(captioner):
    before = set(threading.enumerate())
    captioner.stream().push(CAT)
    assert set(threading.enumerate()) <= before


def flash(live, times):
    """Show black and white in turn, which needs no model."""
    for number in range(times):
        show(live, np.full((8, 8), 200 * (number % 2), np.uint8), 10 * number, looks=3)


def test_hundreds_of_unread_captions_are_kept(captioner):
    with captioner.stream() as live:
        flash(live, 260)
    assert [caption.start for caption in live] == list(range(0, 2600, 10))


def test_captions_beyond_the_limit_are_counted_and_reported(captioner, monkeypatch, caplog):
    monkeypatch.setattr(outbox, "MAX_UNREAD", 2)
    with captioner.stream() as live:
        flash(live, 5)
    assert [caption.start for caption in live] == [30, 40]
    assert live.status.forgotten == 3
    assert caplog.messages == ["3 unread captions were forgotten; read them sooner"]


def run(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout


INTERRUPTED = """
import random, signal, threading, numpy as np
from edgecap import Captioner, EdgecapError
from edgecap.runtime.live import stream

captioner, frame, pauses = Captioner(), np.zeros((600, 800), np.uint8), random.Random(0)
signal.signal(signal.SIGALRM, lambda *_: live.close())
stream._MAIN_THREAD_PATIENCE = None
for _ in range(40):  # most signals arrive inside push
    live = captioner.stream()
    signal.setitimer(signal.ITIMER_REAL, pauses.uniform(0.001, 0.01))
    try:
        for second in range(10**9):
            live.push(frame, second)
    except EdgecapError:
        list(live)

stream._MAIN_THREAD_PATIENCE, lock = 0.1, threading.Lock()
with captioner.stream(on_caption=lambda _: lock.acquire()) as live, lock:
    live.push(frame)
    signal.raise_signal(signal.SIGALRM)
print(live.status.state, len(list(live)))
"""


def test_a_signal_handler_may_close_whatever_it_interrupts():
    assert run(INTERRUPTED) == "stopped 1\n"


FORKED = """
import os, signal, sys, numpy as np
from edgecap import Captioner, EdgecapError

captioner = Captioner(threads=4, engine=sys.argv[1])
frame = np.add.outer(np.arange(99), np.arange(99)).astype(np.uint8)
frame[20:60, 30:50] = 255
text = captioner.caption(frame).text
if not os.fork():
    signal.alarm(60)
    del captioner
    sys.exit()
assert not os.wait()[1]

live = captioner.stream()
if not os.fork():
    signal.alarm(60)  # so that a child that hangs does not outlive the test
    try:
        live.push(frame)
    except EdgecapError as error:
        print(live.status.state, "fork" in str(error))
    with captioner.stream() as own:
        own.push(frame)
    print(own.latest.text == text)
    sys.exit()
print(os.wait()[1], live.status.state, captioner.caption(frame).text == text)
"""


@pytest.mark.parametrize("engine", ["onnx", "litert"])
def test_a_forked_child_has_the_model_but_not_the_streams_and_exits_cleanly(engine):
    assert run(FORKED, engine) == "failed True\nTrue\n0 live True\n"
