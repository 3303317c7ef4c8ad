"""What we have measured of a tower: how far its activations reach, and its usual embeddings."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from edgecap.runtime.arrays import Array, Floats
from edgecap.runtime.engines.onnx_engine import open_session
from edgecap.towers.graph import Graph, Ranges

LEVELS = "levels.safetensors"


@dataclass(frozen=True, eq=False)
class Levels:
    """Most of a SigLIP embedding is the same for all pictures, or all texts: that is its centre."""

    ranges: Ranges
    picture_centre: Floats
    text_centre: Floats

    def to_bytes(self) -> bytes:
        halves = {name: each.astype(np.float16) for name, each in self.ranges.items()}
        return save({**halves, "picture": self.picture_centre, "text": self.text_centre})

    @classmethod
    def read(cls, path: Path) -> "Levels":
        arrays = load_file(path)
        return cls(arrays, arrays.pop("picture"), arrays.pop("text"))


def measure_ranges(graph: Graph, inputs: Iterable[Array]) -> dict[str, Floats]:
    """Run an fp32 graph, which is spoilt for other uses, on batches of one."""
    for name, activation in graph.watched.items():
        graph.output(name, activation)
    session, names = open_session(graph.model.SerializeToString(), 1), list(graph.watched)
    seen: list[list[Floats]] = []
    for each in inputs:
        outputs = session.run(names, {graph.model.graph.input[0].name: each})
        seen.append([np.stack([x.min(axis=0), x.max(axis=0)]) for x in outputs])
    return {
        name: np.stack([np.min(own, axis=0)[0], np.max(own, axis=0)[1]])
        for name, own in zip(names, zip(*seen, strict=True), strict=True)
    }
