"""Embeddings as they are stored, and how alike a picture's is to a phrase's."""

import numpy as np

from edgecap.captioner import Captioner
from edgecap.runtime.arrays import Array, Floats

WIDTH = 768  # of the space that the built-in models and the text tower share
SKETCH_BYTES = WIDTH // 8
NO_SKETCH = b"\x55" * SKETCH_BYTES

# The cosine that counts as a likeness of 1, at which a phrase rule fires. `benchmarks/finding.py`
# chooses them, so that a likeness means the same whichever model saw the picture. A tiny
# model's vectors hold less detail, which makes all of their cosines larger.
UNITS = {"siglip": 0.2, "tiny": 0.28}

_SIGNS = np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0) * np.float32(2) - 1  # (8, 256)


def tower_of(captioner: Captioner) -> str:
    """Return the kind of backbone that a model has, which is a key of `UNITS`."""
    return "siglip" if captioner.pipeline.spec.slow else "tiny"


def likeness(embedding: Floats, phrase: Floats, tower: str) -> float:
    return float(embedding @ phrase) / UNITS[tower]


def pack(embedding: Floats | None) -> tuple[bytes | None, bytes]:
    """Return a vector as a byte for each number, and as a sketch with only each one's sign."""
    if embedding is None or embedding.shape != (WIDTH,) or not embedding.any():
        return None, NO_SKETCH
    whole = np.rint(embedding * (127 / abs(embedding).max())).astype(np.int8)
    # SQLite joins sketches as text, which a zero byte would end. That costs one sign in 2,000.
    return whole.tobytes(), np.packbits(embedding > 0).clip(min=1).tobytes()


def unpack(packed: bytes) -> Floats:
    vector = np.frombuffer(packed, np.int8).astype(np.float32)
    return vector / np.linalg.norm(vector)


def rough_likeness(sketches: Array, phrase: Floats) -> Floats:
    """Estimate the likeness of each row of (events, SKETCH_BYTES), by a table for each byte."""
    tables = phrase.astype(np.float32).reshape(-1, 8) @ _SIGNS
    total = np.zeros(len(sketches), np.float32)
    for table, column in zip(tables, sketches.T, strict=True):
        total += table.take(column, mode="wrap")
    total /= (2 * WIDTH / np.pi) ** 0.5 * max(UNITS.values())
    return total
