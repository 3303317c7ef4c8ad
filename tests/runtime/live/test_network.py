"""One connection at a time, read as fast as it comes."""

import io
import itertools
import logging
import ssl
import subprocess
import time
from contextlib import closing
from functools import partial

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgecap import EdgecapError
from edgecap.runtime.live import decoder, network, pacing, playing, timeouts
from edgecap.runtime.live.mjpeg import split_pictures
from edgecap.runtime.live.shots import SetupError

pytestmark = pytest.mark.filterwarnings("error:.*option")

FRAGMENTS = {"movflags": "frag_keyframe+empty_moov", "piped": True}


@pytest.fixture
def play(rig, monkeypatch):
    """Return the scenes of a URL's pictures, and the error that ended them or None."""
    monkeypatch.setattr(pacing, "_BACKLOG", 1e9)  # a busy machine must not skip any
    monkeypatch.setattr(network, "_POLL", 0.01)

    def play(url, count=None):
        scenes = []
        with closing(network.read_url(url, pacing.Decoding())) as shots:
            try:
                for shot in itertools.islice(filter(lambda shot: shot.picture, shots), count):
                    scenes.append(rig.scene_of(shot))
            except EdgecapError as error:
                return scenes, error
        return scenes, None

    return play


def lost(error):
    return isinstance(error, EdgecapError) and not isinstance(error, SetupError)


def photo(pixels, kind="JPEG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, quality=90, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("flv", {"piped": True}),
        ("mp4", FRAGMENTS),
        ("mp4", {**FRAGMENTS, "frames": 5}),
        ("mp4", {"movflags": "frag_keyframe", "piped": True}),
        ("matroska", {"piped": True}),
        ("mpegts", {}),
        ("h264", {}),
    ],
)
def test_the_end_of_a_live_stream_is_a_loss(rig, play, form, options):
    scenes, error = play(rig.serve("http", rig.http(rig.encode("h264", form, **options))))
    assert (scenes, lost(error)) == ([0] * options.get("frames", 20), True)


@pytest.mark.parametrize(
    ("form", "options", "sized"),
    [
        ("flv", {}, False),
        ("matroska", {}, False),
        ("flv", {"piped": True}, True),
        ("mp4", FRAGMENTS, True),
        ("mpegts", {}, True),
    ],
)
def test_a_recording_ends(rig, play, form, options, sized):
    handle = rig.http(rig.encode("h264", form, **options), sized=sized)
    assert play(rig.serve("http", handle)) == ([0] * 20, None)


@pytest.mark.parametrize(("end", "live"), [("", 1), ("0", 1), ("0.5", 1), ("3600", 1), ("2", 0)])
def test_rtsp_is_a_recording_only_if_it_ends_where_it_said(rig, play, end, live):
    handle = rig.rtsp("h264", rig.rtp_payloads("h264"), attributes=f"a=range:npt=0-{end}\r\n")
    scenes, error = play(rig.serve("rtsp", handle))
    assert (set(scenes), lost(error)) == ({0}, live)


def test_a_camera_may_be_slow_to_start_and_between_pictures(rig, play):
    def pause(step):
        time.sleep(5.5 if step in ("DESCRIBE", 12) else 0)

    scenes, _ = play(rig.serve("rtsp", rig.rtsp("h264", rig.rtp_payloads("h264"), pause=pause)))
    assert scenes == [0] * 20


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_key_frame_is_awaited_for_a_minute(rig, play, monkeypatch, codec):
    monkeypatch.setattr(decoder, "monotonic", partial(next, itertools.count(0, 5)))
    scenes, _ = play(rig.serve("rtsp", rig.rtsp(codec, rig.rtp_payloads(codec)[1:])))
    assert scenes == [0] * 15


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_no_lost_rtp_packet_gives_a_corrupt_picture(rig, play, codec):
    frames = rig.rtp_payloads(codec)
    pieces = len(frames[10])
    losses = [{(10, piece)} for piece in (0, 1, 2, 3, 4, pieces // 2, pieces - 1)]
    for lose in [*losses, {(0, 6)}, {(11, 0)}, {(10, piece) for piece in range(pieces)}]:
        scenes, _ = play(rig.serve("rtsp", rig.rtsp(codec, frames, lose)))
        assert set(scenes) == {0} and len(scenes) >= 10, lose
    assert av.logging.get_level() is None
    assert logging.getLogger("libav").isEnabledFor(logging.ERROR)


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_no_gap_in_a_transport_stream_gives_a_corrupt_picture(rig, play, codec):
    whole = rig.encode(codec, "mpegts")
    for at in range(len(whole) // 188 // 3, len(whole) // 188 // 3 * 2, 11):
        scenes, _ = play(rig.serve("http", rig.http(whole[: 188 * at], whole[188 * (at + 3) :])))
        assert set(scenes) == {0}, at


@pytest.mark.parametrize("first, second", [("h264", "hevc"), ("hevc", "h264")])
def test_a_change_of_codec_gives_no_corrupt_picture_and_a_new_connection(
    rig, play, monkeypatch, first, second
):
    monkeypatch.setattr(decoder, "monotonic", partial(next, itertools.count(0, 0.1)))
    joined = rig.encode(first, "mpegts"), *[rig.encode(second, "mpegts", scene=1)] * 9
    frames = rig.rtp_payloads(first) + rig.rtp_payloads(second) * 9
    for url in rig.serve("rtsp", rig.rtsp(first, frames)), rig.serve("http", rig.http(*joined)):
        scenes, error = play(url)
        assert (set(scenes), lost(error)) == ({0}, True)
    assert "no picture can be decoded" in str(error)  # before the stream's own end


@pytest.mark.parametrize("form", ["mpegts", "flv"])
def test_video_that_stops_is_lost_though_sound_goes_on(rig, play, monkeypatch, form):
    monkeypatch.setattr(playing, "monotonic", partial(next, itertools.count(time.monotonic())))
    stream = rig.encode("h264", form, sound=30, piped=True)
    scenes, error = play(rig.serve("http", rig.http(stream)))
    assert (set(scenes), lost(error)) == ({0}, True)
    assert "the video stopped" in str(error)


@pytest.mark.parametrize("start", ["mpegts", "mjpeg"])
def test_endless_bytes_without_video_are_a_loss(rig, play, monkeypatch, start):
    monkeypatch.setattr(timeouts, "READ", 1)
    first = rig.encode("h264", "mpegts") if start == "mpegts" else photo(rig.scenes[0]) * 2

    def handle(connection):
        rig.http(first)(connection)
        while True:
            connection.sendall(b"\x47\x1f\xff\x10".ljust(188, b"\xff") * 50)  # padding
            time.sleep(0.02)

    assert lost(play(rig.serve("http", handle))[1])


@pytest.mark.parametrize(
    "part",
    [
        b"--edge\r\nContent-Type: image/jpeg\r\nContent-Length: SIZE\r\n\r\n%b\r\n",
        b"Content-Type: image/jpeg\r\nContent-Length: SIZE\r\n\r\n%b\r\n--edge\r\n",
        b"--edge\r\nContent-Length: 0\r\n\r\n\r\n--edge\r\nContent-Length: 7\r\n\r\n%b",
        b"\r\nedge\ncontent-type:image/jpg\n\n%b\0\0\0\n",
        b"--edge\r\nContent-Type: text/plain\r\n\r\nmotion\r\n--edge\r\n\r\n%b\r\n",
        b"%b",
    ],
)
def test_mjpeg_is_read_however_it_is_framed(rig, play, part):
    jpegs = [photo(rig.scenes[scene]) for scene in (0, 1, 0)]
    parts = [part.replace(b"SIZE", b"%d" % len(jpeg)) % jpeg for jpeg in jpegs]
    scenes, error = play(rig.serve("http", rig.http(*parts)))
    assert (scenes, lost(error)) == ([0, 1, 0], True)


def test_mjpeg_passes_over_thumbnails_and_pictures_that_are_cut_short(rig, play):
    first, second = (photo(scene, comment=photo(scene[:9, :9])) for scene in rig.scenes)
    jpegs = first, second[: len(second) // 2], first[:-2], second[:200], first, second
    scenes, _ = play(rig.serve("http", rig.http(*(b"--edge\r\n\r\n%b\r\n" % j for j in jpegs))))
    assert scenes[:2] == [0, 0] and scenes[-1] == 1 and None not in scenes


@given(st.integers(1, 700), st.sampled_from(["JPEG", "PNG"]), st.booleans())
def test_pictures_are_found_wherever_the_network_divides_them(size, kind, progressive):
    pixels = np.random.default_rng(size).integers(0, 256, (16, 16, 3), np.uint8)
    picture = photo(pixels, kind, progressive=progressive, comment=b"\xff\xd9")
    stream = b"--edge\r\n\r\n%b\r\n" % picture * 3
    chunks = (stream[at : at + size] for at in range(0, len(stream), size))
    assert list(split_pictures(chunks)) == [picture] * 3


@pytest.mark.parametrize(
    ("kind", "sized"), [("JPEG", True), ("JPEG", False), ("PNG", False), ("WEBP", True)]
)
def test_a_snapshot_is_polled_through_a_few_failures(rig, play, monkeypatch, kind, sized):
    monkeypatch.setattr(timeouts, "RECOVERY", 60)
    first, second = (photo(scene, kind) for scene in rig.scenes)
    replies = iter([first, b"", second[: len(second) // 2], b"busy", second, first])
    url = rig.serve("http", lambda client: rig.http(next(replies), sized=sized)(client))
    assert play(f"{url}%d.jpg", 3) == ([0, 1, 0], None)


def test_a_snapshot_that_stays_away_is_a_loss(rig, play, monkeypatch):
    monkeypatch.setattr(timeouts, "RECOVERY", 0.1)
    replies = iter([photo(rig.scenes[0])])
    page = b"<html>log in</html>"
    scenes, error = play(rig.serve("http", lambda client: rig.http(next(replies, page))(client)))
    assert (scenes, lost(error)) == ([0], True)
    assert "web page" in str(error)


@pytest.fixture
def certify(tmp_path, monkeypatch):
    """Return a server's TLS context, and its self-signed certificate's file."""
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)

    def certify(name, *options):
        key, certificate = tmp_path / f"{name}.key", tmp_path / f"{name}.pem"
        command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj"
        files = "-keyout", key, "-out", certificate
        subprocess.run([*command.split(), f"/CN={name}", *files, *options], check=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        return context, str(certificate)

    return certify


LOOPBACK = "-addext", "subjectAltName=IP:127.0.0.1"


def secure_camera(rig, kind, context):
    if kind == "rtsps":
        return rig.serve("rtsps", rig.rtsp("h264", rig.rtp_payloads("h264")), context)
    url = rig.serve("https", rig.http(rig.encode("h264", "mpegts"), sized=kind != "https"), context)
    if kind == "hls":
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{url}.ts\n#EXT-X-ENDLIST\n"
        return rig.serve("https", rig.http(playlist.encode(), sized=True), context) + ".m3u8"
    if kind == "redirect":
        reply = f"HTTP/1.1 302 Found\r\nLocation: {url}\r\nContent-Length: 0\r\n\r\n".encode()
        return rig.serve("http", lambda client: rig.request(client) and client.sendall(reply))
    return url


@pytest.mark.parametrize("names", [LOOPBACK, ()])
@pytest.mark.parametrize("kind", ["rtsps", "https", "hls"])
def test_a_self_signed_camera_is_named_as_such_and_can_be_trusted(
    rig, play, certify, monkeypatch, kind, names
):
    context, certificate = certify("camera", *names)
    url = secure_camera(rig, kind, context)
    monkeypatch.setenv("SSL_CERT_FILE", certify("other", *LOOPBACK)[1])
    scenes, error = play(url)
    assert not scenes and "signed" in str(error) and "SSL_CERT_FILE" in str(error)
    monkeypatch.setenv("SSL_CERT_FILE", certificate)
    assert play(url, 3) == ([0] * 3, None)


@pytest.mark.parametrize("kind", ["rtsps", "https", "hls", "redirect"])
def test_the_systems_authorities_count_but_only_for_the_right_host(
    rig, play, certify, monkeypatch, tmp_path, kind
):
    authority = certify("authority")[1]
    monkeypatch.setattr("edgecap.runtime.live.certificates._DEBIAN_AUTHORITIES", authority)
    monkeypatch.setenv("SSL_CERT_FILE", certify("other")[1])
    signed = "-CA", authority, "-CAkey", tmp_path / "authority.key"
    right, wrong = certify("right", *signed, *LOOPBACK)[0], certify("wrong", *signed)[0]
    assert play(secure_camera(rig, kind, right), 3) == ([0] * 3, None)
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    # An http:// address promises no secrecy, and FFmpeg 8 checks nothing that it leads to.
    scenes, error = play(secure_camera(rig, kind.replace("redirect", "https"), wrong))
    assert not scenes and lost(error)


def test_a_certificate_from_its_makers_authority_can_be_trusted_alone(
    rig, play, certify, monkeypatch, tmp_path
):
    signed = "-CA", certify("maker")[1], "-CAkey", tmp_path / "maker.key"
    context, certificate = certify("camera", *signed, "-addext", "basicConstraints=CA:FALSE")
    monkeypatch.setenv("SSL_CERT_FILE", certificate)
    assert play(secure_camera(rig, "rtsps", context), 3) == ([0] * 3, None)
