"""Activation functions: the LUT that the NE computes each with, and what each stands for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import erf, inf, isfinite, log, log2, pi, sqrt

import numpy as np
from numpy.typing import ArrayLike

from anetools.base.arrays import Array, chip_array, note_underflow
from anetools.base.errors import AneError
from anetools.isa.coefficients.known_luts import KNOWN_LUTS
from anetools.isa.coefficients.packing import bits_of
from anetools.numerics.lut import ONLY_LINES, Lut, half, half_bits
from anetools.numerics.lut_unit import evaluate
from anetools.numerics.precision import IDEAL
from anetools.specs.coefficients import ENTRIES, table_control

_APPLES = ("sigmoid", "tanh", "gelu", "silu", "exp2", "sqrt", "rsqrt", "reciprocal", "log2")
_SMALLEST = 2.0**-24


@dataclass(frozen=True)
class Activation:
    """A function for an op's `activation`, where a name is not enough. Make one with a class method."""

    _lut: Lut | None = None  # None for ReLU
    _before: float = 1.0  # factors ahead of the LUT, and after it
    _after: float = 1.0
    _name: str = ""  # of the function that it stands for; a LUT without one stands for itself
    _parameters: tuple[float, ...] = ()

    @classmethod
    def leaky_relu(cls, slope: float = 0.01) -> "Activation":
        """x, times `slope` where it is negative."""
        require_half("slope", slope)
        note_underflow("slope", slope, half(half_bits(slope)))
        table = _lines((-inf, inf), (-inf * slope if slope else 0, inf), 0, slope)
        return cls(table, _name="leaky_relu", _parameters=(slope,))

    @classmethod
    def clamp(cls, low: float = -inf, high: float = inf) -> "Activation":
        """x, held between two bounds."""
        if not low < high:
            raise AneError(f"clamp: found the bounds {low} and {high}, expected the lower one first")
        for bound in filter(isfinite, (low, high)):
            require_half("clamp", bound)
        table = _lines((low, high), (low, high), min(max(0, low), high), 1)
        return cls(table, _name="clamp", _parameters=(low, high))

    @classmethod
    def _steps(cls, below: float, at_zero: float, above: float) -> "Activation":
        """One value for the negative numbers, one for 0 and one for the positive ones."""
        table = _lines((-_SMALLEST, _SMALLEST), (below, above), at_zero, 0)
        return cls(table, _name="steps", _parameters=(below, at_zero, above))

    @classmethod
    def from_entries(cls, entries: ArrayLike, low: float, high: float, *, odd: bool = False) -> "Activation":
        """Interpolate 33 values spread evenly from `low` to `high`, and hold the end values beyond.

        The range is 0 to 2^k, -2^k to 2^k or -2^k to 0. With `odd`, f(-x) = -f(x) and the range starts at 0.
        """
        words = tuple(bits_of(chip_array("entries", entries).ravel()).tolist())
        if len(words) != ENTRIES:
            raise AneError(f"entries: found {len(words)}, expected {ENTRIES}")
        mode = "from_zero" if low == 0 else "centred" if low == -high else "up_to_zero" if high == 0 else ""
        scale = log2((ENTRIES - 1) / (high - low)) if low < high and isfinite(high - low) else 0.5
        if not mode or not scale.is_integer() or (odd and low) or not -10 <= scale <= 29:
            expected = "0 to 2^k" if odd else "0 to 2^k, -2^k to 2^k or -2^k to 0"
            raise AneError(f"range: found {low:g} to {high:g}, expected {expected}")
        control = table_control(mode, "odd" if odd else "none")
        first, last = words[0], words[-1]
        return cls(Lut(half_bits(low), half_bits(high), first, last, words, 0, first, 0, last, int(scale), control))


def require_half(name: str, number: float) -> None:
    if not isfinite(half(half_bits(number))):
        raise AneError(f"{name}: found {number:g}, expected a number within fp16's range")


def _lines(bounds: tuple[float, float], results: tuple[float, float], at_zero: float, left_slope: float) -> Lut:
    x_low, x_high, y_low, y_high, entry, left, right = map(half_bits, (*bounds, *results, at_zero, left_slope, 1))
    return Lut(
        x_low, x_high, y_low, y_high, (entry,) * ENTRIES, left, 0, right, 0, ONLY_LINES, table_control("centred")
    )


NAMED = {name: Activation(KNOWN_LUTS[name], _name=name) for name in _APPLES} | {
    "relu": Activation(_name="relu"),
    "relu6": Activation.clamp(0, 6),
    "leaky_relu": Activation.leaky_relu(),
    "exp": Activation(KNOWN_LUTS["exp2"], _before=half(half_bits(1 / log(2))), _name="exp"),
    "log": Activation(KNOWN_LUTS["log2"], _after=half(half_bits(log(2))), _name="log"),
}


def _erf(x: Array) -> Array:
    return np.fromiter(map(erf, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x, slope: np.where(x < 0, x * slope, x),
    "clamp": np.clip,
    "steps": lambda x, below, at_zero, above: np.where(x < 0, below, np.where(x > 0, above, at_zero)),
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "gelu": lambda x: x * (1 + _erf(x / sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(sqrt(2 / pi) * (x + 0.044715 * x * x * x))) / 2,
    "gelu_sigmoid": lambda x: x * sigmoid(1.702 * x),
    "silu": lambda x: x * sigmoid(x),
    "exp": np.exp,
    "exp2": np.exp2,
    "log": np.log,
    "log2": np.log2,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "erf": _erf,
    "softplus": lambda x: np.logaddexp(x, 0),
    "elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "hard_sigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "thresholded_relu": lambda x, alpha: np.where(x >= alpha, x, 0),
    "sin": lambda x, factor: np.sin(factor * x),
    "atan_of_softsign": lambda x: np.arctan2(x, 1 - np.abs(x)),
}

GELU_TANH = replace(NAMED["gelu"], _name="gelu_tanh")
GELU_SIGMOID = replace(NAMED["gelu"], _name="gelu_sigmoid")
"""A model's approximations of gelu. Each keeps its own meaning, beside the one gelu table that is published."""


@np.errstate(all="ignore")
def exact(name: str, x: Array, *parameters: float) -> Array:
    return np.asarray(_FUNCTIONS[name](x, *parameters))


def activated(activation: Activation | None, x: Array) -> Array:
    """What an activation stands for, without the error of its LUT."""
    if activation is None:
        return x
    if activation._name:
        return exact(activation._name, x, *activation._parameters)
    assert activation._lut
    return evaluate(activation._lut, x.astype(np.float64) * activation._before, IDEAL) * activation._after
