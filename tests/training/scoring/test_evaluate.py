"""The scores, and `edgecap evaluate`."""

import json
import math
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from PIL import Image

from edgecap.cli import main
from edgecap.errors import EdgecapError
from edgecap.training.scoring import metrics

REFERENCES = [["One two three four five six."], ["a b c d e f"]]


@pytest.fixture(autouse=True)
def end_java():
    yield
    metrics._meteor_process.cache_clear()


def run(*arguments):
    return CliRunner().invoke(main, ["evaluate", *map(str, arguments)])


def test_scores_against_values_worked_by_hand():
    scores = metrics.score_captions(["one two three four five x", "A b, c d e f!"], REFERENCES)
    precisions = [11 / 12, 9 / 10, 7 / 8, 5 / 6]
    assert scores["bleu3"] == pytest.approx(100 * math.prod(precisions[:3]) ** (1 / 3))
    assert scores["bleu4"] == pytest.approx(100 * math.prod(precisions) ** (1 / 4))
    assert scores["rouge_l"] == pytest.approx(100 * (5 / 6 + 1) / 2)
    # Every n-gram is equally rare, so each order's cosine is the share that match.
    first = (5 / 6 + 4 / 5 + 3 / 4 + 2 / 3) / 4
    assert scores["cider"] == pytest.approx(1000 * (first + 1) / 2)


def test_only_specific_captions_are_findable():
    references = [[f"a video of thing{n}"] for n in range(40)]
    captions = [f"thing{n}" for n in range(10)] + ["a video"] * 30
    scores = metrics.score_captions(captions, references)
    assert (scores["findable"], scores["distinct"]) == pytest.approx((25, 27.5))


@pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")
def test_meteor_credits_stems_and_synonyms():
    exact, synonym, stem, other = (
        metrics.meteor([f"the red {ending} fast"], [["the red car drives fast"]])
        for ending in ("car drives", "automobile drives", "car driving", "woman drives")
    )
    assert exact == 100
    assert exact > synonym > stem > other


def test_a_broken_java_is_reported(tmp_path, monkeypatch):
    (tmp_path / "java").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(EdgecapError, match="working Java"):
        metrics.meteor(["a cat"], [["a cat"]])


def test_a_checkpoint_is_scored_without_java(world, tiny_teacher, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = run(world / "clips.jsonl", "--model", tiny_teacher, "--format", "json")
    scores = json.loads(result.stdout)
    assert (scores["clips"], scores["bleu4"], scores["meteor"]) == (12, 100, None)
    assert "METEOR needs Java" in caplog.text


def test_a_bundle_is_scored_on_the_captions_that_it_ships(captioner, photos, footage, tmp_path):
    video, black = footage / "carphone_pristine.mp4", tmp_path / "black.png"
    Image.new("RGB", (64, 64)).save(black)
    rows = [
        {"video": "chelsea.png", "caption": captioner.caption(photos / "chelsea.png").text},
        {"video": str(video), "start": 1, "end": 2},
        {"video": str(black), "caption": captioner.caption(black).text},
        {"video": "missing.mp4", "caption": "a ghost"},
        {"video": "coffee.png"},
    ]
    rows[1]["caption"] = captioner.caption(video, span=(1, 2)).text
    (tmp_path / "m.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = run(tmp_path / "m.jsonl", "--media", photos, "--no-meteor")
    figures = dict(line.rsplit(maxsplit=1) for line in result.stdout.splitlines())
    assert (figures["clips"], figures["skipped"], figures["ROUGE-L"]) == ("3", "2", "100.0")

    (tmp_path / "list.txt").write_text("missing.mp4")
    result = run(tmp_path / "m.jsonl", "--clips", tmp_path / "list.txt")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "no clip could be read" in result.stderr


def test_a_bundle_is_scored_without_pytorch(tmp_path, photos):
    row = {"frames": [str(photos / "chelsea.png")], "captions": ["a cat, or an animal"]}
    (manifest := tmp_path / "clips.jsonl").write_text(json.dumps(row))
    script = "import sys; sys.modules['torch'] = None; from edgecap.cli import main; main()"
    options = "evaluate", manifest, "--no-meteor", "--format", "json"
    result = subprocess.run(
        [sys.executable, "-c", script, *options], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["rouge_l"] > 0
