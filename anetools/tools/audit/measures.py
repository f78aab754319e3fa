"""Sizes of arrays and of their differences, where some elements may be infinite, and the error of an output."""

from collections.abc import Iterable, Mapping
from math import inf, isfinite, isnan, prod, sqrt
from types import EllipsisType
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.numerics import mac
from anetools.numerics.masks import MASK_LEVEL, MASK_THRESHOLD, SPREAD, holds_mask
from anetools.tools.audit.report import LayerRange, OutputError

FP16_LIMIT = 65504.0
ACCUMULATOR_LIMIT = mac.RANGE / mac.GRID
SMALLEST_NORMAL = 2.0**-14
OVERFLOWS = 65520.0  # the least number that rounds to infinity
_ELEMENT_GAP, _SLICE_GAP, _MIN_SLICE = 16, 4, 8


class Span(NamedTuple):
    peak: float
    rms: float

    def against(self, limit: float, layer: str, module: str) -> LayerRange:
        name = "fp16" if limit == FP16_LIMIT else "accumulator"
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


def as_fp16(values: Array) -> Array:
    return values.astype(np.float16)


def _outlier_bound(sizes: Array, gap: float) -> float:
    """The least size in the upper half that is `gap` times the rms of all smaller ones, or infinity.

    Beside only a few others it takes more, since so few may all be small by chance.
    """
    sizes = np.sort(sizes[sizes > 0]).astype(np.float64)
    half = (len(sizes) + 1) // 2
    counts = np.arange(half, len(sizes))
    rms = np.sqrt(np.cumsum(np.square(sizes))[half - 1 : -1] / counts)
    return float(sizes[half:][sizes[half:] > rms * np.maximum(gap, 2 ** (12 / counts))].min(initial=inf))


def outliers(true: Array) -> Array:
    """Elements so large that they would hide the others' error: alone, or as a whole row, token or channel."""
    sizes = np.where(np.isfinite(true), np.abs(true), 0)
    if true.min() >= 0 and sizes.max() <= 1:  # among probabilities, the few large ones are the answer
        return np.zeros(true.shape, bool)
    axes, found = range(true.ndim), np.zeros(true.shape, bool)
    for summed in {(true.ndim - 1,), *(tuple(x for x in axes if x != axis) for axis in axes)} if true.ndim else ():
        if prod(true.shape[axis] for axis in summed) >= _MIN_SLICE:
            slices = np.sqrt(np.square(sizes, dtype=np.float64).sum(summed, keepdims=True))
            found |= slices >= _outlier_bound(slices, _SLICE_GAP)
    bound = _outlier_bound(sizes[~found], _ELEMENT_GAP)
    return found | (sizes >= (bound if true.min() < 0 else max(bound, 1.0 + 1e-6)))


class Metric:
    """How the error of one output is measured: on all of it, without any mask, and without any outliers."""

    def __init__(self, true: Array, is_integer: bool) -> None:
        self.true, self.is_integer = true, is_integer
        self._is_lowest = (true == -inf) | (np.abs(true + FP16_LIMIT) < FP16_LIMIT * SPREAD)
        self._is_lowest &= not self._is_lowest.all()
        self._parts: list[Array | EllipsisType | tuple[int, ...]] = [...]
        if not is_integer:
            is_masked = (true <= MASK_THRESHOLD) & holds_mask(np.minimum(true, 0))
            unmasked = np.where(is_masked, 0, true)
            is_large = outliers(unmasked)
            is_large &= finite_norm(unmasked[is_large]) > finite_norm(unmasked[~is_large])  # else they hide little
            self._parts += [~(is_masked | each) for each in (is_masked, is_large) if each.any() and not each.all()]
        self._sizes = [finite_norm(true[part]) for part in self._parts]

    def _comparable(self, found: Array) -> Array:
        """Where the model masks with fp16's lowest number or with minus infinity, either does as well."""
        found = found.reshape(self.true.shape)
        return np.where(self._is_lowest & (found <= MASK_LEVEL), self.true, found) if self._is_lowest.any() else found

    def mismatches(self, found: Array) -> Array:
        return np.asarray(self._comparable(found) != self.true)

    def effect(self, found: Array) -> list[Array]:
        """Arrays, of which the largest norm is the error."""
        return self._effect(self._comparable(found))

    def _effect(self, found: Array) -> list[Array]:
        if self.is_integer:
            return [(found != self.true) / np.float32(sqrt(found.size))]
        error = difference(found, self.true)
        return [(error[part] / size).astype(np.float32) for part, size in zip(self._parts, self._sizes, strict=True)]

    def of(self, found: Array) -> OutputError:
        true, found = self.true, self._comparable(found)
        error = difference(found, true)
        lost = int(np.count_nonzero(~np.isfinite(error)))
        missed = int(np.count_nonzero(~np.isfinite(true) & (found != true)))
        return OutputError(
            inf if missed else max(map(norm, self._effect(found))),
            inf if missed else norm(error) / self._sizes[0],
            inf if lost or missed else float(np.abs(error).max(initial=0)),
            lost,
            missed,
            int(np.count_nonzero(found != true)) if self.is_integer else None,
            *self._by_row(found, error),
        )

    def _by_row(self, found: Array, error: Array) -> tuple[tuple[int, ...] | None, float | None, float | None]:
        axes = [axis for axis, extent in enumerate(found.shape) if extent > 1]
        if self.is_integer or not axes:
            return None, None, None
        shape, counted = found.shape[: axes[-1] + 1], np.isfinite(self.true)
        agreement = float(np.mean(found.reshape(shape).argmax(-1) == self.true.reshape(shape).argmax(-1)))
        if len(axes) == 1:
            return None, None, agreement
        errors, sizes = (np.linalg.norm(np.where(counted, x, 0).reshape(shape), axis=-1) for x in (error, self.true))
        errors = np.nan_to_num(errors / np.where(sizes > 0, sizes, sizes.max() or 1), nan=inf, posinf=inf)
        return tuple(map(int, np.unravel_index(errors.argmax(), errors.shape))), float(errors.max()), agreement


def state_key(name: str) -> str:
    """Among the outputs."""
    return f"state {name}"


class StateMetric(Metric):
    """Of what a step writes, since the rest of a cache would hide it. Layers that share a state are judged apart."""

    def __init__(self, true: Array, is_written: Array) -> None:
        is_written, axes = is_written | ~is_written.any(), range(true.ndim)
        self._box = np.ix_(*(is_written.any(tuple(x for x in axes if x != axis)) for axis in axes))
        self._shape, self._is_written = true.shape, is_written[self._box]
        super().__init__(np.where(self._is_written, true[self._box], 0), False)
        if true.ndim > 2:
            self._parts += [(at,) for at in range(len(self.true))]
            self._sizes += map(finite_norm, self.true)

    def _comparable(self, found: Array) -> Array:
        return super()._comparable(np.where(self._is_written, found.reshape(self._shape)[self._box], 0))

    def _by_row(self, found: Array, error: Array) -> tuple[tuple[int, ...] | None, float | None, None]:
        row, size, _ = super()._by_row(found, error)
        return row and tuple(int(kept.flat[at]) for kept, at in zip(self._box, row, strict=False)), size, None


def changes(before: Mapping[str, Array], after: Mapping[str, Array], names: Iterable[str]) -> dict[str, Array]:
    """Where a step has changed each of these states."""
    return {name: np.asarray(after[name] != before.get(name, 0)) for name in names}
