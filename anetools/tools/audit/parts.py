"""The parts of an output that are judged by themselves, so that no large values hide the error of the others.

Outliers are peeled off level by level, and what each level leaves is a part. The last also loses its rows' offsets.
"""

from collections.abc import Iterator
from math import inf, sqrt
from types import EllipsisType
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.tools.audit.measures import norm

_ELEMENT_GAP, _SLICE_GAP, _MIN_SLICE = 16, 4, 4
_MAX_LEVELS = 8
_MAX_SEAMS = 4  # of a vector that was joined from pieces; more are chance
_SLOPE = 12  # without a gap: the rms of all slices over that of their quietest quarter
_MIN_MASK = 32  # above where activations saturate
_MAX_RATIO = 8  # an offset counts for at most this many times the spread about it
_MAX_LOGIT = 4096  # larger numbers are amounts, such as sums, unless a constant has put them there


class Part(NamedTuple):
    where: Array | EllipsisType | int
    size: float  # what its error is relative to
    axis: int | None = None  # along which a common error does not count

    def relative(self, error: Array) -> Array:
        if self.axis is not None:
            error = _centred(np.where(np.isfinite(error), error, 0), np.asarray(self.where), self.axis)
        return np.asarray(error[self.where] / self.size, np.float32)


def _centred(values: Array, where: Array, axis: int) -> Array:
    means = values.sum(axis, keepdims=True, where=where) / np.maximum(where.sum(axis, keepdims=True), 1)
    return np.where(where, values - means, 0)


def _outlier_bound(sizes: Array, elements: int) -> float:
    """Where the top level starts, far above the rms of all smaller sizes; or infinity. Each is of so many elements."""
    sizes = np.sort(sizes[sizes > 0])
    if len(sizes) < 2:
        return inf
    middle, counts = len(sizes) // 2, np.arange(1, len(sizes))
    rms = np.sqrt(np.cumsum(np.square(sizes))[:-1] / counts)
    at = np.flatnonzero(sizes[1:] > rms * max(_SLICE_GAP, _ELEMENT_GAP / sqrt(elements)))
    # A few may all be small by chance, so beside those it takes more, unless most others are one mask.
    is_mask = (sizes[at + 1] > max(_MIN_MASK, 0.9 * sizes[middle])) & (at + _MIN_SLICE < len(sizes))
    at = at[is_mask | (sizes[at + 1] > rms[at] * 2 ** (12 / (counts[at] * sqrt(elements))))]
    # A tail that fades to 0, as gelu's does, has a small rms without any gap.
    at = at[(_ELEMENT_GAP * sizes[at // 2] > rms[at]) | (sizes[at + 1] > np.maximum(_SLICE_GAP * sizes[at], 1))]
    if at.size:
        return float(sizes[at[np.diff(at, prepend=-2) > 1][-1] + 1])
    is_slope = elements > 1 and middle >= 8 and rms[-1] > _SLOPE * rms[middle // 2]
    return float(sizes[middle]) if is_slope else inf


def _loud_slices(sizes: Array, summed: tuple[int, ...]) -> Array:
    """Zeros do not count, and a slice with little else sets no level."""
    counts = np.count_nonzero(sizes, summed, keepdims=True)
    means, is_full = sizes.sum(summed, keepdims=True) / np.maximum(counts, 1), counts >= _MIN_SLICE
    bound = _outlier_bound(means[is_full], int(counts[is_full].min())) if is_full.any() else inf
    return np.broadcast_to(means >= bound, sizes.shape)


def _is_mask(large: Array) -> bool:
    sizes = np.abs(large)
    return bool(sizes.size and sizes.min() > max(_MIN_MASK, sizes.max() / _SLICE_GAP))


def _outliers(values: Array) -> Array:
    """The top level: a mask; or whole rows, tokens or channels; or single elements; or pieces of a vector."""
    sizes, axes, slices = np.abs(values), range(values.ndim), np.zeros(values.shape, bool)
    is_signed = values.min() < 0
    if not is_signed and sizes.max() <= 1:  # among probabilities, the few large ones are the answer
        return slices
    bound = _outlier_bound(sizes, 1)
    elements = sizes >= (bound if is_signed or bound > 1 else inf)
    if _is_mask(sizes[elements]):
        return elements
    for summed in {(values.ndim - 1,), *(tuple(x for x in axes if x != axis) for axis in axes)}:
        slices |= _loud_slices(sizes, summed)
    if slices.any():
        return slices
    if elements.any() or values.size >= _MIN_SLICE * values.shape[-1]:
        return elements
    stretches = np.pad(sizes.ravel(), (0, -sizes.size % _MIN_SLICE)).reshape(-1, _MIN_SLICE)
    is_loud = _loud_slices(stretches, (1,)).ravel()[: sizes.size]
    return is_loud.reshape(sizes.shape) & (np.count_nonzero(np.diff(is_loud)) <= _MAX_SEAMS)


def _floor(large: Array, rest: Array, count: int) -> float:
    """The least rms that the rest counts for, beside these large values; `count` were not 0 at first."""
    unit = min(float(np.abs(large).mean()), 1)
    if (large.min() >= 0 or large.max() <= 0) and (rest < 0).sum() > 3 * (rest > 0).sum():
        return unit  # gelu's negative lobe, or the logarithms of likely classes, where errors are absolute
    return unit / (16 if 2 * np.count_nonzero(rest) < count else 128)  # a minority may be dead channels


def parts_of(true: Array, added: float = 0.0) -> Iterator[Part]:
    """The whole comes first. `added` is the largest constant that its last layer adds."""
    kept = np.isfinite(true)
    values = np.where(kept, true, 0).astype(np.float64)
    size, count, floor = norm(values), int(np.count_nonzero(values)), 0.0
    yield Part(..., size or 1.0)
    if values.size < 2:
        return
    for _ in range(_MAX_LEVELS):
        if not (is_large := _outliers(values) & kept).any():
            break
        large, kept = values[is_large], kept & ~is_large
        values[is_large] = 0
        if _is_mask(large):
            count -= large.size  # it says nothing about the size of the rest
        else:
            floor = max(floor, _floor(large, values, count))
        rest = max(norm(values), floor * sqrt(kept.sum()))
        if 0 < rest * sqrt(2) < size:  # else they hide little
            yield Part(kept, size := rest)
    axes = [axis for axis, extent in enumerate(values.shape) if extent > 1 and (axis or values.ndim == 1)]
    if axes and np.abs(values).max() < _MAX_LOGIT + 2 * added:
        rest = max(_MAX_RATIO * norm(_centred(values, kept, axes[-1])), sqrt(kept.sum()))
        if 0 < rest < size:
            yield Part(kept, rest, axes[-1])


def worst_part(true: Array, error: Array) -> Array:
    """Where the part of a tensor lies that has the largest error for its size."""
    part = max(parts_of(true), key=lambda each: norm(each.relative(error)))
    return part.where if isinstance(part.where, np.ndarray) else np.ones(true.shape, bool)
