"""The functions of `arithmetic`, for vectors."""

import numpy as np

from anetools.emulator.kernels.compiler import CONVERTS_FP16, inline
from anetools.emulator.kernels.vectors import (
    Vector,
    convert,
    copy_sign,
    from_fp16,
    larger,
    smaller,
    splat,
    to_fp16,
    view,
    where,
)
from anetools.numerics.fp16 import INFINITY, INFINITY_WORD, SIGN_BIT

_SMALLEST_NORMAL_WORD = 0x0400
_SUBNORMAL_STEP = 2.0**-24
_EXTRA_EXPONENT = (127 - 15) << 10  # float32's exponent bias less fp16's, at its place in a word
_SPARE_BITS_32 = 13  # of float32's significant bits, beyond fp16's 11
_SPARE_BITS_64 = 42


@inline
def _widen_natively(words: Vector) -> Vector:
    return larger(smaller(from_fp16(words), INFINITY), -INFINITY)


@inline
def _widen_bitwise(words: Vector) -> Vector:
    bits = convert(words, np.int32)
    size = bits & (SIGN_BIT - 1)
    # Read as an ordinary number, the word of infinity is 65536.
    normal = view((smaller(size, INFINITY_WORD) + _EXTRA_EXPONENT) << _SPARE_BITS_32, np.float32)
    value = where(size < _SMALLEST_NORMAL_WORD, convert(size, np.float32) * _SUBNORMAL_STEP, normal)
    return where(size > INFINITY_WORD, value, copy_sign(value, view(bits << 16, np.float32)))


widen = _widen_natively if CONVERTS_FP16 else _widen_bitwise
"""fp16 words as the float32 numbers that the datapath reads."""


@inline
def push_half_away(values: Vector) -> Vector:
    """float32 numbers that truncate to round_half_away(values), for values of at most 22 bits.

    With two bits to spare, rounding the sum never carries it up to the next integer.
    """
    return values + copy_sign(splat(np.float32(0.5)), values)


@inline
def round_11_bits(values: Vector) -> Vector:
    """Round float64 numbers to fp16's precision."""
    return view((view(values, np.int64) + (1 << _SPARE_BITS_64 - 1)) & -(1 << _SPARE_BITS_64), np.float64)


@inline
def round_float32(values: Vector) -> Vector:
    """Round float32 numbers to fp16's precision.

    float32 holds any product of two 11-bit numbers. It rounds a sum of two only if one is too small to bring
    the other to a tie, so this gives what rounding the exact sum would.
    """
    return view((view(values, np.int32) + (1 << _SPARE_BITS_32 - 1)) & -(1 << _SPARE_BITS_32), np.float32)


@inline
def _store_natively(values: Vector) -> Vector:
    # Setting the last bit makes IEEE's rounding send the tie of a subnormal away from zero.
    words = to_fp16(view(view(round_float32(values), np.int32) | 1, np.float32))
    return where((words & (SIGN_BIT - 1)) > 0, words, 0)


@inline
def _store_bitwise(values: Vector) -> Vector:
    bits = view(values, np.int32)
    rounded = ((bits & 0x7FFFFFFF) + (1 << _SPARE_BITS_32 - 1)) >> _SPARE_BITS_32
    normal = smaller(rounded - _EXTRA_EXPONENT, INFINITY_WORD)
    steps = view(rounded << _SPARE_BITS_32, np.float32) * (1 / _SUBNORMAL_STEP)
    size = where(normal < _SMALLEST_NORMAL_WORD, convert(steps + 0.5, np.int32), normal)
    return convert(where(size > 0, size | ((bits >> 16) & SIGN_BIT), size), np.uint16)


store_float32 = _store_natively if CONVERTS_FP16 else _store_bitwise
"""Finite numbers as fp16 words."""


@inline
def store_float64(values: Vector) -> Vector:
    """Numbers as fp16 words. Once rounded, all that fp16 can tell from 0 and infinity fit a float32."""
    return store_float32(larger(smaller(convert(round_11_bits(values), np.float32), INFINITY), -INFINITY))
