"""Tables for functions of which Apple's are not published. They are ours, and hold over all of fp16."""

from dataclasses import replace
from functools import cache
from math import inf

import numpy as np

from anetools.base.arrays import Array
from anetools.graph.activations import Activation, exact, require_half
from anetools.isa.coefficients.table import ONLY_LINES, Table, half, half_bits
from anetools.specs.coefficients import ENTRIES, INDEX_MODE, SYMMETRY

_FLAT = (0,) * ENTRIES
_ODD = SYMMETRY.put(0, 3)
_INFINITY = half_bits(inf)

FRACTION = Activation(Table(0, _INFINITY, 0, 0, _FLAT, 0, 0, 0, 0, 0, INDEX_MODE.put(_ODD, 3)))
WHOLE_PART = Activation(Table(0, _INFINITY, 0, _INFINITY, _FLAT, 0, 0, 0, 0, 0, INDEX_MODE.put(_ODD, 4)))


def _fitted(name: str, low: float, high: float, *parameters: float, odd: bool = False) -> Activation:
    """Entries that are moved against the curve's bend, which halves the error of the lines between them."""
    x, step = np.linspace(low, high, ENTRIES, retstep=True)
    before, at, after = (exact(name, x + shift, *parameters) for shift in (-step, 0, step))
    entries: Array = np.where(at == 0, 0, at - (before - 2 * at + after) / 16)
    return replace(Activation.from_entries(entries, low, high, odd=odd), _name=name, _parameters=parameters)


def _with(activation: Activation, **numbers: float) -> Activation:
    assert activation._table
    words = {name: half_bits(number) for name, number in numbers.items()}
    return replace(activation, _table=activation._table._replace(**words))  # type: ignore[arg-type]


@cache
def erf() -> Activation:
    return _fitted("erf", 0, 4, odd=True)


@cache
def softplus() -> Activation:
    fitted = _fitted("softplus", -8, 8)
    return _with(fitted, y_low=0, x_high=inf, y_high=inf, right_slope=1, right_intercept=0)


def elu(alpha: float) -> Activation:
    require_half("alpha", alpha)
    fitted = _fitted("elu", -8, 0, alpha)
    return _with(fitted, y_low=-alpha, x_high=inf, y_high=inf, right_slope=1, right_intercept=0)


def sine(unit: float) -> Activation:
    """Of an angle of at most 1, where one radian is `unit`."""
    return _fitted("sin", 0, 1, 1 / unit, odd=True)


def hard_sigmoid(alpha: float, beta: float) -> Activation:
    """With a beta of 0.5 this is Apple's table, whose slope is 0.2, behind a factor."""
    require_half("alpha", alpha * 5)
    require_half("beta", beta)
    bounds = (-beta * 5, (1 - beta) * 5)
    x_low, x_high, one, at_zero, slope = map(half_bits, (*bounds, 1, beta, 0.2))
    entries, centred = (at_zero,) * ENTRIES, INDEX_MODE.put(0, 1)
    table = Table(x_low, x_high, 0, one, entries, slope, at_zero, slope, at_zero, ONLY_LINES, centred)
    return Activation(table, _before=half(half_bits(alpha * 5)), _name="hard_sigmoid", _parameters=(alpha, beta))


def thresholded_relu(alpha: float) -> Activation:
    """x from `alpha` on, and 0 below it."""
    require_half("alpha", alpha)
    nearest = np.float16(alpha)
    last_zero = float(nearest if float(nearest) < alpha else np.nextafter(nearest, -np.inf, dtype=np.float16))
    table = _with(Activation.clamp(), x_low=last_zero, y_low=0)
    return replace(table, _name="thresholded_relu", _parameters=(alpha,))
