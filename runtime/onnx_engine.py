"""ONNX Runtime behind the engine interface."""

from collections.abc import Mapping

import onnxruntime

from edgecap.runtime.arrays import Array
from edgecap.runtime.bundle import Bundle, Graph
from edgecap.runtime.engine import EngineOptions


class OnnxEngine:
    """One inference session for each graph."""

    def __init__(self, bundle: Bundle, options: EngineOptions) -> None:
        # The encoder and decoder are too small to repay waking a second thread.
        self._sessions = {
            name: open_session(graph, (options.threads or 1) if name == "backbone" else 1)
            for name, graph in bundle.graphs.items()
        }
        self._outputs = {
            name: [output.name for output in session.get_outputs()]
            for name, session in self._sessions.items()
        }

    def run(self, graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
        names = self._outputs[graph]
        return dict(zip(names, self._sessions[graph].run(names, inputs), strict=True))


def open_session(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    """Load one graph with the settings that every edgecap session needs."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    # Idle workers would otherwise hold a core each between frames.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without this, int8 products saturate on x86 processors that lack VNNI.
    settings.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(graph, settings, providers=["CPUExecutionProvider"])
