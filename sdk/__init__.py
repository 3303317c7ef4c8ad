"""Video captioning in milliseconds on a Raspberry Pi or Jetson, without PyTorch."""

from edgecap.captioner import Captioner
from edgecap.errors import EdgecapError, EmptyFileError
from edgecap.runtime.caption import Caption

__all__ = ["Caption", "Captioner", "EdgecapError", "EmptyFileError"]
