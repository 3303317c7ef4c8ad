"""Pictures for people to look at."""

from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from edgecap.runtime.arrays import Pixels
from edgecap.runtime.media.resizing import Picture, upright


def preview(picture: Picture, width: int) -> Pixels:
    """Return a frame, or a BGR array, as upright BGR at most `width` wide."""
    if not isinstance(picture, av.VideoFrame):
        array = picture[..., :3] if picture.shape[2:] > (1,) else picture.reshape(picture.shape[:2])
        picture = av.VideoFrame.from_ndarray(array, "bgr24" if array.ndim == 3 else "gray")
    shape = np.empty((picture.height, picture.width, 0), np.uint8)
    scale = min(1, width / upright(shape, picture).shape[1])
    size = (max(1, round(side * scale)) for side in (picture.width, picture.height))
    small = VideoReformatter().reformat(picture, next(size), next(size), "bgr24", threads=1)
    return np.array(upright(small.to_ndarray(), picture), np.uint8, order="C")


def to_jpeg(bgr: Pixels) -> bytes:
    encoder = av.CodecContext.create("mjpeg", "w")
    encoder.height, encoder.width = bgr.shape[:2]
    encoder.pix_fmt, encoder.time_base = "yuvj420p", Fraction(1)
    encoder.qmin = encoder.qmax = 5
    encoder.thread_count = 1
    frame = av.VideoFrame.from_ndarray(bgr, "bgr24")
    return b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode(None)]))


def from_jpeg(jpeg: bytes) -> Pixels:
    """Undo `to_jpeg`."""
    (frame,) = av.CodecContext.create("mjpeg", "r").decode(av.Packet(jpeg))
    return preview(frame, frame.width)
