"""LiteRT behind the engine interface, or its forerunner tflite-runtime on 32-bit Arm."""

import ctypes
import importlib
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any

import numpy as np

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array
from edgecap.runtime.engines.forking import owning_threads
from edgecap.runtime.engines.protocol import EngineJob, one_line, unloadable
from edgecap.runtime.model.spec import PER_BEAM, Graph

_PACKAGE = "ai_edge_litert" if find_spec("ai_edge_litert") else "tflite_runtime"
_litert = importlib.import_module(f"{_PACKAGE}.interpreter")
_GREETING = b"INFO: Created TensorFlow Lite XNNPACK delegate for CPU.\n"
_ungreeted = threading.Lock()  # taken once, and never released


class LiteRtGraph:
    """One interpreter, which holds its tensors and so serves one thread at a time.

    Args:
        delegate: An external delegate's library, perhaps with options: "PATH,KEY=VALUE,...".
    """

    def __init__(self, graph: bytes, threads: int, delegate: str | None = None) -> None:
        delegates = [_load_delegate(delegate)] if delegate else []
        self._interpreter = interpreter = owning_threads(
            _litert.Interpreter(
                model_content=graph, num_threads=threads, experimental_delegates=delegates
            )
        )
        # LiteRT's own delegate joins in only as tensors are allocated.
        if delegate and all(k["op_name"] != "DELEGATE" for k in interpreter._get_ops_details()):
            raise EdgecapError(
                f"{delegate} took no part of the backbone; export it with --accelerator, and "
                "compile it if the vendor asks for that"
            )
        with _without_greeting():
            interpreter.allocate_tensors()
        inputs, outputs = _ends(interpreter)
        self.shapes = {name: tensor["shape"].tolist() for name, tensor in inputs.items()}
        self._inputs = {name: tensor["index"] for name, tensor in inputs.items()}
        self.outputs = {name: tensor["index"] for name, tensor in outputs.items()}
        self._grids = {n: k["quantization"] for n, k in outputs.items() if k["quantization"][0]}
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with self._lock:
            for name, index in self._inputs.items():
                self._interpreter.set_tensor(index, inputs[name])
            self._interpreter.invoke()
            outputs = {name: self._interpreter.get_tensor(i) for name, i in self.outputs.items()}
        for name, (step, zero) in self._grids.items():
            outputs[name] = (outputs[name].astype(np.float32) - zero) * np.float32(step)
        return outputs


@contextmanager
def _without_greeting() -> Iterator[None]:
    """Drop the line that LiteRT prints when it first starts, which it has no setting for."""
    if not (sys.__stderr__ and _ungreeted.acquire(blocking=False)):
        yield
        return
    (reading, writing), stderr = os.pipe(), os.dup(2)
    os.set_blocking(reading, False)  # a child process may have inherited the other end
    os.dup2(writing, 2)
    try:
        yield
    finally:
        os.dup2(stderr, 2)
        with suppress(OSError):
            os.write(2, os.read(reading, 1 << 16).replace(_GREETING, b""))
        for descriptor in (reading, writing, stderr):
            os.close(descriptor)


def _ends(interpreter: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the details of a graph's inputs and outputs by name."""
    if interpreter.get_signature_list():
        # Calling the signature would reallocate every tensor each time, so it only gives names.
        signature = interpreter.get_signature_runner()
        return signature.get_input_details(), signature.get_output_details()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    return {k["name"]: k for k in inputs}, {k["name"]: k for k in outputs}  # a compiler's work


def _load_delegate(delegate: str) -> object:
    library, *pairs = delegate.split(",")
    try:
        ctypes.CDLL(library).tflite_plugin_create_delegate  # noqa: B018 - LiteRT fails untidily
        return _litert.load_delegate(library, dict(pair.split("=", 1) for pair in pairs))
    except (AttributeError, OSError, ValueError) as error:
        raise EdgecapError(
            f"cannot load the LiteRT delegate {library} ({one_line(error)}); check its path and "
            "options (PATH,KEY=VALUE), and that the accelerator is plugged in"
        ) from error


class LiteRtEngine:
    """One interpreter for each graph. A provider is an external delegate, for the backbone."""

    def __init__(self, job: EngineJob) -> None:
        self.provider = job.provider or "CPU"
        self._graphs: dict[Graph, LiteRtGraph] = {}
        for name, graph in job.graphs.items():
            settings = (job.threads, job.provider) if name == "backbone" else (1, None)
            try:
                job.check_weights(name, _float_weights(graph.content))
                loaded = LiteRtGraph(graph.content, *settings)
            except (RuntimeError, ValueError) as error:
                raise unloadable(name, _PACKAGE, error) from error
            job.check_inputs(name, loaded.shapes)
            job.check_outputs(name, list(loaded.outputs))
            self._graphs[name] = loaded

    def run(self, graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return self._step(inputs) if graph == "decoder" else self._graphs[graph].run(inputs)

    def _step(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Fit any number of beams to the decoder's fixed number, repeating the last to fill it."""
        decoder = self._graphs["decoder"]
        beams, width = len(inputs["tokens"]), decoder.shapes["tokens"][0]
        if beams == width:
            return decoder.run(inputs)
        parts = []
        for first in range(0, beams, width):
            rows = np.minimum(np.arange(first, first + width), beams - 1)
            parts.append(decoder.run({**inputs, **{name: inputs[name][rows] for name in PER_BEAM}}))
        return {name: np.concatenate([part[name] for part in parts])[:beams] for name in parts[0]}


def _float_weights(graph: bytes) -> Iterator[Array]:
    """Yield a graph's scales, and the floats that have values before any memory is allocated."""
    interpreter = _litert.Interpreter(model_content=graph)
    for tensor in interpreter.get_tensor_details():
        yield tensor["quantization_parameters"]["scales"]
        if np.issubdtype(tensor["dtype"], np.floating):
            with suppress(ValueError):
                yield interpreter.get_tensor(tensor["index"])
