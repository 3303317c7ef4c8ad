"""SigLIP's two towers (Zhai et al., arXiv 2303.15343)."""

import math
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tqdm import trange

from edgecap.errors import EdgecapError
from edgecap.runtime.model.text import TOKENIZER
from edgecap.towers.blocks import Shape, attend, feed_forward, patches
from edgecap.towers.graph import Graph
from edgecap.towers.levels import Levels
from edgecap.towers.weights import Weights

_TEXT_POSITIONS, _END = "text_model.embeddings.position_embedding.weight", "</s>"
# A configuration leaves out what is usual.
_USUAL = {
    "image_size": 224,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
    "layer_norm_eps": 1e-6,
}


MAP_EPSILON = 1e-5


def picture_size(config: dict[str, Any]) -> int:
    """Return the side of the pictures that a model with these settings was trained on."""
    return int((_USUAL | config["vision_config"])["image_size"])


def early_block(blocks: int) -> int:
    """Return how many blocks lie before the early map. Later ones blur where things are."""
    return math.ceil(2 * blocks / 3)


def map_shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    """Return the names and shapes of what an object head reads."""
    width, _, patch, _ = weights["vision_model.embeddings.patch_embedding.weight"].shape
    side = picture_size(weights.config) // patch
    grid = 1, width, side, side
    return {"early": grid, "late": grid, "pooled": (1, width, 1, 1)}


def image_graph(weights: Weights, levels: Levels | None) -> Graph:
    """Return the graph from `pixels` to `features` and the maps; without `levels`, in fp32."""
    graph = Graph(levels.ranges if levels else None)
    embedding, states = _image_tower(graph, weights)
    features = graph.add("Sub", graph.unit(embedding), levels.picture_centre if levels else 0.0)
    graph.output("features", features)
    taps = states[early_block(len(states)) - 1], states[-1], features
    for (name, shape), x in zip(map_shapes(weights).items(), taps, strict=True):
        normed = graph.norm(x, (np.ones(shape[1], "f"), np.zeros(shape[1], "f")), MAP_EPSILON)
        graph.output(name, graph.add("Reshape", graph.add("Transpose", normed), shape))
    return graph


def text_graph(weights: Weights, levels: Levels | None) -> Graph:
    """Return the graph from `ids`, padded by `tokenizer`, to `features`."""
    graph, length = Graph(levels.ranges if levels else None), len(weights[_TEXT_POSITIONS])
    ids = graph.add("Squeeze", graph.input("ids", np.int32, (1, length)), [0])
    x = graph.look_up(ids, weights["text_model.embeddings.token_embedding.weight"])
    states, shape = _stack(graph, weights, "text", x)
    last = graph.add("Gather", states[-1], [length - 1])
    norm, head = weights.layer("text_model.final_layer_norm"), weights.layer("text_model.head")
    embedding = graph.unit(graph.normed_linear(last, norm, head, "text.pool", shape.epsilon))
    graph.output("features", graph.add("Sub", embedding, levels.text_centre if levels else 0.0))
    return graph


def tokenizer(weights: Weights) -> Tokenizer:
    """Return one that pads: SigLIP reads its answer from the last position, whatever is there."""
    try:
        words = Tokenizer.from_file(str(weights.folder / TOKENIZER))
    except Exception as error:  # it raises nothing narrower
        raise EdgecapError(f"cannot read {weights.folder / TOKENIZER} ({error})") from error
    length = len(weights[_TEXT_POSITIONS])
    words.enable_truncation(length)
    words.enable_padding(pad_id=words.token_to_id(_END), pad_token=_END, length=length)
    return words


def _image_tower(graph: Graph, weights: Weights) -> tuple[str, list[str]]:
    """Return the embedding, and the patches' states after each block."""
    stem = weights.layer("vision_model.embeddings.patch_embedding")
    x = patches(graph, picture_size(weights.config), stem)
    states, shape = _stack(graph, weights, "vision", x)
    x = graph.norm(states[-1], weights.layer("vision_model.post_layernorm"), shape.epsilon)

    # The pooling's one query is a constant, so the keys and values need not be made at all.
    head, heads = "vision_model.head", shape.heads
    queries, keys, values = np.split(weights[f"{head}.attention.in_proj_weight"], 3)
    query_bias, _, value_bias = np.split(weights[f"{head}.attention.in_proj_bias"], 3)
    width = len(queries)
    query = (queries @ weights[f"{head}.probe"].ravel() + query_bias).reshape(heads, 1, -1)
    seekers = (query @ keys.reshape(heads, -1, width))[:, 0] / (width // heads) ** 0.5
    shares = graph.add("Softmax", graph.add("Gemm", seekers, x, transB=1))
    pooled = graph.add("Unsqueeze", graph.add("MatMul", shares, x), [1])
    pooled = graph.add("MatMul", pooled, values.reshape(heads, -1, width).transpose(0, 2, 1))
    weight, bias = weights.layer(f"{head}.attention.out_proj")
    x = graph.linear(graph.add("Reshape", pooled, [1, width]), (weight, bias + weight @ value_bias))
    layers = (weights.layer(f"{head}.{name}") for name in ("layernorm", "mlp.fc1", "mlp.fc2"))
    return feed_forward(graph, x, "vision.pool", shape, *layers), states


def _stack(graph: Graph, weights: Weights, tower: str, x: str) -> tuple[list[str], Shape]:
    config, states = _USUAL | weights.config[f"{tower}_config"], []
    shape = Shape(config["num_attention_heads"], config["layer_norm_eps"])
    x = graph.add("Add", x, weights[f"{tower}_model.embeddings.position_embedding.weight"])
    for number in trange(config["num_hidden_layers"], desc=f"{tower} tower", unit="block", delay=3):
        block, name = f"{tower}_model.encoder.layers.{number}", f"{tower}.{number}"
        *parts, out = (weights.layer(f"{block}.self_attn.{k}_proj") for k in ("q", "k", "v", "out"))
        x = attend(graph, x, name, shape, weights.layer(f"{block}.layer_norm1"), parts, out)
        layers = (weights.layer(f"{block}.{k}") for k in ("layer_norm2", "mlp.fc1", "mlp.fc2"))
        states.append(x := feed_forward(graph, x, name, shape, *layers))
    return states, shape
