"""The functions of `numerics.arithmetic`, for vectors."""

from anetools.emulator.kernels.vectors import (
    CONVERTS_FP16,
    FLOAT,
    HALF,
    INT32,
    INT64,
    WORD,
    Vector,
    larger,
    smaller,
    splat,
    where,
)
from anetools.numerics.fp16 import INFINITY, INFINITY_WORD, SIGN_BIT

MAGNITUDE = SIGN_BIT - 1
SMALLEST_NORMAL = 2.0**-14

_SMALLEST_NORMAL_WORD = 0x0400
_SUBNORMAL_STEP = 2.0**-24
_EXTRA_EXPONENT = (127 - 15) << 10  # float32's exponent bias less fp16's, at its place in a word
_SPARE_BITS_32 = 13  # of float32's significant bits, beyond fp16's 11
_SPARE_BITS_64 = 42


def widen_finite(words: Vector) -> Vector:
    """fp16 words as float32 numbers. An infinity or a NaN is either that, or what the datapath reads."""
    if CONVERTS_FP16:
        return words.view(HALF).to(FLOAT)
    bits = words.to(INT32, signed=False)
    size = bits & MAGNITUDE
    # Read as an ordinary number, the word of infinity is 65536.
    normal = ((smaller(size, INFINITY_WORD) + _EXTRA_EXPONENT) << _SPARE_BITS_32).view(FLOAT)
    value = where(size < _SMALLEST_NORMAL_WORD, size.to(FLOAT) * _SUBNORMAL_STEP, normal)
    return where(size > INFINITY_WORD, value, value.apply("copysign", (bits << 16).view(FLOAT)))


def widen(words: Vector) -> Vector:
    """fp16 words as the float32 numbers that the datapath reads."""
    return larger(smaller(widen_finite(words), INFINITY), -INFINITY)


def push_half_away(values: Vector) -> Vector:
    """Numbers that truncate to round_half_away(values), for values with two significant bits to spare."""
    return values + splat(0.5, values.element, values.lanes).apply("copysign", values)


def round_11_bits(values: Vector) -> Vector:
    """Round to fp16's precision.

    float32 holds any product of two 11-bit numbers. It rounds a sum of two only if one is too small to bring
    the other to a tie, so this gives what rounding the exact sum would.
    """
    integers, spare = (INT32, _SPARE_BITS_32) if values.element == FLOAT else (INT64, _SPARE_BITS_64)
    return ((values.view(integers) + (1 << spare - 1)) & -(1 << spare)).view(values.element)


def store(values: Vector) -> Vector:
    """float32 numbers of at most 11 bits as fp16 words."""
    bits = values.view(INT32)
    if CONVERTS_FP16:
        # Setting the last bit makes IEEE's rounding send the tie of a subnormal away from zero.
        words = (bits | 1).view(FLOAT).to(HALF).view(WORD)
        return where(words.equals(SIGN_BIT), 0, words)
    normal = smaller(((bits & 0x7FFFFFFF) >> _SPARE_BITS_32) - _EXTRA_EXPONENT, INFINITY_WORD)
    steps = smaller(abs(values), SMALLEST_NORMAL) * (1 / _SUBNORMAL_STEP)
    size = where(normal < _SMALLEST_NORMAL_WORD, (steps + 0.5).to(INT32), normal)
    return where(size > 0, size | ((bits >> 16) & SIGN_BIT), size).to(WORD)


def store_exact(values: Vector) -> Vector:
    """The same for numbers that fp16 holds."""
    return values.to(HALF).view(WORD) if CONVERTS_FP16 else store(values)


def is_infinite(words: Vector) -> Vector:
    """Or a NaN."""
    return (words & MAGNITUDE) >= INFINITY_WORD
