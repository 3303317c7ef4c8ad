"""Fixed cameras: composed scenes, through the public interface."""

import json
import threading
import time
from dataclasses import replace
from datetime import datetime, timedelta
from unittest import mock

import av
import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from skimage import data

from edgecap import Captioner, EdgecapError
from edgecap.cli import main
from edgecap.output import fields
from edgecap.runtime.live.worker import Worker
from edgecap.runtime.media.views import View

VIEW = cv2.resize(data.rocket()[..., ::-1], (480, 270), interpolation=cv2.INTER_AREA)
PERSON, CAT = data.astronaut()[:400, 40:340, ::-1], data.chelsea()[..., ::-1]


def scene(x=None, view=VIEW, tall=100, subject=PERSON, top=0.55):
    """Return the view with a subject whose left edge is at the fraction `x`, if any."""
    frame = view.copy()
    if x is not None:
        small = cv2.resize(subject, (tall * 3 // 4, tall), interpolation=cv2.INTER_AREA)
        frame[int(top * len(frame)) :, int(x * frame.shape[1]) :][:tall, : small.shape[1]] = small
    return frame


def walk(*places, **options):
    return (scene(x, **options) for x in places)


EMPTY = [None] * 8
VISIT = [*EMPTY, 0.05, 0.1, 0.15, 0.2, *EMPTY]  # for one second


def story(events):
    return [(event.start, sorted(event.labels)) for event in events]


def feed(live, frames):
    """Push four frames a second of their own clock, letting each be examined."""
    for number, frame in enumerate(frames):
        live.push(frame, number / 4)
        while live.status.examined <= number and live.status.state == "live":
            time.sleep(0.001)


def test_someone_60_pixels_tall_in_1080p_is_found_and_placed(captioner):
    view = cv2.resize(VIEW, (1920, 1080))
    places = [*EMPTY[:5], 0.2, 0.21, 0.22, 0.23, *EMPTY[:6]]
    assert not captioner.caption(scene(0.2, view, 60)).objects
    before, visit, after = captioner.timeline(walk(*places, view=view, tall=60), fps=4)
    (found,) = visit.objects
    assert (found.label, visit.start, visit.end) == ("person", 1.25, 2.25)
    assert found.box == pytest.approx((0.215, 0.55, 0.24, 0.605), abs=0.025)
    assert "person" in visit.text and "empty" in after.text and not after.objects
    assert visit.picture.shape == view.shape
    x0, y0, x1, y1 = np.multiply(found.box, (1920, 1080) * 2).astype(int)
    assert cv2.absdiff(visit.picture, view)[y0:y1, x0:x1].mean() > 25  # the picture has them
    assert np.linalg.norm(visit.embedding) == pytest.approx(1, abs=1e-4)
    assert visit.embedding @ before.embedding < after.embedding @ before.embedding - 0.05


def test_someone_who_stops_is_still_there_whatever_the_gaps_between_looks(captioner):
    times = [*np.arange(14) / 4, 13, 40, 70, 100, *(130 + np.arange(8) / 4)]
    places = [*EMPTY, 0.05, 0.1, *[0.15] * 8, *EMPTY]
    events = captioner.timeline(zip(walk(*places), times, strict=True))
    assert story(events) == [(0, []), (2, ["person"]), (130, [])]


def test_someone_who_was_there_from_the_start_can_leave(captioner):
    first, last = captioner.timeline(walk(*[0.1] * 8, *EMPTY * 2, tall=120), fps=4)
    assert (first.labels, last.start, last.labels) == ({"person"}, 2, set())
    assert "empty" in last.text


def test_an_animal_that_joins_a_person_is_named_too(captioner):
    waiting = scene(0.7)
    frames = [*walk(*EMPTY, 0.65), *[waiting] * 8]
    frames += walk(*np.linspace(0.02, 0.2, 8), view=waiting, subject=CAT[:, 60:340])
    *_, alone, joined = captioner.timeline(frames, fps=4)
    assert len(alone.objects) == 1 and len(joined.objects) == 2
    assert "person" in joined.text and {"cat", "animal"} & set(joined.text.split())


def test_one_look_is_not_enough(captioner):
    assert story(captioner.timeline(walk(*EMPTY, 0.1, *EMPTY), fps=4)) == [(0, [])]


def test_light_and_weather_are_no_events_and_hide_no_visit(captioner):
    random, (y, x) = np.random.default_rng(0), np.indices(VIEW.shape[:2]) / 480
    frames = [VIEW] * 4
    frames += [
        VIEW * (0.7 + 0.3 * np.tanh(9 * (x - k / 6)))[..., None] for k in range(6)
    ]  # a cloud
    frames += [VIEW.mean(2, keepdims=True).repeat(3, 2) * (1.4 - y[..., None])] * 5  # infrared
    for _ in range(6):  # rain
        frames.append(VIEW.copy())
        for left, top in random.integers(0, 480, (150, 2)).tolist():
            cv2.line(frames[-1], (left, top), (left + 3, top + 18), (170,) * 3)
    frames += walk(*VISIT)
    events = captioner.timeline((frame.clip(0, 255).astype(np.uint8) for frame in frames), fps=4)
    assert story(events) == [(0, []), (7.25, ["person"]), (8.25, [])]


def test_a_plain_view_under_a_cloud_is_not_a_covered_lens(captioner):
    grey = cv2.cvtColor(data.coffee(), cv2.COLOR_RGB2GRAY)
    plain = [((140 + (grey - 128.0) * 0.09) * light).astype(np.uint8) for light in (1, 0.4)]
    assert [captioner.caption(each).blank for each in plain] == [None, "featureless"]
    events = captioner.timeline([plain[0]] * 5 + [plain[1]] * 6 + [0 * grey + 90] * 6, fps=4)
    assert [(event.start, event.blank) for event in events] == [(0, None), (2.75, "featureless")]


def test_lights_going_out_are_told_at_once(captioner):
    events = captioner.timeline([VIEW] * 6 + [VIEW // 40] * 8, fps=4)
    assert [(event.start < 2, event.blank) for event in events] == [(True, None), (True, "dark")]


def test_a_ticking_clock_soon_costs_no_backbone(captioner):
    def clock(look):
        return cv2.putText(VIEW.copy(), f"{look // 4 % 10}", (9, 20), 0, 0.45, (255,) * 3)

    with captioner.stream() as live:
        feed(live, map(clock, range(160)))
    assert live.status.captions == 1 and live.status.embedded < 60


def programme(look):
    """The view with a television, which cuts every second and a quarter."""
    photos = [data.coffee(), CAT, PERSON[::-1], data.coffee()[::-1, ::-1], PERSON, CAT, PERSON]
    frame = VIEW.copy()
    frame[20:130, 300:450] = cv2.resize(photos[look // 5 % 7], (150, 110))
    return frame


def test_a_television_is_named_only_until_it_is_known_or_never_if_ignored(captioner):
    frames = [scene(0.1 if 36 <= look < 42 else None, programme(look)) for look in range(50)]
    assert "person" in captioner.caption(frames[20]).labels
    ignored = captioner.timeline(frames, fps=4, ignore=[[0.6, 0.05, 0.96, 0.5]])
    assert story(ignored) == [(0, []), (9, ["person"]), (10.5, [])]
    learnt = story(captioner.timeline(frames, fps=4))
    assert [event for event in learnt if event[0] > 5] == [(9, ["person"]), (10.5, [])]


def test_what_keeps_arriving_in_one_place_is_no_television(captioner):
    events = captioner.timeline(walk(*EMPTY, *VISIT[8:] * 4), fps=4)
    assert [event.start for event in events if event.objects] == [2, 5, 8, 11]


def test_entering_a_zone_is_announced_with_its_time_camera_and_picture(captioner):
    began, zones = datetime.now().astimezone(), {"step": [0.36, 0.6, 1, 1], "sky": [0, 0, 1, 0.3]}
    with captioner.stream(camera="porch", zones=zones) as live:
        feed(live, walk(*EMPTY, *np.linspace(0.02, 0.4, 9), 0.4, 0.4))
        (now,) = live.objects
    _, arrival, entry = live
    assert (arrival.zones, entry.zones, now.zones) == ((), ("step",), ("step",))
    assert arrival.objects[0].track == entry.objects[0].track == now.track
    assert began <= arrival.time <= entry.time <= datetime.now().astimezone()
    assert entry.picture.shape == VIEW.shape
    line = json.loads(json.dumps(fields(entry, "0")))
    assert (line["camera"], line["zones"], line["objects"][0]["zones"]) == (
        "porch",
        *[["step"]] * 2,
    )
    assert abs(datetime.fromisoformat(line["time"]) - entry.time) < timedelta(milliseconds=1)


def test_a_burst_of_past_frames_is_kept_whole_and_dated_back(captioner):
    heard, now = [], datetime.now().astimezone()
    worker = Worker(captioner._setup(None, None), heard.append)
    for number, frame in enumerate(walk(*VISIT)):
        worker.offer(lambda frame=frame: View(frame), number / 4, past=True, age=500 - number / 4)
    worker.close()
    assert story(heard) == [(0, []), (2, ["person"]), (3, [])]
    assert worker.status.dropped == 0 and heard[1].time < now - timedelta(seconds=400)


@pytest.fixture(scope="module")
def slow():
    """A model that is too slow to watch, in whose place the default one does."""
    slow = Captioner("shufflenet")
    slow.pipeline.spec = replace(slow.pipeline.spec, slow=True)
    return slow


def test_a_slow_model_sees_two_pictures_of_each_event_at_most(slow, monkeypatch):
    monkeypatch.setattr(slow.pipeline, "look", look := mock.Mock(wraps=slow.pipeline.look))
    before, visit, after = slow.timeline(walk(*VISIT), fps=4)
    assert 4 <= look.call_count <= 6 and "person" in visit.text and "empty" in after.text
    assert before.embedding == pytest.approx(slow.embed(VIEW), abs=1e-4)
    assert visit.embedding @ slow.embed(PERSON) > before.embedding @ slow.embed(PERSON) + 0.1


@pytest.mark.parametrize("leaves", [False, True])
def test_a_slow_model_skips_to_the_newest_event_but_not_past_a_visitor(slow, monkeypatch, leaves):
    describe, reached, released = slow.pipeline.describe, threading.Event(), threading.Event()

    def held(*arguments):
        reached.set()
        released.wait(60)
        return describe(*arguments)

    monkeypatch.setattr(slow.pipeline, "describe", held)
    with slow.stream() as live:

        def frames():
            yield from walk(*EMPTY)
            assert reached.wait(60)
            yield from walk(*VISIT[8:], 0.05, 0.1, 0.15, 0.2, *EMPTY * leaves)

        feed(live, frames())
        released.set()
    assert story(live) == [(0, []), (5, ["person"]), *[(6, [])] * leaves]
    assert (live.status.superseded, live.status.dropped) == (2, 0)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("events") / "visit.mp4"
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 8, {"preset": "ultrafast", "crf": "16"})
        stream.codec_context.height, stream.codec_context.width = VIEW.shape[:2]
        for frame in walk(*EMPTY * 2, *np.linspace(0.05, 0.3, 16), *EMPTY * 2):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "bgr24")))
        container.mux(stream.encode())
    return path


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_a_rendering_has_every_frame_with_its_boxes_and_caption(recording, tmp_path):
    out, zone = tmp_path / "out.mp4", "path=0,0.6,1,1"
    result = command("caption", "--timeline", recording, "--render", out, "--zone", zone)
    assert [line.endswith("[path]") for line in result.stdout.splitlines()] == [False, True, False]
    with av.open(out) as drawn, av.open(recording) as plain:
        pairs = list(zip(drawn.decode(video=0), plain.decode(video=0), strict=True))
    assert all(ours.time == pytest.approx(theirs.time) for ours, theirs in pairs)
    marks = [
        cv2.absdiff(*(f.to_ndarray(format="gray") for f in pairs[n])) > 60 for n in (4, 26, 36)
    ]
    assert all(mark[-25:].sum() > 100 for mark in marks)
    assert [mark[:-30].sum() > 200 for mark in marks] == [False, True, False]

    written, again = out.read_bytes(), command("caption", "--timeline", recording, "--render", out)
    assert "already exists" in again.stderr and out.read_bytes() == written


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--ignore", "0,0,1,0.2"], "add --timeline"),
        (["--timeline", "--zone", "0,0,1,1"], "needs a name"),
        (["--timeline", "--zone", "a=0,0,1,1", "--zone", "a=0,0,1,0.5"], "twice"),
        (["--timeline", "--ignore", "0,0,640,80"], "fractions"),
        (["--timeline", "--render", "out.gif"], ".mp4"),
    ],
)
def test_the_command_refuses_bad_regions_in_one_line(recording, options, message):
    result = command("caption", recording, *options)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1) and message in result.stderr


def test_bad_regions_are_refused_before_a_camera_is_opened(captioner, recording):
    with pytest.raises(EdgecapError, match="list of regions"):
        captioner.watch(recording, ignore=[0, 0, 1, 0.2])
