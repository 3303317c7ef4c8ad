"""An app's own frames, boxes and event loop."""

import asyncio
import threading
from io import BytesIO

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data

from edgecap import EdgecapError
from edgecap.runtime.live import outbox
from edgecap.runtime.media import frames

CAT = np.ascontiguousarray(data.chelsea()[:300, :400, ::-1])
I420 = cv2.cvtColor(CAT, cv2.COLOR_BGR2YUV_I420)
NV12 = np.vstack([I420[:300], I420[300:].reshape(2, -1).T.reshape(150, 400)])
YUYV = cv2.cvtColor(CAT, cv2.COLOR_BGR2YUV_YUY2)
JPEG = cv2.imencode(".jpg", CAT)[1].tobytes()
FORMS = {
    "nv12": (NV12, "nv12"),
    "i420": (I420, "i420"),
    "yuyv": (YUYV, "yuyv"),
    "flat yuyv": (YUYV.reshape(300, 800), "yuyv"),
    "jpeg": (JPEG, "bgr"),
    "buffer": (memoryview(bytearray(JPEG)), "bgr"),
    "pillow": (Image.fromarray(CAT[..., ::-1]), "bgr"),
    "pyav": (av.VideoFrame.from_ndarray(I420, "yuv420p"), "bgr"),
}


@pytest.mark.parametrize(("frame", "color"), FORMS.values(), ids=FORMS)
def test_every_form_of_frame_is_the_same_picture(captioner, frame, color):
    with captioner.stream(color=color) as live:
        live.push(frame)
    (event,) = captioner.timeline([(frame, 5)], color=color)
    for caption in captioner.caption(frame, color=color), live.latest, event:
        assert caption.embedding @ captioner.embed(CAT) > 0.97
    assert cv2.absdiff(live.latest.picture, CAT).mean() < 6


@pytest.mark.parametrize(
    ("frame", "color", "message"),
    [
        (NV12, "bgr", "looks like NV12"),
        (YUYV, "bgr", "color='yuyv'"),
        (CAT, "nv12", r"height \* 3 / 2"),
        (NV12[:, 1:], "i420", "even"),
        (CAT, "gray", "gray frame"),
        (NV12.tobytes(), "nv12", "reshape"),
        (CAT, "nv21", "color must"),
    ],
    ids=range(7),
)
def test_a_frame_in_another_form_than_stated_is_refused(captioner, frame, color, message):
    with pytest.raises(EdgecapError, match=message):
        captioner.caption(frame, color=color)
    with pytest.raises(EdgecapError, match=message), captioner.stream(color=color) as live:
        live.push(frame)


def test_only_frames_that_are_looked_at_are_decoded_and_a_broken_one_is_dropped(
    captioner, monkeypatch, caplog
):
    read, calls = frames.read_photo, []
    monkeypatch.setattr(frames, "read_photo", lambda *a: calls.append(1) or read(*a))
    (event,) = captioner.timeline([JPEG] * 60, fps=30)
    assert (len(calls), event.end) == (8, pytest.approx(2))
    with captioner.stream() as live:
        live.push(JPEG[:20])
    assert (live.status.state, live.status.dropped) == ("stopped", 1) and "dropped" in caplog.text


def test_a_timeline_of_frames_keeps_their_clock_and_lets_the_buffer_be_reused(captioner):
    def camera(buffer):
        for number in range(40):
            buffer[:] = CAT if number < 20 else 0
            yield buffer, 1_700_000_000 + number / 10

    cat, dark = captioner.timeline(camera(CAT.copy()))
    assert (cat.start, dark.start, dark.blank) == (1_700_000_000, 1_700_000_002, "dark")
    assert cv2.absdiff(cat.picture, CAT).mean() < 6


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "no frames"),
        ([(CAT, 1), (CAT, 0)], "order"),
        ([(0, CAT)], "before its time"),
        (CAT, "one"),
    ],
)
def test_a_timeline_of_the_wrong_things_says_so(captioner, source, message):
    with pytest.raises(EdgecapError, match=message):
        list(captioner.timeline(source))


def test_a_box_is_described_alone_and_its_objects_are_placed_in_the_whole(captioner, tmp_path):
    view = cv2.resize(data.rocket()[..., ::-1], (1600, 900))
    view[450:650, 200:400] = cv2.resize(data.astronaut()[..., ::-1], (200, 200))
    view[450:650, 400:660] = cv2.resize(CAT, (260, 200))
    Image.fromarray(view[..., ::-1]).save(photo := tmp_path / "view.jpg")
    for source in view, photo, Image.open(BytesIO(photo.read_bytes())):
        person = captioner.caption(source, box=(0.125, 0.5, 0.25, 0.722))
        assert person.labels == {"person"}
        assert person.objects[0].box == pytest.approx((0.125, 0.5, 0.24, 0.72), abs=0.04)
        assert captioner.caption(source, box=(0.25, 0.5, 0.41, 0.722)).labels & {"cat", "animal"}
    overhanging, within = (captioner.caption(CAT, box=(x, 0.1, 1 - x, 0.9)) for x in (-0.03, 0))
    assert overhanging == within
    with pytest.raises(EdgecapError, match="fractions"):
        captioner.caption(view, box=(200, 450, 400, 650))


def test_waiting_has_a_timeout(captioner):
    with captioner.stream() as live:
        assert live.wait(0.01) is None
        live.push(CAT)
        assert live.wait(float("inf")) == live.latest
    with pytest.raises(EdgecapError, match="ended"):
        live.wait(60)


@pytest.mark.parametrize("option", [{"on_caption": "print"}, {"camera": 0}])
def test_a_stream_refuses_options_that_would_fail_later(captioner, option):
    with pytest.raises(EdgecapError, match="must be a"):
        captioner.stream(**option)


def test_an_event_loop_can_iterate_and_runs_coroutine_callbacks(captioner):
    threads = []

    async def hear(caption):
        await asyncio.sleep(0.01)
        threads.append(threading.current_thread())

    async def app():
        async with captioner.stream(on_caption=hear) as live:
            with pytest.raises(asyncio.TimeoutError):  # and the cancelled wait takes no caption
                await asyncio.wait_for(anext(live), 0.01)
            live.push(CAT, 0)
            first = await anext(live)
            live.push(0 * CAT, 1)
        return [first, *[caption async for caption in live]]

    assert [caption.blank for caption in asyncio.run(app())] == [None, "dark"]
    assert threads == [threading.current_thread()] * 2
    with captioner.stream(on_caption=hear) as live:  # without a loop, it gets one
        live.push(CAT)
    assert len(threads) == 3


def test_old_unread_captions_give_up_their_pictures(captioner, monkeypatch):
    monkeypatch.setattr(outbox, "PICTURE_BYTES", 0)
    with captioner.stream() as live:
        live.push(CAT, 0)
        while not live.status.examined:
            threading.Event().wait(0.001)
        live.push(0 * CAT, 1)
    assert [caption.picture is None for caption in live] == [True, False]
