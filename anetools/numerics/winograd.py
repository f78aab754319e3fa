"""Winograd's F(2,3) along the width, as its readable definition. The compiled kernels give the same bits.

Two neighbouring outputs read four columns, d0 to d3, through a kernel row of three taps, g0 to g2. Sums of
those are stored as fp16, and four products then serve in place of six.
"""

import numpy as np

from anetools.base.arrays import Array
from anetools.numerics import mac
from anetools.numerics.arithmetic import round_half_away, store
from anetools.numerics.fp16 import widen

INPUT_FORMS = ((0, -1, 2), (1, 1, 2), (2, -1, 1), (1, -1, 3))
"""Each of the four inputs is d[i] + sign * d[j], given here as (i, sign, j)."""


def transform_inputs(columns: Array) -> Array:
    """Numbers [..., 4 columns] as the four fp16 inputs of Winograd's form, on a new first axis."""
    return store(np.stack([columns[..., i] + sign * columns[..., j] for i, sign, j in INPUT_FORMS]))


def transform_weights(weights: Array) -> Array:
    """fp16 weights [..., 3 taps] as the four of Winograd's form, on a new first axis."""
    g0, g1, g2 = np.moveaxis(widen(weights), -1, 0)
    return store(np.stack([g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, g2]))


def accumulate(windows: Array, weights: Array, bias: Array, sums: mac.Sums = mac.sums) -> tuple[Array, Array]:
    """The read-out, and where it overflowed, as [unit, lane, row, column].

    The windows are numbers [unit, row, pair of columns, channel, tap row, 4], the weights are fp16
    [unit, lane, channel, tap row, 3], and the bias is [unit, lane].
    """
    (units, rows, pairs), lanes = windows.shape[:3], weights.shape[1]
    inputs = widen(transform_inputs(windows)).reshape(4, units, rows * pairs, -1).swapaxes(-2, -1)
    factors = widen(transform_weights(weights)).reshape(4, units, lanes, -1)
    m0, m1, m2, m3 = sums(inputs, factors, np.zeros((4, units, lanes)), True)
    totals = np.stack([_add(_add(m0, m1), m2), _add(_add(m1, -m2), -m3)], axis=-1).reshape(units, lanes, rows, -1)
    return mac.read_out(totals + round_half_away(bias * mac.GRID)[..., None, None])


@np.errstate(invalid="ignore")
def _add(total: Array, sums: Array) -> Array:
    """The first sum that overflowed decides the sign."""
    return np.where(np.isinf(total), total, total + sums)
