"""The models and the clip that ship inside the package. Every layer may import this module."""

import os
from pathlib import Path

from edgecap.errors import EdgecapError

DEFAULT_MODEL = "mobilenet"
WATCHER = "mobilenet"  # finds events for a model that is too slow to look four times a second
SIGLIP = "siglip"  # only our part of it is in the package; see edgecap.store
DEMO_CLIP = Path(__file__).parent / "assets" / "demo.mp4"

_MODELS = Path(__file__).parent / "models"

StrPath = str | os.PathLike[str]


def model_names() -> list[str]:
    """Return the names of the built-in models that are whole in the package."""
    return sorted(folder.name for folder in _MODELS.iterdir() if folder.name != SIGLIP)


def locate(model: StrPath, form: str) -> Path:
    """Return the folder that `model` names.

    A built-in model comes in several forms: "checkpoint", or a bundle format such as "onnx".
    `siglip` has "parts" instead of a bundle.
    A string that names one always means it; "./name" means a folder.
    """
    if isinstance(model, str) and model in (*model_names(), SIGLIP):
        return _MODELS / model / form
    if not Path(model).is_dir():
        raise EdgecapError(
            f"no model {os.fspath(model)!r}: give a folder, or one of "
            f"{', '.join([*model_names(), SIGLIP])}"
        )
    return Path(model)
