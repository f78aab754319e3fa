"""The float64 reference with every node's value kept, and runs of it with the errors of some layers put in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from anetools.base.arrays import Array
from anetools.graph.activations import Activation
from anetools.graph.graph import Graph
from anetools.graph.integers import is_cast
from anetools.graph.masks import ahead_of_softmax
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Activate, Add, Sub
from anetools.graph.ops.boundary import Output
from anetools.graph.ops.movement import Movement
from anetools.graph.positions import UpdateAt
from anetools.graph.quantisation import Requantize
from anetools.graph.reference import bound_inputs, value_of, walk
from anetools.graph.values import FP16_MAX, to_fp16
from anetools.numerics import lut_unit
from anetools.numerics.fp16 import INFINITY
from anetools.numerics.masks import MASK_THRESHOLD, holds_mask
from anetools.numerics.precision import EXACT
from anetools.runtime.executable import StateArrays
from anetools.tools.audit.attribution import Effect, with_error
from anetools.tools.audit.measures import Span, span_of
from anetools.tools.audit.metrics import Metric, StateMetric, changes, effect_of, state_key
from anetools.tools.audit.report import OutputError

_SAFE_IN_FLOAT32 = 1e15  # its square, and a sum of many, is still finite
_TERMS_PER_ELEMENT = 64  # multiply-adds that cost as much as one element of a result
_TIE = 2.0**-9  # of a value that is quantised: what a few roundings to fp16 can move it by
_CALL = 4000  # elements that cost as much as visiting a node


def accumulates(node: Node) -> bool:
    """In real numbers. A sum of integers has a wider range."""
    return node.op.accumulates and node.inputs[0].is_real


def sums_of(node: Node, operands: Sequence[Array], result: Array) -> Array:
    bare = node.op.bare_sum()
    return result if bare is node.op else value_of(replace(node, op=bare, dtype="float16"), operands)


def _origin(node: Node) -> Node:
    """What computes the values that a node only moves or casts; or the last integers on the way."""
    while not (node.is_wide_integer or node.dtype == "bool") and (
        isinstance(node.op, Output | Movement) or is_cast(node)
    ):
        node = node.inputs[0]
    return node


def following_ties(node: Node, values: Mapping[Node, Array], other: Array) -> Array:
    """The node's value; but if it is codes, the other's wherever both are right, since the value lies between them."""
    if not (isinstance(node.op, Requantize) and node.op.result_codes and node.inputs[0].is_real):
        return values[node]
    scale, zero_point, _ = node.op.result_codes
    steps = (
        value_of(replace(node, op=replace(node.op, result_codes=None), dtype="float64"), [values[node.inputs[0]]])
        / scale
    )
    bounds = np.iinfo(node.dtype)
    steps = steps.clip(bounds.min - zero_point, bounds.max - zero_point)
    margin = _TIE * np.maximum(np.abs(steps), span_of(steps).rms)
    return np.where(np.abs(steps + zero_point - other) <= 0.5 + margin, other, values[node])


class ChipRun(NamedTuple):
    results: dict[str, Array]  # the outputs, and the states that it writes
    changes: Mapping[str, Array]  # of those states
    codes: Mapping[Node, Array]  # the quantised activations


class _Values(dict[Node, Array]):
    """Each layer makes a new version of a whole cache. Those are not kept, but made again from their updates."""

    def __missing__(self, node: Node) -> Array:
        updates = []
        while node not in self and isinstance(node.op, UpdateAt):
            updates.append((node.op, node.inputs[1:]))
            node = node.inputs[0]
        if not updates:
            raise KeyError(node)
        result = self[node].astype(np.result_type(self[node], np.float32) if node.is_real else node.dtype)
        for op, (update, *positions) in reversed(updates):
            result[op.index([self[each] for each in positions])] = self[update]
        return result


class ReferenceRun:
    """Values are kept as `real`, which is float32 wherever that holds them: it is faster, and ample for an error."""

    def __init__(self, graph: Graph, inputs: Mapping[str, ArrayLike], state: StateArrays, chip: ChipRun) -> None:
        """Brings `state` up to date."""
        self.graph, self._scores = graph, ahead_of_softmax(graph)
        self.judged = graph.outputs | {state_key(name): node for name, node in graph.new_states.items()}
        self.masks: set[Node] = set()  # the nodes that hold one
        self.values = _Values()
        self.spans: dict[Node, Span] = {}
        self.sums: dict[Node, Span] = {}  # of each accumulator
        self.real: type[np.floating] = np.float32
        self.ties = 0  # the codes in which it follows the chip
        precise = bound_inputs(graph, inputs, state)
        for node in walk(graph.nodes, precise):
            if node in chip.codes:
                own, precise[node] = precise[node], following_ties(node, precise, chip.codes[node])
                self.ties += int(np.count_nonzero(own != precise[node]))
            if node in precise and not isinstance(node.op, UpdateAt):  # an input that nothing reads need not be given
                self._keep(node, precise)
        self.results = {name: precise[node] for name, node in self.judged.items()}
        self.metrics = {name: self._metric(precise[node], _origin(node)) for name, node in graph.outputs.items()}
        after = {name: precise[node] for name, node in graph.new_states.items()}
        for name, is_written in changes(state, after, after).items():
            self.metrics[state_key(name)] = StateMetric(after[name], is_written | chip.changes.get(name, False))
        state |= after

    def _metric(self, true: Array, origin: Node) -> Metric:
        """Bytes that were rounded from real numbers are amounts. A log-softmax passes its mask on."""
        is_integer = origin.is_wide_integer or origin.dtype == "bool"
        terms = [x.constant for x in origin.inputs] if isinstance(origin.op, Add | Sub) else []
        peaks = (span_of(x).peak for x in (*terms, getattr(origin.op, "bias", None)) if x is not None)
        return Metric(true, is_integer, not self.masks.isdisjoint((origin, *origin.inputs)), max(peaks, default=0))

    def _holds_mask(self, node: Node, value: Array) -> bool:
        """None begins in a sum of products, or in scores that were as large before."""
        if not self.masks.isdisjoint(node.inputs):
            return True
        peaks = (self.spans[x].peak for x in node.inputs if x in self._scores and x in self.spans)
        is_data = node.op.accumulates and value.min() > -inf
        return not is_data and max(peaks, default=0) < -MASK_THRESHOLD and holds_mask(value)

    def _keep(self, node: Node, precise: Mapping[Node, Array]) -> None:
        value = precise[node]
        if node in self._scores and node.is_real and self._holds_mask(node, value):
            self.masks.add(node)
        if node.constant is None and value.dtype.kind == "f":
            self.spans[node] = span_of(value, MASK_THRESHOLD if node in self.masks else -inf)
            if self.spans[node].peak > _SAFE_IN_FLOAT32:
                self.real = np.float64
            value = value.astype(self.real)
        self.values[node] = value
        if accumulates(node):
            self.sums[node] = span_of(sums_of(node, [precise[each] for each in node.inputs], precise[node]))

    def errors_of(self, results: Mapping[str, Array]) -> dict[str, OutputError]:
        return {name: metric.of(results[name]) for name, metric in self.metrics.items()}

    def first_not_finite(self, node: Node) -> Node:
        """Where the infinities or NaNs of this node begin. Minus infinity in a mask is none."""
        while True:
            operands = (
                each for each in node.inputs if each.is_real and each.constant is None and each not in self.masks
            )
            if not (earlier := next((x for x in operands if not np.isfinite(self.values[x]).all()), None)):
                return node
            node = earlier


def _beyond_the_table(function: Activation | None, x: Array, y: Array) -> Array:
    """A table has values of its own for infinity: its logarithm is 0."""
    if function is None or function._lut is None:
        return y
    low, high = EXACT.widen(to_fp16(lut_unit.evaluate(function._lut, np.array([-INFINITY, INFINITY]), EXACT)))
    return np.where(x == INFINITY, high * function._after, np.where(x == -INFINITY, low, y)).astype(y.dtype)


@np.errstate(all="ignore")
def _kept_finite(values: Array, true: Array) -> Array:
    """An error may lead to a division by 0. The chip then goes on with 65536, and never has a NaN."""
    if values.dtype.kind != "f" or np.isfinite(values.sum()):
        return values
    return np.where(np.isfinite(true), np.nan_to_num(values, nan=0, posinf=INFINITY, neginf=-INFINITY), values)


class Injection:
    """The experiment of `attribute`. Only what lies downstream of an error is computed again."""

    def __init__(
        self, reference: ReferenceRun, errors: Sequence[tuple[Node, Array]], keeps_infinity: bool, in_fp16: bool = True
    ) -> None:
        self._reference, self._errors, self._keeps_infinity = reference, errors, keeps_infinity
        sizes = {
            x: x.inputs[1].size if isinstance(x.op, UpdateAt) else x.size for x in reference.graph.nodes if x.inputs
        }
        self._work = {
            x: _CALL + size * (1 + x.op.reduction_length(x) / _TERMS_PER_ELEMENT) for x, size in sizes.items()
        }
        self._rounds = in_fp16 and any(each.is_integer for each in reference.metrics.values())
        self._has_overflow = any(np.isinf(error).any() for _, error in errors)
        self._whole = sum(self._work.values())

    def _with_error(self, node: Node, values: Array, error: Array) -> Array:
        """An integer may hang on a tie, which shows only where both numbers are rounded as the chip stores them."""
        spoilt = with_error(values, error, self._keeps_infinity)
        if not (node.is_real and self._rounds):
            return spoilt
        return np.where(np.abs(spoilt) < FP16_MAX, to_fp16(spoilt), spoilt)

    def _downstream(self, layers: Sequence[int]) -> list[Node]:
        changed, found = {self._errors[at][0] for at in layers}, []
        for node in self._work:
            if not changed.isdisjoint(node.inputs):
                changed.add(node)
                found.append(node)
        return found

    def cost(self, layers: Sequence[int]) -> float:
        return sum(self._work[node] for node in self._downstream(layers)) / self._whole

    def results(self, layers: Sequence[int]) -> dict[str, Array]:
        reference, nodes = self._reference, self._downstream(layers)
        errors = dict(self._errors[at] for at in layers)
        read = {*reference.judged.values(), *(each for node in nodes for each in node.inputs)}.difference(nodes)
        values = {node: reference.values[node] for node in read}
        for node in errors.keys() & read:
            values[node] = self._with_error(node, values[node], errors[node])
        for node in walk(nodes, values, reference.real):
            if self._has_overflow and isinstance(node.op, Activate):
                values[node] = _beyond_the_table(node.op.function, values[node.inputs[0]], values[node])
            if node in reference.values:
                values[node] = following_ties(node, values, reference.values[node])
                if not self._keeps_infinity:
                    values[node] = _kept_finite(values[node], reference.values[node])
            if node in errors:
                values[node] = self._with_error(node, values[node], errors[node])
        return {name: values[node] for name, node in reference.judged.items()}

    def effect(self, layers: Sequence[int]) -> Effect:
        return effect_of(self._reference.metrics, self.results(layers))
