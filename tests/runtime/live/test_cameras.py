"""Local cameras are stood in for, as the test machine has none."""

import os
import sys
from concurrent.futures import Future
from unittest import mock

import av
import cv2
import psutil
import pytest
from skimage import data

from edgecap import EdgecapError
from edgecap.builtin import DEMO_CLIP
from edgecap.runtime.live import cameras, pacing, timeouts
from edgecap.runtime.media.stillness import Attention


def play(monkeypatch, decoding_seconds):
    """Receive the demo clip live by a made-up clock; return the lags, times shown and drops."""
    now, lags, stale = 0.0, [], 0
    monkeypatch.setattr(pacing, "monotonic", lambda: now)

    def arriving(container):
        nonlocal now
        for packet in filter(lambda packet: packet.size, container.demux(video=0)):
            arrival = float(packet.dts * packet.time_base)
            lags.append(now - arrival)
            now = max(now, arrival)
            yield packet

    shown = []
    with av.open(DEMO_CLIP) as container:  # 15 frames and a keyframe a second
        video = container.streams.video[0]
        for shot in pacing.Decoding()(arriving(container), video.codec_context, False):
            if shot.picture is None:
                stale += 1
            else:
                shown.append(float(shot.picture.pts * video.time_base))
                now += decoding_seconds(len(shown))
    return lags, shown, stale


def test_a_hiccup_costs_no_frames(monkeypatch):
    lags, shown, stale = play(monkeypatch, lambda number: 3 if number == 20 else 0.002)
    assert (len(shown) > 130, stale) == (True, 0)
    assert lags[-1] <= 0


def test_a_slow_decoder_leaps_to_a_new_keyframe(monkeypatch):
    lags, shown, stale = play(monkeypatch, lambda number: 2 / 15)
    assert max(lags) < 1.5  # decoding all 9 s would end 9 s late
    assert stale > 0
    assert len({int(time) for time in shown}) >= 3  # it keeps coming back


def test_an_unplugged_usb_camera_is_released_and_reopened(captioner, monkeypatch):
    unplugged, replugged = mock.Mock(), mock.Mock()
    unplugged.read.side_effect = [(True, data.coffee()), (False, None)]
    replugged.read.side_effect = [(True, data.camera())] * 3 + [(False, None)]
    absent = mock.Mock(**{"isOpened.return_value": False})
    opener = mock.Mock(side_effect=[unplugged, absent, replugged, *[absent] * 99])
    monkeypatch.setattr(cv2, "VideoCapture", opener)
    with captioner.watch(0) as watch:
        while next(watch) and not watch.status.reconnections:
            pass
        assert watch.picture(64).shape == (64, 64, 3)
    assert opener.call_args_list[0].args[0] == 0
    unplugged.release.assert_called_once()


def modes(*rows):
    return [{"size": size, "crop_limits": crop} for size, crop in rows]


MODULE_2 = modes(
    ((640, 480), (1000, 752, 1280, 960)),
    ((1640, 1232), (0, 0, 3280, 2464)),
    ((1920, 1080), (680, 692, 1920, 1080)),
    ((3280, 2464), (0, 0, 3280, 2464)),
)
MODULE_3 = modes(
    ((1536, 864), (768, 432, 3072, 1728)),
    ((2304, 1296), (0, 0, 4608, 2592)),
    ((4608, 2592), (0, 0, 4608, 2592)),
)


@pytest.fixture
def pi_camera(monkeypatch):
    """Camera 1 of a stand-in that, like picamera2, makes its pipe before it looks for a camera."""
    camera = mock.Mock()

    class Picamera2:
        def __init__(self, number):
            read, self.notifyme_w = os.pipe()
            self.notifymeread, self.is_open = os.fdopen(read, "rb"), number == 1
            if not self.is_open:
                raise IndexError(number)

        def __getattr__(self, name):
            return getattr(camera, name)

    monkeypatch.setitem(sys.modules, "picamera2", mock.Mock(Picamera2=Picamera2))
    return camera


@pytest.mark.parametrize(
    ("sensor_modes", "size", "more"),
    [
        (MODULE_2, (640, 480), {"raw": {"size": (1640, 1232)}}),
        (MODULE_3, (640, 360), {"raw": {"size": (2304, 1296)}}),
        ([{"format": "MJPEG"}], (640, 480), {}),
    ],
)
def test_picamera2_gives_its_whole_view_as_bgr_and_is_closed_when_it_hangs(
    pi_camera, monkeypatch, sensor_modes, size, more
):
    picture = Future()
    picture.set_result(data.chelsea()[..., ::-1].copy())
    pi_camera.sensor_modes = sensor_modes
    pi_camera.capture_array.side_effect = [
        mock.Mock(get_result=job.result) for job in (picture, Future())
    ]
    monkeypatch.setattr(timeouts, "DEVICE", 0.01)
    shots = cameras.find_camera("picamera2:1", None)[1](Attention())
    assert next(shots).picture is picture.result()
    with pytest.raises(EdgecapError, match="no picture from the camera"):
        next(shots)
    main = {"format": "RGB888", "size": size}
    pi_camera.create_video_configuration.assert_called_once_with(main=main, **more)
    pi_camera.close.assert_called_once()


def test_an_absent_pi_camera_costs_no_descriptors(pi_camera):
    before = psutil.Process().num_fds()
    for _ in range(20):
        with pytest.raises(EdgecapError, match="no picture from the camera"):
            next(cameras.find_camera("picamera2", None)[1](Attention()))
    assert psutil.Process().num_fds() <= before


@pytest.mark.parametrize(
    ("source", "missing", "remedy"),
    [
        ("picamera2", "picamera2", "--system-site-packages"),
        (0, "cv2", r"\[camera\]"),
        ("videotestsrc ! appsink", "nothing", "lacks GStreamer"),
    ],
)
def test_a_missing_library_is_not_waited_for(captioner, monkeypatch, source, missing, remedy):
    monkeypatch.setattr(cv2, "getBuildInformation", lambda: "GStreamer: NO")
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(EdgecapError, match=remedy):
        next(captioner.watch(source, wait=True))
