"""The multiply-accumulate unit, as its readable definition. The compiled kernels give the same bits."""

import numpy as np

from anetools.arrays import Array
from anetools.emulator.arithmetic import round_11_bits, round_half_away
from anetools.fp16 import INFINITY

GRID = 2.0**16
"""The accumulator is Q16.16: a signed 32-bit count of 1/65536ths."""

DROP_BELOW = -16
"""A product whose operands' exponents add up to less than this never reaches the accumulator."""


def exponents(numbers: Array) -> Array:
    """The fp16 exponent of each number. Subnormals and zero have -14."""
    return np.asarray(np.frexp(np.maximum(np.abs(numbers), 2.0**-14))[1] - 1)


def products(inputs: Array, weights: Array) -> Array:
    """What each pair of numbers adds to the accumulator, in steps of its grid."""
    dropped = exponents(inputs) + exponents(weights) < DROP_BELOW
    return np.where(dropped, 0.0, round_half_away(inputs * weights * GRID))


def accumulate(inputs: Array, weights: Array, bias: Array) -> tuple[Array, Array]:
    """The read-out of sums of products, and where the accumulator overflowed.

    Inputs are [..., terms, positions], weights [..., outputs, terms] and bias [..., outputs], all as
    numbers. Both results are [..., outputs, positions].
    """
    partial = np.cumsum(products(inputs[..., None, :, :], weights[..., None]), axis=-2)
    total = partial[..., -1:, :] + round_half_away(bias * GRID)[..., None, None]
    partial = np.concatenate([partial, total], axis=-2)

    # Overflow is sticky: the first partial sum to leave the range decides the sign.
    outside = (partial < -(2.0**31)) | (partial >= 2.0**31)
    first = np.take_along_axis(partial, outside.argmax(axis=-2, keepdims=True), axis=-2)[..., 0, :]
    overflowed = np.asarray(outside.any(axis=-2))
    read_out = round_11_bits(total[..., 0, :] / GRID)
    return np.where(overflowed, np.copysign(INFINITY, first), read_out), overflowed
