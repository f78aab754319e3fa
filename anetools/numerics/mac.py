"""The multiply-accumulate unit, as its readable definition. The compiled kernels give the same bits."""

from collections.abc import Callable

import numpy as np

from anetools.base.arrays import Array
from anetools.numerics.arithmetic import round_11_bits, round_half_away

GRID = 2.0**16
"""The accumulator is Q16.16: a signed 32-bit count of 1/65536ths."""

RANGE = 2.0**31
"""It holds the counts from -RANGE to RANGE - 1."""

DROP_BELOW = -16
"""A product whose operands' exponents add up to less than this never reaches the accumulator."""

OVERFLOWED = 2.0**100
"""What a sum that overflowed reads out as: it stays infinite under every scale but 0."""


def exponents(numbers: Array) -> Array:
    """The fp16 exponent of each number. Subnormals and zero have -14."""
    return np.asarray(np.frexp(np.maximum(np.abs(numbers), 2.0**-14))[1] - 1)


def products(inputs: Array, weights: Array, drops: bool = True) -> Array:
    """What each pair of numbers adds to the accumulator, in steps of its grid. Integer weights drop no product."""
    dropped = drops and exponents(inputs) + exponents(weights) < DROP_BELOW
    return np.where(dropped, 0.0, round_half_away(inputs * weights * GRID))


def _final_sums(start: Array, terms: Array) -> Array:
    """What a 32-bit accumulator ends with, over terms on the second last axis. It is infinite after an overflow."""
    first_value = np.broadcast_to(start[..., None, None], terms[..., :1, :].shape)
    partial = np.cumsum(np.concatenate([first_value, terms], axis=-2), axis=-2)

    # Overflow is sticky: the first partial sum to leave the range decides the sign.
    outside = (partial < -RANGE) | (partial >= RANGE)
    first = np.take_along_axis(partial, outside.argmax(axis=-2, keepdims=True), axis=-2)[..., 0, :]
    return np.where(outside.any(axis=-2), np.copysign(np.inf, first), partial[..., -1, :])


def sums(inputs: Array, weights: Array, bias: Array, drops: bool = True) -> Array:
    """Sums of products in steps of the grid. The bias is the accumulator's first value.

    Inputs are [..., terms, positions], weights [..., outputs, terms] and bias [..., outputs], all as
    numbers. The result is [..., outputs, positions].
    """
    return _final_sums(round_half_away(bias * GRID), products(inputs[..., None, :, :], weights[..., None], drops))


Sums = Callable[[Array, Array, Array, bool], Array]
"""`sums`, or its compiled form."""


def read_out(steps: Array) -> tuple[Array, Array]:
    """Accumulators as 11-bit numbers, and where they overflowed."""
    overflowed = (steps < -RANGE) | (steps >= RANGE)
    return np.where(overflowed, np.copysign(OVERFLOWED, steps), round_11_bits(steps / GRID)), overflowed


def accumulate(inputs: Array, weights: Array, bias: Array, drops: bool = True) -> tuple[Array, Array]:
    return read_out(sums(inputs, weights, bias, drops))


def matmul(weights: Array, inputs: Array) -> Array:
    """NumPy's product, without the false warnings of a division by zero that it gives on recent Macs."""
    with np.errstate(all="ignore"):
        return np.asarray(np.matmul(weights, inputs))


def accumulate_integers(inputs: Array, weights: Array, bias: Array) -> tuple[Array, Array]:
    """`accumulate` for integer inputs and weights: the same 32 bits count whole numbers, and nothing is rounded."""
    totals = matmul(weights, inputs) + bias[..., None]
    at_risk = matmul(np.abs(weights), np.abs(inputs)) + np.abs(bias[..., None]) >= RANGE
    for *unit, output, position in np.argwhere(at_risk):
        terms = weights[*unit, output] * inputs[*unit, :, position]
        totals[*unit, output, position] = _final_sums(bias[*unit, output], terms[:, None])[0]
    return np.clip(totals, -OVERFLOWED, OVERFLOWED), np.isinf(totals)
