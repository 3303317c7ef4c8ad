"""Pictures for people to look at."""

from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from edgecap.runtime.arrays import Pixels
from edgecap.runtime.media.resizing import Color, Picture, Resizer, copy_to_frame
from edgecap.runtime.media.views import View

_LONGEST = 1920  # pixels; the longer side of an event's picture


def preview(picture: Picture, width: int) -> Pixels:
    """Return a frame, or a BGR array, as upright BGR at most `width` wide."""
    view = View(picture)
    return np.ascontiguousarray(_shrunk(view, width / view.shape[0])[..., ::-1])


def still(view: View) -> bytes:
    """Return the JPEG that an event keeps of a picture."""
    return to_jpeg(_shrunk(view.sharp, _LONGEST / max(view.sharp.shape)), "rgb")


def to_jpeg(pixels: Pixels, color: Color = "bgr") -> bytes:
    encoder = av.CodecContext.create("mjpeg", "w")
    encoder.height, encoder.width = pixels.shape[:2]
    encoder.pix_fmt, encoder.time_base = "yuvj420p", Fraction(1)
    encoder.qmin = encoder.qmax = 5
    encoder.thread_count = 1
    encoder.options = {"huffman": "default"}  # fitted tables take twice as long
    frame = VideoReformatter().reformat(
        copy_to_frame(pixels, f"{color}24"), format="yuvj420p", threads=1
    )
    return b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode(None)]))


def from_jpeg(jpeg: bytes) -> Pixels:
    """Undo `to_jpeg`, giving BGR."""
    (frame,) = av.CodecContext.create("mjpeg", "r").decode(av.Packet(jpeg))
    return np.array(frame.to_ndarray(format="bgr24"), np.uint8, order="C")


def _shrunk(view: View, scale: float) -> Pixels:
    width, height = (max(1, round(side * min(scale, 1))) for side in view.shape)
    return view.rgb(Resizer(width), (width, height))
