"""Google's towers and our own graphs, put together."""

import shutil
from pathlib import Path

import onnx

from edgecap.runtime.model.text import TEXT_GRAPH, TEXT_WEIGHTS, TOKENIZER
from edgecap.towers import siglip
from edgecap.towers.levels import Levels
from edgecap.towers.weights import Weights


def backbone(weights: Weights, levels: Levels, head: bytes | None) -> bytes:
    """Return the int8 image tower, followed by a `head` whose inputs are named as its maps are."""
    model = siglip.image_graph(weights, levels).model
    del model.graph.output[1:]
    if head:
        # `onnx.compose` would copy the tower twice. No name in it is one that PyTorch makes.
        after = onnx.load_from_string(head).graph
        for part in ("node", "initializer", "output"):
            getattr(model.graph, part).extend(getattr(after, part))
    return bytes(model.SerializeToString())


def write_text_tower(weights: Weights, levels: Levels, folder: Path) -> None:
    """Put the text tower and its tokenizer beside a bundle."""
    (folder / TOKENIZER).write_text(siglip.tokenizer(weights).to_str(), encoding="utf-8")
    # Weights in a file of their own are mapped, so loading copies none and few words are ever read.
    model = siglip.text_graph(weights, levels).model
    onnx.save(model, folder / TEXT_GRAPH, save_as_external_data=True, location=TEXT_WEIGHTS)
    shutil.copymode(folder / TEXT_GRAPH, folder / TEXT_WEIGHTS)  # onnx makes it private
