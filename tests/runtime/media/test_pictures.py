"""Arrays and photo files, compared with what Pillow makes of them."""

import ctypes
import io
import mmap
import struct
import sys
import zlib
from pathlib import Path

import av
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from edgecap.errors import EdgecapError
from edgecap.runtime.media.containers import Upload
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.media.video import FrameReader, sample_clip
from edgecap.runtime.timing import StageTimer

SIZE = 64


@pytest.fixture(scope="module")
def cat(photos):
    return Image.open(photos / "chelsea.png")


def encode(image, kind, **options):
    file = io.BytesIO()
    if kind == "heic":
        pillow_heif.from_pillow(image).save(file, **options)
    else:
        image.save(file, kind, **options)
    return file.getvalue()


def read(data, **options):
    upload = Upload("photo", io.BytesIO(data))
    return sample_clip(upload, 4, Resizer(SIZE), StageTimer(), **options)


def error(pixels, image):
    reference = image.convert("RGB").resize((SIZE, SIZE), Image.Resampling.BILINEAR)
    return np.abs(pixels.astype(int) - np.array(reference)).mean()


def assert_photo(clip, image):
    assert (len(clip.frames), clip.start, clip.end, clip.partial) == (1, 0, 0, False)
    assert error(clip.frames[0].pixels, image) < 3


def gradient(height, width):
    y, x = np.mgrid[:height, :width]
    ramps = [x * 255 // max(1, width - 1), y * 255 // max(1, height - 1), np.full_like(x, 64)]
    return np.dstack(ramps).astype(np.uint8)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["jpeg", "png", "webp", "tiff", "avif"])
def test_photos_are_turned_and_mirrored_as_their_exif_says(kind, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    data = encode(Image.fromarray(gradient(60, 80)), kind, exif=exif.tobytes(), quality=90)
    assert_photo(read(data), ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *[("png", mode) for mode in ("RGB", "RGBA", "P", "L", "LA")],
        *[("jpeg", mode) for mode in ("RGB", "CMYK", "L")],
        *[(kind, "RGB") for kind in ("webp", "bmp", "tiff", "gif", "ppm", "heic", "avif")],
        *[(kind, "RGB") for kind in ("jpeg2000", "pcx", "qoi", "sgi")],
        ("tiff", "CMYK"),
    ],
)
def test_photo_formats_and_colour_modes(cat, kind, mode):
    image = cat.convert(mode)
    assert_photo(read(encode(image, kind)), image)


def test_a_png_with_a_named_colour_profile(photos, cat):
    assert cat.info["icc_profile"]
    assert_photo(sample_clip(photos / "chelsea.png", 4, Resizer(SIZE), StageTimer()), cat)


def test_sixteen_bits_are_scaled_not_clipped(cat):
    grey = cat.convert("L")
    assert_photo(read(encode(Image.fromarray(np.array(grey, np.uint16) * 257), "png")), grey)


@pytest.mark.parametrize("kind", ["png", "gif", "webp", "tiff", "avif", "heic"])
def test_transparent_parts_are_white(kind):
    image = Image.new("RGBA", (128, 128), (0, 255, 0, 0))
    image.paste((200, 0, 0, 255), (0, 0, 64, 128))
    white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    assert_photo(read(encode(image, kind)), white)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_large_jpeg_is_decoded_small(cat, progressive):
    large = cat.resize((4001, 3001))
    data = encode(large, "jpeg", progressive=progressive)
    assert_photo(read(data), large)
    reader = FrameReader(Upload("photo", io.BytesIO(data)), 1, Resizer(SIZE), StageTimer())
    assert [(picture.width, time) for picture, time in reader.decoded()] == [(167, 0)]


def test_the_further_pictures_in_a_phone_photo_are_not_frames(cat):
    data = encode(cat, "mpo", save_all=True, append_images=[cat.rotate(180)] * 3)
    assert_photo(read(data), cat)
    assert_photo(read(encode(cat, "jpeg") + b"\0\0\0\x18ftypmp42\xff\xd8\xff\xe0 a clip"), cat)


def test_a_phone_photo_with_a_gain_map_is_turned_limited_and_read_when_cut(cat):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encode(cat, "mpo", exif=exif, save_all=True, append_images=[cat.reduce(4).convert("L")])
    assert_photo(read(data), cat.transpose(Image.Transpose.ROTATE_270))
    assert_photo(read(data[:-100]), cat.transpose(Image.Transpose.ROTATE_270))
    assert read(data[: len(data) // 2]).partial
    with pytest.raises(EdgecapError, match="451x300, above the limit"):
        read(data, max_pixels=10_000)


def test_a_tiled_heic_is_joined_cropped_and_turned():
    # gradient(150, 200) saved by libheif as 4 by 3 tiles of 64 pixels, with orientation 7.
    data = (Path(__file__).parent / "data" / "tiled.heic").read_bytes()
    upright = Image.fromarray(gradient(150, 200)).transpose(Image.Transpose.TRANSVERSE)
    assert_photo(read(data), upright)
    try:
        assert read(data[:-300]).partial
    except EdgecapError as error:  # the libheif that Python 3.10 gets opens no cut file
        assert "damaged" in str(error) and sys.version_info < (3, 11)
    with pytest.raises(EdgecapError, match="rare kind"):  # and not one tile taken for the whole
        read(data.replace(b"ftypheic", b"ftypisom"))
    with pytest.raises(EdgecapError, match="150x200, above the limit"):
        read(data, max_pixels=10_000)


def test_half_a_jpeg_is_partial_and_half_a_png_an_error(cat):
    jpeg, png = encode(cat, "jpeg"), encode(cat, "png")
    assert read(jpeg[: len(jpeg) // 2]).partial
    assert read(jpeg[:9000] + b"\xff\xc0\0\2" + jpeg[9004:]).partial
    progressive = encode(cat, "jpeg", progressive=True)
    coarse = read(progressive[: len(progressive) // 2])
    assert coarse.partial and error(coarse.frames[0].pixels, cat) < 5
    with pytest.raises(EdgecapError, match="damaged"):
        read(png[: len(png) // 2])


def test_an_animated_webp_is_a_video_where_ffmpeg_can_read_it(cat):
    poses = [cat, cat.rotate(180)]
    data = encode(cat, "webp", save_all=True, append_images=poses[1:], duration=500)
    if "webp_anim" not in av.formats_available:
        with pytest.raises(EdgecapError, match="animated WebP needs a newer PyAV"):
            read(data)
        return
    clip = read(data)
    assert ([frame.time for frame in clip.frames], clip.end) == ([0, 0.5], 1)
    assert all(error(f.pixels, pose) < 3 for f, pose in zip(clip.frames, poses, strict=True))
    with pytest.raises(EdgecapError, match="451x300, above the limit"):
        read(data, max_pixels=10_000)


@pytest.mark.parametrize("compression", ["jpeg", "tiff_lzw"])
def test_compressed_tiff(cat, compression):
    assert_photo(read(encode(cat, "tiff", compression=compression)), cat)


@pytest.mark.parametrize("kind", ["png", "avif"])
def test_an_animation_is_a_video(cat, kind):
    first, second = (Image.fromarray(np.array(cat.rotate(angle))) for angle in (0, 180))
    data = encode(first, kind, save_all=True, append_images=[second], duration=500)
    assert [frame.time for frame in read(data).frames] == [0, 0.5]


def test_a_tag_added_to_a_gain_map_photo_changes_nothing(cat):
    data = encode(cat, "mpo", save_all=True, append_images=[cat.reduce(4)])
    tag = b"http://ns.adobe.com/xap/1.0/\0".ljust(5000)
    assert_photo(read(data[:2] + b"\xff\xe1" + struct.pack(">H", 5002) + tag + data[2:]), cat)


@pytest.mark.parametrize("prefix", [b"", b"Exif\0\0"])
def test_a_webp_is_turned_however_its_exif_begins(cat, prefix):
    exif = Image.Exif()
    exif[274] = 6
    data, chunk = encode(cat, "webp", exif=exif), prefix + exif.tobytes()[6:]
    body = data[8 : data.rindex(b"EXIF")] + b"EXIF" + struct.pack("<I", len(chunk)) + chunk
    upright = cat.transpose(Image.Transpose.ROTATE_270)
    assert_photo(read(b"RIFF" + struct.pack("<I", len(body)) + body), upright)


def test_a_high_range_heic_becomes_ordinary():
    white = Image.new("RGB", (64, 64), (148,) * 3)  # 203 nits in PQ
    data = encode(white, "heic", transfer_characteristics=16, color_primaries=9)
    assert read(data).frames[0].pixels.min() > 235


def test_pillows_own_limit_neither_applies_nor_changes(cat, monkeypatch):
    files = [encode(cat, kind) for kind in ("jpeg", "tiff", "webp", "avif")]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert not any(read(data).partial for data in files)
    assert Image.MAX_IMAGE_PIXELS == 1000


def test_a_missing_plug_in_is_named(cat, monkeypatch):
    data = encode(cat, "heic")
    monkeypatch.setitem(sys.modules, "pillow_heif.as_plugin", None)
    with pytest.raises(EdgecapError, match="needs pillow_heif"):
        read(data)


@pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin")
@pytest.mark.parametrize("kind", ["jpeg", "png", "webp", "tiff", "bmp", "avif", "heic"])
def test_any_damage_gives_a_picture_or_our_error(cat, kind):
    data, random = encode(cat.reduce(6), kind), np.random.default_rng(0)
    for _ in range(60):
        at, junk = int(random.random() ** 4 * len(data)), random.bytes(random.integers(5))
        try:
            clip = read(data[:at] + (junk and junk + data[at + len(junk) :]), max_pixels=10**6)
        except EdgecapError as error:
            assert str(error).startswith("photo: ") and "\n" not in str(error)
        else:
            assert clip.frames[0].pixels.shape == (SIZE, SIZE, 3)


@pytest.mark.parametrize("tag", ["colorspace", "color_trc", "color_primaries"])
def test_any_colour_tag_gives_a_picture_and_stays_on_the_frame(tag):
    for value in set(range(23)) - {16, 18}:
        frame = av.VideoFrame.from_ndarray(np.full((96, 64), 128, np.uint8), "yuv420p")
        setattr(frame, tag, value)
        assert np.abs(Resizer(SIZE).from_frame(frame).astype(int) - 130).max() <= 3
        assert getattr(frame, tag) == value


@pytest.mark.parametrize(
    "kind", ["jpeg", "png", "webp", "tiff", "bmp", "gif", "avif", "heic", "ppm"]
)
def test_the_pixel_limit_holds_for_every_format(kind):
    data = encode(Image.fromarray(gradient(100, 128)), kind)
    assert read(data, max_pixels=12_800).frames
    with pytest.raises(EdgecapError, match=r"0\.01 megapixels"):
        read(data, max_pixels=10_000)


def test_a_small_file_that_claims_a_vast_picture_is_refused():
    data = bytearray(encode(Image.new("L", (8, 8)), "png"))
    data[16:24] = struct.pack(">2I", 16_000, 16_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(EdgecapError, match="16000x16000, above the limit"):
        read(bytes(data))


def test_channel_orders_agree_and_a_fourth_channel_is_padding(cat):
    rgb, resizer = np.array(cat), Resizer(SIZE)
    padding = np.zeros_like(rgb[..., :1])
    for color, array in [("rgb", rgb), ("bgr", rgb[..., ::-1])]:
        assert error(resizer.from_array(array, color), cat) < 3
        assert error(resizer.from_array(np.dstack([array, padding]), color), cat) < 3
    grey = np.array(cat.convert("L"))
    assert error(resizer.from_array(grey), cat.convert("L")) < 3
    assert np.array_equal(resizer.from_array(grey[..., None]), resizer.from_array(grey))


steps = st.sampled_from([1, -1, 2, -3])


@given(steps, steps, st.integers(0, 39), st.sampled_from([1, 3, 4]), st.booleans())
def test_any_view_gives_the_same_as_its_copy(row_step, column_step, left, channels, transposed):
    base = np.random.default_rng(0).integers(0, 256, (120, 40, 4), np.uint8)
    base = np.ascontiguousarray(base[..., :channels])
    base.flags.writeable = False
    view = base[::row_step, left:][:, ::column_step]
    view = view.swapaxes(0, 1) if transposed else view
    resizer = Resizer(SIZE)
    assert np.array_equal(resizer.from_array(view), resizer.from_array(view.copy()))


@pytest.mark.parametrize("shape", [(1, 1), (1, 100_000), (100_000, 1), (20_000, 30_000)])
def test_extreme_sizes_keep_their_colour(shape):
    array = np.broadcast_to(np.array([10, 100, 200], np.uint8), (*shape, 3))
    pixels = Resizer(SIZE).from_array(array)
    assert pixels.shape == (SIZE, SIZE, 3)
    assert np.abs(pixels.astype(int) - [200, 100, 10]).max() <= 3


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_nothing_is_read_beyond_a_mapped_buffer(channels):
    length = 16 * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, length + mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(memory.ctypes.data + length)
    assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0
    array = memory[length - 101 * 151 * channels : length].reshape(101, 151, channels)
    assert not Resizer(SIZE).from_array(array).any()


def test_the_result_outlives_the_callers_buffer():
    array = np.full((SIZE, SIZE, 3), 7, np.uint8)
    pixels = Resizer(SIZE).from_array(array, "rgb")
    array[:] = 0
    assert (pixels == 7).all()


@pytest.mark.parametrize(
    ("array", "color", "cause"),
    [
        (None, "bgr", "numpy array"),
        (np.zeros((4, 4, 3), np.float32), "bgr", "uint8"),
        (np.zeros((3, 8, 8), np.uint8), "bgr", "height, width"),
        (np.zeros((0, 4, 3), np.uint8), "bgr", "height, width"),
        (np.zeros((4, 4, 3), np.uint8), "yuv", "color"),
    ],
)
def test_what_is_not_a_picture_is_refused(array, color, cause):
    with pytest.raises(EdgecapError, match=cause):
        Resizer(SIZE).from_array(array, color)
