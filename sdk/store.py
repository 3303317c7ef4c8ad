"""The model that is completed on the device, and where it is kept."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from edgecap.builtin import SIGLIP, StrPath, locate
from edgecap.errors import EdgecapError
from edgecap.runtime.engines.registry import engine_named
from edgecap.runtime.files import cache_folder
from edgecap.runtime.media.memory import machine_memory
from edgecap.runtime.model.bundle import MANIFEST
from edgecap.runtime.model.loading import EngineOptions, LoadedModel, load_model
from edgecap.runtime.model.text import TEXT_GRAPH, TextTower

_LEAST_MEMORY = 700  # MB: the pull's 600, and a little for the system. A 1 GB board has about 900


def pulled_folder() -> Path:
    """Return where `siglip` is, or will be once it is pulled."""
    return cache_folder() / "models" / SIGLIP


def pull(out: StrPath | None = None, weights: StrPath | None = None) -> Path:
    """Make `siglip`, unless it has been made, and return its folder.

    Args:
        out: The folder; by default, the one that the name `siglip` stands for.
        weights: A copy of SigLIP's published files, to use instead of downloading them.
    """
    _check_machine()
    try:
        from edgecap.towers import pulling
    except ModuleNotFoundError as error:
        raise EdgecapError(
            f"pulling {SIGLIP} needs {error.name}; reinstall edgecap with its [siglip] extra"
        ) from error
    folder = pulled_folder() if out is None else Path(out)
    pulling.pull(locate(SIGLIP, "parts"), folder, None if weights is None else Path(weights))
    return folder


def open_model(model: StrPath | None, options: EngineOptions) -> LoadedModel:
    """Do as `load_model`, but for `siglip` too, which is pulled the first time that it is named."""
    if model != SIGLIP:
        return load_model(model, options)
    _check_machine()
    folder = pulled_folder() if (pulled_folder() / MANIFEST).is_file() else pull()
    return replace(load_model(folder, options, vouched=True), name=SIGLIP)


def text_tower_folder(model: str) -> Path | None:
    """Return the folder of the text tower that goes with a model, if there is one here."""
    return next((f for f in (Path(model), pulled_folder()) if (f / TEXT_GRAPH).is_file()), None)


def open_text_tower(model: str, threads: int) -> TextTower:
    """Load the text tower, which is never downloaded unasked."""
    if folder := text_tower_folder(model):
        return TextTower(folder, threads)
    raise EdgecapError(f"embedding text needs SigLIP's text tower; run `edgecap pull {SIGLIP}`")


def _check_machine() -> None:
    if not engine_named("onnx").installed:
        raise EdgecapError(f"{SIGLIP} needs ONNX Runtime, and so a 64-bit system; use mobilenet")
    if (megabytes := machine_memory() // 10**6) < _LEAST_MEMORY:
        raise EdgecapError(
            f"{SIGLIP} needs 1 GB of memory, and this machine has {megabytes} MB; use mobilenet"
        )
