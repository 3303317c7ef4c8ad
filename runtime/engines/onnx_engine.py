"""ONNX Runtime behind the engine interface."""

import ctypes
import hashlib
import json
import logging
import os
import sys
import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import EPFail

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array
from edgecap.runtime.engines.forking import owning_threads
from edgecap.runtime.engines.onnx_weights import float_weights
from edgecap.runtime.engines.protocol import EngineJob, one_line, unloadable
from edgecap.runtime.files import cache_folder
from edgecap.runtime.model.bundle import MARKED_INT8, STATIC_INT8
from edgecap.runtime.model.spec import Graph
from edgecap.targets.catalogue import CPU, CUDA, TENSORRT

logger = logging.getLogger(__name__)

Provider = tuple[str, dict[str, Any]]  # a name and its settings

# A graph of one node: c = MatMulInteger(a, b), where b is int8 [[127, 127], [127, 127]].
_PRODUCT = bytes.fromhex(
    "08093a440a180a01610a0162120163220d4d61744d756c496e74656765721201672a0f080208021003420162"
    "4a047f7f7f7f5a090a016112040a02080262090a016312040a02080642040a001012"
)


class _Session(onnxruntime.InferenceSession):  # type: ignore[misc]
    """Raises a provider's failure, where its base would print it among our results and go on."""

    # JetPack's builds are older than the argument that sets this.
    _enable_fallback = property(lambda _: False, lambda *_: None)


class OnnxEngine:
    """One inference session for each graph."""

    def __init__(self, job: EngineJob) -> None:
        self._job, self._changing = job, threading.Lock()
        self._providers = choose_providers(job) if "backbone" in job.graphs else []
        self._sessions: dict[Graph, onnxruntime.InferenceSession] = {}
        self.provider = CPU
        for name in job.graphs:
            if name == "backbone":
                self._place_backbone()
            else:  # the encoder and decoder are too small to repay waking a second thread or a GPU
                self._open(name, 1)

    def _open(self, name: Graph, threads: int, providers: Sequence[Provider] = ()) -> None:
        job = self._job
        profile = job.profile_folder / name if job.profile_folder else None
        try:
            session = open_session(job.graphs[name].source, threads, providers, profile)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            if providers:
                raise
            raise unloadable(name, f"ONNX Runtime {onnxruntime.__version__}", error) from error
        _return_freed_memory()
        if not job.built_in:
            job.check_weights(name, float_weights(job.graphs[name].content))
        job.check_inputs(name, {each.name: each.shape for each in session.get_inputs()})
        job.check_outputs(name, [each.name for each in session.get_outputs()])
        self._sessions[name] = session

    def _place_backbone(self) -> None:
        """Load the backbone for the best provider that works."""
        job = self._job
        while self._providers:
            try:
                self._open("backbone", job.threads, self._providers)
                self.provider = _busiest_provider(job.graphs["backbone"].source, self._providers)
                break
            except EdgecapError:
                raise
            except Exception as error:
                self._give_up_provider(error)
        else:
            self._open("backbone", job.threads)
            self.provider = CPU
        if job.provider not in (None, self.provider):
            raise EdgecapError(
                f"{job.provider} was asked for, but {self.provider} ran the backbone; "
                "export a bundle for this board, or leave the provider unset"
            )
        if self._providers or job.board.has_gpu:
            logger.info("the backbone runs on %s", self.provider)

    def _give_up_provider(self, error: Exception) -> None:
        failure = f"{self._providers[0][0]} failed ({one_line(error)})"
        if self._job.provider:
            raise EdgecapError(f"{failure}; repair it, or leave the provider unset") from error
        logger.warning("%s; going on without it", failure)
        del self._providers[0]

    def run(self, graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
        names, session = self._job.graphs[graph].outputs, self._sessions[graph]
        try:
            return dict(zip(names, session.run(names, inputs), strict=True))
        except EPFail as error:  # only a provider other than the processor raises this
            with self._changing:
                if self._sessions[graph] is session:  # or another thread has replaced it
                    self._give_up_provider(error)
                    self._place_backbone()
            return self.run(graph, inputs)

    def operator_times(self) -> dict[tuple[Graph, str], list[int]]:
        """End the log, and return the microseconds of every call of each kind of operator."""
        durations: dict[tuple[Graph, str], list[int]] = defaultdict(list)
        for name, session in self._sessions.items():
            for event in json.loads(Path(session.end_profiling()).read_bytes()):
                if event["name"].endswith("_kernel_time"):
                    durations[name, event["args"]["op_name"]].append(event["dur"])
        return durations


def open_session(
    graph: bytes | Path,
    threads: int,
    providers: Sequence[Provider] = (),
    profile: Path | None = None,
) -> onnxruntime.InferenceSession:
    """Load one graph with the settings that every edgecap session needs.

    The processor runs whatever `providers` do not. `profile` is the start of a log's file name.
    """
    if os.environ.get("ORT_DISABLE_TELEMETRY") != "0":
        onnxruntime.disable_telemetry_events()  # an app may have imported it before we set that
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    # Idle workers would otherwise hold a core each between frames.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if _saturates():  # the remedy halves the speed of int8 products, even where none is needed
        settings.add_session_config_entry("session.x64quantprecision", "1")
    if profile:
        settings.enable_profiling, settings.profile_file_prefix = True, str(profile)
    # This optimiser turns a marked graph's float biases into int32, which TensorRT cannot parse.
    session = _Session(
        graph, settings, providers=[*providers, CPU], disabled_optimizers={"WeightBiasQuantization"}
    )
    return owning_threads(session)


@cache
def _saturates() -> bool:
    """Return whether int8 products overflow 16 bits here, as on x86 processors without VNNI."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = _Session(_PRODUCT, settings, providers=[CPU])
    return bool(
        (session.run(None, {"a": np.full((2, 2), 255, np.uint8)})[0] != 2 * 255 * 127).any()
    )


def choose_providers(job: EngineJob) -> list[Provider]:
    """Return the providers to try before the processor, best first."""
    available, asked = onnxruntime.get_available_providers(), job.provider
    if asked is None:
        # No GPU provider has these integer kernels, so such a graph would only cross to and fro.
        names = (
            [] if job.graphs["backbone"].arithmetic == STATIC_INT8 else list(job.board.providers)
        )
    elif asked in available:
        names = [asked, CUDA] if asked == TENSORRT else [asked]
    else:
        raise EdgecapError(
            f"this ONNX Runtime has no {asked}, only {', '.join(available)}; "
            "install a build that has it"
        )
    return [
        (name, _tensorrt_settings(job) if name == TENSORRT else {})
        for name in names
        if name in available and name != CPU
    ]


def _return_freed_memory() -> None:
    """Loading a graph copies its weights, and glibc would keep the freed copies: 13 MB or so."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _tensorrt_settings(job: EngineJob) -> dict[str, Any]:
    # TensorRT names a cached engine after the graph's structure, not its weights, so each model
    # needs a folder of its own. An engine also dies with the ONNX Runtime that built it.
    backbone = job.graphs["backbone"]
    digest = hashlib.sha256(backbone.content).hexdigest()[:16]
    folder = cache_folder() / "tensorrt" / f"{onnxruntime.__version__}-{digest}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise EdgecapError(
            f"cannot write {folder}: {error.strerror}; set XDG_CACHE_HOME"
        ) from error
    if not any(folder.iterdir()):
        logger.info("TensorRT is building its engine, which can take minutes the first time")
    return {
        "trt_fp16_enable": job.precision != "fp32",
        "trt_int8_enable": backbone.arithmetic == MARKED_INT8,
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(folder),
        "trt_timing_cache_enable": True,
    }


def _busiest_provider(backbone: bytes | Path, providers: Sequence[Provider]) -> str:
    """Run the backbone once and return the provider that spent the longest on it.

    A session lists a provider even when it was given no part of the graph.
    """
    with tempfile.TemporaryDirectory() as folder:
        session = open_session(backbone, 1, providers, Path(folder, "trial"))
        session.run(None, {"pixels": np.zeros(session.get_inputs()[0].shape, np.uint8)})
        events = json.loads(Path(session.end_profiling()).read_bytes())
    microseconds: Counter[str] = Counter()
    for event in events:
        if provider := event["args"].get("provider"):
            microseconds[provider] += event["dur"]
    return microseconds.most_common(1)[0][0]
