"""How far a result lies from a reference."""

from typing import NamedTuple

import numpy as np

from anetools.arrays import Array, squeezed
from anetools.errors import AneError

_WORST = 5


class Tolerance(NamedTuple):
    """An element passes within atol + rtol * |reference|, or within `ulp` steps of the result's format."""

    atol: float = 0.0
    rtol: float = 0.0
    ulp: int | None = None


class Mismatch(NamedTuple):
    position: tuple[int, ...]
    found: float
    expected: float


class Comparison(NamedTuple):
    elements: int
    mismatches: int
    max_abs_error: float
    max_ulp: int
    worst: list[Mismatch]


def _ordinals(values: Array, dtype: np.dtype) -> Array:
    """Each value's rank among those of the result's format."""
    if dtype.kind in "iu":
        return np.asarray(np.rint(np.clip(np.nan_to_num(values), -(2.0**31), 2.0**31)), np.int64)
    bits = values.astype(np.float16).view(np.uint16).astype(np.int64)
    return np.where(bits & 0x8000, -(bits & 0x7FFF), bits)


@np.errstate(invalid="ignore", over="ignore")
def compare(found: Array, expected: Array, tolerance: Tolerance | None = None) -> Comparison:
    """Without a tolerance, the reference is rounded to the result's format and must then be equal."""
    if squeezed(found.shape) != squeezed(expected.shape):
        raise AneError(f"found a reference of shape {expected.shape}, expected {found.shape}")
    atol, rtol, ulp = tolerance or Tolerance(ulp=0)
    a, b = found.astype(np.float64), expected.astype(np.float64).reshape(found.shape)
    error = np.where(a == b, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
    steps = np.abs(_ordinals(a, found.dtype) - _ordinals(b, found.dtype))
    passes = (error == 0) | (np.isfinite(error) & (error <= atol + rtol * np.abs(b)))
    if ulp is not None:
        passes |= (steps <= ulp) & ~np.isnan(b)
    failing = np.flatnonzero(~passes)
    worst = failing[np.argsort(-error.reshape(-1)[failing], kind="stable")[:_WORST]]
    listed = [
        Mismatch(tuple(map(int, np.unravel_index(at, a.shape))), float(a.flat[at]), float(b.flat[at])) for at in worst
    ]
    return Comparison(a.size, len(failing), float(error.max()), int(steps.max()), listed)


class Statistics(NamedTuple):
    """The range and mean are over the finite elements, and None where there is none."""

    min: float | None
    max: float | None
    mean: float | None
    inf: int


def statistics(values: Array) -> Statistics:
    numbers = values.astype(np.float32) if values.itemsize < 4 else values  # NumPy reduces float16 slowly
    is_finite = np.isfinite(numbers)
    finite = numbers if is_finite.all() else numbers[is_finite]
    if not finite.size:
        return Statistics(None, None, None, values.size)
    return Statistics(
        float(finite.min()), float(finite.max()), float(finite.mean(dtype=np.float64)), values.size - finite.size
    )
