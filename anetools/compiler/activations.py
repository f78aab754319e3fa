"""Activation functions as the NE computes them.

The named tables hold the words that Apple's compiler emits, as published in joshuaswarren/mil-hwx-compiler
(plugins/H13/H13ElementwiseConstants.inc) and in the programs of eiln/ane.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import erf, inf, isfinite, log, log2, pi, sqrt

import numpy as np
from numpy.typing import ArrayLike

from anetools.arrays import Array, chip_array, note_underflow
from anetools.coefficients.packing import bits_of
from anetools.coefficients.table import ONLY_LINES, Table, half, half_bits
from anetools.emulator.precision import IDEAL
from anetools.emulator.table_unit import evaluate
from anetools.errors import AneError, one_of
from anetools.specs.coefficients import ENTRIES, INDEX_MODE, SYMMETRY

# The bounds and their results; the 33 entries; the two outer lines; the index scale; the control word.
_WORDS = {
    "sigmoid": """c8f8 4829 0000 3c00
        0d7f 1087 1377 1626 1910 1c2b 1eda 21a0 249b 2781 2a12 2cdb 2fa1 31d6 344e 360a 3800
        38fb 39d9 3a8a 3b0c 3b65 3b9f 3bc4 3bdb 3be9 3bf2 3bf8 3bfb 3bfd 3bfe 3bff 3bff
        09ac 170c 163e 3be6 0001 0001""",
    "tanh": """0000 4400 0000 3c00
        0000 2ff5 33d6 35bc 3765 3870 3915 39a2 3a18 3a79 3ac9 3b0a 3b3e 3b67 3b88 3ba2 3bb6
        3bc6 3bd3 3bdd 3be5 3beb 3bef 3bf3 3bf6 3bf8 3bfa 3bfb 3bfc 3bfd 3bfe 3bfe 3bff
        0000 0000 0000 3c00 0003 0060""",
    "gelu": """c466 7c00 0000 7c00
        0000 8e8a 9230 9757 9bf0 a011 a3bf a6ec a9bf ac75 ae67 b03d b11e b184 b104 aecf 922d
        3098 357e 389f 3ab8 3c78 3d9a 3eb9 3fd2 4072 40f8 417c 41fe 427f 4300 4380 4400
        0000 0000 3c00 0000 0002 0001""",
    "silu": """c91a 7c00 0000 7c00
        98cd 9c5e 9e65 a0ef a37b a5a9 a83b aa45 ac8e ae85 b088 b210 b3a9 b470 b460 b284 96fb
        34be 39d0 3ce4 3f0b 409f 41b7 42cc 43dc 4473 44f8 457a 45fc 467e 46fe 477f 47ff
        945d a191 3c00 9c00 0001 0001""",
    "exp2": """ce40 4c00 0000 7c00
        3c00 3c16 3c2d 3c45 3c5d 3c75 3c8e 3ca8 3cc2 3cdc 3cf8 3d14 3d30 3d4d 3d6b 3d89 3da8
        3dc8 3de8 3e09 3e2b 3e4e 3e71 3e95 3eba 3ee0 3f06 3f2e 3f56 3f7f 3fa9 3fd4 4000
        0000 0000 0000 0000 0005 000a""",
    "sqrt": """0000 7c00 0000 7c00
        0000 0000 0000 0000 0000 0000 0000 0000 39a8 3a00 3a53 3aa2 3aee 3b36 3b7c 3bbf 3c00
        3c20 3c3e 3c5c 3c79 3c95 3cb1 3ccc 3ce6 3d00 3d19 3d32 3d4b 3d63 3d7a 3d91 3da8
        0000 0000 0000 0000 0004 00c5""",
    "rsqrt": """0000 7c00 7c00 0000
        0000 0000 0000 0000 0000 0000 0000 0000 3da8 3d55 3d0f 3cd3 3c9e 3c70 3c47 3c22 3c00
        3bc3 3b8b 3b57 3b28 3afc 3ad3 3aac 3a88 3a66 3a47 3a29 3a0c 39f1 39d8 39bf 39a8
        0000 0000 0000 0000 0004 00c6""",
    "reciprocal": """0000 7c00 7c00 0000
        4000 3fc2 3f88 3f50 3f1c 3eeb 3ebd 3e90 3e66 3e3e 3e18 3df4 3dd1 3db0 3d91 3d72 3d55
        3d39 3d1f 3d05 3cec 3cd5 3cbe 3ca8 3c92 3c7e 3c6a 3c57 3c44 3c32 3c21 3c10 3c00
        0000 0000 0000 0000 0006 0067""",
    "log2": """0000 7c00 fc00 0000
        bc00 bba5 bb4d baf7 baa4 ba53 ba04 b9b7 b96d b924 b8dd b897 b853 b811 b79f b720 b6a4
        b62a b5b3 b53e b4cb b45a b3d8 b2ff b22a b159 b08b af83 adf6 ac6f a9dd a5d1 0000
        0000 0000 0000 0000 0006 00c9""",
}

_SMALLEST = 2.0**-24


@dataclass(frozen=True)
class Activation:
    """A function for an op's `activation`, where a name is not enough. Make one with a class method."""

    _table: Table | None = None  # None for ReLU
    _before: float = 1.0  # factors ahead of the table, and after it
    _after: float = 1.0
    _name: str = ""  # of the function that it stands for; a table without one stands for itself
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
        mode = 0 if low == 0 else 1 if low == -high else 2 if high == 0 else None
        scale = log2((ENTRIES - 1) / (high - low)) if low < high and isfinite(high - low) else 0.5
        if mode is None or not scale.is_integer() or (odd and mode) or not -10 <= scale <= 29:
            expected = "0 to 2^k" if odd else "0 to 2^k, -2^k to 2^k or -2^k to 0"
            raise AneError(f"range: found {low:g} to {high:g}, expected {expected}")
        control = SYMMETRY.put(INDEX_MODE.put(0, mode), 3 if odd else 0)
        first, last = words[0], words[-1]
        return cls(Table(half_bits(low), half_bits(high), first, last, words, 0, first, 0, last, int(scale), control))


def require_half(name: str, number: float) -> None:
    if not isfinite(half(half_bits(number))):
        raise AneError(f"{name}: found {number:g}, expected a number within fp16's range")


def _lines(bounds: tuple[float, float], results: tuple[float, float], at_zero: float, left_slope: float) -> Table:
    x_low, x_high, y_low, y_high, entry, left, right = map(half_bits, (*bounds, *results, at_zero, left_slope, 1))
    return Table(x_low, x_high, y_low, y_high, (entry,) * ENTRIES, left, 0, right, 0, ONLY_LINES, INDEX_MODE.put(0, 1))


def _table(name: str) -> Table:
    w = [int(word, 16) for word in _WORDS[name].split()]
    return Table(w[0], w[1], w[2], w[3], tuple(w[4:37]), w[37], w[38], w[39], w[40], w[41], w[42])


NAMED = {name: Activation(_table(name), _name=name) for name in _WORDS} | {
    "relu": Activation(_name="relu"),
    "relu6": Activation.clamp(0, 6),
    "leaky_relu": Activation.leaky_relu(),
    "exp": Activation(_table("exp2"), _before=half(half_bits(1 / log(2))), _name="exp"),
    "log": Activation(_table("log2"), _after=half(half_bits(log(2))), _name="log"),
}


def resolve(activation: "str | Activation | None") -> Activation | None:
    if activation is None or isinstance(activation, Activation):
        return activation
    if not isinstance(activation, str):
        found = type(activation).__name__
        raise AneError(f"activation: found a {found}, expected a name or an Activation, such as `fit_table` makes")
    name = activation.lower().replace(" ", "_").replace("-", "_")
    if name == "clamp":
        raise AneError("activation: found clamp without its bounds, expected Activation.clamp(low, high)")
    if name != "none" and name not in NAMED:
        raise AneError(f"activation: {one_of(activation, NAMED)}")
    return NAMED.get(name)


def _erf(x: Array) -> Array:
    return np.fromiter(map(erf, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x, slope: np.where(x < 0, x * slope, x),
    "clamp": np.clip,
    "steps": lambda x, below, at_zero, above: np.where(x < 0, below, np.where(x > 0, above, at_zero)),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "gelu": lambda x: x * (1 + _erf(x / sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(sqrt(2 / pi) * (x + 0.044715 * x * x * x))) / 2,
    "gelu_sigmoid": lambda x: x * _sigmoid(1.702 * x),
    "silu": lambda x: x * _sigmoid(x),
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
    "sin": lambda x, factor: np.sin(factor * x),
}

GELU_TANH = replace(NAMED["gelu"], _name="gelu_tanh")
GELU_SIGMOID = replace(NAMED["gelu"], _name="gelu_sigmoid")
"""A model's approximations of gelu. Each keeps its own meaning, and gets the one gelu table that is published."""


@np.errstate(all="ignore")
def exact(name: str, x: Array, *parameters: float) -> Array:
    return np.asarray(_FUNCTIONS[name](x, *parameters))


def activated(activation: Activation | None, x: Array) -> Array:
    """What an activation stands for, without the error of its table."""
    if activation is None:
        return x
    if activation._name:
        return exact(activation._name, x, *activation._parameters)
    assert activation._table
    return evaluate(activation._table, x.astype(np.float64) * activation._before, IDEAL) * activation._after
