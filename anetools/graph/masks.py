"""Attention masks: numbers that only have to be negative enough for an exponential to make 0 of them."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.graph.graph import Graph, rewrite
from anetools.graph.integers import integer_valued
from anetools.graph.node import Node, Op, constant, with_origin
from anetools.graph.ops.arithmetic import Add, Mul, Sub, function_name
from anetools.graph.ops.boundary import Foreign
from anetools.graph.ops.logic import Select
from anetools.graph.ops.norms import LogSoftmax
from anetools.graph.ops.reductions import Reduce, Softmax
from anetools.graph.values import FP16_MAX, overflows_fp16


class ClampMask(Op, keyword="clamp_mask"):
    """Brings a mask that the CPU computed into fp16's range.

    A mask has one level. Several different numbers beyond fp16 are data, and are left to overflow.
    """

    sign: int  # 1 where the mask is added, and -1 where it is subtracted

    def evaluate(self, *arrays: Array) -> Array:
        clamped = _clamped(arrays[0], self.sign)
        return clamped if len(np.unique(arrays[0][clamped != arrays[0]])) == 1 else arrays[0]


class _Use(NamedTuple):
    """How a value reaches an exponential."""

    sign: int
    is_term: bool  # whether it is added to scores or selected among them on the way


def _is_exponential(node: Node) -> bool:
    return isinstance(node.op, Softmax | LogSoftmax) or function_name(node) == "exp"


def _uses(graph: Graph, node: Node, known: Mapping[Node, _Use]) -> Iterator[_Use | None]:
    """One for each reading of the node, or None where its exact value matters."""
    for user in graph.users[node]:
        if _is_exponential(user):
            yield _Use(1, False)
        elif not (isinstance(user.op, Reduce) and user.op.function == "max"):  # which a softmax subtracts
            sign = user.op.mask_signs(*user.inputs)[user.inputs.index(node)] if user in known else 0
            is_term = isinstance(user.op, Add | Sub | Select)
            yield _Use(sign * known[user].sign, is_term or known[user].is_term) if sign else None


def _scores(graph: Graph, exclusively: bool) -> dict[Node, _Use]:
    known: dict[Node, _Use] = {}
    for node in reversed(graph.nodes):
        uses = set(_uses(graph, node, known))
        is_mixed = len({use and use.sign for use in uses}) > 1
        if any(uses) and not (exclusively and is_mixed):
            known[node] = min(filter(None, uses))
    return known


def ahead_of_softmax(graph: Graph) -> set[Node]:
    """The nodes that may hold a mask: those from which one would reach a softmax or another exponential."""
    return set(_scores(graph, exclusively=False))


def _clamped(values: Array, sign: int) -> Array:
    return np.where(np.isfinite(values) & (values * sign < -FP16_MAX), -FP16_MAX * sign, values)


def within_fp16(graph: Graph, on_cpu: Container[Node] = ()) -> Graph:
    """The graph with its masks clamped for the chip. Its `successors` lead from the given one, the reference."""
    scores, flags = _scores(graph, exclusively=True), integer_valued(graph)
    originals = iter(graph.nodes)
    wide: set[Node] = set()  # results that a constant beyond fp16 may have put beyond it too
    clamps: dict[tuple[Node, int], Node] = {}

    def as_mask(x: Node, sign: int) -> Node:
        if x.constant is not None and sign and overflows_fp16(x.constant):
            clamped = _clamped(x.constant, sign)
            is_data = (clamped != x.constant).all() and np.ptp(x.constant)  # a mask of several levels lets some pass
            return x if is_data else constant(clamped)
        if x not in wide or not sign:
            return x
        with with_origin(x.source):
            return clamps.setdefault((x, sign), ClampMask(sign)(x))

    def rule(node: Node, uses: Mapping[Node, int]) -> Node:
        original = next(originals)
        if original in on_cpu:
            pass  # which has float32, or overflows as it would in the app
        elif use := scores.get(original):
            if isinstance(node.op, Mul) and use.is_term and original in flags:  # flags times the mask's level
                operands = tuple(x if x.constant is None else as_mask(as_mask(x, 1), -1) for x in node.inputs)
            else:
                signs = node.op.mask_signs(*node.inputs)
                operands = tuple(as_mask(x, use.sign * sign) for x, sign in zip(node.inputs, signs, strict=True))
            node = node if operands == node.inputs else replace(node, inputs=operands)
        elif _is_exponential(node):
            node = replace(node, inputs=(as_mask(node.inputs[0], 1),))
        is_pointwise = node.op.is_pointwise or isinstance(node.op, Foreign)
        if node.is_real and is_pointwise and any(x in wide or overflows_fp16(x.constant) for x in node.inputs):
            wide.add(node)
        return node

    return rewrite(graph, rule)
