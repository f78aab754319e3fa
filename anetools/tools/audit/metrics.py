"""The error of an output, or of what a step writes to a state."""

from collections.abc import Iterable, Mapping
from math import inf, sqrt

import numpy as np

from anetools.base.arrays import Array
from anetools.graph.values import FP16_MAX
from anetools.numerics.masks import MASK_LEVEL, SPREAD
from anetools.tools.audit.measures import difference, finite_norm, norm
from anetools.tools.audit.parts import Part, parts_of
from anetools.tools.audit.report import OutputError


class Metric:
    """How the error of one output is measured: on each of its parts."""

    def __init__(self, true: Array, is_integer: bool, is_masked: bool = False, added: float = 0.0) -> None:
        self.true, self.is_integer = true, is_integer
        self._is_lowest = (true == -inf) | (np.abs(true + FP16_MAX) < FP16_MAX * SPREAD)
        self._is_lowest |= is_masked & (true <= MASK_LEVEL)
        self._is_lowest &= not self._is_lowest.all()
        self._parts = [Part(..., finite_norm(true))] if is_integer else list(parts_of(true, added))

    def _comparable(self, found: Array) -> Array:
        """For a mask that is fp16's lowest number or less, that number or minus infinity does as well."""
        found = found.reshape(self.true.shape)
        return np.where(self._is_lowest & (found <= MASK_LEVEL), self.true, found) if self._is_lowest.any() else found

    def mismatches(self, found: Array) -> Array:
        return np.asarray(self._comparable(found) != self.true)

    def effect(self, found: Array) -> list[Array]:
        """Arrays, of which the largest norm is the error."""
        found = self._comparable(found)
        if self.is_integer:
            return [(found != self.true) / np.float32(sqrt(found.size))]
        error = difference(found, self.true)
        return [part.relative(error) for part in self._parts]

    def of(self, found: Array) -> OutputError:
        true, effect, found = self.true, self.effect(found), self._comparable(found)
        error = difference(found, true)
        lost = int(np.count_nonzero(~np.isfinite(error)))
        missed = int(np.count_nonzero(~np.isfinite(true) & (found != true)))
        return OutputError(
            inf if missed else max(map(norm, effect)),
            inf if missed else norm(error) / self._parts[0].size,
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
            self._parts += [Part(at, finite_norm(each)) for at, each in enumerate(self.true)]

    def _comparable(self, found: Array) -> Array:
        return super()._comparable(np.where(self._is_written, found.reshape(self._shape)[self._box], 0))

    def _by_row(self, found: Array, error: Array) -> tuple[tuple[int, ...] | None, float | None, None]:
        row, size, _ = super()._by_row(found, error)
        return row and tuple(int(kept.flat[at]) for kept, at in zip(self._box, row, strict=False)), size, None


def changes(before: Mapping[str, Array], after: Mapping[str, Array], names: Iterable[str]) -> dict[str, Array]:
    """Where a step has changed each of these states."""
    return {name: np.asarray(after[name] != before.get(name, 0)) for name in names}


def effect_of(metrics: Mapping[str, Metric], results: Mapping[str, Array]) -> list[Array]:
    return [each for name, metric in metrics.items() for each in metric.effect(results[name])]
