"""The result that every way of captioning returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from edgecap.runtime.arrays import Floats
from edgecap.runtime.model.objects import Detection
from edgecap.runtime.timing import Stage

Blank = Literal["dark", "featureless", "noise"]

PARTIAL_WARNING = "the file is cut short or damaged; only what could be read was captioned"


@dataclass(frozen=True)
class Caption:
    """A sentence about a stretch of video."""

    text: str
    start: float  # seconds
    end: float
    confidence: float  # 0 to 1; 0 for a blank picture
    frame_times: tuple[float, ...] = ()  # seconds; the frames that the model saw
    milliseconds: Mapping[Stage, float] = field(default_factory=dict, compare=False, repr=False)
    blank: Blank | None = None  # why there was nothing to describe; `text` then says so
    partial: bool = False  # the file is cut short or damaged, and this is from what was readable
    objects: tuple[Detection, ...] = ()  # best first; none from a model without an object head
    embedding: Floats | None = field(default=None, compare=False, repr=False)  # None if blank

    @property
    def labels(self) -> frozenset[str]:
        """The kinds of object that were seen."""
        return frozenset(each.label for each in self.objects)
