"""Still cameras, the board's decoder and a camera's large stream."""

import io
import threading
import time

import av
import numpy as np
import pytest

from edgecap import EdgecapError
from edgecap.runtime.live import hardware, pacing
from edgecap.runtime.live.decoder import Decoder
from edgecap.runtime.live.detail import DetailStream

VISIT = 20.5, 21.5


@pytest.mark.parametrize("by_clock", [False, True])
def test_a_still_camera_is_skipped_and_a_visit_keeps_its_true_times(room, monkeypatch, by_clock):
    now, watcher, shots = 0.0, room.watcher, []
    monkeypatch.setattr(pacing, "monotonic", lambda: now)

    def arriving(container):
        nonlocal now
        for packet in filter(lambda packet: packet.size, container.demux()):
            now = max(now, float(packet.pts * packet.time_base))
            yield packet

    with av.open(io.BytesIO(room.record("constant quality", VISIT))) as container:
        context = container.streams.video[0].codec_context
        for shot in pacing.Decoding(watcher.attention)(arriving(container), context, by_clock):
            shots.append(shot)
            if shot.picture:
                taken = shot.time if by_clock else now - shot.age
                assert taken == pytest.approx(shot.picture.pts / 1000, abs=0.01)
                watcher.look(shot.picture, taken)
                now += 0.05  # so that packets queue up behind a burst
    assert sum(shot.picture is not None for shot in shots) < 0.6 * room.fps * room.seconds
    assert all(shot.picture or shot.skipped for shot in shots)
    assert any(shot.recalled for shot in shots)
    assert watcher.visited == pytest.approx(np.arange(*VISIT, 0.1), abs=0.01)


@pytest.fixture
def vp9(rig):
    """Return a decoder with some `hardware`, and packets. FFmpeg has two decoders for VP9."""
    file = io.BytesIO()
    with av.open(file, "w", "webm") as container:
        video = container.add_stream("libvpx-vp9", 10, {"g": "5", "deadline": "realtime"})
        video.codec_context.height, video.codec_context.width = rig.scenes[0].shape[:2]
        for _ in range(10):
            container.mux(video.encode(av.VideoFrame.from_ndarray(rig.scenes[0], "rgb24")))
        container.mux(video.encode())
    with av.open(io.BytesIO(file.getvalue())) as container:
        packets = [packet for packet in container.demux() if packet.size]
        yield lambda *names: Decoder(container.streams.video[0].codec_context, names), packets


def test_the_first_decoder_that_works_is_used(vp9, rig):
    start, packets = vp9
    decoder = start("absent", "h264", "vp9_v4l2m2m", "drm", "libvpx-vp9")
    shots = [pacing.Shot(frame) for packet in packets for frame in decoder.decode(packet)]
    assert decoder.name == "libvpx-vp9"
    assert [rig.scene_of(shot) for shot in shots] == [0] * 10


def test_a_decoder_that_draws_wrongly_is_not_used(vp9, monkeypatch, caplog):
    start, packets = vp9
    green = av.VideoFrame.from_ndarray(np.zeros((288, 256), np.uint8), "yuv420p")
    monkeypatch.setattr(hardware.Hardware, "_copy", lambda *_: green)
    decoder = start("libvpx-vp9")
    assert decoder.decode(packets[0]) != [green]
    assert (decoder.name, "decodes wrongly" in caplog.text) == ("vp9", True)


def test_software_takes_over_at_the_next_key_frame_from_a_decoder_that_fails(vp9, monkeypatch):
    start, packets = vp9
    decoder = start("libvpx-vp9")
    decoder.decode(packets[0])
    monkeypatch.setattr(hardware, "_MOST_OWED", -1)
    assert [bool(decoder.decode(packet)) for packet in packets[1:]] == [False] * 4 + [True] * 5
    assert decoder.name == "vp9"


def test_the_large_stream_gives_the_picture_of_a_past_moment(rig):
    first, second = (rig.encode("h264", "h264", scene) for scene in (0, 1))
    go_on, stopping = threading.Event(), threading.Event()
    detail = DetailStream(rig.serve("http", rig.http(first * 3, go_on.wait, second, stopping.wait)))

    def wait_for(scene):
        deadline = time.monotonic() + 30
        while (moment := time.monotonic()) < deadline:
            if (frame := detail.at(moment)) and rig.scene_of(pacing.Shot(frame)) == scene:
                return moment
            time.sleep(0.01)
        pytest.fail("it never came")

    assert detail.at(time.monotonic()) is None
    thread = detail.start(stopping)
    try:
        earlier = wait_for(0)
        go_on.set()
        later = wait_for(1)
        assert rig.scene_of(pacing.Shot(detail.at(earlier))) == 0
        assert detail.at(later + 60) is None
    finally:
        go_on.set()
        stopping.set()
    thread.join(30)
    assert not thread.is_alive()


def test_the_large_stream_must_be_a_url():
    with pytest.raises(EdgecapError, match="URL of the camera's large stream"):
        DetailStream("porch.mp4")
