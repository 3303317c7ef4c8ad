"""What it takes to add an engine from another package. docs/architecture.md shows how."""

from dataclasses import replace
from pathlib import Path

from edgecap.builtin import StrPath
from edgecap.errors import EdgecapError
from edgecap.runtime.engines.protocol import Engine, EngineJob
from edgecap.runtime.engines.registry import EngineKind, installed_engines, register_engine
from edgecap.runtime.files import staged
from edgecap.runtime.model.bundle import read_bundle, write_bundle

__all__ = [
    "Engine",
    "EngineJob",
    "EngineKind",
    "installed_engines",
    "register_engine",
    "with_backbone",
]


def with_backbone(bundle: StrPath, compiled: StrPath, format: str, out: StrPath) -> None:
    """Copy a bundle into the new folder `out`, with a `compiled` backbone for `format`'s engine."""
    old = read_bundle(Path(bundle))
    try:
        backbone = replace(
            old.graphs["backbone"], source=Path(compiled).read_bytes(), format=format
        )
        with staged(Path(out)) as draft:
            write_bundle(replace(old, graphs={**old.graphs, "backbone": backbone}), draft)
    except OSError as error:
        raise EdgecapError(f"{error.filename}: {error.strerror}") from error
    except ValueError as error:
        raise EdgecapError(f"a format is a plain word such as 'tflite', not {format!r}") from error
