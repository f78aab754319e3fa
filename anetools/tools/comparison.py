"""How far a result lies from a reference."""

from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array, squeezed
from anetools.base.errors import AneError
from anetools.isa.strided import tiles

_WORST = 5
_TILE = 1 << 16  # elements at a time, to bound memory


class Tolerance(NamedTuple):
    """An element passes within atol + rtol * |reference|, or within `ulp` steps of the result's format."""

    atol: float = 0.0
    rtol: float = 0.0
    ulp: int | None = None


class Mismatch(NamedTuple):
    position: tuple[int, ...]
    found: float
    expected: float


class ArrayComparison(NamedTuple):
    elements: int
    mismatches: int
    max_abs_error: float
    max_ulp: int
    worst: list[Mismatch]


def _ordinals(values: Array, dtype: np.dtype) -> Array:
    """Each value's rank among those of the result's format."""
    if dtype.kind in "iu":
        return np.asarray(np.rint(np.clip(np.nan_to_num(values.astype(np.float64)), -(2.0**61), 2.0**61)), np.int64)
    bits = values.astype(np.float16).view(np.uint16).astype(np.int64)
    return np.where(bits & 0x8000, -(bits & 0x7FFF), bits)


def compare(found: Array, expected: Array, tolerance: Tolerance | None = None) -> ArrayComparison:
    """Without a tolerance, the reference is rounded to the result's format and must then be equal."""
    if squeezed(found.shape) != squeezed(expected.shape):
        raise AneError(f"found a reference of shape {expected.shape}, expected {found.shape}")
    results, references = found.reshape(-1), expected.reshape(-1)
    mismatches, largest, max_steps, worst = 0, 0.0, 0, list[tuple[float, int]]()
    for (tile,) in tiles(results.shape, _TILE):
        error, steps, passes = _errors(results[tile], references[tile], tolerance or Tolerance(ulp=0))
        failing = np.flatnonzero(~passes)
        mismatches += len(failing)
        largest, max_steps = max(largest, float(error.max())), max(max_steps, int(steps.max()))
        worst += ((-error[at], tile.start + at) for at in failing[np.argsort(-error[failing], kind="stable")[:_WORST]])
    listed = [
        Mismatch(tuple(map(int, np.unravel_index(at, found.shape))), float(results[at]), float(references[at]))
        for _, at in sorted(worst)[:_WORST]
    ]
    return ArrayComparison(found.size, mismatches, largest, max_steps, listed)


@np.errstate(invalid="ignore", over="ignore")
def distance(a: Array, b: Array) -> Array:
    """Equal infinities are 0 apart, and a NaN is infinitely far from everything."""
    return np.where(a == b, 0, np.nan_to_num(np.abs(a.astype(np.float64) - b), nan=np.inf, posinf=np.inf))


@np.errstate(invalid="ignore", over="ignore")
def _errors(found: Array, expected: Array, tolerance: Tolerance) -> tuple[Array, Array, Array]:
    """Each element's absolute error, its error in steps of the format, and whether it passes."""
    expected = expected.astype(np.float64)
    error = distance(found, expected)
    steps = np.abs(_ordinals(found, found.dtype) - _ordinals(expected, found.dtype))
    passes = (error == 0) | (np.isfinite(error) & (error <= tolerance.atol + tolerance.rtol * np.abs(expected)))
    if tolerance.ulp is not None:
        # Steps end at the largest number: infinity is not its neighbour, and float64 has none beyond it.
        is_beyond = np.isinf(expected.astype(np.float16)) & (found.dtype.kind == "f")
        is_countable = np.where(np.isinf(found), is_beyond, ~is_beyond & ~np.isinf(found.astype(np.float16)))
        passes |= (steps <= tolerance.ulp) & ~np.isnan(expected) & is_countable
    return error, steps, passes


class Statistics(NamedTuple):
    """The range and mean are over the finite elements, and None where there is none."""

    min: float | None
    max: float | None
    mean: float | None
    inf: int


def statistics(values: Array) -> Statistics:
    low, high, total, count = np.inf, -np.inf, 0.0, 0
    for tile in tiles(values.shape, _TILE):
        numbers = values[tile].astype(np.float64)
        is_finite = np.isfinite(numbers)
        finite = numbers if is_finite.all() else numbers[is_finite]
        low, high = float(finite.min(initial=low)), float(finite.max(initial=high))
        total, count = total + float(finite.sum()), count + finite.size
    return (
        Statistics(low, high, total / count, values.size - count)
        if count
        else Statistics(None, None, None, values.size)
    )
