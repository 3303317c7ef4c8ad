"""Any picture to the square RGB array that a backbone takes."""

from dataclasses import dataclass
from typing import Literal

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array, Pixels

Color = Literal["bgr", "rgb"]

_PIXEL_FORMATS = {
    ("bgr", 1): "gray",
    ("bgr", 3): "bgr24",
    ("bgr", 4): "bgra",
    ("rgb", 1): "gray",
    ("rgb", 3): "rgb24",
    ("rgb", 4): "rgba",
}


@dataclass(frozen=True)
class Frame:
    """A picture ready for the backbone."""

    pixels: Pixels  # (size, size, 3), RGB
    time: float  # seconds from the start of its source


class Resizer:
    """Squashes pictures to `size` pixels a side while converting their colour, in one pass.

    It keeps FFmpeg's filter tables between calls, so each thread needs its own.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._reformatter = VideoReformatter()

    def from_frame(self, frame: av.VideoFrame) -> Pixels:
        """Return a decoded frame, upright."""
        small = self._reformatter.reformat(frame, self._size, self._size, "rgb24", threads=1)
        return np.array(np.rot90(small.to_ndarray(), frame.rotation // 90), np.uint8, order="C")

    def from_array(self, array: Array, color: Color = "bgr") -> Pixels:
        """Return a copy of a grey, three-channel or four-channel uint8 array."""
        check_array(array, color)
        channels = 1 if array.ndim == 2 else array.shape[2]
        packed = np.ascontiguousarray(array[:, :, 0] if array.shape[2:] == (1,) else array)
        return self.from_frame(
            av.VideoFrame.from_numpy_buffer(packed, _PIXEL_FORMATS[color, channels])
        )


def check_array(array: object, color: str) -> None:
    """Refuse what is not a picture."""
    if color not in ("bgr", "rgb"):
        raise EdgecapError(f"color must be 'bgr' or 'rgb', not {color!r}")
    if not isinstance(array, np.ndarray):
        raise EdgecapError(f"a frame must be a numpy array, not {type(array).__name__}")
    if array.dtype != np.uint8:
        raise EdgecapError(f"a frame must hold uint8 values from 0 to 255, not {array.dtype}")
    if array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise EdgecapError(
            f"a frame must be (height, width) or (height, width, 1, 3 or 4), not {array.shape}"
        )
