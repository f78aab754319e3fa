"""The two arithmetics that the engines can run in: the M1's, and float64 without any rounding."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anetools import fp16
from anetools.arrays import Array
from anetools.emulator import arithmetic, mac


class Precision(NamedTuple):
    infinity: float  # the number that an infinite constant stands for
    widen: Callable[[Array], Array]
    round_11_bits: Callable[[Array], Array]
    store: Callable[[Array, str], Array]
    accumulate: Callable[[Array, Array, Array], tuple[Array, Array]]
    sum_rows: Callable[[Array], Array]

    def number(self, constant: float) -> float:
        return constant if constant - constant == 0 else float(np.copysign(self.infinity, constant))


def _widen(elements: Array) -> Array:
    with np.errstate(invalid="ignore"):
        numbers = elements.astype(np.float64)
    return np.where(np.isnan(numbers), np.inf, numbers)


def _store(values: Array, dtype: str) -> Array:
    """An integer format is part of the function, so it still rounds."""
    return values + 0.0 if dtype == "float16" else arithmetic.store(np.nan_to_num(values), dtype)


def exact_sums(inputs: Array, weights: Array, bias: Array) -> tuple[Array, Array]:
    """`mac.accumulate` without a grid or a limit, which is also how integers are summed."""
    sums = weights @ inputs + bias[..., None]
    return sums, np.zeros(sums.shape, bool)


EXACT = Precision(
    fp16.INFINITY,
    fp16.widen,
    arithmetic.round_11_bits,
    arithmetic.store,
    mac.accumulate,
    arithmetic.sum_rows,
)
IDEAL = Precision(np.inf, _widen, lambda values: values, _store, exact_sums, lambda values: values.sum(axis=-1))
BY_NAME = {"exact": EXACT, "ideal": IDEAL}
