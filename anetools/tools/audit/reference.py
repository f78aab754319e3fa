"""The float64 reference with every node's value kept, and runs of it with the errors of some layers put in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf

import numpy as np
from numpy.typing import ArrayLike

from anetools.base.arrays import Array
from anetools.graph.activations import Activation
from anetools.graph.graph import Graph
from anetools.graph.integers import is_cast
from anetools.graph.masks import MASK_THRESHOLD, ahead_of_softmax
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Activate
from anetools.graph.ops.boundary import Output
from anetools.graph.ops.movement import Movement
from anetools.graph.reference import bound_inputs, value_of, walk
from anetools.numerics import table_unit
from anetools.numerics.fp16 import INFINITY
from anetools.numerics.precision import EXACT
from anetools.tools.audit.attribution import Effect, with_error
from anetools.tools.audit.measures import FP16_LIMIT, Metric, Span, as_fp16, holds_mask, span_of
from anetools.tools.audit.report import OutputError

_SAFE_IN_FLOAT32 = 1e15  # its square, and a sum of many, is still finite
_TERMS_PER_ELEMENT = 64  # multiply-adds that cost as much as one element of a result
_CALL = 4000  # elements that cost as much as visiting a node


def accumulates(node: Node) -> bool:
    """In real numbers. A sum of integers has a wider range."""
    return node.op.accumulates and node.inputs[0].is_real


def sums_of(node: Node, operands: Sequence[Array], result: Array) -> Array:
    bare = node.op.bare_sum()
    return result if bare is node.op else value_of(replace(node, op=bare, dtype="float16"), operands)


def _holds_integers(node: Node) -> bool:
    """Classes, ids or truth values, of whatever type. Bytes that were rounded from real numbers are amounts."""
    while not (node.is_wide_integer or node.dtype == "bool"):
        if not (isinstance(node.op, Output | Movement) or is_cast(node)):
            return False
        node = node.inputs[0]
    return True


class ReferenceRun:
    """Values are kept as `real`, which is float32 wherever that holds them: it is faster, and ample for an error."""

    def __init__(self, graph: Graph, inputs: Mapping[str, ArrayLike]) -> None:
        self.graph, self._scores = graph, ahead_of_softmax(graph)
        self.masks: set[Node] = set()  # the nodes that hold one
        self.values: dict[Node, Array] = {}
        self.spans: dict[Node, Span] = {}
        self.sums: dict[Node, Span] = {}  # of each accumulator
        self.real: type[np.floating] = np.float32
        precise = bound_inputs(graph, inputs)
        for node in walk(graph.nodes, precise):
            if node in precise:  # an input that nothing reads need not be given
                self._keep(node, precise)
        self.metrics = {name: Metric(precise[node], _holds_integers(node)) for name, node in graph.outputs.items()}

    def _keep(self, node: Node, precise: Mapping[Node, Array]) -> None:
        value = precise[node]
        if node in self._scores and node.is_real and (not self.masks.isdisjoint(node.inputs) or holds_mask(value)):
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
            operands = (each for each in node.inputs if each in self.spans and each not in self.masks)
            if not (earlier := next((x for x in operands if not np.isfinite(self.values[x]).all()), None)):
                return node
            node = earlier


def _beyond_the_table(function: Activation | None, x: Array, y: Array) -> Array:
    """A table has values of its own for infinity: its logarithm is 0."""
    if function is None or function._table is None:
        return y
    low, high = EXACT.widen(as_fp16(table_unit.evaluate(function._table, np.array([-INFINITY, INFINITY]), EXACT)))
    return np.where(x == INFINITY, high * function._after, np.where(x == -INFINITY, low, y)).astype(y.dtype)


@np.errstate(all="ignore")
def _kept_finite(values: Array, true: Array) -> Array:
    """An error may lead to a division by 0. The chip then goes on with 65536, and never has a NaN."""
    if values.dtype.kind != "f" or np.isfinite(values.sum()):
        return values
    return np.where(np.isfinite(true), np.nan_to_num(values, nan=0, posinf=INFINITY, neginf=-INFINITY), values)


class Injection:
    """The experiment of `attribute`. Only what lies downstream of an error is computed again."""

    def __init__(self, reference: ReferenceRun, errors: Sequence[tuple[Node, Array]], keeps_infinity: bool) -> None:
        self._reference, self._errors, self._keeps_infinity = reference, errors, keeps_infinity
        nodes = [node for node in reference.graph.nodes if node.inputs]
        self._work = {x: _CALL + x.size * (1 + x.op.reduction_length(x) / _TERMS_PER_ELEMENT) for x in nodes}
        self._has_overflow = any(np.isinf(error).any() for _, error in errors)
        self._whole = sum(self._work.values())

    def _with_error(self, node: Node, values: Array, error: Array) -> Array:
        """An integer may hang on a tie, which shows only where both numbers are rounded as the chip stores them."""
        spoilt = with_error(values, error, self._keeps_infinity)
        if not (node.is_real and any(each.is_integer for each in self._reference.metrics.values())):
            return spoilt
        return np.where(np.abs(spoilt) < FP16_LIMIT, as_fp16(spoilt), spoilt)

    def _downstream(self, layers: Sequence[int]) -> list[Node]:
        changed, found = {self._errors[at][0] for at in layers}, []
        for node in self._work:
            if not changed.isdisjoint(node.inputs):
                changed.add(node)
                found.append(node)
        return found

    def cost(self, layers: Sequence[int]) -> float:
        return sum(self._work[node] for node in self._downstream(layers)) / self._whole

    def effect(self, layers: Sequence[int]) -> Effect:
        reference, nodes = self._reference, self._downstream(layers)
        errors, values = dict(self._errors[at] for at in layers), dict(reference.values)
        for node in nodes:
            del values[node]
        for node in errors.keys() & values.keys():
            values[node] = self._with_error(node, values[node], errors[node])
        for node in walk(nodes, values, reference.real):
            if self._has_overflow and isinstance(node.op, Activate):
                values[node] = _beyond_the_table(node.op.function, values[node.inputs[0]], values[node])
            if not self._keeps_infinity:
                values[node] = _kept_finite(values[node], reference.values[node])
            if node in errors:
                values[node] = self._with_error(node, values[node], errors[node])
        return [
            x for name, node in reference.graph.outputs.items() for x in reference.metrics[name].effect(values[node])
        ]
