"""Where the models that are completed on the device are kept."""

from __future__ import annotations

from pathlib import Path

from edgecap.builtin import SIGLIP
from edgecap.errors import EdgecapError
from edgecap.runtime.files import cache_folder
from edgecap.runtime.model.text import TEXT_GRAPH, TextTower


def pulled_folder() -> Path:
    """Return where `siglip` is, or will be once it is pulled."""
    return cache_folder() / "models" / SIGLIP


def text_tower_folder(model: str) -> Path | None:
    """Return the folder of the text tower that goes with a model, if there is one here."""
    return next((f for f in (Path(model), pulled_folder()) if (f / TEXT_GRAPH).is_file()), None)


def open_text_tower(model: str, threads: int) -> TextTower:
    """Load the text tower, which is never downloaded unasked."""
    if folder := text_tower_folder(model):
        return TextTower(folder, threads)
    raise EdgecapError(f"embedding text needs SigLIP's text tower; run `edgecap pull {SIGLIP}`")
