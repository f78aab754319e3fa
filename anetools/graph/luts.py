"""Our own LUTs: for functions of which Apple's are not published, and fitted to a user's function."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from math import ceil, inf, log2, nan

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError, warn
from anetools.graph.activations import Activation, exact, require_half
from anetools.graph.values import FP16_MAX
from anetools.numerics.fp16 import every_fp16
from anetools.numerics.lut import ONLY_LINES, Lut, half, half_bits
from anetools.numerics.lut_unit import evaluate
from anetools.numerics.precision import EXACT
from anetools.specs.coefficients import ENTRIES, table_control

_ROUNDS, _POINTS = 30, 1025
_MAX_FIT = 2**14
_TAIL_POINTS = 32


def _fitted(name: str, low: float, high: float, *parameters: float, odd: bool = False) -> Activation:
    """Entries that are moved against the curve's bend, which halves the error of the lines between them."""
    x, step = np.linspace(low, high, ENTRIES, retstep=True)
    before, at, after = (exact(name, x + shift, *parameters) for shift in (-step, 0, step))
    entries: Array = np.where(at == 0, 0, at - (before - 2 * at + after) / 16)
    return replace(Activation.from_entries(entries, low, high, odd=odd), _name=name, _parameters=parameters)


def _with(activation: Activation, **numbers: float) -> Activation:
    assert activation._lut
    words = {name: half_bits(number) for name, number in numbers.items()}
    return replace(activation, _lut=activation._lut._replace(**words))  # type: ignore[arg-type]


@cache
def erf() -> Activation:
    """Apple's entries are plain samples up to 2. The line beyond, which is held at 1, is a fit to the M6's errors."""
    sampled = Activation.from_entries(exact("erf", np.linspace(0, 2, ENTRIES)), 0, 2, odd=True)
    slope, intercept = half(0x2263), half(0x3BC3)
    lined = _with(sampled, right_slope=slope, right_intercept=intercept, x_high=(1 - intercept) / slope, y_high=1)
    return replace(lined, _name="erf")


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


@cache
def atan_of_softsign() -> Activation:
    return _fitted("atan_of_softsign", 0, 1, odd=True)


def hard_sigmoid(alpha: float, beta: float) -> Activation:
    """With a beta of 0.5 this is Apple's LUT, whose slope is 0.2, behind a factor."""
    require_half("alpha", alpha * 5)
    require_half("beta", beta)
    bounds = (-beta * 5, (1 - beta) * 5)
    x_low, x_high, one, at_zero, slope = map(half_bits, (*bounds, 1, beta, 0.2))
    entries, centred = (at_zero,) * ENTRIES, table_control("centred")
    table = Lut(x_low, x_high, 0, one, entries, slope, at_zero, slope, at_zero, ONLY_LINES, centred)
    return Activation(table, _before=half(half_bits(alpha * 5)), _name="hard_sigmoid", _parameters=(alpha, beta))


def thresholded_relu(alpha: float) -> Activation:
    """x from `alpha` on, and 0 below it."""
    require_half("alpha", alpha)
    nearest = np.float16(alpha)
    last_zero = float(nearest if float(nearest) < alpha else np.nextafter(nearest, -np.inf, dtype=np.float16))
    table = _with(Activation.clamp(), x_low=last_zero, y_low=0)
    return replace(table, _name="thresholded_relu", _parameters=(alpha,))


def fit(function: Callable[[float], float], low: float, high: float) -> tuple[Activation, float]:
    """The LUT, and its worst error over every fp16 input from `low` to `high`."""
    with np.errstate(invalid="ignore"):
        x = np.unique(every_fp16().astype(np.float64))
    x = x[(x >= low) & (x <= high)]
    if len(x) < 2 or max(-low, high) > _MAX_FIT:
        raise AneError(f"range: found {low:g} to {high:g}, expected several fp16 values within {_MAX_FIT} of 0")
    y = np.array([function(each) for each in x.tolist()], np.float64)
    unfit = np.flatnonzero(~(np.abs(y) <= FP16_MAX))
    if unfit.size:
        raise AneError(f"function: found {y[unfit[0]]:g} at {x[unfit[0]]:g}, expected a finite fp16 value")
    best = min(candidates(x, y), key=lambda each: _errors(each, x, y).max())
    best = _with_tails(best, function, _span(x), _errors(best, x, y).max())
    return best, float(_errors(best, x, y).max())


def _errors(activation: Activation, x: Array, y: Array) -> Array:
    assert activation._lut
    return np.asarray(np.abs(EXACT.store(evaluate(activation._lut, x, EXACT), "float16") - y))


def _span(x: Array) -> tuple[float, float]:
    """Of the entries, for the ascending points `x`."""
    reach = 2.0 ** ceil(log2(max(-x[0], x[-1])))
    return -reach if x[0] < 0 else 0.0, reach if x[-1] > 0 else 0.0


def _tried(function: Callable[[float], float], x: float) -> float:
    """NaN where the function is undefined, as it may be outside the fitted range."""
    try:
        with np.errstate(all="ignore"):
            return float(function(x))
    except (ArithmeticError, ValueError, TypeError):
        return nan


def _with_tails(
    activation: Activation, function: Callable[[float], float], span: tuple[float, float], error: float
) -> Activation:
    """Each end of a LUT holds its value or goes on as a line. Where the function does neither, say so."""
    misses = []
    for end, direction in zip(span, (-1, 1), strict=True):
        x = end + direction * np.geomspace(0.25, _MAX_FIT, _TAIL_POINTS)
        x = x.astype(np.float16).astype(np.float64)
        y = np.array([_tried(function, each) for each in x.tolist()])
        x, y = x[np.abs(y) <= FP16_MAX], y[np.abs(y) <= FP16_MAX]
        allowed = 2 * error + 2e-3 * np.abs(y)
        if len(x) < 2 or (_errors(activation, x, y) <= allowed).all():
            continue
        slope = (y[-1] - y[0]) / (x[-1] - x[0])
        lined = _with_line(activation, direction, slope, y[0] - slope * x[0])
        if (_errors(lined, x, y) <= allowed).all():
            activation = lined
        else:
            first = np.flatnonzero(_errors(activation, x, y) > allowed)[:4][-1]
            misses.append(f"off by {_errors(activation, x, y)[first]:.3g} at {x[first]:g}")
    if misses:
        warn(f"fit_table: the table holds only from {span[0]:g} to {span[1]:g}; it is {' and '.join(misses)}")
    return activation


def _with_line(activation: Activation, direction: int, slope: float, intercept: float) -> Activation:
    assert activation._lut
    line, bound, limit = (half_bits(slope), half_bits(intercept)), half_bits(direction * inf), direction * slope * inf
    if direction < 0:
        table = activation._lut._replace(x_low=bound, y_low=half_bits(limit if slope else intercept))
        return replace(activation, _lut=table._replace(left_slope=line[0], left_intercept=line[1]))
    table = activation._lut._replace(x_high=bound, y_high=half_bits(limit if slope else intercept))
    return replace(activation, _lut=table._replace(right_slope=line[0], right_intercept=line[1]))


def candidates(x: Array, y: Array) -> Iterator[Activation]:
    """Tables for the values `y` at the ascending points `x`: plain samples, then ever better fits.

    Rounding can spoil a better fit, so the caller tries each.
    """
    low, high = _span(x)
    knots = np.linspace(low, high, ENTRIES)
    samples = np.interp(knots, x, y)
    yield Activation.from_entries(samples, low, high)

    spread = np.unique(np.searchsorted(x, np.linspace(x[0], x[-1], _POINTS)))  # most fp16 values lie next to 0
    x, y = x[spread], y[spread]
    # Lawson's reweighting moves a least-squares fit toward the smallest worst error.
    contributions = np.maximum(1 - np.abs(x[:, None] - knots) / (knots[1] - knots[0]), 0)  # of each entry, at each x
    residual, weights = y - contributions @ samples, np.gradient(x)
    for _ in range(_ROUNDS):
        weighted = contributions.T * weights
        normal = np.einsum("ix,xj->ij", weighted, contributions)  # too small to repay the threads of a matrix product
        correction = np.linalg.lstsq(normal, weighted @ residual, rcond=None)[0]
        yield Activation.from_entries(samples + correction, low, high)
        weights = weights * (np.abs(contributions @ correction - residual) + 1e-9)
        weights /= weights.sum()
