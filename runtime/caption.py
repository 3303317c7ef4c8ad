"""The result that every way of captioning returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from edgecap.runtime.timing import Stage


@dataclass(frozen=True)
class Caption:
    """A sentence about a stretch of video."""

    text: str
    start: float  # seconds
    end: float
    confidence: float  # 0 to 1
    frame_times: tuple[float, ...] = ()  # seconds; the frames that the model saw
    milliseconds: Mapping[Stage, float] = field(default_factory=dict, compare=False, repr=False)
