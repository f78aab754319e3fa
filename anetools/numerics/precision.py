"""The two arithmetics that the engines can run in: the chip's, and float64 without any rounding."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.numerics import arithmetic, fp16, mac, reduction
from anetools.numerics.reduction import Finish


class Precision(NamedTuple):
    infinity: float  # the number that an infinite constant stands for
    widen: Callable[[Array], Array]
    round_11_bits: Callable[[Array], Array]
    store: Callable[[Array, str], Array]
    accumulate: Callable[[Array, Array, Array, bool], tuple[Array, Array]]
    accumulate_integers: Callable[[Array, Array, Array], tuple[Array, Array]]
    finish: Callable[[Finish, Array], Array]

    def number(self, constant: float) -> float:
        """A register's constant as the datapath reads it."""
        return constant if math.isfinite(constant) else math.copysign(self.infinity, constant)


def _widen(elements: Array) -> Array:
    with np.errstate(invalid="ignore"):
        numbers = elements.astype(np.float64)
    return np.where(np.isnan(numbers), np.inf, numbers)


def _store(values: Array, dtype: str) -> Array:
    """An integer format is part of the function, so it still rounds."""
    return values + 0.0 if dtype == "float16" else arithmetic.store(np.nan_to_num(values), dtype)


def _accumulate(inputs: Array, weights: Array, bias: Array, drops: bool = False) -> tuple[Array, Array]:
    """`mac.accumulate` without a grid or a limit."""
    sums = mac.matmul(weights, inputs) + bias[..., None]
    return sums, np.zeros(sums.shape, bool)


EXACT = Precision(
    infinity=fp16.INFINITY,
    widen=fp16.widen,
    round_11_bits=arithmetic.round_11_bits,
    store=arithmetic.store,
    accumulate=mac.accumulate,
    accumulate_integers=mac.accumulate_integers,
    finish=reduction.finish,
)
IDEAL = Precision(
    infinity=np.inf,
    widen=_widen,
    round_11_bits=lambda values: values,
    store=_store,
    accumulate=_accumulate,
    accumulate_integers=_accumulate,
    finish=reduction.true_finish,
)
BY_NAME = {"exact": EXACT, "ideal": IDEAL}
