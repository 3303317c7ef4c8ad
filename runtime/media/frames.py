"""The forms in which an app may hold its frames."""

import sys
from io import BytesIO
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

import av
import numpy as np

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array
from edgecap.runtime.media.containers import MAX_PIXELS, Upload
from edgecap.runtime.media.photos import from_pillow, read_photo
from edgecap.runtime.media.resizing import check_array, copy_to_frame
from edgecap.runtime.media.views import View

if TYPE_CHECKING:
    from PIL.Image import Image

Layout = Literal["bgr", "rgb", "gray", "nv12", "i420", "yuyv"]
Encoded = bytes | bytearray | memoryview
AnyFrame: TypeAlias = "Array | Encoded | av.VideoFrame | Image"

DETAIL = 720  # a photo keeps 1.5 times this many pixels a side, to crop from

_YUV = {"nv12": "nv12", "i420": "yuv420p", "yuyv": "yuyv422"}  # FFmpeg's names
_CAMERA_SHAPES = (16 / 9, 4 / 3, 1920 / 1088)
_SIGNATURES = b"\xff\xd8\xff", b"\x89PN"  # of JPEG and PNG
_SEAM = 3.0  # times the step between the rows above, where brightness gives way to colour


def is_frame(thing: object) -> bool:
    """Return whether something is of a kind that can be one frame."""
    return isinstance(thing, np.ndarray | Encoded | av.VideoFrame) or _is_pillow(thing)


def check_layout(color: object) -> None:
    if color not in get_args(Layout):
        others = ", ".join(map(repr, get_args(Layout)[2:]))
        raise EdgecapError(f"color must be 'bgr' or 'rgb', or one of {others}; not {color!r}")


def check_frame(frame: object, color: Layout) -> None:
    """Refuse what is not a picture, without converting it."""
    if not is_frame(frame):
        raise EdgecapError(
            "a frame must be a numpy array, JPEG bytes, a Pillow image or a PyAV frame,"
            f" not {type(frame).__name__}"
        )
    if isinstance(frame, Encoded) and bytes(frame[:3]) not in _SIGNATURES:
        raise EdgecapError("a frame's bytes must be JPEG or PNG; reshape raw pixels into an array")
    if isinstance(frame, av.VideoFrame) and not (frame.width and frame.height):
        raise EdgecapError("the PyAV frame holds no picture")
    if not isinstance(frame, np.ndarray):
        return
    if frame.shape[1:] in ((), (1,)) and frame.flat[:3].tobytes() in _SIGNATURES:
        raise EdgecapError("the array holds an encoded picture; pass its tobytes()")
    if color in _YUV:
        _planes(frame, color)
        return
    if frame.ndim == 3 and frame.shape[2] == 2:
        raise EdgecapError("a frame of two channels must be YUYV; pass color='yuyv'")
    check_array(frame, "bgr")
    if color == "gray" and frame.shape[2:] > (1,):
        raise EdgecapError(f"a gray frame must be (height, width), not {frame.shape}")
    if color != "gray" and _has_colour_planes(frame):
        raise EdgecapError(
            f"a frame of shape {frame.shape} looks like NV12 or I420; pass color='nv12' or 'i420',"
            " or 'gray' if it is grey"
        )


def own(frame: AnyFrame, color: Layout) -> "View | bytes":
    """Return what stays good after the app reuses a checked frame. Bytes are left encoded."""
    if isinstance(frame, Encoded):
        return bytes(frame)
    if isinstance(frame, np.ndarray) and color not in _YUV:
        frame = frame.copy()
    return view_of(frame, color)


def view_of(
    frame: "AnyFrame | View", color: Layout = "bgr", size: int = DETAIL, limit: int = MAX_PIXELS
) -> View:
    """Return a checked frame as a view, which may share an array's memory.

    A large photo shrinks, but keeps detail enough for `size` pixels a side.
    """
    if isinstance(frame, View):
        return frame
    if isinstance(frame, av.VideoFrame):
        return View(frame)
    if isinstance(frame, Encoded):
        if (photo := read_photo(Upload("the frame", BytesIO(frame)), size, limit)) is None:
            raise EdgecapError("the frame's bytes are not one whole picture; give one at a time")
        if photo[1]:  # the rest would be grey, which is news to a watcher
            raise EdgecapError("the frame's bytes are cut short; give the whole JPEG")
        return View(photo[0])
    if not isinstance(frame, np.ndarray):
        return View(from_pillow(frame, size))
    if color == "yuyv":
        return View(_packed(_planes(frame, color)))
    if color in _YUV:
        return View(copy_to_frame(_planes(frame, color), _YUV[color]))
    return View(frame, "rgb" if color == "rgb" else "bgr")


def _planes(array: Array, color: Layout) -> Array:
    """Return a YUV array in the shape that PyAV wants."""
    if array.dtype != np.uint8:
        raise EdgecapError(f"a frame must hold uint8 values from 0 to 255, not {array.dtype}")
    if array.shape[2:] == (1,):
        array = array[..., 0]
    if color == "yuyv":
        wanted = "(height, width, 2) with an even width"
        if array.ndim == 2 and array.size and not array.shape[1] % 4:
            return array.reshape(len(array), -1, 2)
        fits = array.ndim == 3 and array.shape[2] == 2 and not array.shape[1] % 2
    else:
        wanted = "(height * 3 / 2, width), both even"
        fits = array.ndim == 2 and not (len(array) % 3 or array.shape[1] % 2)
    if not (fits and array.size):
        raise EdgecapError(f"a frame in {color} must be {wanted}, not {array.shape}")
    return array


def _packed(yuyv: Array) -> av.VideoFrame:
    """Copy YUYV into a frame. PyAV cannot wrap it, and copies only an even number of rows."""
    height, width, _ = yuyv.shape
    frame = av.VideoFrame(width, height, _YUV["yuyv"])
    rows = np.frombuffer(memoryview(frame.planes[0]), np.uint8).reshape(height, -1)
    rows[:, : 2 * width] = yuyv.reshape(height, -1)
    return frame


def _has_colour_planes(array: Array) -> bool:
    """Return whether a grey array is a camera's picture with half as much again of colour."""
    if array.shape[2:] > (1,) or len(array) % 3 or len(array) < 180:
        return False
    height = len(array) * 2 // 3
    if array.shape[1] % 2 or np.abs(array[height::16, ::15] - np.float32(128)).mean() >= 32:
        return False
    above, seam = np.abs(np.diff(array[height - 2 : height + 1] / 1, axis=0)).mean(axis=1)
    usual = any(abs(array.shape[1] / height - shape) <= 0.004 for shape in _CAMERA_SHAPES)
    return usual or bool(seam > _SEAM * (above + 1))


def _is_pillow(thing: object) -> bool:
    module = sys.modules.get("PIL.Image")  # whoever holds an image has imported it
    return module is not None and isinstance(thing, module.Image)
