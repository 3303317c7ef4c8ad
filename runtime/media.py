"""Opening a video or photo: this one file, and nothing that it names."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
from av.container import InputContainer

from edgecap.errors import EdgecapError, EmptyFileError

MAX_PIXELS = 2**27  # 134 megapixels


@dataclass(frozen=True)
class Upload:
    """A file that is already open, or in memory. It must be seekable, and is left open."""

    name: str  # for messages only
    file: io.BufferedIOBase

    def __str__(self) -> str:
        return self.name


Source = Path | Upload


@contextmanager
def open_file(source: Source) -> Iterator[InputContainer]:
    """Open a local file that has a picture, turning FFmpeg's errors into ours."""
    try:
        if isinstance(source, Path):
            if source.is_dir():
                raise EdgecapError(f"{source}: is a folder, not a video or photo")
            if source.stat().st_size == 0:
                raise EmptyFileError(f"{source}: the file is empty")
        # An absolute path keeps a name with a colon from being read as a protocol.
        file = str(source.absolute()) if isinstance(source, Path) else source.file
        with av.open(file, "r", metadata_errors="replace") as container:
            if not container.streams.video:
                raise EdgecapError(f"{source}: the file has no video stream")
            yield container
    except OSError as error:
        raise EdgecapError(f"{source}: {error.strerror}") from error
    except av.FFmpegError as error:
        raise EdgecapError(f"{source}: not a video or photo that can be read") from error
