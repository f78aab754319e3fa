"""Runs of the reference with the errors of some layers put in."""

from collections.abc import Sequence

import numpy as np

from anetools.base.arrays import Array
from anetools.graph.activations import Activation
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Activate
from anetools.graph.reference import walk
from anetools.numerics import table_unit
from anetools.numerics.fp16 import INFINITY
from anetools.numerics.precision import EXACT
from anetools.tools.audit.attribution import Effect, with_error
from anetools.tools.audit.measures import as_fp16, difference, finite_norm
from anetools.tools.audit.truth import Truth, terms_of

_TERMS_PER_ELEMENT = 64  # multiply-adds that cost as much as one element of a result
_CALL = 4000  # elements that cost as much as visiting a node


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

    def __init__(self, truth: Truth, errors: Sequence[tuple[Node, Array]], keeps_infinity: bool) -> None:
        self._truth, self._errors, self._keeps_infinity = truth, errors, keeps_infinity
        nodes = [node for node in truth.graph.nodes if node.inputs]
        self._work = {node: _CALL + node.size * (1 + terms_of(node) / _TERMS_PER_ELEMENT) for node in nodes}
        self._has_overflow = any(np.isinf(error).any() for _, error in errors)
        self._whole = sum(self._work.values())
        self._sizes = {node: finite_norm(truth.values[node]) for node in truth.graph.outputs.values()}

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
        truth, nodes = self._truth, self._downstream(layers)
        errors, values = dict(self._errors[at] for at in layers), dict(truth.values)
        for node in nodes:
            del values[node]
        for node in errors.keys() & values.keys():
            values[node] = with_error(values[node], errors[node], self._keeps_infinity)
        for node in walk(nodes, values, truth.real):
            if self._has_overflow and isinstance(node.op, Activate):
                values[node] = _beyond_the_table(node.op.function, values[node.inputs[0]], values[node])
            if not self._keeps_infinity:
                values[node] = _kept_finite(values[node], truth.values[node])
            if node in errors:
                values[node] = with_error(values[node], errors[node], self._keeps_infinity)
        return [difference(values[node], truth.values[node]) / size for node, size in self._sizes.items()]
