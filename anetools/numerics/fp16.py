"""The numbers that the datapath reads from stored elements."""

from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from anetools.base.arrays import Array

INFINITY = 65536.0
"""The number that the datapath takes an fp16 infinity for, so inf - inf and 0 * inf are both 0."""

INFINITY_WORD = 0x7C00
SIGN_BIT = 0x8000
_MANY = 1 << 13


def every_fp16() -> Array:
    """All 65,536 fp16 words, in the order of their bits."""
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16)


@cache
def _numbers() -> Array:
    with np.errstate(invalid="ignore"):
        values = every_fp16().astype(np.float64)
    return np.nan_to_num(values, nan=INFINITY, posinf=INFINITY, neginf=-INFINITY)


def converted(numbers: Array, real: DTypeLike) -> Array:
    """As `astype`, which takes several times as long from fp16. Weights are converted anew for each run."""
    if numbers.dtype != np.float16 or np.dtype(real).itemsize < 4 or numbers.size < _MANY:
        return numbers.astype(real, copy=False)
    words = numbers.view(np.int16)
    if words.max() >= INFINITY_WORD or words.view(np.uint16).max() >= SIGN_BIT | INFINITY_WORD:
        return numbers.astype(real)
    bits = words.astype(np.int32)
    bits <<= 13  # the significand's place in float32
    bits &= ~0x70000000  # copies of the sign
    values = bits.view(np.float32)
    values *= np.float32(2.0 ** (127 - 15))  # the two biases
    return values.astype(real, copy=False)


def widen(elements: Array) -> Array:
    """Stored elements as the numbers that the datapath reads. A NaN of either sign is +infinity."""
    if elements.dtype == np.float16:
        return np.asarray(_numbers()[elements.view(np.uint16)])
    return elements.astype(np.float64)
