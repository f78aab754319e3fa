"""The ways in which one compiled node can err. Each is tried alone, in float64, to see how much it accounts for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from math import inf, ldexp, sqrt
from typing import Any, NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.graph.activations import Activation, activated
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Activate, Add
from anetools.graph.ops.filters import Filtering
from anetools.graph.ops.products import MatMul
from anetools.graph.reference import value_of
from anetools.numerics import mac, table_unit
from anetools.numerics.precision import IDEAL
from anetools.numerics.table import ONLY_LINES, IndexMode, Symmetry, Table, half
from anetools.tools.audit import wording
from anetools.tools.audit.measures import (
    ACCUMULATOR_LIMIT,
    SMALLEST_NORMAL,
    as_fp16,
    difference,
    finite_norm,
    norm,
    relative,
    span_of,
)
from anetools.tools.audit.report import Explanation
from anetools.tools.audit.truth import accumulates, bare_sum, terms_of

_OVERFLOWS = 65520.0  # the least number that rounds to infinity
_FAR = 1e30  # stands for an infinity, and makes no NaN
_MOST_FROM_ROUNDING = 0.01  # of constants that keep their 11 bits
_SAMPLE = 1 << 14
_CONSTANT_KEYS = ("weights", "bias", "scale", "factor", "first_factor")
_KNOTS = {IndexMode.FROM_ZERO: (0, 32), IndexMode.CENTRED: (-16, 16), IndexMode.UP_TO_ZERO: (-32, 0)}


class FusedPart(Enum):
    """Of a fused node. Each may have been a layer of its own."""

    MAIN = auto()
    FACTOR = auto()
    EPSILON = auto()
    FUNCTION = auto()


class Defect(NamedTuple):
    size: float  # the relative error that it causes by itself
    explanation: Explanation
    part: FusedPart = FusedPart.MAIN


def _sample(values: Array) -> Array:
    if values.size <= _SAMPLE:
        return values.ravel()
    return np.asarray(values.flat[np.random.default_rng(0).integers(values.size, size=_SAMPLE)])


def _largest(values: Array) -> float:
    return float(values.flat[np.abs(values).argmax()])


def _with(node: Node, **keys: Any) -> Node:
    return replace(node, op=replace(node.op, **keys))  # type: ignore[type-var]


def _span(table: Table) -> tuple[float, float]:
    """The inputs that its entries cover."""
    low, high = half(table.x_low), half(table.x_high)
    if table.index_mode in _KNOTS:
        first, last = (ldexp(knot, -table.index_scale) for knot in _KNOTS[table.index_mode])
        low, high = max(low, first), min(high, last)
    return (-high if table.symmetry == Symmetry.ODD else low), high


class Suspect:
    """A compiled node on correct operands. `argument` is what goes into its function, if it has one."""

    def __init__(self, node: Node, operands: Sequence[Array], is_score: bool) -> None:
        self.operands, self.is_score = operands, is_score
        key = "function" if isinstance(node.op, Activate) else "activation"
        self.function: Activation | None = getattr(node.op, key, None)
        self.node = replace(_with(node, **{key: None}), dtype="float16") if self.function else node
        self.argument = value_of(self.node, operands).astype(np.float64, copy=False)
        self.result = activated(self.function, self.argument)
        self._name = self.function._name if self.function else ""

    def defects(self) -> Iterator[Defect]:
        yield from self._constants()
        yield from self._epsilon()
        yield from self._overflow()
        yield from self._table()
        yield from self._storing()

    def _size(self, argument: Array) -> float:
        return relative(activated(self.function, argument), self.result)

    def _constants(self) -> Iterator[Defect]:
        op = self.node.op
        is_compressed = isinstance(op, Filtering) and (op.quantised or op.weight_format != "float16")
        keys = {key: np.asarray(getattr(op, key)) for key in _CONSTANT_KEYS if getattr(op, key, None) is not None}
        keys = {} if is_compressed else {key: x for key, x in keys.items() if x.size > 1 or x.item() != 1}
        given = {at: x.constant for at, x in enumerate(self.node.inputs) if x.constant is not None}
        arrays = [x for x in (*keys.values(), *given.values()) if x.dtype.kind == "f" and x.itemsize > 2]
        if not arrays:
            return
        for array in arrays:
            lost = array[((array if self.is_score else np.abs(array)) >= _OVERFLOWS) & np.isfinite(array)]
            if lost.size:
                yield Defect(inf, wording.constant_overflow(lost.size, _largest(lost)), self._part_of(array, keys))
                return
        rounded = _with(self.node, **{key: as_fp16(x).astype(np.float32) for key, x in keys.items()})
        operands = [as_fp16(given[at]) if at in given else x for at, x in enumerate(self.operands)]
        size = self._size(value_of(rounded, operands))
        worst = max(arrays, key=lambda x: relative(as_fp16(_sample(x)), _sample(x)))
        yield self._rounded_constant(worst, size, self._part_of(worst, keys))

    @staticmethod
    def _part_of(array: Array, keys: dict[str, Array]) -> FusedPart:
        return FusedPart.FACTOR if any(keys.get(key) is array for key in _CONSTANT_KEYS[2:]) else FusedPart.MAIN

    def _rounded_constant(self, array: Array, size: float, part: FusedPart) -> Defect:
        kept = as_fp16(array)
        error, is_tiny = difference(kept, array), (np.abs(array) < SMALLEST_NORMAL) & (array != 0)
        is_plain = norm(error[is_tiny]) <= norm(error[~is_tiny]) and size < _MOST_FROM_ROUNDING
        if is_plain or not is_tiny.any():
            return Defect(size, wording.rounding(*span_of(self.result)))
        if isinstance(self.node.op, Add) and array.size == 1 and part == FusedPart.MAIN:
            return Defect(size, wording.epsilon(array.item(), kept.item()))
        zeros = int(np.count_nonzero(is_tiny & (kept == 0)))
        rms = span_of(array[is_tiny].astype(np.float64)).rms
        return Defect(size, wording.tiny_weights(zeros, int(is_tiny.sum()) - zeros, array.size, rms), part)

    def _epsilon(self) -> Iterator[Defect]:
        true = getattr(self.node.op, "epsilon", 0.0)
        kept = float(as_fp16(np.array(true)))
        if isinstance(self.node.op, Activate):  # it starts the accumulator
            kept = round(kept * mac.GRID) / mac.GRID
        if abs(kept - true) > abs(true) * 2.0**-10:
            size = self._size(value_of(_with(self.node, epsilon=kept), self.operands))
            yield Defect(size, wording.epsilon(true, kept), FusedPart.EPSILON)

    def _beyond(self, values: Array, limit: float) -> Array:
        return np.asarray(((values if self.is_score else np.abs(values)) >= limit) & np.isfinite(values))

    def _overflow(self) -> Iterator[Defect]:
        """Only the first stage that overflows. A function may hide it, as tanh does."""
        has_sums = accumulates(self.node)
        sums = self.sums() if has_sums else self.argument
        if has_sums and (in_sums := self._beyond(sums, ACCUMULATOR_LIMIT)).any():
            found = wording.accumulator(int(in_sums.sum()), sums.size, _largest(sums[in_sums]))
            yield Defect(self._size(np.where(in_sums, np.copysign(_FAR, self.argument), self.argument)), found)
        elif (lost := self._beyond(self.argument, _OVERFLOWS)).any():
            found = wording.overflow(int(lost.sum()), lost.size, _largest(self.argument[lost]))
            size = self._size(np.where(lost, np.copysign(_FAR, self.argument), self.argument))
            yield Defect(size, found, FusedPart.FACTOR if has_sums else FusedPart.MAIN)
        elif (lost := self._beyond(self.result, _OVERFLOWS)).any():
            found = wording.overflow(int(lost.sum()), lost.size, _largest(self.result[lost]), "exp" in self._name)
            yield Defect(inf, found, FusedPart.FUNCTION)

    def sums(self) -> Array:
        bare = bare_sum(self.node)
        return self.argument if bare is self.node else value_of(bare, self.operands)

    def _table(self) -> Iterator[Defect]:
        function = self.function
        if not function or not function._table:
            return
        x = _sample(self.argument[np.abs(self.result) < _OVERFLOWS])
        if not x.size:
            return
        true, (low, high) = activated(function, x), (each / function._before for each in _span(function._table))
        error = difference(table_unit.evaluate(function._table, x * function._before, IDEAL) * function._after, true)
        outside, worst, name = (x < low) | (x > high), int(np.abs(error).argmax()), self._name or "given"
        if function._table.index_scale == ONLY_LINES:  # it has no curve to miss, only bounds and slopes in fp16
            found = wording.rounding(*span_of(true))
        elif norm(error[outside]) > norm(error[~outside]):
            worst = int(np.abs(error * outside).argmax())
            found = wording.table_range(name, float(outside.mean()), (low, high), float(x[worst]), float(true[worst]))
        else:
            found = wording.table_error(name, abs(float(error[worst])), float(x[worst]), span_of(true).rms)
        yield Defect(norm(error) / finite_norm(true), found, FusedPart.FUNCTION)

    def _storing(self) -> Iterator[Defect]:
        values = _sample(self.result[np.abs(self.result) < _OVERFLOWS])
        error, is_tiny = difference(as_fp16(values), values), (np.abs(values) < SMALLEST_NORMAL) & (values != 0)
        yield Defect(norm(error[~is_tiny]) / finite_norm(values), wording.rounding(*span_of(self.result)))
        if is_tiny.any():
            found = wording.underflow(float(is_tiny.mean()), span_of(values[is_tiny]).rms, "exp" in self._name)
            yield Defect(norm(error[is_tiny]) / finite_norm(values), found, FusedPart.FUNCTION)

    def inside_accumulator(self, size: float) -> Defect | None:
        """For an error that nothing else accounts for: a sum's step, or a sum that left its range and came back."""
        op, terms = self.node.op, terms_of(self.node)
        if not terms:
            return None
        sums = span_of(self.sums())
        if size * sums.rms > 4 * terms / mac.GRID:  # more than every product can lose
            bound = magnitude_of_sums(self.node, self.operands)
            return Defect(size, wording.partial_sums(sums.peak, bound)) if bound >= ACCUMULATOR_LIMIT else None
        if size * sums.rms > 8 * sqrt(terms) / mac.GRID and size < _MOST_FROM_ROUNDING / 5:
            return None  # more than they lose by chance, and too little to be anything but rounding
        weights = op.weights if isinstance(op, Filtering) else self.operands[-1]
        weights = weights if isinstance(op, Filtering | MatMul) else np.ones(1)
        return Defect(size, wording.dropped(_dropped_share(self.operands[0], weights), terms, sums.rms))


def magnitude_of_sums(node: Node, operands: Sequence[Array]) -> float:
    """The most that a partial sum can be."""
    bare = bare_sum(node)
    if isinstance(bare.op, Filtering):
        bias = bare.op.bias
        bare = _with(bare, weights=np.abs(bare.op.weights.astype(np.float32)), bias=bias if bias is None else abs(bias))
    return span_of(value_of(bare, [np.abs(each) for each in operands])).peak


def _dropped_share(a: Array, b: Array) -> float:
    """Of the products of two numbers that are not 0, taking the two operands as independent."""
    samples = [_sample(each).astype(np.float64) for each in (a, b)]
    left, right = (np.sort(mac.exponents(each[(each != 0) & np.isfinite(each)])) for each in samples)
    return float(np.searchsorted(right, mac.DROP_BELOW - left).sum() / (left.size * right.size or 1))
