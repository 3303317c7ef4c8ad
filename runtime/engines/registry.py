"""Every engine that edgecap knows: its own two, and those that other packages add."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

from edgecap.errors import EdgecapError
from edgecap.runtime.engines.protocol import Engine, EngineJob
from edgecap.targets import Target

# ONNX Runtime otherwise keeps a device id and usage events, to upload. It reads this as it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

ENTRY_POINTS = "edgecap.engines"


@dataclass(frozen=True)
class EngineKind:
    """An engine, described without importing it."""

    name: str  # what `engine=` and `--engine` call it
    format: str  # of the graphs that it runs
    start: Callable[[EngineJob], Engine]
    modules: tuple[str, ...] = ()  # it needs any one of these, if there are some
    remedy: str = "install it"  # if they are all missing
    has_providers: bool = False  # whether it heeds `EngineJob.provider`

    @property
    def installed(self) -> bool:
        return not self.modules or any(map(find_spec, self.modules))


def _start_onnx(job: EngineJob) -> Engine:
    from edgecap.runtime.engines.onnx_engine import OnnxEngine

    return OnnxEngine(job)


def _start_litert(job: EngineJob) -> Engine:
    from edgecap.runtime.engines.litert_engine import LiteRtEngine

    return LiteRtEngine(job)


BUILT_IN = (
    EngineKind("onnx", "onnx", _start_onnx, ("onnxruntime",), "install onnxruntime", True),
    EngineKind(
        "litert",
        "tflite",
        _start_litert,
        ("ai_edge_litert", "tflite_runtime"),
        "reinstall edgecap with its [litert] extra",
        True,
    ),
)
_kinds = {kind.name: kind for kind in BUILT_IN}


def preferred_format(board: Target, provider: str | None) -> str:
    """Return the format in which a built-in model runs best, if its engine is installed."""
    if provider:
        return "onnx" if provider.endswith("Provider") else "tflite"
    # LiteRT outruns ONNX Runtime on a processor. Its forerunner, tflite-runtime, does not.
    return "tflite" if find_spec("ai_edge_litert") and not board.has_gpu else board.format


def register_engine(kind: EngineKind) -> None:
    """Add an engine. It runs when it is named, or for a format that no earlier engine reads."""
    if _kinds.setdefault(kind.name, kind) != kind:
        raise EdgecapError(f"there is already an engine called {kind.name}; choose another name")


def engine_kinds() -> list[EngineKind]:
    """Return every engine, edgecap's own first."""
    _load_entry_points()
    return list(_kinds.values())


def installed_engines() -> list[str]:
    """Return the names of the engines that can run here."""
    return [kind.name for kind in engine_kinds() if kind.installed]


def engine_named(name: str) -> EngineKind:
    """Return the engine of this name."""
    if kind := _find(lambda kind: kind.name == name):
        return kind
    raise EdgecapError(f"engine must be {' or '.join(_kinds)}, not {name!r}")


def engine_for(form: str) -> EngineKind | None:
    """Return the first engine that reads a format, preferring one that is installed."""
    return _find(lambda k: k.format == form and k.installed) or _find(lambda k: k.format == form)


def _find(fits: Callable[[EngineKind], bool]) -> EngineKind | None:
    # Searching the installed packages takes longer than a caption, so it is the last resort.
    return next(filter(fits, _kinds.values()), None) or next(filter(fits, engine_kinds()), None)


@cache
def _load_entry_points() -> None:
    from importlib.metadata import entry_points

    for point in entry_points(group=ENTRY_POINTS):
        try:
            register_engine(point.load())
        except (AttributeError, ImportError) as error:
            raise EdgecapError(
                f"cannot load the engine {point.value} ({error}); repair or uninstall its package"
            ) from error
