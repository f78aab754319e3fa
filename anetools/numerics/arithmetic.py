"""The chip's rounding. Every tie goes away from zero, which a NumPy cast to float16 does not do.

docs/accuracy.md gives the published measurements behind each rule. float64 holds every intermediate.
"""

import numpy as np

from anetools.base.arrays import Array

_SPARE_BITS = 42  # of float64's 53 significant bits, beyond fp16's 11
_SMALLEST_NORMAL = 2.0**-14
_SUBNORMAL_STEP = 2.0**-24


def round_half_away(values: Array) -> Array:
    return np.asarray(np.trunc(values + np.copysign(0.5, values)))


def round_11_bits(values: Array) -> Array:
    """Round to fp16's precision, without limiting the exponent."""
    bits = np.asarray(values, np.float64).view(np.int64)
    return np.asarray((bits + (1 << _SPARE_BITS - 1)) & -(1 << _SPARE_BITS)).view(np.float64)


def store(values: Array, dtype: str = "float16") -> Array:
    """Round numbers to a result format. A subnormal is rounded twice, and zero is always +0."""
    if dtype != "float16":
        limits = np.iinfo(dtype)
        return np.asarray(np.clip(round_half_away(values), limits.min, limits.max)).astype(dtype)
    rounded = round_11_bits(values)
    tiny = np.abs(rounded) < _SMALLEST_NORMAL
    rounded[tiny] = round_half_away(rounded[tiny] / _SUBNORMAL_STEP) * _SUBNORMAL_STEP + 0.0
    with np.errstate(over="ignore"):
        return rounded.astype(np.float16)
