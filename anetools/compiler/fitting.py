"""The 33 entries of a table that follow a function most closely."""

from collections.abc import Iterator
from math import ceil, log2

import numpy as np

from anetools.arrays import Array
from anetools.compiler.activations import Activation
from anetools.specs.coefficients import ENTRIES

_ROUNDS, _POINTS = 30, 1025


def candidates(x: Array, y: Array) -> Iterator[Activation]:
    """Tables for the values `y` at the ascending points `x`: plain samples, then ever better fits.

    Rounding can spoil a better fit, so the caller tries each.
    """
    reach = 2.0 ** ceil(log2(max(-x[0], x[-1])))
    low, high = -reach if x[0] < 0 else 0.0, reach if x[-1] > 0 else 0.0
    knots = np.linspace(low, high, ENTRIES)
    samples = np.interp(knots, x, y)
    yield Activation.from_entries(samples, low, high)

    spread = np.unique(np.searchsorted(x, np.linspace(x[0], x[-1], _POINTS)))  # most fp16 values lie next to 0
    x, y = x[spread], y[spread]
    # Lawson's reweighting moves a least-squares fit toward the smallest worst error.
    shares = np.maximum(1 - np.abs(x[:, None] - knots) / (knots[1] - knots[0]), 0)  # of each entry, at each x
    residual, weights = y - shares @ samples, np.gradient(x)
    for _ in range(_ROUNDS):
        weighted = shares.T * weights
        normal = np.einsum("ix,xj->ij", weighted, shares)  # too small to repay the threads of a matrix product
        correction = np.linalg.lstsq(normal, weighted @ residual, rcond=None)[0]
        yield Activation.from_entries(samples + correction, low, high)
        weights = weights * (np.abs(shares @ correction - residual) + 1e-9)
        weights /= weights.sum()
