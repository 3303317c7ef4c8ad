"""The pre-norm transformer blocks that both towers are a stack of."""

from dataclasses import dataclass

import numpy as np

from edgecap.towers.graph import FLOAT, Graph, Layer, levelled, reading


@dataclass(frozen=True)
class Shape:
    """What a stack's weights do not tell."""

    heads: int
    epsilon: float


def attend(
    graph: Graph, x: str, name: str, shape: Shape, norm: Layer, parts: list[Layer], out: Layer
) -> str:
    """Add self-attention to `x`. `parts` are the layers of queries, keys and values."""
    # Attention averages the values, so a gain and an offset pass through it unchanged.
    level = graph.levelling(f"{name}.mixed", out[0])
    weights, biases = zip(*parts[:2], levelled(parts[2], level), strict=True)
    layer = np.concatenate(weights), np.concatenate(biases)
    packed = graph.normed_linear(x, norm, layer, f"{name}.attention", shape.epsilon)
    graph.watched[f"{name}.mixed"] = mixed = graph.attention(packed, len(out[1]), shape.heads)
    return graph.add("Add", x, graph.linear(mixed, reading(out, level)))


def feed_forward(
    graph: Graph, x: str, name: str, shape: Shape, norm: Layer, first: Layer, second: Layer
) -> str:
    """Add a two-layer network to `x`."""
    hidden = graph.normed_linear(x, norm, first, f"{name}.forward", shape.epsilon)
    graph.watched[f"{name}.hidden"] = hidden = graph.gelu(hidden)
    gain, offset = graph.levelling(f"{name}.hidden", second[0])
    if (gain != 1).any():  # GELU's outputs all start near 0, so they need no offset
        hidden = graph.add("Mul", hidden, gain)
    return graph.add("Add", x, graph.linear(hidden, reading(second, (gain, 0 * offset))))


def patches(graph: Graph, size: int, layer: Layer) -> str:
    """Embed the squares of the input `pixels`, with a layer that takes them from -1 to 1."""
    (weight, bias), patch = layer, layer[0].shape[-1]
    side = size // patch
    pixels = graph.add("Cast", graph.input("pixels", np.uint8, (1, size, size, 3)), to=FLOAT)
    squares = graph.add("Reshape", pixels, [side, patch, side, 3 * patch])
    rows = graph.add("Reshape", graph.add("Transpose", squares, perm=(0, 2, 1, 3)), [side**2, -1])
    weight = weight.transpose(2, 3, 1, 0).reshape(-1, len(bias))
    return graph.add("Gemm", rows, weight / 127.5, bias - weight.sum(axis=0))
