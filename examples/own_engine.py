"""Run the backbone on an engine of your own, and leave the rest of the model to edgecap.

    python examples/own_engine.py clip.mp4

An accelerator's runtime goes where `Vendor` is. ONNX Runtime stands in for one here, so this runs
anywhere. For a real one, compile the backbone that `edgecap export --accelerator` writes.
"""

import sys
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnxruntime

from edgecap import Captioner
from edgecap.builtin import locate
from edgecap.engines import EngineJob, EngineKind, register_engine, with_backbone


class Vendor:
    """An engine for the backbone alone: pixels in; features, scores and boxes out."""

    provider = "my accelerator"  # as profiles will name it

    def __init__(self, job: EngineJob) -> None:
        backbone = job.graphs["backbone"]
        self._names, self._lock = backbone.outputs, threading.Lock()
        options = onnxruntime.SessionOptions()
        # Without this, int8 silently saturates on x86 processors that lack VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
        self._device = onnxruntime.InferenceSession(backbone.content, options)

    def run(self, graph: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        with self._lock:  # cameras share the engine, and a device takes one picture at a time
            outputs = self._device.run(self._names, {"pixels": inputs["pixels"]})
        return dict(zip(self._names, outputs, strict=True))


register_engine(EngineKind(name="vendor", format="vendor", start=Vendor))

with tempfile.TemporaryDirectory() as folder:
    bundle = locate("shufflenet", "onnx")
    compiled = bundle / "backbone.onnx"  # in truth, what the vendor's compiler made of it
    with_backbone(bundle, compiled, "vendor", Path(folder, "bundle"))
    captioner = Captioner(Path(folder, "bundle"))
print(f"{captioner.caption(sys.argv[1]).text} (on {captioner.model.provider})")
