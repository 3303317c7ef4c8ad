"""Post-norm transformer blocks, as in BERT and UniVL."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F

MASKED = -1e4  # added to an attention score to rule it out; finite, so that fp16 can hold it

KeysValues = tuple[Tensor, Tensor]  # each (batch, heads, length, head width)


def layer_norm(width: int) -> nn.LayerNorm:
    """Return a LayerNorm with BERT's epsilon."""
    return nn.LayerNorm(width, eps=1e-12)


class Attention(nn.Module):
    """Multi-head attention with its residual connection and norm."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.norm = layer_norm(width)
        self.dropout = nn.Dropout(dropout)

    def keys_values(self, x: Tensor) -> KeysValues:
        """Project what is attended to, apart from `forward` so that it can be cached."""
        return self._split(self.key(x)), self._split(self.value(x))

    def forward(self, x: Tensor, seen: KeysValues, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the new states and the scores (batch, heads, queries, keys) before masking."""
        keys, values = seen
        scores = self._split(self.query(x)) @ keys.transpose(2, 3) * keys.shape[3] ** -0.5
        weights = (scores if bias is None else scores + bias).softmax(dim=-1)
        mixed = (self.dropout(weights) @ values).transpose(1, 2).flatten(2)
        return self.norm(x + self.dropout(self.output(mixed))), scores

    def _split(self, x: Tensor) -> Tensor:
        return x.reshape(x.shape[0], x.shape[1], self.heads, -1).transpose(1, 2)


class FeedForward(nn.Module):
    """Two linear layers with their residual connection and norm."""

    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.expand = nn.Linear(width, hidden)
        self.output = nn.Linear(hidden, width)
        self.norm = layer_norm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        states: Tensor = self.norm(x + self.dropout(self.output(F.gelu(self.expand(x)))))
        return states


class EncoderBlock(nn.Module):
    """Self-attention, then feed-forward."""

    def __init__(self, width: int, heads: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.attention = Attention(width, heads, dropout)
        self.feed_forward = FeedForward(width, hidden, dropout)

    def forward(self, x: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        x, scores = self.attention(x, self.attention.keys_values(x), bias)
        return self.feed_forward(x), scores


class DecoderBlock(nn.Module):
    """Self-attention, attention over the encoder's output, then feed-forward."""

    def __init__(self, width: int, heads: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.attention = Attention(width, heads, dropout)
        self.memory_attention = Attention(width, heads, dropout)
        self.feed_forward = FeedForward(width, hidden, dropout)

    def forward(
        self,
        x: Tensor,
        seen: KeysValues,
        bias: Tensor | None,
        memory: KeysValues,
        memory_bias: Tensor | None,
    ) -> Tensor:
        """Several consecutive rows of `x`, such as beams, may share one row of `memory`."""
        x, _ = self.attention(x, seen, bias)
        # Rows that share a memory become queries of one sequence, so it is never copied.
        queries = x.reshape(memory[0].shape[0], -1, x.shape[2])
        states: Tensor = self.feed_forward(self.memory_attention(queries, memory, memory_bias)[0])
        return states.reshape(x.shape)


@dataclass
class Encoded:
    """Every block's output (batch, length, width) and attention scores, first block first."""

    states: list[Tensor]
    scores: list[Tensor]

    @property
    def output(self) -> Tensor:
        return self.states[-1]


class Encoder(nn.Module):
    """A norm over summed embeddings, then a stack of blocks."""

    def __init__(self, depth: int, width: int, heads: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.norm = layer_norm(width)
        self.dropout = nn.Dropout(dropout)
        self.blocks = nn.ModuleList(
            EncoderBlock(width, heads, hidden, dropout) for _ in range(depth)
        )

    def forward(self, embeddings: Tensor, bias: Tensor | None) -> Encoded:
        x = self.dropout(self.norm(embeddings))
        encoded = Encoded([], [])
        for block in self.blocks:
            x, scores = block(x, bias)
            encoded.states.append(x)
            encoded.scores.append(scores)
        return encoded
