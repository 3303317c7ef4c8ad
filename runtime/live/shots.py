"""What every kind of source gives, and the faults that decide whether it is tried again."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

from edgecap.errors import EdgecapError
from edgecap.runtime.media.resizing import Picture
from edgecap.runtime.media.stillness import Attention

SHARP_SIZE = 640  # pixels; as much detail as a preview shows


class SetupError(EdgecapError):
    """A fault that trying again cannot put right, such as a missing library or a broken file."""


class PasswordError(EdgecapError):
    """The camera refused the login. Insisting could get the account locked."""


@dataclass(frozen=True)
class Shot:
    """A picture from a source."""

    picture: Picture | None  # arrays are BGR; None for a frame that was stale, damaged or skipped
    time: float | None = None  # when a recording wants it shown; a live picture is for now
    age: float = 0.0  # or for this many seconds ago
    skipped: bool = False  # not decoded, since the view is still; nothing was lost
    recalled: bool = False  # skipped at first. These come in a burst, and none may be dropped
    decoder: str | None = None  # FFmpeg's name for what decoded it


# One connection's shots. It ends when a recording does, and raises when a live source is lost.
Shots = Generator[Shot, None, None]
Connect = Callable[[Attention], Shots]
