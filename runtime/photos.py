"""Still pictures, including the tiled HEIC and AVIF photos that phones save."""

import struct
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.stream import VideoStream

from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array
from edgecap.runtime.decoder import configure
from edgecap.runtime.media import Media
from edgecap.runtime.pictures import Resizer
from edgecap.runtime.structure import FileBytes, boxes, jpeg_header, tiff_holds_jpeg

_MAX_HEADER_BYTES = 1 << 20


class Photo(NamedTuple):
    """A still picture."""

    picture: av.VideoFrame
    partial: bool


def read_photo(media: Media, size: int) -> Photo | None:
    """Return the file's picture, or None, with nothing consumed, if it may be a video.

    A large picture may come back smaller, but with detail enough for `size` pixels a side.
    """
    if media.format == "mov" and media.stream.frames == 1:
        grid = _find_grid(media)
        return Photo(_join_tiles(media, grid, size), False) if grid else None
    if not media.format.endswith("_pipe"):
        return None
    shape, jpeg = (0, 0), None
    if media.format == "jpeg_pipe":
        jpeg = jpeg_header(media.data.read(0, _MAX_HEADER_BYTES))
        shape = jpeg.width, jpeg.height
    elif media.format == "png_pipe":
        shape = media.data.number(16, 4), media.data.number(20, 4)
    elif media.format == "tiff_pipe" and tiff_holds_jpeg(media.data):
        raise EdgecapError(f"{media.source}: JPEG inside TIFF cannot be read; save it as JPEG")
    media.check_size(*shape)
    packet = next(media.container.demux(media.stream))
    # More JPEGs after the first are a camera's stream, or a photo's previews and depth maps.
    if jpeg and not jpeg.annotated and jpeg.width:
        second = jpeg_header(media.data.read(packet.size, _MAX_HEADER_BYTES))
        if (second.width, second.height) == shape:
            media.reopen()
            return None
    configure(media.stream.codec_context, media, shape, size)
    picture = _decode(media, media.stream, packet)
    cut = jpeg is not None and bytes(packet).rfind(b"\xff\xd9") < jpeg.length
    return Photo(picture, cut or picture.is_corrupt)


def _decode(media: Media, stream: VideoStream, packet: "av.Packet[Any]") -> av.VideoFrame:
    stream.codec_context.flush_buffers()
    try:
        return (stream.decode(packet) or stream.decode(None))[0]
    except (av.FFmpegError, IndexError) as error:
        if media.format == "webp_pipe" and media.data.read(30, 4) == b"ANIM":
            cause = "animated WebP cannot be read; convert it to GIF or MP4"
        else:
            limit = f"{media.max_pixels / 1e6:g} megapixels"
            cause = f"the photo is damaged, of a rare kind or above {limit}; save it as JPEG"
        raise EdgecapError(f"{media.source}: {cause}") from error


class _Grid(NamedTuple):
    """A HEIF picture stored as tiles, each of which FFmpeg presents as a stream."""

    tiles: list[int]  # item numbers, row by row
    width: int
    height: int
    changes: list[tuple[bytes, int]]  # turns and mirrorings, in the order to apply them


def _find_grid(media: Media) -> _Grid | None:
    data = media.data
    meta = _children(data, 0, data.size).get(b"meta")
    parts = _children(data, meta[0] + 4, meta[1]) if meta else {}
    if not parts.keys() >= {b"pitm", b"iref", b"iprp"}:
        return None
    start, end = parts[b"pitm"]
    primary = data.number(start + 4, min(4, end - start - 4))
    start, end = parts[b"iref"]
    step = 4 if data.number(start, 1) else 2  # the version sets the width of item numbers
    for box in boxes(data, start + 4, end):
        if box.kind == b"dimg" and data.number(box.start, step) == primary:
            first, count = box.start + step + 2, data.number(box.start + step, 2)
            tiles = [data.number(first + index * step, step) for index in range(count)]
            properties = _properties(data, parts[b"iprp"], primary)
            extent = dict(properties).get(b"ispe", 0)
            width, height = struct.unpack(">2I", data.read(extent + 4, 8).ljust(8))
            changes = [(kind, data.number(at, 1)) for kind, at in properties]
            return _Grid(tiles, width, height, changes)
    return None


def _children(data: FileBytes, start: int, end: int) -> dict[bytes, tuple[int, int]]:
    return {box.kind: (box.start, box.end) for box in boxes(data, start, end)}


def _properties(data: FileBytes, iprp: tuple[int, int], item: int) -> list[tuple[bytes, int]]:
    """Return the kind and offset of each property of an item."""
    parts = _children(data, *iprp)
    known = dict(enumerate(boxes(data, *parts.get(b"ipco", (0, 0))), 1))
    offset, end = parts.get(b"ipma", (0, 0))
    item_width = 4 if data.number(offset, 1) else 2
    step = 2 if data.number(offset + 3, 1) & 1 else 1
    offset += 8
    while offset < min(end, data.size):
        first, count = offset + item_width + 1, data.number(offset + item_width, 1)
        if data.number(offset, item_width) == item:
            # The top bit of each number only says whether the property is essential.
            numbers = [
                data.number(first + i * step, step) % (1 << 8 * step - 1) for i in range(count)
            ]
            return [(known[n].kind, known[n].start) for n in numbers if n in known]
        offset = first + count * step
    return []


def _join_tiles(media: Media, grid: _Grid, size: int) -> av.VideoFrame:
    media.check_size(grid.width, grid.height)
    by_item = {s.id: s for s in media.container.streams.video if s.codec_context is not None}
    streams = [by_item[item] for item in dict.fromkeys(grid.tiles) if item in by_item]
    unreadable = EdgecapError(f"{media.source}: the photo's tiles are damaged; export it as JPEG")
    if not streams or not streams[0].width * streams[0].height * grid.width * grid.height:
        raise unreadable
    width, height = streams[0].width, streams[0].height
    columns, rows = -(-grid.width // width), -(-grid.height // height)
    if columns * rows != len(grid.tiles):
        raise unreadable

    # Each tile shrinks as soon as it is decoded, so the whole photo is never in memory.
    side = min(-(-2 * size // min(columns, rows)), max(width, height))
    shrink, small = Resizer(side), dict[int, Array]()
    # Tiles that are coded alike share a decoder, and so its buffers.
    decoders = {stream.codec_context.extradata: stream for stream in streams}
    for stream in decoders.values():
        media.check_size(stream.width * columns, stream.height * rows)
        configure(stream.codec_context, media, (grid.width, grid.height), size)
    for packet in media.container.demux(streams):
        if packet.size:
            stream = decoders[packet.stream.codec_context.extradata]
            small[packet.stream.id] = shrink.as_stored(_decode(media, stream, packet))
    if not small.keys() >= set(grid.tiles):
        raise unreadable
    tiles = [small[item] for item in grid.tiles]
    whole = np.vstack([np.hstack(tiles[row * columns :][:columns]) for row in range(rows)])
    # The last row and column of tiles overhang the picture.
    whole = whole[: -(-side * grid.height // height), : -(-side * grid.width // width)]
    for kind, value in grid.changes:
        if kind == b"irot":
            whole = np.rot90(whole, value & 3)
        elif kind == b"imir":
            whole = np.flip(whole, value & 1)
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(whole, np.uint8), "rgb24")
