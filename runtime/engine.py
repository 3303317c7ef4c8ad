"""The one interface between the pipeline and whatever runs its graphs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array
from edgecap.runtime.bundle import Bundle, Graph


class Engine(Protocol):
    """Runs a model's graphs: named arrays in, named arrays out. Threads may share one."""

    def run(self, graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]: ...


@dataclass(frozen=True)
class EngineOptions:
    """How to run a bundle on this machine."""

    threads: int | None = None
    engine: str | None = None
    provider: str | None = None


def open_engine(bundle: Bundle, options: EngineOptions) -> Engine:
    """Load `bundle` into the engine for its format, importing only that engine."""
    if bundle.format == "onnx":
        from edgecap.runtime.onnx_engine import OnnxEngine

        return OnnxEngine(bundle, options)
    raise EdgecapError(f"no engine runs {bundle.format!r} bundles; upgrade edgecap")
