import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import EPFail

from edgecap import Captioner, EdgecapError
from edgecap.builtin import locate, model_names
from edgecap.runtime.engines import onnx_engine, registry
from edgecap.runtime.engines.onnx_engine import choose_providers
from edgecap.runtime.engines.protocol import EngineJob
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.media.video import sample_clip
from edgecap.runtime.model import loading
from edgecap.runtime.model.bundle import MARKED_INT8, STATIC_INT8, GraphFile, read_bundle
from edgecap.runtime.model.loading import EngineOptions
from edgecap.runtime.model.spec import PER_BEAM
from edgecap.runtime.timing import StageTimer
from edgecap.targets import load_target
from edgecap.targets.catalogue import CPU, CUDA, TENSORRT

IDLE = "AzureExecutionProvider"  # in the processor-only wheel, and takes no part of any graph


@pytest.fixture(scope="module")
def engines():
    return {name: Captioner("shufflenet", engine=name) for name in ("onnx", "litert")}


@pytest.fixture(scope="module")
def pictures(engines, footage):
    resizer = Resizer(engines["onnx"].pipeline.spec.picture_size)
    clip = sample_clip(footage / "bikes.mp4", 6, resizer, StageTimer())
    return [frame.pixels for frame in clip.frames]


def features(pipeline, pictures):
    return np.array([sight.features for sight in pipeline.look(pictures, StageTimer())])


@pytest.mark.parametrize("name", ["onnx", "litert"])
def test_each_engine_sees_what_pytorch_does(engines, pictures, name):
    """This bounds int8's rounding. Without it the engines agree to 0.1%: see test_export.py."""
    pytest.importorskip("torch")
    from edgecap.training.weights.checkpoint import load_checkpoint

    exact = features(load_checkpoint("shufflenet").pipeline(), pictures)
    found = features(engines[name].pipeline, pictures)
    cosines = (exact * found).sum(1) / np.linalg.norm(exact, axis=1) / np.linalg.norm(found, axis=1)
    assert engines[name].model.engine_name == name
    assert np.linalg.norm(found - exact) / np.linalg.norm(exact) < 0.125 and cosines.min() > 0.985


@pytest.mark.parametrize("beams", [1, 4, 5, 6, 12])
def test_litert_decodes_any_number_of_beams(engines, beams):
    spec, engine = engines["litert"].pipeline.spec, engines["litert"].model.engine
    rng, shapes = np.random.default_rng(0), spec.input_shapes("decoder")
    given = {"features": rng.standard_normal((1, spec.frames, spec.feature_width), np.float32)}
    given |= {"text": np.full((1, spec.text_words), 2, np.int32)} if spec.text_words else {}
    inputs = {
        "tokens": np.arange(10, 10 + beams, dtype=np.int32),
        "position": np.array([2], np.int32),
        "past_keys": rng.standard_normal((beams, *shapes["past_keys"]), np.float32),
        "past_values": rng.standard_normal((beams, *shapes["past_keys"]), np.float32),
        **engine.run("encoder", given),
    }
    together = engine.run("decoder", inputs)
    for beam in range(beams):
        alone = engine.run("decoder", inputs | {n: inputs[n][beam : beam + 1] for n in PER_BEAM})
        for name, rows in together.items():
            assert len(rows) == beams
            np.testing.assert_allclose(rows[beam], alone[name][0], atol=1e-3)


@pytest.mark.parametrize("name", ["onnx", "litert"])
def test_threads_may_share_an_engine(engines, pictures, name):
    def describe(picture):
        caption = engines[name].caption(picture, color="rgb")
        return caption.text, caption.confidence

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(describe, pictures * 4)) == [describe(p) for p in pictures] * 4


def test_a_device_with_only_litert_captions_with_no_model_named(photos):
    script = f"""
import sys
sys.modules["onnxruntime"] = sys.modules["torch"] = None
from edgecap import Captioner
captioner = Captioner()
print(captioner.model.engine_name, captioner.caption({str(photos / "chelsea.png")!r}).text)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.startswith("litert ") and len(done.stdout.split()) > 3, done.stderr


def test_onnx_runtime_keeps_no_telemetry(tmp_path, photos):
    script = f"import edgecap; edgecap.Captioner().caption({str(photos / 'chelsea.png')!r})"
    # ONNX Runtime also holds back when it sees that it is in CI, so little is passed on.
    passed = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    subprocess.run([sys.executable, "-c", script], env=passed | {"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("setting", "expected"), [("1", ["off", "load"]), ("0", ["load"])])
def test_telemetry_is_turned_off_even_if_onnx_runtime_came_first(monkeypatch, setting, expected):
    """The calls are watched, as a real trial would send what it collected."""
    calls, options = [], onnxruntime.SessionOptions
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", setting)
    monkeypatch.setattr(onnxruntime, "disable_telemetry_events", lambda: calls.append("off"))
    monkeypatch.setattr(onnxruntime, "SessionOptions", lambda: calls.append("load") or options())
    Captioner(engine="onnx")
    assert calls == expected * 3


@pytest.fixture
def jetson(monkeypatch, tmp_path):
    """A GPU build without the GPU's libraries: it lists providers that then fail to load."""
    monkeypatch.setenv("EDGECAP_TARGET", "orin-nano")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
    create = onnxruntime.InferenceSession._create_inference_session

    def fail(session, providers, *options):
        if providers != [CPU]:
            raise RuntimeError("a library\nis missing")
        create(session, providers, *options)

    monkeypatch.setattr(onnxruntime.InferenceSession, "_create_inference_session", fail)


def test_providers_that_fail_are_logged_and_never_printed(jetson, monkeypatch, capfd, caplog):
    monkeypatch.setattr(onnx_engine, "STATIC_INT8", None)  # which would stay on the processor
    assert Captioner("mobilenet").model.provider == CPU
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == [
        f"{name} failed (a library is missing); going on without it" for name in (TENSORRT, CUDA)
    ]
    with pytest.raises(EdgecapError, match=rf"{TENSORRT} failed \(a library is missing\)"):
        Captioner("mobilenet", provider=TENSORRT)
    assert not capfd.readouterr().out


@pytest.mark.skipif(IDLE not in onnxruntime.get_available_providers(), reason=f"needs {IDLE}")
def test_a_provider_that_fails_later_gives_way_to_the_processor(monkeypatch, photos, capfd, caplog):
    def lost(*_):
        raise EPFail("the GPU is gone")

    monkeypatch.setattr(onnx_engine, "choose_providers", lambda _: [(IDLE, {})])
    captioner = Captioner(engine="onnx")
    expected = captioner.caption(photos / "rocket.jpg").text
    captioner.model.engine._sessions["backbone"].run = lost
    assert captioner.caption(photos / "rocket.jpg").text == expected
    assert "the GPU is gone" in caplog.text and not capfd.readouterr().out


def test_a_missing_engine_is_named_with_its_remedy(monkeypatch):
    monkeypatch.setattr(registry, "find_spec", lambda name: name == "onnxruntime")
    for model, engine in [(locate("shufflenet", "tflite"), None), (None, "litert")]:
        with pytest.raises(EdgecapError, match=r"needs the litert engine.*\[litert\]"):
            Captioner(model, engine=engine)


@pytest.mark.parametrize(
    ("installed", "board", "engine"),
    [
        ("onnxruntime ai_edge_litert", "pi5", "litert"),
        ("onnxruntime tflite_runtime", "pi5", "onnx"),
        ("onnxruntime ai_edge_litert", "orin-nano", "onnx"),
    ],
)
def test_the_default_engine_is_the_faster_of_those_here(monkeypatch, installed, board, engine):
    monkeypatch.setattr(registry, "find_spec", lambda name: name in installed.split())
    monkeypatch.setenv("EDGECAP_TARGET", board)
    assert Captioner("shufflenet").model.engine_name == engine
    assert Captioner().model.name == "mobilenet"


@pytest.mark.parametrize("name", [n for n in model_names() if not locate(n, "tflite").is_dir()])
def test_a_bundle_that_does_not_ship_is_named_with_its_export(name):
    with pytest.raises(EdgecapError, match=f"edgecap export {name} --format tflite"):
        Captioner(name, engine="litert")


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (None, {"engine": "tensorflow"}, "engine must be onnx or litert"),
        (locate("shufflenet", "onnx"), {"engine": "litert"}, "the litert engine cannot run"),
        (None, {"engine": "litert", "provider": CUDA}, "cannot load the LiteRT delegate"),
        (None, {"provider": "MissingExecutionProvider"}, f"no MissingExecutionProvider.*{CPU}"),
    ],
)
def test_impossible_choices_are_refused(model, options, cause):
    with pytest.raises(EdgecapError, match=cause):
        Captioner(model, **options)


@pytest.mark.skipif(IDLE not in onnxruntime.get_available_providers(), reason=f"needs {IDLE}")
def test_a_provider_that_loads_but_runs_nothing_is_an_error():
    with pytest.raises(EdgecapError, match=f"{IDLE} was asked for, but {CPU} ran"):
        Captioner(provider=IDLE)


def test_a_jetson_without_the_gpu_build_says_that_it_runs_on_the_processor(monkeypatch, caplog):
    monkeypatch.setenv("EDGECAP_TARGET", "orin-nano")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CPU])
    with caplog.at_level("INFO", "edgecap"):
        assert Captioner().model.provider == CPU
    assert f"runs on {CPU}" in caplog.text


def test_tensorrt_comes_first_and_caches_each_model_apart(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CPU, CUDA, TENSORRT])
    bundle, jetson = read_bundle(locate("shufflenet", "onnx")), load_target("orin-nano")

    def providers(content, board=jetson, asked=None, arithmetic="int8 weights"):
        graphs = {"backbone": GraphFile(content, "onnx", arithmetic, ())}
        return dict(choose_providers(EngineJob(graphs, bundle.spec, "int8", board, 1, asked)))

    first, second = providers(b"one model"), providers(b"another")
    assert list(first) == [TENSORRT, CUDA]
    caches = {Path(chosen[TENSORRT]["trt_engine_cache_path"]) for chosen in (first, second)}
    assert len(caches) == 2 and all(tmp_path in cache.parents for cache in caches)
    assert list(providers(b"one model", asked=CUDA)) == [CUDA]
    assert not providers(b"one model", board=load_target("pi5"))
    assert not providers(b"one model", arithmetic=STATIC_INT8)
    assert not first[TENSORRT]["trt_int8_enable"]
    assert providers(b"one model", arithmetic=MARKED_INT8)[TENSORRT]["trt_int8_enable"]


def test_profiling_logs_each_operator(pictures, tmp_path):
    options = EngineOptions(engine="onnx", profile_folder=tmp_path)
    engine = loading.load_model("shufflenet", options).engine
    engine.run("backbone", {"pixels": pictures[0][None]})
    assert len(engine.operator_times()["backbone", "QLinearConv"]) > 40


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64-static"),
    reason="needs qemu-user-static on x86",
)
def test_int8_does_not_saturate_on_a_processor_without_vnni(engines, pictures, tmp_path):
    np.save(tmp_path / "pixels.npy", pictures[0][None])
    script = """
import numpy as np
from edgecap.runtime.model.loading import EngineOptions
from edgecap.runtime.model.loading import load_model
engine = load_model("shufflenet", EngineOptions(1, "onnx")).engine
np.save("features.npy", engine.run("backbone", {"pixels": np.load("pixels.npy")})["features"])
"""
    haswell = ["qemu-x86_64-static", "-cpu", "Haswell", sys.executable, "-c", script]
    subprocess.run(haswell, cwd=tmp_path, check=True, capture_output=True)
    expected = features(engines["onnx"].pipeline, pictures[:1])
    error = np.linalg.norm(np.load(tmp_path / "features.npy") - expected) / np.linalg.norm(expected)
    assert error < 0.04
