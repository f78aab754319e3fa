"""Sizes of arrays and of their differences, where some elements may be infinite."""

from math import inf, isfinite, isnan, sqrt
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.graph.values import FP16_MAX
from anetools.numerics import mac
from anetools.tools.audit.report import LayerRange

ACCUMULATOR_LIMIT = mac.RANGE / mac.GRID
SMALLEST_NORMAL = 2.0**-14


class Span(NamedTuple):
    peak: float
    rms: float

    def against(self, limit: float, layer: str, module: str) -> LayerRange:
        name = "fp16" if limit == FP16_MAX else "accumulator"
        return LayerRange(layer, module, name, limit, self.peak, self.rms, limit / self.peak if self.peak else inf)


def norm(values: Array) -> float:
    """Infinite if any element is not finite."""
    size = sqrt(np.vdot(values, values))
    return inf if isnan(size) else size


def span_of(values: Array, above: float = -inf) -> Span:
    """Of the finite elements above a bound."""
    if values.itemsize < 4 or values.dtype.kind != "f":
        values = values.astype(np.float32)
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if not (low > above and isfinite(high)):
        return span_of(values[(values > above) & (values < inf)])
    return Span(max(abs(low), high), norm(values) / sqrt(values.size or 1))


def difference(found: Array, true: Array) -> Array:
    """0 where the true value is not finite, since nothing can be expected there."""
    return np.where(np.isfinite(true), np.subtract(found, true, dtype=np.result_type(true, np.float32)), 0)


def finite_norm(true: Array) -> float:
    """What an error is relative to. Beside nothing but zeros, an error is absolute."""
    numbers = true.astype(np.result_type(true, np.float32), copy=False)
    size = norm(numbers)
    return (size if isfinite(size) else norm(numbers[np.isfinite(numbers)].astype(np.float64))) or 1.0


def relative(found: Array, true: Array) -> float:
    return norm(difference(found, true)) / finite_norm(true)
