"""The videos and photos in a folder."""

from pathlib import Path

from edgecap.errors import EdgecapError

MEDIA_SUFFIXES = frozenset(
    """.264 .265 .3gp .asf .avi .dav .flv .gif .h264 .h265 .hevc .m2ts .m4v .mjpeg .mjpg .mkv .mov
    .mp4 .mpeg .mpg .mts .ogv .ts .webm .wmv
    .avif .bmp .heic .jpeg .jpg .png .tif .tiff .webp""".split()  # noqa: SIM905
)


def media_files(path: Path) -> list[Path]:
    """Return `path` itself, or for a folder every video and photo below it, in name order."""
    if not path.is_dir():
        return [path]
    files = sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in MEDIA_SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and not file.is_dir()
    )
    if not files:
        raise EdgecapError(f"{path}: the folder holds no videos or photos")
    return files
