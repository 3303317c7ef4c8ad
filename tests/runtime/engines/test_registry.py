"""Engines from other packages, and bundles whose graphs differ in format."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from edgecap import Captioner, EdgecapError
from edgecap.builtin import locate
from edgecap.engines import EngineKind, installed_engines, register_engine
from edgecap.runtime.engines import registry
from edgecap.runtime.model.bundle import read_bundle, write_bundle

PLUG_IN = """
import onnxruntime
from edgecap.engines import EngineKind

class Chip:
    provider = "my chip"

    def __init__(self, job):
        (self.graph,) = job.graphs.values()
        self.session = onnxruntime.InferenceSession(self.graph.content[::-1])

    def run(self, graph, inputs):
        return dict(zip(self.graph.outputs, self.session.run(self.graph.outputs, inputs)))

ENGINE = EngineKind("chip", "backwards", Chip)
"""


def with_backbone(folder, change):
    bundle = read_bundle(locate("mobilenet", "onnx"))
    graphs = {**bundle.graphs, "backbone": change(bundle.graphs["backbone"])}
    write_bundle(replace(bundle, graphs=graphs), folder)
    return folder


@pytest.fixture
def foreign(tmp_path):
    """A bundle whose backbone only the plug-in can read."""
    return with_backbone(
        tmp_path / "bundle", lambda g: replace(g, source=g.content[::-1], format="backwards")
    )


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_kinds", dict(registry._kinds))


def test_a_registered_engine_runs_the_backbone_beside_onnx_runtime(foreign, captioner, photos):
    with pytest.raises(EdgecapError, match="'backwards' format; install an engine"):
        Captioner(foreign)
    exec(PLUG_IN, names := {})
    register_engine(names["ENGINE"])
    mixed = Captioner(foreign)
    assert (mixed.model.engine_name, mixed.model.provider) == ("chip", "my chip")
    assert (
        mixed.caption(photos / "chelsea.png").text == captioner.caption(photos / "chelsea.png").text
    )
    assert installed_engines() == ["onnx", "litert", "chip"]


def test_the_command_finds_an_installed_packages_engine(foreign, captioner, photos, tmp_path):
    (tmp_path / "chip.py").write_text(PLUG_IN)
    (info := tmp_path / "chip-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: chip\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[edgecap.engines]\nchip = chip:ENGINE\n")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    command = "caption", "--format", "json", "--model", foreign, photos / "coffee.png"
    done = subprocess.run(
        [sys.executable, "-m", "edgecap", *command],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        check=True,
    )
    assert json.loads(done.stdout)["text"] == captioner.caption(photos / "coffee.png").text


def test_a_name_cannot_be_taken_twice():
    with pytest.raises(EdgecapError, match="already an engine called onnx"):
        register_engine(EngineKind("onnx", "other", print))


def test_a_litert_backbone_stands_beside_an_onnx_decoder(tmp_path, photos):
    onnx, tflite = (read_bundle(locate("shufflenet", form)) for form in ("onnx", "tflite"))
    graphs = {**onnx.graphs, "backbone": tflite.graphs["backbone"]}
    write_bundle(replace(onnx, graphs=graphs), tmp_path / "mixed")
    mixed, whole = Captioner(tmp_path / "mixed"), Captioner("shufflenet", engine="litert")
    assert mixed.model.engine_name == "litert"
    ours, theirs = (c.caption(photos / "astronaut.png") for c in (mixed, whole))
    assert ours.objects == theirs.objects and ours.text.startswith("a ")


def test_the_example_runs_the_backbone_on_its_own_engine(photos):
    example = Path(__file__).parents[3] / "examples/own_engine.py"
    done = subprocess.run(
        [sys.executable, example, photos / "astronaut.png"], capture_output=True, text=True
    )
    expected = Captioner("shufflenet", engine="onnx").caption(photos / "astronaut.png")
    assert done.stdout == f"{expected.text} (on my accelerator)\n", done.stderr
