"""`edgecap profile`."""

import json
import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from edgecap.cli import main
from edgecap.profiler import read_profile
from edgecap.runtime.timing import STAGES


@pytest.fixture
def profile(tmp_path, monkeypatch, photos):
    """Run the command in an empty folder that holds photo.jpg."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(photos / "rocket.jpg", "photo.jpg")
    return lambda line: CliRunner().invoke(main, ["profile", *line.split()])


def test_one_run_writes_every_format_on_the_base_install(edgecap, tmp_path):
    outputs = "--json", "run.json", "--html", "run.html", "--trace", "trace.json"
    environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    done = edgecap(
        "profile",
        "--seconds",
        0.01,
        "--engine",
        "onnx",
        "--operators",
        *outputs,
        cwd=tmp_path,
        env=environment,
    )
    assert done.returncode == 0, done.stderr
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "av" in imported
    assert not imported & {"torch", "matplotlib", "pydantic", "PIL", "psutil", "onnx"}
    result = read_profile(tmp_path / "run.json")
    for part in (*STAGES, "end to end", "model load", result.text, result.machine["board"]):
        assert part in done.stdout
        assert part in (tmp_path / "run.html").read_text()
    assert json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]


@pytest.mark.parametrize("mode", ["", "--sweep --frames 1 --beam 1 --threads 1 --model shufflenet"])
@pytest.mark.parametrize(("budget", "status"), [(1e6, 0), (0.001, 3)])
def test_the_budget_sets_the_exit_status_and_the_figures_are_kept(profile, mode, budget, status):
    done = profile(f"photo.jpg --seconds 0.001 --budget-ms {budget} --json - {mode}")
    assert done.exit_code == status
    assert ("Over the budget" in done.stderr) == bool(status)
    figures = json.loads(done.stdout)
    assert figures["kind"] == ("sweep" if mode else "profile")
    if mode:
        assert (figures["best"] is None) == bool(status)


def test_saved_runs_can_be_compared(profile):
    for beam in (1, 5):
        profile(f"photo.jpg --seconds 0.001 --beam {beam} --json {beam}.json")
    done = profile("--compare 5.json 1.json")
    assert done.exit_code == 0
    assert ["beam", "5", "1"] in [line.split() for line in done.stdout.splitlines()]
    assert profile("--compare 5.json 1.json --budget-ms 0.001").exit_code == 3


def test_any_number_of_runs_are_compared_with_their_quality(profile, tmp_path):
    models = "mobilenet", "shufflenet", "mobilenet --beam 1"
    for name, model in zip("abc", models, strict=True):
        profile(f"photo.jpg --seconds 0.001 --model {model} --json {name}.json")
    rows = [{"frames": ["photo.jpg"], "captions": ["a tall tower"], "person": False}]
    (tmp_path / "clips.jsonl").write_text("\n".join(map(json.dumps, rows)))
    done = profile("--compare a.json b.json c.json --manifest clips.jsonl --markdown -")
    assert done.exit_code == 0, done.output
    assert "|  | a | b | c | change |" in done.stdout
    assert "| people invented, % | 0.00 | 0.00 | 0.00 |" in done.stdout
    assert "| beam | 5 | 5 | 1 |" in done.stdout


def test_cameras_are_measured_while_a_recording_plays_round(profile, footage):
    clip = footage / "carphone_pristine.mp4"
    done = profile(f"{clip} --cameras 2 --seconds 1 --model shufflenet --json - --markdown r.md")
    assert done.exit_code == 0, done.output
    load = json.loads(done.stdout)
    assert [camera["name"] for camera in load["cameras"]] == ["camera 1", "camera 2"]
    for camera in load["cameras"]:
        assert camera["stream"].startswith("176x144") and camera["stream"].endswith("h264")
        assert 0 < camera["core_share"] < 2 and 0 < camera["lag"] <= camera["most_lag"]
    share = sum(camera["core_share"] for camera in load["cameras"]) / 2
    assert load["capacity"] * share <= int(load["machine"]["cores"])
    assert f"holds about {load['capacity']} such" in Path("r.md").read_text()


def test_a_services_cameras_are_measured_without_showing_their_addresses(profile, footage):
    shutil.copy(footage / "carphone_pristine.mp4", "secret.mp4")
    Path("s.toml").write_text('model = "shufflenet"\n[cameras.porch]\nsource = "secret.mp4"\n')
    done = profile("--config s.toml --seconds 0.3 --beam 2")
    assert done.exit_code == 0, done.output
    lines = [line.split()[:2] for line in done.stdout.splitlines()]
    assert all(fact in lines for fact in (["model", "shufflenet"], ["beam", "2"]))
    assert "porch" in done.stdout and "secret" not in done.output


def test_an_existing_file_is_refused_before_the_run(profile, tmp_path):
    (tmp_path / "old.html").write_text("mine")
    done = profile("--seconds 40000 --json new.json --html old.html")
    assert (done.exit_code, (tmp_path / "old.html").read_text()) == (1, "mine")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["old.html", "photo.jpg"]
    assert profile("photo.jpg --seconds 0.001 --html old.html --overwrite").exit_code == 0
    assert "<svg" in (tmp_path / "old.html").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.mp4", "absent.mp4: No such file"),
        ("--compare absent.json photo.jpg", "absent.json: No such file"),
        ("--compare photo.jpg photo.jpg", "photo.jpg: not a profile"),
        ("--compare a b --threads 2", "cannot be combined with --threads"),
        ("--compare a", "two --json files or more"),
        ("a b", "give one source"),
        ("--manifest m", "goes with --compare"),
        ("--cameras 2 --budget-ms 5", "cannot be combined with --budget-ms"),
        ("--cameras 2 --sweep", "cannot be combined with --sweep"),
        ("photo.jpg --cameras 1 --seconds 1", "one picture cannot stand in"),
        ("--sweep --trace t.json", "cannot be combined with --trace"),
        ("--json a --html ./a", "a file of its own"),
        ("--budget-ms nan", "must be above 0"),
        ("--sweep --beam 0", "beam must be"),
    ],
)
def test_a_mistake_is_named(profile, line, message):
    done = profile(line)
    assert done.exit_code in (1, 2)
    assert message in done.stderr.splitlines()[-1]
    assert not done.stdout
