"""The result that every way of captioning returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from edgecap.runtime.arrays import Floats, Pixels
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
    time: datetime | None = None  # when a live event began, in the local time zone
    camera: str | None = None  # a live source's name
    jpeg: bytes | None = field(default=None, compare=False, repr=False)  # `picture`, as it is kept

    @property
    def picture(self) -> Pixels | None:
        """The frame that best shows a live or timeline event, as upright BGR."""
        from edgecap.runtime.media.pictures import from_jpeg

        return None if self.jpeg is None else from_jpeg(self.jpeg)

    @property
    def zones(self) -> tuple[str, ...]:
        """The zones that objects are in, by name."""
        return tuple(sorted({zone for each in self.objects for zone in each.zones}))

    @property
    def labels(self) -> frozenset[str]:
        """The kinds of object that were seen."""
        return frozenset(each.label for each in self.objects)
