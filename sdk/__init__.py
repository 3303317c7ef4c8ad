"""Video captioning in milliseconds on a Raspberry Pi or Jetson, without PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING

from edgecap.captioner import Captioner
from edgecap.drawing import draw
from edgecap.errors import EdgecapError, EmptyFileError
from edgecap.runtime.caption import Caption
from edgecap.runtime.model.objects import Detection

if TYPE_CHECKING:
    from edgecap.runtime.live.stream import Stream
    from edgecap.runtime.live.watch import Watch
    from edgecap.runtime.live.worker import Status
else:

    def __getattr__(name: str) -> object:
        """These need PyAV, which must not be imported before an app's OpenCV."""
        if module := {"Status": "worker", "Stream": "stream", "Watch": "watch"}.get(name):
            return getattr(import_module(f"edgecap.runtime.live.{module}"), name)
        raise AttributeError(f"module 'edgecap' has no attribute {name!r}")


__version__ = "0.2.0"
__all__ = [
    "Caption",
    "Captioner",
    "Detection",
    "EdgecapError",
    "EmptyFileError",
    "Status",
    "Stream",
    "Watch",
    "__version__",
    "draw",
]
