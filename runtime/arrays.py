"""Names for the array types that the layers pass to one another."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Pixels = NDArray[np.uint8]
