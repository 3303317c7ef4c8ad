"""A published model's folder: its settings, and its weights read one at a time."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Floats

CONFIG, WEIGHTS = "config.json", "model.safetensors"


class Weights:
    """The files that Hugging Face's transformers saves."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.config: dict[str, Any] = dict(json.loads((folder / CONFIG).read_bytes()))
            with safe_open(folder / WEIGHTS, "np") as file:
                self._names = frozenset(file.keys())
        except (OSError, SafetensorError, TypeError, ValueError) as error:
            raise EdgecapError(
                f"{folder}: cannot read a model's {CONFIG} and {WEIGHTS} ({error})"
            ) from error

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Floats:
        if name not in self._names:
            raise EdgecapError(f"{self.folder / WEIGHTS} has no {name}; is it the right model?")
        # The file is mapped, so while it stays open every page that was read counts as memory.
        with safe_open(self.folder / WEIGHTS, "np") as file:
            return np.asarray(file.get_tensor(name), np.float32)

    def layer(self, name: str) -> tuple[Floats, Floats]:
        """Return a layer's weight and bias."""
        return self[f"{name}.weight"], self[f"{name}.bias"]
