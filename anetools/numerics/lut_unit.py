"""The activation table unit."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.numerics.lut import HALVES, IndexMode, Lut, Symmetry
from anetools.numerics.precision import EXACT, Precision

_ANCHORS = {IndexMode.FROM_ZERO: 0, IndexMode.CENTRED: 16, IndexMode.UP_TO_ZERO: 32}  # the entry that zero falls on
_LAST = 32
_LARGEST_FP16 = 65504.0


def _numbers(table: Lut, precision: Precision) -> tuple[dict[str, float], Array]:
    words = np.array([*(getattr(table, name) for name in HALVES), *table.entries], np.uint16)
    numbers = precision.widen(words.view(np.float16))
    return dict(zip(HALVES, numbers, strict=False)), numbers[len(HALVES) :]


def _argument(table: Lut, x: Array) -> Array:
    return x if table.symmetry == Symmetry.NONE else np.abs(x)


def clamped(table: Lut, x: Array, precision: Precision) -> Array:
    """Where an input lies at or beyond a bound, so that the result is that bound's constant."""
    bounds, a = _numbers(table, precision)[0], _argument(table, x)
    return np.asarray((a >= bounds["x_high"]) | (a <= bounds["x_low"]))


@lru_cache(maxsize=256)
def can_overflow(table: Lut) -> bool:
    """Whether a finite input may give an infinite result. If not, nothing needs to look for one."""
    if table.index_mode not in _ANCHORS:
        return True
    word, entries = _numbers(table, EXACT)
    widest = min(max(abs(word["x_low"]), abs(word["x_high"])), _LARGEST_FP16)
    results = [abs(word[f"{side}_slope"]) * widest + abs(word[f"{side}_intercept"]) for side in ("left", "right")]
    if word["x_low"] >= -_LARGEST_FP16:
        results.append(word["y_low"])
    if word["x_high"] <= _LARGEST_FP16:
        results.append(word["y_high"])
    return bool(np.isinf(EXACT.store(np.append(entries, results), "float16")).any())


class _Place(NamedTuple):
    """Where inputs fall among the entries."""

    anchor: Array | int  # the entry from which the walk starts
    distance: Array  # from the anchor, in entries
    exponent: Array | int = 0  # of the power of two that multiplies the result
    addend: Array | None = None


def _place(table: Lut, a: Array) -> _Place:
    mode, scale = table.index_mode, table.index_scale
    if mode in _ANCHORS:
        return _Place(_ANCHORS[mode], np.ldexp(a, max(scale, -200)))
    if mode == IndexMode.EXP2:
        whole = np.floor(a)
        anchor = np.where((a < 0) & (a != whole), _LAST, 0)  # a negative input walks down from the last entry
        return _Place(anchor, np.ldexp(a - whole, scale) - anchor, np.clip(whole, -999, 999).astype(np.int32))
    mantissa, exponent = np.frexp(a)
    if mode in (IndexMode.SQRT, IndexMode.RSQRT):
        halved = exponent // 2
        return _Place(0, np.ldexp(mantissa, scale + exponent % 2), halved if mode == IndexMode.SQRT else -halved)
    distance = np.ldexp(mantissa, scale) - _LAST
    return _Place(0, distance, -exponent) if mode == IndexMode.RECIPROCAL else _Place(0, distance, addend=exponent)


def _interpolate(entries: Array, place: _Place, rounded: Callable[[Array], Array]) -> Array:
    """Walk outward from the anchor, so that a tiny distance keeps all its bits."""
    reach = np.fmin(np.abs(place.distance), _LAST + 1)
    steps, direction = reach.astype(np.intp), np.where(place.distance < 0, -1, 1)
    nearer = place.anchor + direction * steps
    near, far = entries.take(nearer, mode="clip"), entries.take(nearer + direction, mode="clip")
    y = near + rounded((reach - steps) * rounded(far - near))
    return np.asarray(np.ldexp(y, place.exponent) if place.addend is None else rounded(y) + place.addend)


@np.errstate(invalid="ignore", over="ignore")
def evaluate(table: Lut, x: Array, precision: Precision) -> Array:
    """The table at each number, ahead of the rounding that stores it."""
    word, entries = _numbers(table, precision)
    mode, a, rounded = table.index_mode, _argument(table, x), precision.round_11_bits
    if mode in (IndexMode.FRACTION, IndexMode.INTEGER_PART):
        y = a - np.floor(a) if mode == IndexMode.FRACTION else np.floor(a)
    else:
        place = _place(table, a)
        y = _interpolate(entries, place, rounded)
        if mode in _ANCHORS:  # only these modes can leave the entries, for the outer lines
            right = (place.distance > 0) & (place.distance >= _LAST - place.anchor)
            left = (place.distance < 0) & (place.distance <= -place.anchor)
            y[right] = rounded(word["right_slope"] * a[right]) + word["right_intercept"]
            y[left] = rounded(word["left_slope"] * a[left]) + word["left_intercept"]
    y[a <= word["x_low"]] = word["y_low"]
    y[a >= word["x_high"]] = word["y_high"]
    if table.symmetry == Symmetry.NONE:
        return y
    return np.where(x < 0, -y if table.symmetry == Symmetry.ODD else 0.0, y)
