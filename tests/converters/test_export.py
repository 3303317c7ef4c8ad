import hashlib
import json
import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from ai_edge_litert.tools import flatbuffer_utils
from onnx import numpy_helper

from edgecap import Captioner, EdgecapError
from edgecap.builtin import locate, model_names
from edgecap.converters import ExportOptions, export
from edgecap.converters.onnx import graphs as onnx_graphs
from edgecap.converters.options import MAX_ERRORS
from edgecap.converters.preparation.footage import gather
from edgecap.converters.tflite import graphs as tflite_graphs
from edgecap.converters.verification import comparing
from edgecap.converters.verification.report import Quality
from edgecap.engines import with_backbone
from edgecap.runtime.model.bundle import read_bundle
from edgecap.runtime.model.vocabulary import SPECIAL_TOKENS, Vocabulary
from edgecap.targets.catalogue import FORMATS, PRECISIONS
from edgecap.training.networks.trunks import BackboneConfig, TrunkBackbone
from edgecap.training.networks.univl import CaptionNet, NetConfig
from edgecap.training.weights.checkpoint import Checkpoint, load_checkpoint, save_checkpoint

LARGEST_INT8_BUNDLE = 9e6


@pytest.fixture(scope="module", autouse=True)
def trace_each_network_once():
    """Tracing is nearly all of an export's time, and does not depend on precision or board."""

    def remembering(trace):
        graphs = {}

        def remembered(module, example):
            weights = b"".join(t.numpy().tobytes() for t in module.state_dict().values())
            key = type(module), hashlib.sha256(weights).digest()
            if key not in graphs:
                graphs[key] = trace(module, example)
            return graphs[key]

        return remembered

    with pytest.MonkeyPatch.context() as patch:
        for form in (onnx_graphs, tflite_graphs):
            patch.setattr(form, "trace", remembering(form.trace))
        yield


@pytest.fixture(scope="module")
def unusual(tmp_path_factory):
    """Unlike the built-in models: transcripts, two blocks, large tables, depthwise pooling."""
    torch.manual_seed(0)
    shape = {"width": 128, "heads": 2, "hidden": 128, "feature_width": 32, "max_words": 6}
    config = NetConfig(depths=(1, 1, 1, 2), transcripts=True, frames=3, positions=128, **shape)
    words = [*SPECIAL_TOKENS, "a", "person", "is", "talking", *(f"w{n}" for n in range(150))]
    backbone = TrunkBackbone(
        BackboneConfig(
            groups=2, multiplier=0.25, pooling="depthwise", picture_size=64, feature_width=32
        )
    )
    checkpoint = Checkpoint(CaptionNet(config, Vocabulary(words)), backbone)
    for module in backbone.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        backbone(torch.tensor(gather((), checkpoint.spec())[0]))
    folder = tmp_path_factory.mktemp("unusual") / "checkpoint"
    save_checkpoint(checkpoint, folder)
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("form", FORMATS)
def test_every_precision_runs_and_each_is_smaller(unusual, form, tmp_path, photos):
    sizes = []
    for precision in PRECISIONS:
        report = export(unusual, tmp_path / precision, ExportOptions("pi5", form, precision))
        assert all(0 < graph.error <= MAX_ERRORS[precision] for graph in report.graphs.values())
        assert precision != "fp32" or report.same_captions == 1
        captioner = Captioner(tmp_path / precision)
        said = [captioner.caption(photos / "coffee.png", transcript=t) for t in ("w1 w2", "w9")]
        assert said[0].confidence != said[1].confidence
        sizes.append(report.megabytes)
    assert sizes[0] > 1.6 * sizes[1] > 1.6 * 1.3 * sizes[2]


def test_float_activations_bring_int8_closer(unusual, tmp_path):
    static, mixed = (
        export(unusual, tmp_path / str(choice), ExportOptions("pi5", float_activations=choice))
        for choice in (False, True)
    )
    assert static.graphs["backbone"].arithmetic == "static int8"
    assert mixed.graphs["backbone"].error < static.graphs["backbone"].error / 2


def test_an_accelerators_onnx_backbone_is_standard_and_rounds_every_value(unusual, tmp_path):
    export(unusual, tmp_path, ExportOptions("orin-nano", accelerator=True))
    model = onnx.load(tmp_path / "backbone.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {opset.domain for opset in model.opset_import} == {""}
    makers = {node.output[0]: node.op_type for node in model.graph.node}
    for node in model.graph.node:
        if node.op_type in ("Add", "Concat", "Conv", "Gemm", "MatMul", "Mul"):
            assert {makers.get(name) for name in node.input} == {"DequantizeLinear"}
    pictures = np.load(tmp_path / "calibration.npy")
    assert (pictures.shape[1:], pictures.dtype) == ((64, 64, 3), np.uint8)


def test_an_accelerators_tflite_backbone_has_no_floats_and_needs_no_signature(unusual, tmp_path):
    export(unusual, tmp_path / "ours", ExportOptions("pi5", "tflite", accelerator=True))
    model = flatbuffer_utils.read_model(str(tmp_path / "ours/backbone.tflite"))
    (graph,) = model.subgraphs
    used = {i for node in graph.operators for i in (*node.inputs, *node.outputs) if i >= 0}
    assert not {graph.tensors[index].type for index in used} & {0, 1}  # float32 and float16
    model.signatureDefs = None  # as a compiler leaves it
    flatbuffer_utils.write_model(model, str(tmp_path / "compiled"))
    with_backbone(tmp_path / "ours", tmp_path / "compiled", "tflite", tmp_path / "theirs")
    picture = np.load(tmp_path / "ours/calibration.npy")[0]
    ours, theirs = (Captioner(tmp_path / name).embed(picture) for name in ("ours", "theirs"))
    assert np.array_equal(ours, theirs)


def test_mobilenets_int8_activations_need_footage(tmp_path):
    with pytest.raises(EdgecapError, match="512 varied pictures"):
        export("mobilenet", tmp_path / "bundle", ExportOptions("pi5", int8_activations=True))


def test_the_command_prints_a_table_and_keeps_it_in_the_bundle(edgecap, tmp_path, footage, photos):
    out = tmp_path / "bundle"
    options = "--target", "pi-32bit", "--calibration", footage / "carphone_pristine.mp4"
    done = edgecap("export", "shufflenet", *options, "--out", out)
    assert done.returncode == 0, done.stderr
    assert all(re.match("converting|verifying|reading|$", x) for x in done.stderr.splitlines())
    bundle = read_bundle(out)
    assert done.stdout.startswith("tflite int8 bundle for pi-32bit\nGraph")
    assert f"{bundle.verification['graphs']['backbone']['error']:.2%}" in done.stdout
    assert bundle.verification["same_words"] > 0.7
    assert sum(map(len, contents(out).values())) <= LARGEST_INT8_BUNDLE
    assert len(Captioner(out).caption(photos / "chelsea.png").text.split()) > 2

    # tflite-runtime 2.14 computes nonsense when a dynamic layer has a scale for each channel.
    decoder = flatbuffer_utils.read_model_from_bytearray(bundle.graphs["decoder"].content)
    grids = [tensor.quantization for tensor in decoder.subgraphs[0].tensors if tensor.quantization]
    assert {len(grid.scale) for grid in grids if grid.scale is not None} == {1}


@pytest.mark.parametrize("name", model_names())
def test_built_in_models_export_to_onnx_quietly_without_litert(name, tmp_path, footage):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["litert_torch", "ai_edge_quantizer", "ai_edge_litert"]))
from edgecap.converters import ExportOptions, export
export({name!r}, "bundle", ExportOptions("pi5"))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert sum(map(len, contents(tmp_path / "bundle").values())) <= LARGEST_INT8_BUNDLE
    assert read_bundle(tmp_path / "bundle").verification["same_words"] > 0.7


def test_tflite_without_its_converter_names_the_command_at_once(unusual, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "litert_torch", None)
    with pytest.raises(EdgecapError, match=r"uv pip install .* litert-torch"):
        export(unusual, tmp_path / "bundle", ExportOptions("pi-32bit", calibration=["missing"]))


@pytest.mark.parametrize("form", FORMATS)
def test_bundles_name_no_path_of_this_machine(unusual, form, tmp_path):
    export(unusual, tmp_path / "bundle", ExportOptions("pi5", form))
    data = b"".join(contents(tmp_path / "bundle").values())
    for path in (unusual.parent, sys.prefix, "site-packages", "rewrite.py", "univl.py"):
        assert os.fsencode(path) not in data


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_jetson_gets_a_backbone_by_tensorrts_rules(unusual, precision, tmp_path):
    export(unusual, tmp_path / "bundle", ExportOptions("orin-nano", precision=precision))
    model = onnx.load(tmp_path / "bundle/backbone.onnx")
    onnx.checker.check_model(model, full_check=True)
    graph = model.graph
    assert {node.domain for node in graph.node} == {""}
    assert [node.op_type for node in graph.node if "pixels" in node.input] == ["Cast"]
    tensors = {info.name: info.type.tensor_type for info in (*graph.value_info, *graph.output)}
    assert all(d.dim_value for node in graph.node for d in tensors[node.output[0]].shape.dim)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zeros = [constants[n.input[2]] for n in graph.node if "uantizeLinear" in n.op_type]
    assert bool(zeros) == (precision == "int8")
    assert all(zero.dtype == np.int8 and not zero.any() for zero in zeros)


def test_a_bundle_past_its_tolerance_leaves_the_old_one(unusual, tmp_path):
    out = tmp_path / "bundle"
    export(unusual, out, ExportOptions("x86", precision="fp32"))
    old = contents(out)
    with pytest.raises(EdgecapError, match="already exists"):
        export(unusual, out, ExportOptions("x86"))
    with pytest.raises(EdgecapError, match=r"backbone's error is .* over the tolerance of 0\.10%"):
        export(unusual, out, ExportOptions("x86", max_error=0.001, overwrite=True))
    assert contents(out) == old and list(tmp_path.iterdir()) == [out]
    export(unusual, out, ExportOptions("x86", overwrite=True))
    assert read_bundle(out).precision == "int8"


@pytest.mark.parametrize("graph", ["backbone", "encoder", "decoder"])
@pytest.mark.parametrize("fault", [lambda weights: -weights, lambda weights: weights * np.nan])
def test_verification_catches_a_wrong_graph(unusual, graph, fault, tmp_path, monkeypatch):
    def spoil(traced, name, board):
        model = onnx.load_from_string(traced)
        if name == graph:
            tensor = max(model.graph.initializer, key=lambda t: len(t.raw_data))
            tensor.raw_data = fault(numpy_helper.to_array(tensor)).tobytes()
        return model.SerializeToString()

    monkeypatch.setattr(onnx_graphs, "shrink", spoil)
    with pytest.raises(
        EdgecapError, match=f"the {graph}'s error|its {graph} has weights that are NaN"
    ):
        export(unusual, tmp_path / "bundle", ExportOptions("x86", precision="fp32"))
    assert not list(tmp_path.iterdir())


def test_labelled_clips_give_the_loss_of_quality(unusual, tmp_path, photos):
    export(unusual, tmp_path / "first", ExportOptions("x86", precision="fp32"))
    captioner, rows = Captioner(tmp_path / "first"), []
    for number, name in enumerate(["coffee.png", "rocket.jpg", "camera.png", "chelsea.png"]):
        text = captioner.caption(photos / name, transcript=f"w{number}").text
        captions = [text if number else "nothing alike"]
        rows.append(
            {"frames": [str(photos / name)], "captions": captions, "transcript": f"w{number}"}
        )
    (tmp_path / "clips.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = ExportOptions("x86", precision="fp32", labelled=tmp_path / "clips.jsonl")
    report = export(unusual, tmp_path / "second", options)
    assert report.clips == 4 and report.quality.bundle == report.quality.original > 0
    assert "CIDEr" in report.table()

    comparing.check(replace(report, quality=Quality(50, 48.6, 0.5)), 1, max_cider_loss=1)
    with pytest.raises(EdgecapError, match=r"CIDEr falls from 50\.0 to 48\.4"):
        comparing.check(replace(report, quality=Quality(50, 48.4, 0.5)), 1, max_cider_loss=1)


def test_a_diverged_checkpoint_is_refused(unusual, tmp_path):
    checkpoint = load_checkpoint(unusual)
    checkpoint.backbone.trunk[0][0].weight.data[0] = torch.inf
    save_checkpoint(checkpoint, tmp_path / "diverged")
    with pytest.raises(EdgecapError, match="not finite"):
        export(tmp_path / "diverged", tmp_path / "bundle", ExportOptions("pi-32bit"))


def test_a_bundle_too_big_for_the_board_is_refused(unusual, tmp_path):
    board = {"title": "Tiny", "format": "onnx", "precision": "fp32", "threads": 1, "memory_mb": 2}
    (tmp_path / "tiny.json").write_text(json.dumps(board))
    with pytest.raises(EdgecapError, match="tiny has 2 MB"):
        export(unusual, tmp_path / "bundle", ExportOptions(tmp_path / "tiny.json"))


def test_overwriting_never_deletes_what_is_not_a_bundle(unusual, tmp_path):
    export(unusual, tmp_path / "bundle", ExportOptions("x86"))
    (tmp_path / "bundle/notes.txt").write_text("mine")
    for out in (unusual, tmp_path / "bundle", tmp_path / "bundle/notes.txt"):
        with pytest.raises(EdgecapError, match="is not just a bundle"):
            export(unusual, out, ExportOptions("x86", overwrite=True))


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("nothing", {}, "no model 'nothing'"),
        (locate("shufflenet", "onnx"), {}, "not a checkpoint"),
        (None, {"target": "pi6"}, "no target 'pi6'"),
        (None, {"precision": "int4"}, "precision must be"),
        (None, {"max_error": float("nan")}, "max_error must be"),
        (None, {"calibration": "clip.mp4"}, "must be a list"),
        (None, {"calibration": ["missing.mp4"]}, "missing.mp4: no such file"),
        (None, {"labelled": "missing.jsonl"}, "missing.jsonl"),
    ],
)
def test_bad_requests_are_refused_at_once(unusual, tmp_path, monkeypatch, model, options, cause):
    monkeypatch.setattr(onnx_graphs, "trace", lambda *_: pytest.fail("the long work began"))
    with pytest.raises(EdgecapError, match=cause):
        export(model or unusual, tmp_path / "bundle", ExportOptions(**options))
    assert not list(tmp_path.iterdir())
