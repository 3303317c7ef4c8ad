"""Files as cameras, phones and editors write them. Every frame shows its own number as bars."""

import gc
import io
import os
import shlex
import shutil
import socket
import struct
import subprocess
import warnings
import weakref
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgecap.errors import EdgecapError, EmptyFileError
from edgecap.runtime.media import decoding, frame_selection, packets, steady_frames
from edgecap.runtime.media.containers import Upload
from edgecap.runtime.media.frame_selection import choose_cheaply, stop_early
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.media.video import FrameReader, sample_clip
from edgecap.runtime.timing import StageTimer

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")

FPS, FRAMES, SIZE = 20, 120, 64
SECONDS = FRAMES / FPS
SWATCHES = np.array([(190, 60, 50), (60, 160, 80), (50, 70, 180), (128, 128, 128)], np.uint8)
YUV = "-pix_fmt yuv420p"
H264 = f"{YUV} -c:v libx264 -preset veryfast -sc_threshold 0 -x264-params b-adapt=0"
SHORT = f"{H264} -g 15"
HEVC = "-c:v libx265 -preset ultrafast -x265-params log-level=none:keyint=25:pools=none"
VP9 = f"{YUV} -c:v libvpx-vp9 -deadline realtime -cpu-used 8 -g 40"
HDR = (
    "-vf zscale=tin=709:pin=709:min=gbr:rin=pc:p=2020:m=2020_ncl:r=tv:npl=203:t={0},"
    f"format=yuv420p10le {HEVC}:crf=8 -colorspace bt2020nc -color_primaries bt2020 -color_trc {{0}}"
)
SOUND = "-f lavfi -i sine=d=12:r=8000 -map 1 -map 0"
RECIPES = {
    "plain.mp4": f"{SHORT} -movflags faststart",
    "index_last.mp4": SHORT,
    "plain.mkv": SHORT,
    "plain.ts": SHORT,
    "plain.flv": SHORT,
    "one_key.mp4": f"{H264} -g 999",
    "open_groups.mp4": f"{H264}:open-gop=1 -g 18",
    "open_groups.ts": f"{H264}:open-gop=1 -g 18",
    "intra_refresh.mp4": f"{H264}:intra-refresh=1 -g 10",
    "fragments.mp4": f"{SHORT} -movflags frag_keyframe+empty_moov",
    "dash.mp4": f"{SHORT} -movflags dash+global_sidx+frag_keyframe",
    "hevc.mp4": f"{YUV} {HEVC}",
    "hlg.mov": HDR.format("arib-std-b67"),
    "pq.mkv": HDR.format("smpte2084"),
    "live.webm": f"{VP9} -live 1",
    "odd.webm": f"-vf scale=127:95 {VP9}",
    "bt709.mp4": f"-vf scale=out_color_matrix=bt709 -colorspace bt709 {SHORT}",
    "ycgco.mkv": f"-vf zscale=min=gbr:rin=pc:m=ycgco:r=tv -colorspace ycgco {SHORT}",
    "ycgco_full.mkv": f"-vf zscale=min=gbr:rin=pc:m=ycgco:r=pc -colorspace ycgco {SHORT}",
    "ictcp.mkv": HDR.format("smpte2084").replace("2020_ncl", "ictcp").replace("bt2020nc", "ictcp"),
    "full_range.mp4": f"-vf scale=out_range=pc -color_range pc {SHORT}",
    "anamorphic.mp4": f"-vf scale=64:96 {SHORT}",
    "webcam.avi": "-c:v mjpeg -q:v 3",
    "reordered.avi": SHORT,
    "divx.avi": "-c:v mpeg4 -bf 2 -q:v 3",
    "dvd.mpg": "-c:v mpeg2video -bf 2 -q:v 3 -strict -2",
    "camcorder.m2ts": SHORT,
    "windows.wmv": "-q:v 3",
    "animation.gif": "-vf split[a][b];[a]palettegen[p];[b][p]paletteuse",
    "late.ts": f"{SHORT} -output_ts_offset 7200",
    "wrapping.ts": f"{SHORT} -output_ts_offset 95440",
    "long_sound.mkv": f"{SOUND} {SHORT} -c:a flac",
    "long_sound.mp4": f"{SOUND} {SHORT}",
    "pi.h264": f"{SHORT} -bf 0",
    "reordered.h264": SHORT,
    "transport_inside.mp4": f"{SHORT} -f mpegts",
}


def picture(number):
    bars = np.array([235 if number >> bit & 1 else 16 for bit in range(8)], np.uint8)
    top = np.broadcast_to(bars.repeat(16)[:, None], (48, 128, 3))
    return np.vstack([top, np.broadcast_to(SWATCHES.repeat(32, axis=0), (48, 128, 3))])


def number(frame):
    return sum(1 << bit for bit in range(8) if frame.pixels[16, 8 * bit + 4].mean() > 128)


def assert_true_frames(frames, first=0):
    """Each frame is the one that its time says, upright and in its own colours, and in order."""
    assert [number(frame) for frame in frames] == [first + round(f.time * FPS) for f in frames]
    assert all(earlier.time < later.time for earlier, later in pairwise(frames))
    for frame in frames:
        assert np.abs(frame.pixels[48, 8::16].astype(int) - SWATCHES).max() <= 12


def sample(source, count=4, span=None, **options):
    return sample_clip(source, count, Resizer(SIZE), StageTimer(), span, **options)


def read(source, interval=0.5, **options):
    reader = FrameReader(source, interval, Resizer(SIZE), StageTimer(), **options)
    return list(reader), reader


def upload(data):
    return Upload("upload", io.BytesIO(data))


def assert_reads(source, seconds=SECONDS, partial=False, first=0, **options):
    clip, (frames, reader) = sample(source, **options), read(source, **options)
    for result in (clip, reader):
        assert result.end == pytest.approx(seconds, abs=0.01)
        assert result.partial == partial
    assert_true_frames(clip.frames, first)
    assert_true_frames(frames, first)
    return clip, frames


@pytest.fixture(scope="module", autouse=True)
def short_cuts():
    """These files are tiny, but are to be read as large ones are."""
    with patch.object(frame_selection, "CHEAP_PIXELS", 0):
        yield


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    """Return a file of `RECIPES`, or one made with other options or from another file."""
    folder = tmp_path_factory.mktemp("videos")
    raw = folder / "source.rgb"
    raw.write_bytes(b"".join(picture(index).tobytes() for index in range(FRAMES)))
    numbered = f"-f rawvideo -pix_fmt rgb24 -s 128x96 -r {FPS} -i {shlex.quote(str(raw))}"

    def make(name, options=None, source=numbered):
        if not (folder / name).exists():
            arguments = shlex.split(f"-nostdin -v error {source} {options or RECIPES[name]}")
            subprocess.run(["ffmpeg", *arguments, "-threads", "1", name], check=True, cwd=folder)
        return folder / name

    return make


@pytest.mark.parametrize("name", RECIPES)
def test_every_container_and_codec_gives_the_same_pictures_and_times(make, name):
    clip, frames = assert_reads(make(name))
    late = 0.5 if name == "intra_refresh.mp4" else 0  # a picture takes a group to build up
    assert len(clip.frames) == 4
    assert all(0 <= f.time + 1e-6 - 1.5 * i < 1.5 + late for i, f in enumerate(clip.frames))
    times = [frame.time for frame in frames]
    assert times[0] == 0
    assert max(np.diff([*times, SECONDS])) <= 0.8 + late
    assert len(times) <= 16
    exact = sample(make(name), exact=True)
    assert_true_frames(exact.frames)
    assert late or [number(frame) for frame in exact.frames] == [15, 45, 75, 105]


@pytest.mark.parametrize("name", ["plain.mp4", "open_groups.ts", "reordered.h264", "hevc.mp4"])
def test_threads_and_uploads_change_nothing(make, name, monkeypatch):
    monkeypatch.setattr(decoding, "_SHARED_PIXELS", 0)
    clip, frames = assert_reads(make(name))
    for source in (make(name), upload(make(name).read_bytes())):
        other_clip, other_frames = assert_reads(source, threads=3)
        for one, other in zip(clip.frames + frames, other_clip.frames + other_frames, strict=True):
            assert np.array_equal(one.pixels, other.pixels)


@settings(max_examples=150)
@given(
    st.sampled_from(["plain.mp4", "plain.mkv", "open_groups.mp4", "one_key.mp4", "plain.ts"]),
    st.integers(1, 130),
    st.integers(0, FRAMES - 1),
    st.integers(1, FRAMES),
)
def test_frames_are_distinct_and_spread_over_any_span(make, name, count, first, length):
    clip = sample(make(name), count, (first / FPS, (first + length) / FPS))
    length = min(length, FRAMES - first)
    assert (clip.start, clip.end) == pytest.approx((first / FPS, (first + length) / FPS))
    assert not clip.partial
    assert_true_frames(clip.frames)
    count = min(count, length)
    parts = [(number(frame) - first) * count / length for frame in clip.frames]
    assert len(parts) == count
    assert all(abs(part - index - 0.5) <= 0.51 + count / length for index, part in enumerate(parts))


@pytest.mark.parametrize("name", ["plain.mp4", "one_key.mp4", "reordered.h264"])
def test_a_short_interval_gives_every_frame_even_from_long_groups(make, name, monkeypatch):
    monkeypatch.setattr(steady_frames, "_GROUP_FRAMES", 7)
    assert [number(frame) for frame in read(make(name), 0.001)[0]] == list(range(FRAMES))
    assert_reads(make(name))


def test_key_frames_are_taken_when_they_cover_the_clip(make):
    assert all(number(frame) % 15 == 0 for frame in sample(make("plain.mp4")).frames)
    assert [number(frame) for frame in read(make("plain.mp4"), 1.5)[0]] == [0, 30, 60, 90, 105]


def test_a_small_clip_gives_its_exact_middle_frames(make, monkeypatch):
    monkeypatch.setattr(frame_selection, "CHEAP_PIXELS", 128 * 96 * FRAMES)
    assert [number(frame) for frame in sample(make("plain.mp4"), 3).frames] == [20, 60, 100]
    monkeypatch.setattr(frame_selection, "CHEAP_PIXELS", 128 * 96 * FRAMES - 1)
    assert [number(frame) for frame in sample(make("plain.mp4"), 3).frames] == [15, 60, 105]


def test_a_large_clip_short_of_key_frames_gives_its_middle_frames(make):
    assert [number(frame) for frame in sample(make("one_key.mp4")).frames] == [15, 45, 75, 105]


@pytest.mark.parametrize("reading", [sample, read])
@pytest.mark.parametrize("name", ["plain.mp4", "plain.ts"])
def test_memory_is_released_without_a_garbage_collection(make, name, reading):
    source = upload(make(name).read_bytes())
    alive = weakref.ref(source.file)
    gc.disable()
    try:
        reading(source)
        del source
        assert alive() is None
    finally:
        gc.enable()


class CountingFile(io.BytesIO):
    count = 0

    def read(self, size=-1):
        data = super().read(size)
        self.count += len(data)
        return data


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_little_of_a_long_file_is_read(make, suffix, monkeypatch):
    monkeypatch.setattr(packets, "_LARGE_BYTES", 1 << 20)
    make("noisy.mp4", f"-vf noise=alls=8:allf=t {SHORT} -b:v 1M")
    data = make(f"long.{suffix}", "-c copy", "-stream_loop 39 -i noisy.mp4").read_bytes()
    file = CountingFile(data)
    clip = sample(Upload("long", file))
    assert (clip.end, clip.partial) == (pytest.approx(40 * SECONDS), False)
    assert [number(frame) for frame in clip.frames] == [
        round(frame.time * FPS) % FRAMES for frame in clip.frames
    ]
    assert [frame.time for frame in clip.frames] == pytest.approx([30, 90, 150, 210], abs=2)
    assert file.count < len(data) / 3


@pytest.mark.parametrize("large_bytes", [0, 1 << 30])
def test_joined_recordings_share_one_clock_though_their_sizes_differ(
    make, large_bytes, monkeypatch
):
    monkeypatch.setattr(packets, "_LARGE_BYTES", large_bytes)
    head = make("head.ts", f"-frames:v 50 {SHORT} -output_ts_offset 100")
    tail = make("tail.ts", f"-vf trim=start_frame=50,setpts=PTS-STARTPTS,scale=192:128 {SHORT}")
    assert_reads(upload(head.read_bytes() + tail.read_bytes()))


def retimed(path, shift):
    """Return the file with `shift(index)` seconds added to each frame's time, in decoding order."""
    result, kind = io.BytesIO(), {".mkv": "matroska", ".ts": "mpegts"}.get(path.suffix, "flv")
    with av.open(path) as source, av.open(result, "w", kind) as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for index, packet in enumerate(p for p in source.demux() if p.size):
            packet.pts += round((200 + shift(index)) / packet.time_base)
            packet.dts, packet.stream = round(index / FPS / packet.time_base), stream
            target.mux(packet)
    return upload(result.getvalue())


@settings(max_examples=60)
@given(
    st.sampled_from(["plain.mkv", "plain.ts", "plain.flv"]),
    st.integers(1, 100),
    st.sampled_from([-150, -20, -3, 3, 20, 5000]),
)
def test_one_bad_timestamp_moves_no_other_frame(make, name, bad, seconds):
    source = retimed(make(name), lambda index: seconds * (index == bad))
    (frames, reader), clip = read(source), sample(source)
    assert clip.end == reader.end == pytest.approx(SECONDS, abs=0.06)
    assert max(np.diff([0, *(frame.time for frame in frames), SECONDS])) <= 1
    assert len(clip.frames) == 4
    assert all(abs(number(frame) - frame.time * FPS) < 4.5 for frame in frames + clip.frames)


@pytest.mark.parametrize("name", ["plain.mkv", "plain.ts", "plain.flv"])
@pytest.mark.parametrize(("first", "seconds"), [(15, -100), (60, -4), (90, -2), (105, -100)])
def test_a_clock_stepped_back_runs_on(make, name, first, seconds):
    assert_reads(retimed(make(name), lambda index: seconds * (index >= first)))


@pytest.mark.parametrize("bad", [0, FRAMES - 1])
def test_a_bad_first_or_last_timestamp_adds_no_time(make, bad):
    path = make("unordered.ts", f"{SHORT} -bf 0")
    assert_reads(retimed(path, lambda index: 500 * (index == bad)))


@pytest.mark.parametrize("large_bytes", [0, 1 << 30])
@pytest.mark.parametrize("name", ["paused.ts", "paused.mkv", "paused.mp4", "paused.flv"])
def test_a_real_pause_is_kept(make, name, large_bytes, monkeypatch):
    monkeypatch.setattr(packets, "_LARGE_BYTES", large_bytes)
    # It falls among B-frames, so the stamps go back and forth across it.
    path = make(name, f"-vf 'setpts=PTS+gte(N\\,62)*60/TB' -fps_mode passthrough {SHORT}")
    (frames, reader), clip = read(path), sample(path, span=(63.5, 66))
    assert (reader.end, reader.partial) == (pytest.approx(66, abs=0.06), False)
    assert frames[-1].time > 65 and len(clip.frames) == 4
    for frame in frames + clip.frames:
        assert frame.time == pytest.approx(number(frame) / FPS + 60 * (number(frame) >= 62))


def test_a_time_lapse_keeps_its_slow_clock(make):
    frames, reader = read(make("lapse.ts", f"-vf setpts=100*PTS -r 0.2 {SHORT}"))
    assert [(number(f), f.time) for f in frames] == [(n, pytest.approx(5 * n)) for n in range(120)]
    assert reader.end == pytest.approx(600)


def joined(make, suffix, options):
    head = make(f"first_{suffix}", f"-frames:v 60 {options}")
    tail = make(f"second_{suffix}", f"-vf trim=start_frame=60,setpts=PTS-STARTPTS {options}")
    return head.read_bytes(), tail.read_bytes()


@pytest.mark.parametrize("name", ["plain.mkv", "live.webm", "dvd.mpg", "webcam.avi", "pi.h264"])
def test_joined_files_are_read_to_the_end(make, name):
    assert_reads(upload(b"".join(joined(make, name, RECIPES[name]))))


def test_fragments_whose_clock_starts_again_are_all_read(make):
    options = f"{SHORT} -movflags frag_keyframe+empty_moov+default_base_moof+skip_trailer"
    head, tail = joined(make, "fragments.mp4", options)
    assert_reads(upload(head + tail[tail.index(b"moof") - 4 :]))


@pytest.mark.parametrize("name", ["plain.mp4", "index_last.mp4", "plain.flv", "windows.wmv"])
def test_a_joined_file_that_ffmpeg_leaves_unread_is_partial(make, name):
    assert_reads(upload(b"".join(joined(make, name, RECIPES[name]))), SECONDS / 2, partial=True)


@pytest.mark.parametrize("filler", [b"\0", b"\xff"])
@pytest.mark.parametrize(
    "name",
    [
        "plain.ts",
        "camcorder.m2ts",
        "dvd.mpg",
        "plain.flv",
        "plain.mkv",
        "plain.mp4",
        "webcam.avi",
        "pi.h264",
    ],
)
def test_space_that_a_recorder_reserved_is_no_damage(make, name, filler, monkeypatch):
    monkeypatch.setattr(packets, "_LARGE_BYTES", 0)
    assert_reads(upload(make(name).read_bytes() + filler * 300_001))


def test_padding_hides_neither_a_second_recording_nor_a_cut(make):
    head, tail = joined(make, "plain.ts", SHORT)
    assert_reads(upload(head + bytes(200_000) + tail))
    path = make("noisy.ts", f"-vf noise=alls=8:allf=t {SHORT} -b:v 1M")
    source = upload(path.read_bytes()[: packet_places(path)[70][0] + 500] + bytes(200_000))
    assert sample(source).partial and read(source)[1].partial


def test_a_recorders_264_file_is_read_by_its_own_timestamps(make):
    data, raw = b"HXVS" + struct.pack("<3I", 128, 96, 0), make("pi.h264")
    with av.open(raw) as container:
        for index, packet in enumerate(p for p in container.demux() if p.size):
            fields = struct.pack("<3I", packet.size, index * 1000 // FPS, 2 - packet.is_keyframe)
            data += b"HXVF" + fields + bytes(packet)
    assert_reads(upload(data + b"HXFI" + struct.pack("<3I", 200_000, 6000, 0) + bytes(200_000)))


@pytest.mark.parametrize("name", ["plain.mp4", "plain.ts", "pi.h264", "25.h264", "25.mjpeg"])
def test_ffmpeg_is_given_no_option_that_it_does_not_use(make, name, caplog):
    path = make(name, RECIPES.get(name, "-r 25"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert sample(path).end == pytest.approx(SECONDS, abs=0.1)
    assert ("no frame rate" in caplog.text) == (name == "25.mjpeg")


def test_an_edit_list_hides_the_frames_before_the_cut(make):
    make("plain.mp4")
    assert_reads(make("edited.mp4", "-c copy", "-ss 1 -i plain.mp4"), SECONDS - 1, first=FPS)


def test_a_variable_rate_is_sampled_by_time(make):
    keep = "-vf \"select='lt(n,40)+not(mod(n,10))+gt(n,117)'\" -fps_mode vfr"
    path = make("variable.mkv", f"{keep} {SHORT}")
    clip, _ = assert_reads(path)
    assert [int(frame.time / 1.5) for frame in clip.frames] == [0, 1, 2, 3]
    between_frames = sample(path, span=(3.1, 3.2))
    assert [(number(frame), frame.time) for frame in between_frames.frames] == [(60, 3.1)]


@pytest.mark.parametrize(
    ("stored", "degrees", "mirrored"),
    [("transpose=clock", 90, False), ("hflip,vflip", 180, False), ("hflip", 0, True)],
)
def test_the_display_matrix_is_applied(make, stored, degrees, mirrored):
    turned = io.BytesIO()
    path = make(f"stored_{degrees}.mp4", f"-vf {stored} {SHORT}")
    with av.open(path) as source, av.open(turned, "w", "mp4") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(degrees, hflip=mirrored)
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    assert_reads(upload(turned.getvalue()))


def test_an_interlaced_frame_shows_one_moment(make):
    path = make("interlaced.ts", f"-vf tinterlace=interleave_top -flags +ildct+ilme {SHORT}")
    clip, _ = assert_reads(path)
    # The other field's lowest bar is lit; a blend or a comb would show it.
    assert all(frame.pixels[4:28, 4].max() < 50 for frame in clip.frames)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("rateless.h264", f"{SHORT} -bsf:v h264_metadata=tick_rate=2000000"),
        ("rateless.hevc", f"{YUV} {HEVC}:vui-timing-info=0"),
        ("camera.mjpeg", "-q:v 3"),
    ],
)
def test_a_missing_rate_is_given_or_guessed_aloud(make, name, options, caplog):
    assert_reads(make(name, options), fps=FPS)
    assert not caplog.text
    assert sample(make(name)).end == FRAMES / 25
    assert "no frame rate" in caplog.text


def test_fps_corrects_a_raw_stream_but_not_timestamps(make):
    assert sample(make("pi.h264"), fps=40).end == SECONDS / 2
    assert sample(make("plain.mp4"), fps=40).end == SECONDS


@pytest.mark.parametrize(
    "name", ["12:30:00.mp4", "concat:x.mp4", "玄関 #1?.mp4", "%d.jpg", "notes.txt", "caf\udce9.mp4"]
)
def test_a_name_is_only_a_name(make, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(make("plain.mp4"), name)
    assert_reads(Path(name))


def test_a_tag_need_not_be_utf8(make):
    data = make("tagged.mp4", f"{SHORT} -metadata title=CAFE").read_bytes()
    assert_reads(upload(data.replace(b"CAFE", b"caf\xe9")))


def packet_places(path):
    with av.open(path) as container:
        return [(p.pos, p.size) for p in container.demux(video=0) if p.size]


@pytest.mark.parametrize(
    "name",
    ["plain.mp4", "fragments.mp4", "plain.mkv", "live.webm", "plain.ts", "plain.flv", "webcam.avi"],
)
def test_a_file_cut_short_is_partial_and_ends_with_its_picture(make, name):
    position, size = packet_places(make(name))[70]
    source = upload(make(name).read_bytes()[: position + size // 2])
    clip, (frames, reader) = sample(source), read(source)
    assert clip.partial and reader.partial
    assert clip.end == reader.end == pytest.approx(70 / FPS, abs=0.25)
    assert_true_frames(clip.frames)
    assert len(clip.frames) == 4 and len(frames) >= 6


def test_a_transport_stream_cut_between_its_packets_is_partial(make):
    path = make("noisy.ts", f"-vf noise=alls=8:allf=t {SHORT} -b:v 1M")
    position, _ = packet_places(path)[70]
    source = upload(path.read_bytes()[: position + 3 * 188])
    assert sample(source).partial and read(source)[1].partial
    null_packet = b"\x47\x1f\xff\x10".ljust(188, b"\xff")
    padded = upload(path.read_bytes() + null_packet)
    assert not sample(padded).partial and not read(padded)[1].partial


def test_a_recording_joined_late_starts_at_its_first_key_frame(make):
    position, _ = packet_places(make("plain.ts"))[20]
    source = upload(make("plain.ts").read_bytes()[position:])
    assert_reads(source, SECONDS - 30 / FPS, partial=True, first=30)


def test_damage_in_the_middle_loses_only_that_part(make):
    data = bytearray(make("plain.mp4").read_bytes())
    for position, size in packet_places(make("plain.mp4"))[45:60]:
        data[position : position + size] = bytes(size)
    clip, (frames, reader) = sample(upload(data)), read(upload(data))
    assert reader.partial and sample(upload(data), span=(2, 3)).partial
    assert_true_frames(clip.frames)
    assert_true_frames(frames)
    assert clip.frames[-1].time > 4.5 < frames[-1].time


@pytest.mark.parametrize("name", ["plain.mp4", "plain.mkv", "plain.ts", "webcam.avi"])
@pytest.mark.parametrize("trailer", [bytes(1000), b"trailer written by the camera"])
def test_bytes_after_the_end_are_no_damage(make, name, trailer):
    assert_reads(upload(make(name).read_bytes() + trailer))


@settings(max_examples=150)
@given(
    st.sampled_from(["plain.mp4", "plain.mkv", "plain.ts", "divx.avi", "animation.gif", "pi.h264"]),
    st.floats(0, 1),
    st.binary(max_size=40),
)
def test_any_damage_gives_frames_or_our_error(make, name, where, junk):
    data = make(name).read_bytes()
    at = int(where**2 * len(data))  # headers matter most
    source = upload(data[:at] + (junk and junk + data[at + len(junk) :]))
    for reading in (lambda: sample(source).frames, lambda: read(source)[0]):
        try:
            times = [frame.time for frame in reading()]
        except EdgecapError as error:
            assert str(error).startswith("upload: ")
        else:
            assert times and times == sorted(set(times))


def test_what_is_no_video_gets_an_error_that_names_the_cause(make, tmp_path):
    unfinished = make("index_last.mp4").read_bytes()
    make("cover.jpg", "-frames:v 1")
    song = "-i cover.jpg -f lavfi -i sine=d=1"
    (tmp_path / "notes.txt").write_text("FFmpeg would draw these words as a video.\n" * 200)
    os.mkfifo(tmp_path / "pipe.mp4")
    for source, cause in [
        (upload(b"\0\0\0\x0cJXL \r\n\x87\n\0\0\0\x10ftypjxl \0\0\0\0"), "JPEG XL"),
        (upload(b"<html>404 Not Found</html>"), "not a video"),
        (upload(unfinished[: len(unfinished) // 2]), "unfinished"),
        (make("sound.m4a", "-map 1", song), "no video stream"),
        (make("song.mp3", "-map 0 -map 1 -c:v copy", song), "only sound"),
        (make("song.m4a", "-map 0 -map 1 -c:v copy -disposition:v attached_pic", song), "sound"),
        (upload(unfinished.replace(b"avc1", b"zzzz").replace(b"avcC", b"free")), "no decoder"),
        (tmp_path / "notes.txt", "not a video"),
        (tmp_path / "missing.mp4", "No such file"),
        (tmp_path / "pipe.mp4", "pipe"),
        (tmp_path, "folder"),
    ]:
        for reading in (sample, read):
            with pytest.raises(EdgecapError, match=cause):
                reading(source)
    with pytest.raises(EmptyFileError):
        sample(upload(b""))


@pytest.mark.parametrize("name", ["plain.mp4", "plain.ts", "pi.h264", "live.webm"])
def test_the_pixel_limit_holds_for_video(make, name):
    with pytest.raises(EdgecapError, match="128x96, above the limit"):
        sample(make(name), max_pixels=10_000)


@pytest.mark.parametrize("reading", [sample, read])
@pytest.mark.parametrize("name", ["plain.ts", "webcam.avi"])
def test_a_picture_that_outgrows_the_limit_is_not_called_damaged(make, name, reading):
    large = make(f"large_{name}", f"-s 256x192 {RECIPES[name]}")
    with pytest.raises(EdgecapError, match="above the limit"):
        reading(upload(make(name).read_bytes() + large.read_bytes()), max_pixels=20_000)


def test_nothing_that_a_file_names_is_opened(make, tmp_path):
    shutil.copy(make("plain.ts"), tmp_path / "secret.ts")
    shutil.copy(make("cover.jpg", "-frames:v 1"), tmp_path / "1.jpg")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\n{}\n#EXT-X-ENDLIST\n"
        for name, text in {
            "local.m3u8": playlist.format(tmp_path / "secret.ts"),
            "remote.m3u8": playlist.format(f"http://127.0.0.1:{port}/secret.ts"),
            "list.mp4": "ffconcat version 1.0\nfile secret.ts\n",
            "camera.sdp": f"v=0\nc=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 33\n",
            "%d.jpg": "a pattern that matches 1.jpg",
        }.items():
            (tmp_path / name).write_text(text)
            with (tmp_path / name).open("rb") as file:
                for source in (tmp_path / name, Upload(name, file)):
                    with pytest.raises(EdgecapError, match=r"playlist|not a video"):
                        sample(source)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("span", [(2, 1), (1, 1), (-1, 2), (float("nan"), 2), (1,), 3, ("0", "1")])
def test_a_senseless_span_is_refused(make, span):
    with pytest.raises(EdgecapError, match="span must be"):
        sample(make("plain.mp4"), span=span)


def test_a_span_may_overhang_the_end_but_not_start_there(make):
    assert sample(make("plain.mp4"), span=(5, float("inf"))).end == SECONDS
    with pytest.raises(EdgecapError, match="ends at 6 s"):
        sample(make("plain.mp4"), span=(6, 7))


@pytest.mark.parametrize("fps", [0, -30, float("nan"), 1e9, "30"])
def test_a_senseless_rate_is_refused(make, fps):
    with pytest.raises(EdgecapError, match="fps must be"):
        sample(make("pi.h264"), fps=fps)


def test_decoding_a_large_short_clip_stops_where_its_last_part_begins():
    times, keys = list(range(48)), [0]
    chosen = choose_cheaply(times, keys, 0, 48, 4)
    assert stop_early(chosen, times, keys, 0, 48, 4) == [*chosen[:3], 36] < chosen
