"""Still pictures, through Pillow, which is imported only once a file looks like one."""

import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from io import BytesIO
from typing import IO, Any

import av
import numpy as np

from edgecap.errors import EdgecapError
from edgecap.runtime.media.containers import Source, open_file, open_media
from edgecap.runtime.media.file_bytes import FileBytes, ending
from edgecap.runtime.media.memory import budget, check_size, claim

# 32-bit Arm has wheels only of the same plug-in's smaller build.
_HEIF = "pi_heif" if not find_spec("pillow_heif") and find_spec("pi_heif") else "pillow_heif"
# How a file begins, its reader, and the most bytes that this takes for a pixel.
_KINDS = {
    rb"\xff\xd8\xff": ("PIL.JpegImagePlugin.JpegImageFile", 4),
    rb"\x89PNG": ("PIL.PngImagePlugin.PngImageFile", 4),
    rb"RIFF....WEBP": ("PIL.WebPImagePlugin.WebPImageFile", 14),
    rb"II[*+]\0|MM\0[*+]": ("PIL.TiffImagePlugin.TiffImageFile", 12),
    rb"BM": ("PIL.BmpImagePlugin.BmpImageFile", 4),
    rb"....ftyp(....){0,8}avif": ("PIL.AvifImagePlugin.AvifImageFile", 14),
    rb"....ftyp(hei[cxms]|mif1)": (f"{_HEIF}.as_plugin.HeifImageFile", 12),
}
_LARGE_BYTES = 128 << 20  # such photos take turns, however much memory there is
_OVERSAMPLING = 1.5  # times the final size, to which a photo may shrink in whole steps
_BLOCK_BYTES = 64 << 20  # once freed, Pillow's smaller blocks would stay with each thread
_STRIP_PIXELS = 1 << 20
_ORIENTATION = 274  # in Exif
_limit_lock, _lifted_limits = threading.Lock(), list[int | None]()


def read_photo(source: Source, size: int, max_pixels: int) -> tuple[av.VideoFrame, bool] | None:
    """Return the upright picture and whether it is cut short, or None if FFmpeg should read it.

    A large picture comes back smaller, but with detail enough for `size` pixels a side.
    """
    with open_file(source) as file:
        head = file.read(64)
        kind = next((kind for start, kind in _KINDS.items() if re.match(start, head, re.S)), None)
        if kind is None:
            return None
        module, _, reader = kind[0].rpartition(".")
        try:
            with _own_limit():
                file.seek(0)
                try:
                    image = getattr(import_module(module), reader)(file)
                except SyntaxError:  # a variety that Pillow lacks, such as JPEG of 12 bits
                    return None
                if image.format in ("PNG", "WEBP", "AVIF") and image.is_animated:
                    if image.format == "WEBP" and "webp_anim" not in av.formats_available:
                        raise EdgecapError(f"{source}: animated WebP needs a newer PyAV; use GIF")
                    return None
                return _read(source, file, image, kind[1], size, max_pixels)
        except ImportError as error:
            if error.name == "PIL.AvifImagePlugin":  # Pi OS Bookworm's Pillow is older than it
                return None
            remedy = "install or upgrade pillow and pillow-heif, or save it as JPEG"
            raise EdgecapError(f"{source}: this photo needs {error.name}; {remedy}") from error
        except (EOFError, OSError, RuntimeError, SyntaxError, ValueError) as error:
            cause = " ".join(str(error).split())
            raise EdgecapError(f"{source}: the photo is damaged ({cause})") from error


def from_pillow(image: Any, size: int) -> av.VideoFrame:
    """Return an upright copy of an app's image, with detail enough for `size` pixels a side."""
    try:
        return _shrink(image, math.ceil(_OVERSAMPLING * size))
    except (OSError, ValueError) as error:
        raise EdgecapError(f"the Pillow image cannot be read ({error})") from error


@contextmanager
def _own_limit() -> Iterator[None]:
    """Lift Pillow's limit, which is below a phone's photos, until the last reader has finished."""
    from PIL import Image

    Image.core.set_block_size(_BLOCK_BYTES)  # type: ignore[attr-defined]
    with _limit_lock:
        _lifted_limits.append(Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = None
    try:
        yield
    finally:
        with _limit_lock:
            Image.MAX_IMAGE_PIXELS = _lifted_limits.pop()


def _read(
    source: Source, file: IO[bytes], image: Any, pixel_bytes: int, size: int, max_pixels: int
) -> tuple[av.VideoFrame, bool] | None:
    shape, scan, least, cut = image.size, file.tell(), math.ceil(_OVERSAMPLING * size), False
    image.draft(None, (least, least))
    need = pixel_bytes * math.prod(image.size)
    if "progressive" in image.info:  # every coefficient is kept, however small the result
        samples = [across * down for _, across, down, _ in image.layer]
        need += 2 * math.prod(shape) * sum(samples) // max(*samples, 1)
    check_size(source, shape, max_pixels, need)
    with claim(source, max(need, budget() // 2 + 1) if need > _LARGE_BYTES else need):
        try:
            image.load()
        except OSError:
            if image.format != "JPEG":
                raise
            file.seek(0)  # with an end marker, whatever is missing comes out grey
            image, cut = type(image)(BytesIO(file.read() + b"\xff\xd9")), True
            image.draft(None, (least, least))
            with suppress(OSError):  # damage further in leaves the rows above it
                image.load()
            image.tile = []
        if image.format == "JPEG" and _begins_stream(file, image, shape, scan):
            return None
        frame = _shrink(image, least)
        image.im = None  # closing would close the caller's file too
    frame.color_trc = image.info.get("nclx_profile", {}).get("transfer_characteristics", 2)
    if image.format == "AVIF":  # Pillow does not say whether the range is high
        with suppress(EdgecapError), open_media(source, max_pixels) as media:
            frame.color_trc = media.stream.codec_context.color_trc
    # A HEIC's missing tiles are left blank.
    return frame, cut or (image.format == "HEIF" and ending(FileBytes(file), "mov") == "cut")


def _begins_stream(file: IO[bytes], image: Any, shape: tuple[int, int], scan: int) -> bool:
    """More JPEGs after the first are a camera's stream, or a photo's previews and depth maps."""
    if any(marker == "APP1" or data.startswith(b"MPF\0") for marker, data in image.applist):
        return False
    file.seek(max(scan, file.tell() - image.decodermaxblock))  # the picture ended in that block
    rest = file.read(4 * image.decodermaxblock)
    with suppress(OSError, SyntaxError, ValueError):
        return bool(type(image)(BytesIO(rest[rest.index(b"\xff\xd8\xff") :])).size == shape)
    return False


def _shrink(image: Any, least: int) -> av.VideoFrame:
    """Reduce to `least` pixels a side or more, in strips, so that no whole copy is made."""
    from PIL import Image, ImageOps

    small, factor = image, max(1, min(image.size) // least)
    if factor > 1 or image.mode != "RGB" or "transparency" in image.info:
        mode = "RGBA" if image.mode[-1] in "Aa" or "transparency" in image.info else "RGB"
        small = Image.new(mode, (-(-image.width // factor), -(-image.height // factor)))
        rows = factor * max(1, _STRIP_PIXELS // image.width // factor)
        for top in range(0, image.height, rows):
            strip = image.crop((0, top, image.width, min(top + rows, image.height)))
            if strip.mode.startswith(("I", "F")):  # converting would clip, instead of scale
                scale = 255 if strip.mode == "F" else 1 / 257
                strip = strip.convert("F").point(lambda level, scale=scale: level * scale)
            small.paste(strip.convert(mode).reduce(factor), (0, top // factor))
    with suppress(Exception):  # damaged Exif raises anything, and spoils no pixel
        if (orientation := image.getexif().get(_ORIENTATION, 1)) != 1:
            small = small.copy()
            small.info = {}
            small.getexif()[_ORIENTATION] = orientation
            small = ImageOps.exif_transpose(small)
    return av.VideoFrame.from_ndarray(np.asarray(small), "rgb24" if small.mode == "RGB" else "rgba")
