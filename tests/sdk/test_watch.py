import gc
import json
import logging
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import av
import cv2
import numpy as np
import pytest
from skimage import data

from edgecap import EdgecapError
from edgecap.runtime.live import timeouts
from edgecap.runtime.media.urls import redact

ROOT = Path(__file__).parents[2]
RTSP = runpy.run_path(str(ROOT / "benchmarks" / "rtsp.py"))
PASSWORD = RTSP["PASSWORD"]
CAT = data.chelsea()[:, :450]


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Two seconds of a cat, as a camera would encode them."""
    path = tmp_path_factory.mktemp("watch") / "cat.mp4"
    with av.open(path, "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", 10, {"tune": "zerolatency", "g": "5"})
        stream.codec_context.height, stream.codec_context.width = CAT.shape[:2]
        for _ in range(20):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(CAT, "rgb24")))
        container.mux(stream.encode())
    return path


@pytest.fixture
def camera(video, tmp_path):
    if not shutil.which("mediamtx"):
        pytest.skip("mediamtx is not installed")
    with RTSP["RtspCamera"](video, tmp_path) as camera:
        yield camera


@contextmanager
def serving(respond):
    handler = type("Handler", (BaseHTTPRequestHandler,), {"do_GET": respond})
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/video"
        server.shutdown()


@contextmanager
def running(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A test run in the background would pass on its deafness to Ctrl-C.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, text=True, preexec_fn=listen, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_file_plays_at_its_own_pace_and_ends(captioner, video, of_the_cat):
    began = time.monotonic()
    watch = captioner.watch(video)
    (caption,) = watch
    assert time.monotonic() - began > 1.5  # no machine, however slow, makes this fail
    assert of_the_cat(caption.text)
    assert (caption.start, watch.status.state, watch.status.embedded) == (0, "stopped", 1)
    preview = watch.picture(width=150)
    assert preview.shape == (100, 150, 3)
    assert preview.mean((0, 1)) == pytest.approx(CAT.mean((0, 1))[::-1], abs=4)


@pytest.mark.parametrize("turn", [{"degrees": 90}, {"degrees": 0, "hflip": True}])
def test_a_preview_is_turned_and_mirrored_as_a_player_would(captioner, tmp_path, turn):
    path = tmp_path / "turned.mp4"
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 10, {"preset": "ultrafast"})
        stream.codec_context.height, stream.codec_context.width = CAT.shape[:2]
        stream.set_display_rotation(**turn)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(CAT, "rgb24")) + stream.encode())
    list(watch := captioner.watch(path))
    preview, shown = watch.picture(150), (np.fliplr if "hflip" in turn else np.rot90)(CAT)
    expected = cv2.resize(shown[..., ::-1], (150, 150 * len(shown) // shown.shape[1]))
    assert cv2.absdiff(preview, expected).mean() < 8


def test_a_watch_with_a_callback_lasts_without_a_reference(captioner, video):
    heard, before = [], set(threading.enumerate())
    captioner.watch(video, on_caption=heard.append)
    gc.collect()
    wait_until(lambda: set(threading.enumerate()) <= before)
    assert len(heard) == 1


def test_captions_resume_after_a_kill_and_after_a_stall(
    captioner, camera, caplog, monkeypatch, of_the_cat
):
    caplog.set_level(logging.INFO, "edgecap")
    monkeypatch.setattr(timeouts, "READ", 1.5)
    states = []
    with captioner.watch(camera.url, camera="door", wait=True, on_state=states.append) as watch:
        first = next(watch)
        camera.kill()
        wait_until(lambda: "refused" in (watch.status.error or ""))
        camera.start()
        second = next(watch)
        camera.server.send_signal(signal.SIGSTOP)
        wait_until(lambda: watch.status.state == "reconnecting")
        camera.server.send_signal(signal.SIGCONT)
        third = next(watch)
    assert of_the_cat(first.text)
    assert first.text == second.text == third.text
    assert first.start < second.start < third.start
    assert states[:5] == ["live", "reconnecting", "live", "reconnecting", "live"]
    assert watch.status.reconnections >= 2
    assert "door: connected" in caplog.messages
    assert PASSWORD not in caplog.text + watch.name


def test_a_wrong_password_is_neither_retried_nor_repeated(captioner, camera):
    wrong = PASSWORD + "x"
    watch = captioner.watch(camera.url.replace(PASSWORD, wrong), wait=True)
    with pytest.raises(EdgecapError, match="password was refused") as caught:
        next(watch)
    assert (caught.value.__cause__, caught.value.__context__) == (None, None)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value)) + repr(watch.status)


def test_a_camera_that_never_answers_times_out(captioner, monkeypatch):
    monkeypatch.setattr(timeouts, "OPEN", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"rtsp://127.0.0.1:{silent.getsockname()[1]}/cam"
        with pytest.raises(EdgecapError, match="nothing arrived"):
            next(captioner.watch(url))


def test_attempts_back_off_and_another_thread_can_end_them(captioner):
    attempts = []

    def respond(request):
        attempts.append(time.monotonic())
        request.send_error(503)

    with serving(respond) as url:
        watch = captioner.watch(url, wait=True)
        wait_until(lambda: len(attempts) >= 3)
        assert watch.status.state == "connecting"
        threading.Timer(0.05, watch.close).start()
        assert list(watch) == []
    assert attempts[2] - attempts[1] >= 0.5


def test_an_mjpeg_camera_over_http(captioner, of_the_cat):
    jpeg = cv2.imencode(".jpg", CAT[..., ::-1])[1].tobytes()
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"

    def respond(request):
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        with suppress(OSError):
            while request.wfile.write(part % (len(jpeg), jpeg)):
                time.sleep(0.05)

    with serving(respond) as url, captioner.watch(url) as watch:
        assert of_the_cat(next(watch).text)


def test_a_recording_over_http_ends(captioner, video, of_the_cat):
    def respond(request):
        request.send_response(200)
        request.send_header("Content-Length", video.stat().st_size)
        request.end_headers()
        request.wfile.write(video.read_bytes())

    with serving(respond) as url:
        (caption,) = watch = captioner.watch(url)
    assert of_the_cat(caption.text)
    assert watch.status.frames == 20


def test_a_recording_that_breaks_off_is_not_played_again(captioner, video):
    def respond(request):
        request.send_response(200)
        request.send_header("Content-Length", video.stat().st_size)
        request.end_headers()
        request.wfile.write(video.read_bytes()[: video.stat().st_size // 2])

    with serving(respond) as url, pytest.raises(EdgecapError, match="broke off"):
        list(captioner.watch(url))


@pytest.mark.parametrize(
    ("source", "message"),
    [("me:secret@door/live", r"^\*\*\*@door/live: no such file"), (CAT, "stream")],
)
def test_what_is_no_source_is_refused_at_once(captioner, source, message):
    with pytest.raises(EdgecapError, match=message):
        captioner.watch(source)


def test_a_broken_file_is_not_waited_for(captioner, tmp_path):
    (tmp_path / "empty.mp4").touch()
    with pytest.raises(EdgecapError, match="the file is empty"):
        next(captioner.watch(tmp_path / "empty.mp4", wait=True))


@pytest.mark.parametrize(("stop", "stalled"), [(signal.SIGINT, True), (signal.SIGTERM, False)])
def test_a_signal_stops_the_command_cleanly(camera, stop, stalled, of_the_cat):
    with running("-m", "edgecap", "watch", camera.url, "--wait", "--format", "json") as process:
        line = process.stdout.readline()
        if stalled:
            camera.server.send_signal(signal.SIGSTOP)
        process.send_signal(stop)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 0
    assert of_the_cat(json.loads(line)["text"])
    assert "dropped" in errors.splitlines()[-1]
    assert PASSWORD not in line + errors


def test_a_second_source_is_refused_without_quoting_it(edgecap, video):
    result = edgecap("watch", video, f"rtsp://me:{PASSWORD}@door/live")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert PASSWORD not in result.stderr


def test_the_example_for_many_cameras(camera, video):
    with running(ROOT / "examples" / "many_cameras.py", camera.url, video) as process:
        lines = sorted(process.stdout.readline() for _ in range(2))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert [line.split(": ")[0] for line in lines] == [f"1 {redact(camera.url)}", f"2 {video}"]


def test_the_opencv_example_draws_its_caption(video, tmp_path, capsys, of_the_cat):
    runpy.run_path(str(ROOT / "examples" / "opencv_loop.py"))["main"](
        str(video), str(tmp_path / "out.mp4")
    )
    assert of_the_cat(capsys.readouterr().out)
    with av.open(tmp_path / "out.mp4") as container:
        first, *_, last = (frame.to_ndarray(format="gray") for frame in container.decode(video=0))
    assert cv2.absdiff(first, last)[-30:].max() > 80


def test_the_picamera2_example_runs_on_a_stand_in(monkeypatch, capsys, of_the_cat):
    module = mock.MagicMock()
    camera = module.Picamera2.return_value.__enter__.return_value
    camera.sensor_resolution = 3280, 2464
    camera.capture_array.side_effect = [CAT[..., ::-1], KeyboardInterrupt]
    monkeypatch.setitem(sys.modules, "picamera2", module)
    runpy.run_path(str(ROOT / "examples" / "pi_camera.py"))
    assert camera.create_video_configuration.call_args.kwargs["raw"] == {"size": (1640, 1232)}
    assert of_the_cat(capsys.readouterr().out)
