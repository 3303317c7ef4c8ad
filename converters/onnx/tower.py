"""SigLIP's tower with our head on it, in int8: the same graph that a pull makes."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import onnx
from torch import Tensor, nn

from edgecap.converters.onnx.graphs import trace
from edgecap.converters.onnx.weights import as_fp16
from edgecap.converters.preparation.rewrite import fast_head
from edgecap.runtime.files import staged
from edgecap.runtime.model.bundle import Bundle, write_bundle
from edgecap.runtime.model.text import TOKENIZER
from edgecap.towers import joining, siglip
from edgecap.towers.hub import model_file
from edgecap.towers.levels import LEVELS, Levels
from edgecap.towers.pulling import Origin
from edgecap.training.networks.head import ObjectHead
from edgecap.training.networks.tower import FrozenTower, tower_weights


class _Head(nn.Module):
    def __init__(self, head: ObjectHead) -> None:
        super().__init__()
        self.head = fast_head(copy.deepcopy(head).eval().requires_grad_(False))

    def forward(self, early: Tensor, late: Tensor, pooled: Tensor) -> dict[str, Tensor]:
        return dict(zip(("scores", "boxes"), self.head([early, late, pooled]), strict=True))


def head_graph(tower: FrozenTower) -> bytes | None:
    """Return the graph from the tower's maps to `scores` and `boxes`, if it has a head."""
    if tower.head is None:
        return None
    shapes = siglip.map_shapes(tower_weights(tower.name))
    example = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    traced = trace(_Head(tower.head).eval(), example)
    return bytes(as_fp16(onnx.load_from_string(traced)).SerializeToString())


def integer_tower(tower: FrozenTower) -> bytes:
    """Return the backbone graph of a tower that has levels."""
    return joining.backbone(
        tower_weights(tower.name), cast(Levels, tower.levels), head_graph(tower)
    )


def write_parts(bundle: Bundle, tower: FrozenTower, folder: Path) -> None:
    """Write what is ours in a bundle of `integer_tower`, from which a pull makes it again."""
    head = replace(bundle.graphs["backbone"], source=head_graph(tower) or b"")
    with staged(folder, overwrite=True) as draft:
        write_bundle(replace(bundle, graphs={**bundle.graphs, "backbone": head}), draft)
        (draft / LEVELS).write_bytes(cast(Levels, tower.levels).to_bytes())
        Origin.of(tower.name, model_file(tower.name, TOKENIZER).parent).write(draft)
