"""What the pipeline must know about a model, besides its graphs and its words."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

Graph = Literal["backbone", "encoder", "decoder"]
GRAPHS: tuple[Graph, ...] = get_args(Graph)

# The decoder's inputs that have a row for each beam, as all its outputs do.
PER_BEAM = ("tokens", "past_keys", "past_values")


@dataclass(frozen=True)
class SceneDistances:
    """Thresholds on 1 - cosine between two pictures' features.

    With the built-in backbones, frames of a still scene lie about 0.03 apart, someone entering
    moves them by 0.2 to 0.5, and unrelated scenes lie about 0.9 apart.
    """

    alike: float = 0.08  # scenes this close on the whole share a caption
    same: float = 0.15  # a still scene ends beyond this
    other: float = 0.45  # any scene does beyond this

    def __post_init__(self) -> None:
        if not 0 <= self.alike <= self.same <= self.other <= 2:
            raise ValueError("scenes must have 0 <= alike <= same <= other <= 2")


@dataclass(frozen=True)
class ModelSpec:
    """The shapes of a model's inputs, and the thresholds that were chosen for its weights."""

    picture_size: int  # frames are squashed to this many pixels a side, as uint8 RGB
    frames: int  # feature vectors that the encoder takes
    feature_width: int
    max_words: int  # positions in the decoder's cache
    transcript_words: int  # tokens of a transcript that the encoder takes, if any
    cache_heads: int  # decoder layers times attention heads
    head_width: int
    confidence_slope: float  # a logistic curve from mean log-probability to confidence
    confidence_intercept: float
    cue_words: int = 0  # tokens about the objects that the encoder takes instead of a transcript
    slow: bool = False  # whether a smaller model should find the events that this one describes
    scenes: SceneDistances = SceneDistances()
    # The object head's labels in order, each with the score from which it counts as seen.
    objects: Mapping[str, float] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)  # the user's own words for labels

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if (each.type is int and not (isinstance(value, int) and value >= 0)) or (
                each.type is float and not (isinstance(value, int | float) and math.isfinite(value))
            ):
                raise ValueError(f"{each.name} is {value!r}")
        if not all(0 < cutoff <= 1 for cutoff in self.objects.values()):
            raise ValueError("an object's cut-off must be above 0 and at most 1")

    @classmethod
    def from_json(cls, table: Mapping[str, Any]) -> "ModelSpec":
        """Undo `dataclasses.asdict`."""
        names = {word: str(label) for word, label in dict(table["names"]).items()}
        parts = {"scenes": SceneDistances(**table["scenes"]), "objects": dict(table["objects"])}
        return cls(**{**table, **parts, "names": names})

    @property
    def text_words(self) -> int:
        """The length of the encoder's `text` input; 0 if it has none."""
        return self.transcript_words or self.cue_words

    def input_shapes(self, graph: Graph) -> dict[str, tuple[int, ...]]:
        """Return the shapes, after the first axis, of the inputs that the pipeline makes."""
        shapes: dict[Graph, dict[str, tuple[int, ...]]] = {
            "backbone": {"pixels": (self.picture_size, self.picture_size, 3)},
            "encoder": {"features": (self.frames, self.feature_width), "text": (self.text_words,)},
            "decoder": {"past_keys": (self.cache_heads, self.max_words, self.head_width)},
        }
        return shapes[graph]

    def outputs(self, graph: Graph) -> tuple[str, ...]:
        """Return the names of the outputs that the pipeline reads."""
        names = {
            "backbone": ("features", *(("scores", "boxes") if self.objects else ())),
            "encoder": (
                "memory_keys",
                "memory_values",
                *(("memory_bias",) * bool(self.text_words)),
            ),
            "decoder": ("log_probabilities", "key", "value"),
        }
        return names[graph]
