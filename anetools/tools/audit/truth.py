"""The float64 reference with every node's value kept, and its range."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf, prod

import numpy as np
from numpy.typing import ArrayLike

from anetools.base.arrays import Array
from anetools.graph.graph import Graph
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Activate, BinaryOp
from anetools.graph.ops.boundary import Foreign
from anetools.graph.ops.convolution import ConvTranspose
from anetools.graph.ops.filters import Filtering
from anetools.graph.ops.logic import Select
from anetools.graph.ops.movement import Movement
from anetools.graph.ops.norms import LogSoftmax
from anetools.graph.ops.pooling import Pool
from anetools.graph.ops.products import MatMul
from anetools.graph.ops.reductions import Softmax
from anetools.graph.reference import bound_inputs, value_of, walk
from anetools.tools.audit.measures import Span, span_of

MASK_BELOW = -5000.0
"""Ahead of an exponential, a number below this is a mask. Models write -10000, -65504, -1e9 or minus infinity."""

_SAFE_IN_FLOAT32 = 1e15  # its square, and a sum of many, is still finite


def function_name(node: Node) -> str:
    function = node.op.function if isinstance(node.op, Activate) else None
    return function._name if function else ""


def terms_of(node: Node) -> int:
    """How many go into each of its sums; 0 if it makes none that may lie in the accumulator."""
    op = node.op
    if isinstance(op, ConvTranspose):
        return op.weights.size // node.shape[-3]
    if isinstance(op, Filtering):
        return int(op.weights[0].size)
    if isinstance(op, Pool) and op.function in ("average", "sum"):
        return prod(op.size)
    return node.inputs[0].shape[-1] if isinstance(op, MatMul) else 0


def accumulates(node: Node) -> bool:
    """Whether it is sure to sum there, in real numbers. A pool does so only for some windows."""
    return isinstance(node.op, Filtering | MatMul) and node.inputs[0].is_real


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
        if is_read and (not node.inputs or isinstance(node.op, BinaryOp | Select | Movement | Foreign)):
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
            self.spans[node] = span_of(value, MASK_BELOW if node in self.scores else -inf)
            if self.spans[node].peak > _SAFE_IN_FLOAT32:
                self.real = np.float64
            value = value.astype(self.real)
        self.values[node] = value
        if accumulates(node):
            bare = bare_sum(node)
            sums = precise[node] if bare is node else value_of(bare, [precise[each] for each in node.inputs])
            self.sums[node] = self.spans[node] if bare is node and node in self.spans else span_of(sums)
