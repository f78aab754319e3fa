"""The activation table unit."""

import numpy as np

from anetools.arrays import Array
from anetools.coefficients.table import HALVES, Table
from anetools.emulator.precision import Precision

_ANCHORS = {"centred": 16, "up_to_zero": 32}  # the entry that zero falls on; otherwise the first
_LAST = 32


def _numbers(table: Table, precision: Precision) -> tuple[dict[str, float], Array]:
    words = np.array([*(getattr(table, name) for name in HALVES), *table.entries], np.uint16)
    numbers = precision.widen(words.view(np.float16))
    return dict(zip(HALVES, numbers, strict=False)), numbers[len(HALVES) :]


def _argument(table: Table, x: Array) -> Array:
    return x if table.symmetry == "none" else np.abs(x)


def clamped(table: Table, x: Array, precision: Precision) -> Array:
    """Where an input lies at or beyond a bound, so that the result is that bound's constant."""
    bounds, a = _numbers(table, precision)[0], _argument(table, x)
    return np.asarray((a >= bounds["x_high"]) | (a <= bounds["x_low"]))


def _split(mode: str | None, a: Array, scale: int) -> tuple[Array, Array | int, Array | int]:
    """The distance from the anchor in entries, the result's exponent, and what is added to it."""
    if mode == "exp2":
        whole = np.floor(a)
        return np.ldexp(a - whole, scale), np.clip(whole, -999, 999).astype(np.int32), 0
    if mode not in ("sqrt", "rsqrt", "reciprocal", "log2"):
        return np.ldexp(a, max(scale, -200)), 0, 0
    mantissa, exponent = np.frexp(a)
    if mode in ("sqrt", "rsqrt"):
        return np.ldexp(mantissa, scale + exponent % 2), exponent // 2 * (1 if mode == "sqrt" else -1), 0
    distance = np.ldexp(mantissa, scale) - _LAST
    return (distance, -exponent, 0) if mode == "reciprocal" else (distance, 0, exponent)


@np.errstate(invalid="ignore", over="ignore")
def evaluate(table: Table, x: Array, precision: Precision) -> Array:
    """The table at each number, ahead of the rounding that stores it."""
    (word, entries), mode, a = _numbers(table, precision), table.index_mode, _argument(table, x)
    rounded = precision.round_11_bits
    if mode in ("fraction", "integer_part"):
        y = a - np.floor(a) if mode == "fraction" else np.floor(a)
    else:
        anchor = _ANCHORS.get(mode or "", 0)
        distance, exponent, addend = _split(mode, a, table.index_scale)
        # Walk outward from the anchor, so that a tiny distance keeps all its bits.
        reach = np.minimum(np.abs(np.nan_to_num(distance)), _LAST + 1)
        steps, direction = np.floor(reach), np.sign(np.nan_to_num(distance))
        near = entries.take((anchor + direction * steps).astype(np.intp), mode="clip")
        far = entries.take((anchor + direction * (steps + 1)).astype(np.intp), mode="clip")
        y = np.ldexp(near + rounded((reach - steps) * rounded(far - near)), exponent) + addend
        if mode in ("from_zero", "centred", "up_to_zero"):
            right, left = (distance > 0) & (distance >= _LAST - anchor), (distance < 0) & (distance <= -anchor)
            y = np.where(right, rounded(word["right_slope"] * a) + word["right_intercept"], y)
            y = np.where(left, rounded(word["left_slope"] * a) + word["left_intercept"], y)
    y = np.where(a >= word["x_high"], word["y_high"], np.where(a <= word["x_low"], word["y_low"], y))
    if table.symmetry == "none":
        return y
    return np.where(x < 0, -y if table.symmetry == "odd" else 0.0, y)
