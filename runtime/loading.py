"""From a model's name to a running engine."""

from dataclasses import dataclass

from edgecap.builtin import StrPath, locate
from edgecap.runtime.bundle import Bundle, read_bundle
from edgecap.runtime.engine import Engine, EngineOptions, open_engine


@dataclass(frozen=True)
class LoadedModel:
    """A bundle, its engine, and what was really chosen to run it."""

    bundle: Bundle
    engine: Engine
    engine_name: str
    provider: str
    threads: int


def load_model(model: StrPath, options: EngineOptions) -> LoadedModel:
    """Read a built-in model or a bundle's folder, and start its engine."""
    bundle = read_bundle(locate(model, "onnx"))
    engine = open_engine(bundle, options)
    return LoadedModel(bundle, engine, "onnx", "CPUExecutionProvider", options.threads or 1)
