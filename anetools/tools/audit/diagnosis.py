"""Why a stored value is wrong, and which of the user's layers is to blame.

Each way in which a compiled node can err is tried alone, in float64, to see how much it accounts for.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from math import hypot, inf, ldexp, sqrt
from typing import Any, NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.graph.activations import Activation, activated
from anetools.graph.composites.apple_forms import MilSoftplus
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Activate, Add, Div, Mul, Pow
from anetools.graph.ops.filters import FilterOp
from anetools.graph.ops.functions import Round, SingleLut
from anetools.graph.ops.logic import Comparison
from anetools.graph.ops.movement import Movement
from anetools.graph.ops.products import MatMul
from anetools.graph.positions import AtPosition
from anetools.graph.reference import value_of
from anetools.graph.values import FP16_OVERFLOW, to_fp16
from anetools.numerics import lut_unit, mac
from anetools.numerics.lut import ONLY_LINES, IndexMode, Lut, Symmetry, half
from anetools.numerics.precision import IDEAL
from anetools.tools.audit import wording
from anetools.tools.audit.losses import AuditedProgram, CodeSums, Loss, as_operand, as_stored
from anetools.tools.audit.measures import (
    ACCUMULATOR_LIMIT,
    SMALLEST_NORMAL,
    difference,
    finite_norm,
    norm,
    relative,
    span_of,
)
from anetools.tools.audit.parts import worst_part
from anetools.tools.audit.reference import ReferenceRun, accumulates, sums_of
from anetools.tools.audit.report import Cause, Explanation

_FAR = 1e30  # stands for an infinity, and makes no NaN
_MAX_FROM_ROUNDING = 0.01  # of constants that keep their 11 bits
_SAMPLE = 1 << 14
_CONSTANT_KEYS = ("weights", "bias", "scale", "factor", "first_factor")
_KNOTS = {IndexMode.FROM_ZERO: (0, 32), IndexMode.CENTRED: (-16, 16), IndexMode.UP_TO_ZERO: (-32, 0)}


class FusedPart(Enum):
    """Of a fused node. Each may have been a layer of its own."""

    MAIN = auto()
    FACTOR = auto()
    EPSILON = auto()
    FUNCTION = auto()


class Candidate(NamedTuple):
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


def _span(table: Lut) -> tuple[float, float]:
    """The inputs that its entries cover."""
    low, high = half(table.x_low), half(table.x_high)
    if table.index_mode in _KNOTS:
        first, last = (ldexp(knot, -table.index_scale) for knot in _KNOTS[table.index_mode])
        low, high = max(low, first), min(high, last)
    return (-high if table.symmetry == Symmetry.ODD else low), high


class Trial:
    """A compiled node on correct operands. `argument` is what goes into its function, if it has one.

    Errors count only in `part` of the result.
    """

    def __init__(self, node: Node, operands: Sequence[Array], is_score: bool, part: Array | None = None) -> None:
        self.operands, self.is_score = operands, is_score
        self.has_real_sums = accumulates(node)
        key = "function" if isinstance(node.op, Activate) else "activation"
        self.function: Activation | None = getattr(node.op, key, None)
        self.node = replace(_with(node, **{key: None}), dtype="float16") if self.function else node
        self.argument = value_of(self.node, operands).astype(np.float64, copy=False)
        self.result = activated(self.function, self.argument)
        self._name = self.function._name if self.function else ""
        self._part = part.reshape(node.shape) if part is not None and part.size == node.size else ...
        self._counted = (np.abs(self.result) < FP16_OVERFLOW) & (True if self._part is ... else self._part)

    def candidates(self) -> Iterator[Candidate]:
        yield from self._constants()
        yield from self._epsilon()
        yield from self._overflow()
        yield from self._lut()
        yield from self._storing()

    def _size(self, argument: Array) -> float:
        return relative(activated(self.function, argument)[self._part], self.result[self._part])

    def _constants(self) -> Iterator[Candidate]:
        op = self.node.op
        is_compressed = isinstance(op, FilterOp) and (op.quantised or op.weight_format != "float16")
        keys = {key: np.asarray(getattr(op, key)) for key in _CONSTANT_KEYS if getattr(op, key, None) is not None}
        keys = {} if is_compressed else {key: x for key, x in keys.items() if x.size > 1 or x.item() != 1}
        given = {at: x.constant for at, x in enumerate(self.node.inputs) if x.constant is not None}
        arrays = [x for x in (*keys.values(), *given.values()) if x.dtype.kind == "f" and x.itemsize > 2]
        if not arrays:
            return
        for array in arrays:
            lost = array[((array if self.is_score else np.abs(array)) >= FP16_OVERFLOW) & np.isfinite(array)]
            if lost.size:
                yield Candidate(inf, wording.constant_overflow(lost.size, _largest(lost)), self._part_of(array, keys))
                return
        rounded = _with(self.node, **{key: to_fp16(x).astype(np.float32) for key, x in keys.items()})
        operands = [to_fp16(given[at]) if at in given else x for at, x in enumerate(self.operands)]
        size = self._size(value_of(rounded, operands))
        worst = max(arrays, key=lambda x: relative(to_fp16(_sample(x)), _sample(x)))
        yield self._rounded_constant(worst, size, self._part_of(worst, keys))

    @staticmethod
    def _part_of(array: Array, keys: dict[str, Array]) -> FusedPart:
        return FusedPart.FACTOR if any(keys.get(key) is array for key in _CONSTANT_KEYS[2:]) else FusedPart.MAIN

    def _rounded_constant(self, array: Array, size: float, part: FusedPart) -> Candidate:
        kept = to_fp16(array)
        error, is_tiny = difference(kept, array), (np.abs(array) < SMALLEST_NORMAL) & (array != 0)
        is_plain = norm(error[is_tiny]) <= norm(error[~is_tiny]) and size < _MAX_FROM_ROUNDING
        if is_plain or not is_tiny.any():
            return Candidate(size, wording.rounding(*span_of(self.result)))
        if isinstance(self.node.op, Add) and array.size == 1 and part == FusedPart.MAIN:
            return Candidate(size, wording.epsilon(array.item(), kept.item()))
        return Candidate(size, wording.tiny_weights(array), part)

    def _epsilon(self) -> Iterator[Candidate]:
        true = getattr(self.node.op, "epsilon", 0.0)
        kept = float(to_fp16(np.array(true)))
        if isinstance(self.node.op, Activate):  # it starts the accumulator
            kept = round(kept * mac.GRID) / mac.GRID
        if abs(kept - true) > abs(true) * 2.0**-10:
            size = self._size(value_of(_with(self.node, epsilon=kept), self.operands))
            yield Candidate(size, wording.epsilon(true, kept), FusedPart.EPSILON)

    def _beyond(self, values: Array, limit: float) -> Array:
        return np.asarray(((values if self.is_score else np.abs(values)) >= limit) & np.isfinite(values))

    def _overflow(self) -> Iterator[Candidate]:
        """Only the first stage that overflows. A function may hide it, as tanh does."""
        has_sums = self.has_real_sums
        sums = self.sums() if has_sums else self.argument
        adds_epsilon = isinstance(self.node.op, Activate) and self.node.op.epsilon  # in the accumulator
        if (has_sums or adds_epsilon) and (in_sums := self._beyond(sums, ACCUMULATOR_LIMIT)).any():
            found = wording.accumulator(int(in_sums.sum()), sums.size, _largest(sums[in_sums]))
            yield Candidate(self._size(np.where(in_sums, np.copysign(_FAR, self.argument), self.argument)), found)
        elif (lost := self._beyond(self.argument, FP16_OVERFLOW)).any():
            found = wording.overflow(int(lost.sum()), lost.size, _largest(self.argument[lost]))
            size = self._size(np.where(lost, np.copysign(_FAR, self.argument), self.argument))
            yield Candidate(size, found, FusedPart.FACTOR if has_sums else FusedPart.MAIN)
        elif (lost := self._beyond(self.result, FP16_OVERFLOW)).any():
            found = wording.overflow(int(lost.sum()), lost.size, _largest(self.result[lost]), "exp" in self._name)
            yield Candidate(inf, found, FusedPart.FUNCTION)

    def sums(self) -> Array:
        return sums_of(self.node, self.operands, self.argument)

    def _lut(self) -> Iterator[Candidate]:
        function = self.function
        if not function or not function._lut:
            return
        x = _sample(self.argument[self._counted])
        if not x.size:
            return
        true, (low, high) = activated(function, x), (each / function._before for each in _span(function._lut))
        error = difference(lut_unit.evaluate(function._lut, x * function._before, IDEAL) * function._after, true)
        outside, worst, name = (x < low) | (x > high), int(np.abs(error).argmax()), self._name or "given"
        if function._lut.index_scale == ONLY_LINES:  # it has no curve to miss, only bounds and slopes in fp16
            found = wording.rounding(*span_of(true))
        elif norm(error[outside]) > norm(error[~outside]):
            worst = int(np.abs(error * outside).argmax())
            found = wording.table_range(name, float(outside.mean()), (low, high), float(x[worst]), float(true[worst]))
        else:
            found = wording.table_error(name, abs(float(error[worst])), float(x[worst]), span_of(true).rms)
        yield Candidate(norm(error) / finite_norm(true), found, FusedPart.FUNCTION)

    def _storing(self) -> Iterator[Candidate]:
        values = _sample(self.result[self._counted])
        error, is_tiny = difference(to_fp16(values), values), (np.abs(values) < SMALLEST_NORMAL) & (values != 0)
        yield Candidate(norm(error[~is_tiny]) / finite_norm(values), wording.rounding(*span_of(self.result)))
        if is_tiny.any():
            found = wording.underflow(
                float(is_tiny.mean()), span_of(values[is_tiny]).rms, span_of(values).peak, "exp" in self._name
            )
            yield Candidate(norm(error[is_tiny]) / finite_norm(values), found, FusedPart.FUNCTION)

    def in_code_units(self, sums: CodeSums, size: float) -> Candidate | None:
        """As `inside_accumulator`, for integer weights. None of their products is dropped."""
        worst = _largest(np.nan_to_num(self.sums(), posinf=0, neginf=0))
        peak, limit = abs(worst), sums.limit(abs(worst))
        if sums.overflows:
            found = wording.accumulator(sums.overflows, self.result.size, worst, limit)
            return Candidate(inf, wording.of_integer_weights(found, peak, limit))
        bound = magnitude_of_sums(self.node, self.operands)
        if bound < limit or size <= _MAX_FROM_ROUNDING:
            return None
        return Candidate(size, wording.of_integer_weights(wording.partial_sums(peak, bound, limit), bound, limit))

    def inside_accumulator(self, size: float) -> Candidate | None:
        """For an error that nothing else accounts for: a sum's step, or a sum that left its range and came back."""
        op, terms = self.node.op, self.node.op.reduction_length(self.node)
        if not terms:
            return None
        sums = span_of(self.sums())
        if size * sums.rms > 4 * terms / mac.GRID:  # more than every product can lose
            bound = magnitude_of_sums(self.node, self.operands)
            return Candidate(size, wording.partial_sums(sums.peak, bound)) if bound >= ACCUMULATOR_LIMIT else None
        if size * sums.rms > 8 * sqrt(terms) / mac.GRID and size < _MAX_FROM_ROUNDING / 5:
            return None  # more than they lose by chance, and too little to be anything but rounding
        weights = op.weights if isinstance(op, FilterOp) else self.operands[-1]
        weights = weights if isinstance(op, FilterOp | MatMul) else np.ones(1)
        return Candidate(size, wording.dropped(_dropped_share(self.operands[0], weights), terms, sums.rms))


def magnitude_of_sums(node: Node, operands: Sequence[Array]) -> float:
    """The most that a partial sum can be."""
    bare = replace(node, op=node.op.bare_sum(), dtype="float16")
    if isinstance(bare.op, FilterOp):
        bias = bare.op.bias
        bare = _with(bare, weights=np.abs(bare.op.weights.astype(np.float32)), bias=bias if bias is None else abs(bias))
    return span_of(value_of(bare, [np.abs(each) for each in operands])).peak


def _dropped_share(a: Array, b: Array) -> float:
    """Of the products of two numbers that are not 0, taking the two operands as independent."""
    samples = [_sample(each).astype(np.float64) for each in (a, b)]
    left, right = (np.sort(mac.exponents(each[(each != 0) & np.isfinite(each)])) for each in samples)
    return float(np.searchsorted(right, mac.DROP_BELOW - left).sum() / (left.size * right.size or 1))


_OPS_OF = {
    FusedPart.MAIN: (),
    FusedPart.FACTOR: (Mul, Div),
    FusedPart.EPSILON: (Add,),
    FusedPart.FUNCTION: (Activate, SingleLut),
}


class Diagnosis(NamedTuple):
    node: Node  # of the user's graph
    explanation: Explanation
    fused_with: tuple[str, ...] = ()
    is_proven: bool = True  # whether a cause that was tried accounts for the error


def diagnose(loss: Loss, reference: ReferenceRun, adds: float) -> Diagnosis:
    """`adds` is its effect on the outputs. Where that outgrows its own error, large values may be hiding the cause."""
    if loss.node in reference.graph.states.values():
        return Diagnosis(loss.node, wording.carried(loss.relative))
    if (stage := loss.stage) is None:
        return _on_entry(loss, reference)
    true, part = reference.values[loss.node], None
    if adds > 2 * loss.relative and loss.node.is_real:
        part = worst_part(true, loss.error)
        loss = loss._replace(relative=norm(loss.error[part]) / finite_norm(true[part]))
    found = _in_tasks(loss, stage, reference, part)
    is_rounded = loss.node.dtype in ("int8", "uint8") or isinstance(loss.node.op, Round)
    if is_rounded and not found.is_proven and np.abs(loss.error).max() <= 1:
        return found._replace(explanation=wording.changed_codes(), is_proven=True)
    return found


def bad_power(node: Node, reference: ReferenceRun) -> Explanation | None:
    """Of a pow whose base has no logarithm on the chip. A constant, whole exponent takes any finite base."""
    if not isinstance(node.op, Pow):
        return None
    base, exponent = (reference.values[each] for each in node.inputs)
    is_whole = (exponent == np.rint(exponent)) & (node.inputs[1].constant is not None)
    bad = np.broadcast_to(base, node.shape)[np.broadcast_to(((base < 0) & ~is_whole) | np.isinf(base), node.shape)]
    return wording.power(bad.size, float(bad[0])) if bad.size else None


def _moved_bound(node: Node, loss: Loss, reference: ReferenceRun) -> Explanation | None:
    """Of a comparison that fp16's rounding of its constant decides."""
    if not (isinstance(node.op, Comparison) and loss.relative):
        return None
    stored = [to_fp16(reference.values[x]) for x in node.inputs]
    given = [kept if x.constant is None else x.constant for x, kept in zip(node.inputs, stored, strict=True)]
    tipped = value_of(node, stored) != value_of(node, given)
    for true, kept in zip(given, stored, strict=True):
        if (bounds := np.broadcast_to(true, node.shape)[tipped & (true != kept) & (kept != 0)]).size:
            return wording.moved_bound(bounds.size, float(bounds[0]), float(to_fp16(bounds)[0]))
    return None


def _back_to(known: Container[Node], last: Node) -> list[Node]:
    """The nodes that compute `last` from known ones and constants, in order."""
    found: dict[Node, None] = {}

    def visit(node: Node) -> None:
        for each in node.inputs:
            if each.inputs and each not in known and each not in found:
                visit(each)
        found[node] = None

    visit(last)
    return list(found)


def _on_entry(loss: Loss, reference: ReferenceRun) -> Diagnosis:
    """An input, or what the CPU made, is only converted."""
    conversion = Activate(None)(loss.node)
    candidates = Trial(conversion, [reference.values[loss.node]], loss.node in reference.masks).candidates()
    explanation = max(candidates, key=lambda each: each.size).explanation
    if not loss.node.inputs and explanation.cause == Cause.RANGE:
        advice = "scale this input by a power of two before it reaches the model, and undo that in the first weights"
        explanation = explanation._replace(advice=advice)
    return Diagnosis(loss.node, explanation)


def _in_tasks(loss: Loss, stage: AuditedProgram, reference: ReferenceRun, part: Array | None) -> Diagnosis:
    windows = [node for node in stage.nodes if isinstance(node.op, AtPosition)]  # whose tasks have no positions
    members = _back_to({*stage.stored, *stage.inputs.values(), *windows}, loss.node)
    members = [each for each in members if not isinstance(each.op, Movement)] or members
    for node in members:
        if explanation := bad_power(node, reference) or _moved_bound(node, loss, reference):
            return Diagnosis(node, explanation)
    owners = {fused: node for node, fused in stage.stored.items()}
    owners |= {fused: stage.inputs[name] for name, fused in stage.compiled.graph.inputs.items()}
    owners |= {stage.compiled.graph.successors.get(stage.nodes[node], node): node for node in windows}
    values: dict[Node, Array] = {}

    def operand(node: Node) -> Array:
        if node.constant is not None:
            return node.constant
        if node in values:
            return values[node]
        return as_operand(owners[node], as_stored(owners[node], reference), reference).reshape(node.shape)

    trials: dict[Node, Trial] = {}
    for node in _back_to(owners, stage.stored[loss.node]):
        operands = [operand(each) for each in node.inputs]
        if isinstance(node.op, Movement):
            values[node] = value_of(node, operands)
        else:
            trials[node] = Trial(node, operands, loss.node in reference.masks, part)
            trials[node].has_real_sums &= node.source.layer not in stage.code_sums
            values[node] = trials[node].result
    candidate, fused, is_proven = _likeliest(trials, loss, stage, reference)
    blamed = (
        _last(members, lambda each: isinstance(each.op, _OPS_OF[candidate.part]))
        or _last(members, lambda each: each.source.layer == fused.source.layer)
        or members[-1]
    )
    layers = dict.fromkeys(layer for each in members for layer in (each.source.layer, *each.source.fused_layers))
    if isinstance(blamed.op, MilSoftplus) and candidate.explanation.cause != Cause.ROUNDING:
        candidate = candidate._replace(explanation=wording.softplus(candidate.explanation))
    others = tuple(layer for layer in layers if layer != blamed.source.layer)
    return Diagnosis(blamed, candidate.explanation, others, is_proven)


def _last(nodes: list[Node], fits: Callable[[Node], bool]) -> Node | None:
    return next(filter(fits, reversed(nodes)), None)


def _likeliest(
    trials: dict[Node, Trial], loss: Loss, stage: AuditedProgram, reference: ReferenceRun
) -> tuple[Candidate, Node, bool]:
    """The accumulator cannot be tried cheaply, so it gets what the other candidates leave of the error."""
    found = [(candidate, node) for node, trial in trials.items() for candidate in trial.candidates()]
    explained = hypot(*(candidate.size for candidate, _ in found))
    if loss.relative > sqrt(2) * explained and explained < 1e3:
        left = loss.relative * sqrt(1 - (explained / loss.relative) ** 2)
        for node, each in trials.items():
            sums = stage.code_sums.get(node.source.layer) if node.op.accumulates else None
            if candidate := each.in_code_units(sums, left) if sums else each.inside_accumulator(left):
                found.append((candidate, node))
    found.append((Candidate(0.0, wording.rounding(*span_of(reference.values[loss.node]))), loss.node))
    return *max(found, key=lambda each: each[0].size), explained > min(loss.relative, 1) / 4
