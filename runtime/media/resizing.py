"""Any picture to the square RGB array that a backbone takes."""

import struct
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import av
import av.filter
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange, VideoReformatter

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array, Pixels
from edgecap.runtime.media.hdr import HLG, PQ, to_standard_range
from edgecap.runtime.sampling import middles

Color = Literal["bgr", "rgb"]
Picture = av.VideoFrame | Array
Shape = tuple[int, int]  # width, height

_TALL = 1.5  # times the result's height; such an array's rows are thinned before resizing
_MAX_SHRINK = 64  # FFmpeg cannot build the filter for much more
_OVERREAD_BYTES = 256
_AWKWARD_SIDE_DATA = (15, 31)  # a colour profile and Exif, as FFmpeg numbers them
# Colour matrices, as ITU-T H.273 numbers them. FFmpeg's scaler refuses all but the first few.
_USUAL, _BT709, _BT2020, _ICTCP = (0, 1, 2, 4, 5, 6, 7, 9), 1, 9, 14
_PLAIN_TAGS = {1, 2, 5, 6}  # of transfers and primaries: BT.709, unstated and BT.601
_FROM_PLANES = {
    8: ((1, -1, 1), (1, 1, 0), (1, -1, -1)),  # YCgCo
    _ICTCP: ((1, 0.0086, 0.1110), (1, -0.0086, -0.1110), (1, 0.5600, -0.3206)),
}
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
        self.size = size
        self._reformatter = VideoReformatter()

    def from_frame(self, frame: av.VideoFrame) -> Pixels:
        """Return a decoded frame as a viewer shows it: upright, opaque and in ordinary colours."""
        return np.array(upright(self.as_stored(frame), frame), np.uint8, order="C")

    def as_stored(self, frame: av.VideoFrame, shape: Shape | None = None) -> Array:
        """Return a decoded frame's colours without turning it. The result may be a view."""
        if frame.color_trc in (PQ, HLG):
            signal = self._squash(frame, "rgb48le", shape)
            return to_standard_range(signal, frame.color_trc, frame.colorspace == _ICTCP)
        if not (frame.format.has_palette or any(c.is_alpha for c in frame.format.components)):
            return self._squash(frame, "rgb24", shape)
        rgba = self._squash(frame, "rgba", shape)
        if rgba[..., 3].min() == 255:
            return rgba[..., :3]
        # What lies under transparent pixels is arbitrary, so they become white.
        ink: Array = (255 - rgba[..., :3]) * rgba[..., 3:].astype(np.uint16) // 255
        return 255 - ink

    def from_array(self, array: Array, color: Color = "bgr", shape: Shape | None = None) -> Pixels:
        """Return a copy of a grey, three-channel or four-channel uint8 array.

        A fourth channel is ignored: cameras fill it with padding.
        """
        check_array(array, color)
        channels = 1 if array.ndim == 2 else array.shape[2]
        width, height = shape or (self.size, self.size)
        view = array[:, :: -(-array.shape[1] // (_MAX_SHRINK * width))]
        if len(view) > _TALL * height:
            # FFmpeg's time goes by the rows it is given. Two are averaged for each of the result.
            rows = middles(len(view), 2 * height)
            upper, lower = view[rows[::2]], view[rows[1::2]]
            upper >>= 1
            upper += lower
            lower >>= 1
            view = np.subtract(upper, lower, out=upper)  # modulo 256, the sum of the halves
        view = view[:, :, 0] if view.shape[2:] == (1,) else view
        frame = copy_to_frame(view, _PIXEL_FORMATS[color, channels])
        return np.array(self._squash(frame, "rgb24", shape), np.uint8, order="C")

    def grey(self, picture: Picture, shape: Shape) -> Array:
        """Return a picture's brightness, without turning it. An array's green stands for that."""
        if not isinstance(picture, av.VideoFrame):
            plane = picture[..., picture.shape[2] // 3] if picture.ndim == 3 else picture
            down, across = max(1, len(plane) // shape[1] // 2), plane.shape[1] // shape[0] // 4
            picture = copy_to_frame(plane[down // 2 :: down, :: max(1, across)], "gray")
        return self._squash(picture, "gray", shape)

    def _squash(self, frame: av.VideoFrame, pixel_format: str, shape: Shape | None) -> Array:
        if frame.interlaced_frame:  # two moments woven together
            frame = filtered(frame, "field", ["top"])
        space = frame.colorspace
        matrix = _FROM_PLANES.get(space) if pixel_format not in ("rgba", "gray") else None
        # PyAV 17 also refuses rare transfers and primaries, though it converts neither.
        if space not in _USUAL or not {frame.color_trc, frame.color_primaries} <= _PLAIN_TAGS:
            frame = filtered(frame, "null", [""])  # a twin, as other threads may be reading it
            frame.color_trc = frame.color_primaries = _BT709
            frame.colorspace = space if space in _USUAL else _BT2020 if space > _BT2020 else _BT709
        small = self._reformatter.reformat(
            frame,
            *(shape or (self.size, self.size)),
            "yuv444p16le" if matrix else pixel_format,
            interpolation="AREA" if pixel_format == "gray" else "BILINEAR",
            threads=1,
        )
        if matrix is None:
            return small.to_ndarray()
        black, spans = (0, 255) if small.color_range == ColorRange.JPEG else (16, (219, 224, 224))
        levels = ((small.to_ndarray() / 256 - (black, 128, 128)) / spans) @ np.transpose(matrix)
        kind = np.uint8 if pixel_format == "rgb24" else np.uint16
        return np.asarray(np.rint(levels.clip(0, 1) * np.iinfo(kind).max), kind)


def copy_to_frame(array: Array, pixel_format: str) -> av.VideoFrame:
    """Return a frame that holds a copy of an array."""
    # FFmpeg needs packed rows, and reads past the last: beyond a camera's buffer, that crashes.
    padded = np.empty(array.size + _OVERREAD_BYTES, np.uint8)[: array.size].reshape(array.shape)
    padded[:] = array
    return av.VideoFrame.from_numpy_buffer(padded, pixel_format)


def filtered(frame: av.VideoFrame, name: str, settings: list[str]) -> av.VideoFrame:
    """Pass a frame through one of FFmpeg's filters, once for each of `settings`."""
    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add_buffer(None, frame.width, frame.height, frame.format, None, Fraction(1))
    filters = [graph.add(name, setting) for setting in settings]
    graph.link_nodes(source, *filters, graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()


def upright(pixels: Array, frame: av.VideoFrame) -> Array:
    """Return a view of `pixels`, made from `frame` at any size, turned and mirrored as it asks."""
    # PyAV frees a colour profile's name twice on listing side data, and version 17 fails on Exif,
    # so both are removed first. frame.side_data would also leave a reference cycle.
    bare = filtered(frame, "sidedata", [f"mode=delete:type={kind}" for kind in _AWKWARD_SIDE_DATA])
    matrix = SideDataContainer(bare).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return pixels
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))  # (x, y) goes to (ax + cy, bx + dy)
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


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
