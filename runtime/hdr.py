"""High dynamic range to ordinary colours, following ITU-R BT.2100 and BT.2408.

FFmpeg can do this, but spends seconds on a table first. A resized picture takes milliseconds.
"""

from functools import cache

import numpy as np

from edgecap.runtime.arrays import Array, Floats, Pixels

PQ, HLG = 16, 18  # transfer characteristics, as ITU-T H.273 numbers them

_WHITE_NITS = 203
_KNEE = 0.8  # of white; brighter light is compressed instead of clipped
_LEVELS = 4096
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def to_standard_range(signal: Array, transfer: int) -> Pixels:
    """Convert 16-bit BT.2020 RGB (height, width, 3) to 8-bit BT.709."""
    light = _light_table(transfer)[signal >> 4]
    if transfer == HLG:  # scene light to what a display of 1000 nits shows
        light *= (1000 / _WHITE_NITS * (light @ _LUMINANCE) ** 0.2)[..., None]
    light = np.maximum(light @ _BT2020_TO_BT709.T, 0)
    excess = np.maximum(light - _KNEE, 0)
    light += excess / (1 + excess / (1 - _KNEE)) - excess
    pixels: Pixels = np.rint(255 * np.minimum(light, 1) ** (1 / 2.4)).astype(np.uint8)
    return pixels


@cache
def _light_table(transfer: int) -> Floats:
    """Return scene light from 0 to 1 for HLG, and display light in whites for PQ."""
    signal = np.linspace(0, 1, _LEVELS)
    if transfer == HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(signal <= 0.5, signal**2 / 3, bright)
    else:
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        light = ratio ** (1 / 0.1593017578125) * 10_000 / _WHITE_NITS
    return light.astype(np.float32)
