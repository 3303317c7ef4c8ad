"""Profiles of the built-in model, and the forms that they are written in."""

import json
import math
import re
import shutil
import time
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright

from edgecap import Captioner, EdgecapError
from edgecap.builtin import locate, model_names
from edgecap.profiler import (
    Latency,
    Settings,
    compare,
    profile,
    read_profile,
    sweep,
    to_html,
    to_json,
    to_markdown,
    to_text,
    to_trace,
)
from edgecap.profiler.charts import Curve
from edgecap.profiler.health import find_warnings
from edgecap.profiler.results import Reading
from edgecap.runtime.engines.registry import installed_engines
from edgecap.runtime.timing import STAGES
from edgecap.targets.sensors import Sensors

PICTURE = skimage.data.chelsea()[:, :, ::-1]
BRIEF = 0.001  # seconds; the run still times its least number of captions


@pytest.fixture(scope="module")
def run(footage):
    clip = footage / "carphone_pristine.mp4"
    return profile(clip, Settings(engine="onnx", threads=1, beam=3), seconds=0.3, operators=True)


def long_run(run, moment):
    """Return `run` as if it had lasted ten undisturbed minutes, each moment changed as given."""
    usual = Reading(0, 20, 25, 60, 1500, 100, ())
    moments = tuple(replace(usual, seconds=6 * (i + 1), **moment(i)) for i in range(100))
    result = replace(run, moments=moments, cpu_ms=run.total.mean)
    return replace(result, warnings=find_warnings(result, steady=True))


def heating(index):
    hot = {"p50": 30, "megahertz": 1000, "celsius": 85, "limits": ("heat",)}
    return hot if index >= 50 else {}


def test_the_stages_add_up_to_the_total(run):
    assert tuple(run.stages) == STAGES
    assert sum(stage.mean for stage in run.stages.values()) == pytest.approx(run.total.mean)
    for latency in [*run.stages.values(), run.total]:
        assert 0 < latency.p50 <= latency.p90 <= latency.p99 <= latency.max
    assert run.captions_per_second == pytest.approx(1000 / run.total.mean)


def test_the_profile_says_what_really_ran(run, footage):
    captioner = Captioner(engine="onnx", threads=1, beam=3)
    assert run.text == captioner.caption(footage / "carphone_pristine.mp4").text
    model = captioner.model
    assert run.settings == Settings(model.name, "onnx", None, 1, captioner.frames, 3)
    assert (run.provider, run.precision) == (model.provider, model.bundle.precision)
    assert run.machine["numpy"] == np.__version__
    assert run.decoder_steps > len(run.text.split())


def test_a_delay_is_charged_to_its_stage_and_reported_as_waiting(monkeypatch):
    from edgecap.runtime.engines.onnx_engine import OnnxEngine

    real = OnnxEngine.run

    def slow(self, graph, inputs):
        time.sleep(0.2 if graph == "encoder" else 0)
        return real(self, graph, inputs)

    monkeypatch.setattr(OnnxEngine, "run", slow)
    result = profile(PICTURE, Settings(engine="onnx", threads=1), seconds=BRIEF)
    assert min(result.stages["encoder"].p50, result.first_caption_ms) >= 200
    assert result.stages["decode"].max == 0
    assert "stop other programs" in result.warnings[0]


def test_percentiles_are_those_of_the_values():
    assert Latency.of(range(101)) == Latency(mean=50, p50=50, p90=90, p99=99, max=100)


def test_operators_cover_every_graph(run):
    assert {operator.graph for operator in run.operators} == {"backbone", "encoder", "decoder"}
    convolutions = [o for o in run.operators if o.graph == "backbone" and "Conv" in o.kind]
    calls = sum(operator.calls for operator in convolutions)
    assert calls >= 40 * run.settings.frames
    assert calls % run.settings.frames == 0
    assert f"{run.operators[0].graph} {run.operators[0].kind}" in to_text(run)


def test_a_paced_run_leaves_the_pause_between_captions():
    result = profile(PICTURE, seconds=0.5, every=0.2)
    starts = [span.start for span in result.spans if span.name == "caption"]
    assert len(starts) == 3
    assert all(later - earlier >= 199_000 for earlier, later in pairwise(starts))
    claimed = float(re.search(r"one every (\S+) s", to_text(result))[1])
    assert claimed == pytest.approx((starts[-1] - starts[0]) / 2e6, rel=0.3)
    assert "captions a second" not in to_text(result)


def test_a_row_of_the_course_gives_the_median_of_its_readings(run):
    result = long_run(run, lambda index: {"p50": 90} if index % 10 == 9 else {})
    assert ["60", "20.0", "25.0"] in [line.split()[:3] for line in to_text(result).splitlines()]


@pytest.mark.parametrize(("budget", "side"), [(1e6, "within"), (0.001, "over")])
def test_the_budget_is_named_wherever_it_lies(run, budget, side):
    page = to_html(replace(run, budget_ms=budget))
    assert f"is {side} the budget of {budget:g} ms" in page
    assert f">budget, {budget:g} ms" in page


def test_markdown_keeps_names_as_text(run):
    text = to_markdown(compare(run, replace(run, source="a|b\n<i>*.mp4"), run))
    assert "| source | carphone\\_pristine.mp4 | a\\|b \\<i\\>\\*.mp4 | carphone" in text
    assert "|  | run 1 | run 2 | run 3 | change |" in text


def test_a_folders_files_are_taken_in_turns(tmp_path, photos):
    shutil.copy(photos / "rocket.jpg", tmp_path / "a.jpg")
    (tmp_path / "b.jpg").touch()
    with pytest.raises(EdgecapError, match=r"b\.jpg"):
        profile(tmp_path, seconds=BRIEF)


def test_ctrl_c_keeps_what_was_measured(monkeypatch):
    real, timed = Captioner.caption, []

    def caption(self, source, timer=None):
        timed.extend([timer] if timer else [])
        if len(timed) == 4:  # the first caption, two timed ones, and this
            raise KeyboardInterrupt
        return real(self, source, timer=timer)

    monkeypatch.setattr(Captioner, "caption", caption)
    result = profile(PICTURE, seconds=5, every=0.01)
    assert (result.interrupted, result.captions) == (True, 2)
    assert "interrupted" in to_text(result)


@pytest.mark.parametrize(
    "options",
    [{"seconds": 0}, {"seconds": math.nan}, {"seconds": 1e6}, {"every": -1}, {"every": 11}],
)
def test_an_impossible_length_is_refused(options):
    with pytest.raises(EdgecapError, match=f"{next(iter(options))} must be"):
        profile(**options)


def test_a_blank_picture_is_refused_since_it_skips_the_model():
    with pytest.raises(EdgecapError, match="no model ran"):
        profile(np.zeros((90, 120, 3), np.uint8))


def test_a_stream_is_refused_without_its_password():
    with pytest.raises(EdgecapError, match="not a file") as caught:
        profile("rtsp://admin:secret@127.0.0.1:9/cam")
    assert "secret" not in str(caught.value)


def test_a_hot_board_is_noticed_through_its_sensors(tmp_path):
    files = {"thermal_zone0/type": "cpu-thermal", "thermal_zone0/temp": "96000"}
    files |= {"cooling_device0/type": "cpufreq-cpu0", "cooling_device0/cur_state": "1"}
    for name, text in files.items():
        (tmp_path / "class/thermal" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "class/thermal" / name).write_text(text)
    result = profile(PICTURE, seconds=BRIEF, sensors=Sensors(tmp_path))
    assert result.warnings[0].startswith("Heat throttled the board")
    assert "(96 C)" in result.warnings[0]


@pytest.mark.parametrize(
    ("moment", "expected"),
    [
        (lambda i: {}, []),
        (lambda i: {"celsius": None, "megahertz": None, "limits": None}, []),
        (lambda i: {"p50": 90, "megahertz": 600} if i == 99 else {}, []),
        (lambda i: {"limits": ("power",)} if i == 4 else {}, ["Power throttled the board in 1 of"]),
        (lambda i: {"p50": 20 + i / 10, "limits": None}, ["Captions slowed from 20.4 to 29.4"]),
        (heating, ["first after 306 s (85 C)", "from 1500 to 1000 MHz", "from 20.0 to 30.0 ms"]),
    ],
)
def test_a_long_run_says_what_spoiled_it(run, moment, expected):
    warnings = long_run(run, moment).warnings
    assert len(warnings) == len(expected)
    assert all(part in warning for part, warning in zip(expected, warnings, strict=True))


def test_a_long_runs_course_is_in_the_terminal(run):
    lines = [line.split() for line in to_text(long_run(run, heating)).splitlines()]
    assert ["300", "20.0", "25.0", "60.0", "1500", "100", "none"] in lines
    assert ["600", "30.0", "25.0", "85.0", "1000", "100", "heat"] in lines


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_reads_back_as_the_same_profile(run, tmp_path, encoding):
    original = long_run(run, heating)
    (tmp_path / "run.json").write_text(to_json(original), encoding=encoding)
    assert read_profile(tmp_path / "run.json") == original


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "upgrade edgecap"),
        ({"kind": "sweep"}, "holds a sweep"),
        ({"cpu_ms": "fast"}, "not a profile"),
        ({"total": {"p50": 1}}, "not a profile"),
        ({"stages": []}, "not a profile"),
    ],
)
def test_other_json_is_refused(run, tmp_path, change, message):
    (tmp_path / "run.json").write_text(json.dumps(json.loads(to_json(run)) | change))
    with pytest.raises(EdgecapError, match=message):
        read_profile(tmp_path / "run.json")


def test_a_comparison_gives_each_change_and_what_differs(run):
    before = replace(run, total=Latency(10, 10, 20, 30, 40), peak_memory_mb=None)
    after = replace(run, total=Latency(5, 5, 25, 30, 40), settings=replace(run.settings, beam=1))
    comparison = compare(before, after)
    changed = {change.name: change.percent for change in comparison.changes if change.percent}
    assert changed == {"end to end, p50 ms": -50, "end to end, p90 ms": 25}
    assert comparison.differences == (("beam", "3", "1"),)


def test_the_traces_laps_fill_their_captions_exactly(run):
    """Perfetto drops a slice that starts before zero or overlaps its neighbour."""
    events = json.loads(to_trace(run))["traceEvents"]
    assert all({"ph", "name", "pid", "tid"} <= event.keys() for event in events)
    slices = [(e["name"], e["ts"], e["ts"] + e["dur"]) for e in events if e["ph"] == "X"]
    assert slices[0][:2] == ("model load", 0)
    assert sum(name == "caption" for name, _, _ in slices) == run.captions
    reached = parent_end = slices[0][2]
    for name, start, end in slices[1:]:
        if name in STAGES:
            assert start == reached <= end <= parent_end
            reached = end
        else:
            assert start >= reached == parent_end
            reached, parent_end = start, end
    counters = [e["args"]["ms"] for e in events if e["name"] == "latency p50"]
    assert counters == [moment.p50 for moment in run.moments]


@given(st.lists(st.floats(0, 1e7), min_size=2, max_size=20))
def test_a_curve_stays_inside_its_drawing(values):
    svg = Curve("", "", list(enumerate(values))).svg()
    points = [point.split(",") for point in svg.split('points="')[1].split('"')[0].split()]
    assert all(0 < float(x) < 440 and 0 < float(y) <= 136 for x, y in points)


@pytest.fixture(scope="module")
def swept():
    return sweep(PICTURE, Settings(threads=1), seconds=BRIEF)


def test_a_sweep_tries_every_model_and_engine_with_the_most_thorough_first(swept):
    tried = [trial.settings for trial in swept.trials]
    forms = {"onnx": "onnx", "litert": "tflite"}
    assert {(s.model, s.engine) for s in tried} == {
        (model, engine)
        for model in model_names()
        for engine in installed_engines()
        if locate(model, forms[engine]).is_dir()
    }
    for model in model_names():
        efforts = [(s.frames, s.beam) for s in tried if s.model == model]
        assert efforts == sorted(efforts, reverse=True)
        assert (efforts[0], efforts[-1]) == ((Captioner(model).frames, 5), (1, 1))
    assert swept.best is swept.trials[0]


def test_a_trials_settings_make_the_same_captioner_again(swept):
    for trial in {trial.settings.engine: trial for trial in swept.trials}.values():
        assert Captioner(**trial.settings.given()).caption(PICTURE).text == trial.text


def test_a_sweep_picks_the_best_that_fits_and_only_threads_that_pay(run, monkeypatch):
    def measure(loaded, workload, sensors):
        s = loaded.settings
        milliseconds = 10 * s.frames * {1: 1, 2: 0.6, 4: 0.58}[s.threads] + s.beam
        return replace(run, settings=s, total=Latency.of([milliseconds]))

    monkeypatch.setattr("edgecap.profiler.sweeping.measure", measure)
    monkeypatch.setattr("edgecap.profiler.sweeping.usable_cores", lambda: 4)
    result = sweep(PICTURE, Settings("shufflenet", "onnx"), budget_ms=16)
    flags = "--model shufflenet --engine onnx --threads 2 --frames 2 --beam 3"
    assert f"within 16 ms take 15.0 ms at p90\nUse: {flags}" in to_text(result)


def test_a_sweep_with_nothing_to_try_says_why():
    with pytest.raises(EdgecapError, match="no model 'absent'"):
        sweep(PICTURE, Settings("absent"))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_reports_draw_offline_in_a_browser_and_keep_names_as_text(run, swept, tmp_path):
    name = "<img src=x>é $1 &amp;.mp4"
    hot = replace(long_run(run, heating), source=name)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests = browser.new_page(viewport={"width": 360, "height": 800}), []
        page.on("request", lambda request: requests.append(request.url))
        for result, charts, text in [
            (swept, 1, swept.best.settings.flags()),
            (compare(run, hot), 1, name),
            (hot, 6, name),
        ]:
            (tmp_path / "report.html").write_text(to_html(result), encoding="ascii")
            page.goto((tmp_path / "report.html").as_uri())
            assert text in page.inner_text("body")
            assert page.locator("svg:visible").count() == charts
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
            boxes = page.locator("section > div")
            assert boxes.evaluate_all("all => all.every(k => k.scrollWidth <= k.clientWidth)")
        assert "Heat throttled" in page.inner_text(".warnings")
        widths = [bar.bounding_box()["width"] for bar in page.locator(".bar").all()]
        medians = np.array([stage.p50 for stage in (*run.stages.values(), run.total)])
        assert widths == pytest.approx(medians * max(widths) / medians.max(), abs=1)
    assert set(requests) == {(tmp_path / "report.html").as_uri()}
