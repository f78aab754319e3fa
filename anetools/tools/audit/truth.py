"""The float64 reference with every node's value kept, and runs of it with errors put in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf, prod

import numpy as np
from numpy.typing import ArrayLike

from anetools.arrays import Array
from anetools.compiler.activations import Activation
from anetools.compiler.graph import Graph
from anetools.compiler.graph_inputs import bound_inputs
from anetools.compiler.node import Node
from anetools.compiler.ops.activations import Activate
from anetools.compiler.ops.arithmetic import Arithmetic
from anetools.compiler.ops.boundary import Host
from anetools.compiler.ops.convolution import ConvTranspose
from anetools.compiler.ops.filters import Filtering
from anetools.compiler.ops.logic import Select
from anetools.compiler.ops.movement import Movement
from anetools.compiler.ops.norms import LogSoftmax
from anetools.compiler.ops.pooling import Pool
from anetools.compiler.ops.products import MatMul
from anetools.compiler.ops.reductions import Softmax
from anetools.compiler.reference import value_of, walk
from anetools.emulator import table_unit
from anetools.emulator.precision import EXACT
from anetools.fp16 import INFINITY
from anetools.tools.audit.attribution import Effect, with_error
from anetools.tools.audit.measures import Span, as_fp16, difference, finite_norm, span_of

MASK = -5000.0
"""Ahead of an exponential, a number below this is a mask. Models write -10000, -65504, -1e9 or minus infinity."""

_SAFE_IN_FLOAT32 = 1e15  # its square, and a sum of many, is still finite
_TERMS_PER_ELEMENT, _CALL = 64, 4000  # how many multiply-adds, and how many elements, cost as much as these


def function_name(node: Node) -> str:
    function = node.op.function if isinstance(node.op, Activate) else None
    return function._name if function else ""


def terms_of(node: Node) -> int:
    """How many go into each of its sums in the accumulator; 0 if it makes none."""
    op = node.op
    if isinstance(op, ConvTranspose):
        return op.weights.size // node.shape[-3]
    if isinstance(op, Filtering):
        return int(op.weights[0].size)
    if isinstance(op, Pool) and op.function in ("average", "sum"):
        return prod(op.size)
    return node.inputs[0].shape[-1] if isinstance(op, MatMul) else 0


def bare_sum(node: Node) -> Node:
    """The node cut short after its accumulator."""
    op = node.op
    if isinstance(op, Filtering) and (op.activation or op.scale is not None or op.right_shift or op.dtype):
        return replace(node, op=replace(op, activation=None, scale=None, right_shift=0), dtype="float16")
    if isinstance(op, MatMul) and op.factor != 1:
        return replace(node, op=MatMul())
    if isinstance(op, Pool) and op.function == "average":
        return replace(node, op=replace(op, function="sum"), dtype="float16")
    return node


def _ahead_of_exponential(graph: Graph) -> set[Node]:
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        users = graph.users[node]
        is_read = any(x in found or isinstance(x.op, Softmax | LogSoftmax) or function_name(x) == "exp" for x in users)
        if is_read and (not node.inputs or isinstance(node.op, Arithmetic | Select | Movement | Host)):
            found.add(node)
    return found


class Truth:
    """Values are kept as `real`, which is float32 wherever that holds them: it is faster, and ample for an error."""

    def __init__(self, graph: Graph, inputs: Mapping[str, ArrayLike]) -> None:
        self.graph, self.scores = graph, _ahead_of_exponential(graph)
        self.values: dict[Node, Array] = {}
        self.spans: dict[Node, Span] = {}
        self.sums: dict[Node, Span] = {}  # of each accumulator
        self.real: type[np.floating] = np.float32
        precise = bound_inputs(graph, inputs)
        for node in walk(graph.nodes, precise):
            if node in precise:  # an input that nothing reads need not be given
                self._keep(node, precise)
        self.outputs = {name: precise[node] for name, node in graph.outputs.items()}

    @np.errstate(over="ignore")
    def _keep(self, node: Node, precise: Mapping[Node, Array]) -> None:
        value = precise[node]
        if node.constant is None and value.dtype.kind == "f":
            self.spans[node] = span_of(value, MASK if node in self.scores else -inf)
            if self.spans[node].peak > _SAFE_IN_FLOAT32:
                self.real = np.float64
            value = value.astype(self.real)
        self.values[node] = value
        if terms_of(node) and node.inputs[0].dtype == "float16":
            bare = bare_sum(node)
            sums = precise[node] if bare is node else value_of(bare, [precise[each] for each in node.inputs])
            self.sums[node] = self.spans[node] if bare is node and node in self.spans else span_of(sums)


def _beyond_the_table(function: Activation | None, x: Array, y: Array) -> Array:
    """A table has values of its own for infinity: its logarithm is 0."""
    if function is None or function._table is None:
        return y
    low, high = EXACT.widen(as_fp16(table_unit.evaluate(function._table, np.array([-INFINITY, INFINITY]), EXACT)))
    return np.where(x == INFINITY, high * function._after, np.where(x == -INFINITY, low, y)).astype(y.dtype)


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
            if node in errors:
                values[node] = with_error(values[node], errors[node], self._keeps_infinity)
        return [difference(values[node], truth.values[node]) / size for node, size in self._sizes.items()]
