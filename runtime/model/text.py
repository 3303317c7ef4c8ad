"""Words to a vector in the space of the pictures' features, by SigLIP's text tower."""

from pathlib import Path

import numpy as np

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Floats

TEXT_GRAPH, TEXT_WEIGHTS, TOKENIZER = "text.onnx", "text.weights", "tokenizer.json"


class TextTower:
    """The text tower in a pulled folder. Threads may share one."""

    def __init__(self, folder: Path, threads: int) -> None:
        try:
            from tokenizers import Tokenizer

            from edgecap.runtime.engines.onnx_engine import open_session
        except ImportError as error:
            raise EdgecapError(
                f"embedding text needs {error.name}; reinstall edgecap with its [siglip] extra"
            ) from error
        try:
            self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
            self._session = open_session(folder / TEXT_GRAPH, threads)
        except Exception as error:  # neither library's errors have a narrower base
            raise EdgecapError(
                f"{folder}: damaged text tower; delete the folder and pull it again"
            ) from error

    def embed(self, text: str) -> Floats:
        """Return a unit vector. The tower reads some fifty words, and no more."""
        if not isinstance(text, str) or not any(map(str.isalnum, text)):
            raise EdgecapError(f"there are no words to embed in {text!r}")
        ids = np.array([self._tokenizer.encode(text).ids], np.int32)
        features: Floats = self._session.run(["features"], {"ids": ids})[0][0]
        return features / np.linalg.norm(features)
