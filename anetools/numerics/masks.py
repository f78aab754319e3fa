"""What tells an attention mask from data, for the compiler, the emulator and the audit alike."""

import numpy as np

from anetools.base.arrays import Array

MASK_THRESHOLD = -5000.0
"""Ahead of an exponential, a number below this may be a mask. Models write -10000, -65504, -1e9 or minus infinity."""
MASK_LEVEL = -60000.0
"""Below this it is one for sure: fp16's lowest number, or that with a score added."""
LOWEST = float(np.finfo(np.float16).min)
SPREAD = 0.01  # of a mask's level, by the scores that are added to it


def holds_mask(values: Array) -> bool:
    """A mask has one level, with perhaps a score added. Large numbers of many sizes are data."""
    levels = np.abs(values[np.abs(values) >= -MASK_THRESHOLD])
    if not levels.size or np.isinf(levels).any():
        return bool(levels.size)
    return bool(np.ptp(levels) <= (levels.max() * SPREAD if levels.size < values.size else 0))


def is_infinite_mask(values: Array) -> Array:
    """Where it is minus infinity in fp16. The lowest number with a score added is not."""
    return np.asarray(values < np.float32(LOWEST * (1 + SPREAD)))
