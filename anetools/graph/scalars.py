"""Small tensors of integers, such as the bounds of a slice, taken apart into scalars.

So the elements that are in fact constant are known, and layers at the same position share one node for it.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache

import numpy as np

from anetools.graph.integers import is_cast
from anetools.graph.node import Node, constant
from anetools.graph.ops.boundary import Foreign, Input
from anetools.graph.ops.movement import Movement, Slice, reshaped
from anetools.graph.reference import value_of

MAX_VECTOR = 64
MAX_DEPTH = 64
_POINTWISE = """add sub mul div floor_div mod neg max min maximum minimum cast where select equal not_equal less greater
    less_equal greater_equal lessorequal greaterorequal not and or xor logical_not logical_and logical_or logical_xor"""
"""Ops on integers, which the graph keeps in the terms of their format."""

Scalar = int | Node

_shared: ContextVar[dict[Hashable, Node]] = ContextVar("shared")


@contextmanager
def sharing_positions() -> Iterator[None]:
    """Around the translation of a model."""
    token = _shared.set({})
    try:
        yield
    finally:
        _shared.reset(token)


def once(key: Hashable, node: Node) -> Node:
    return _shared.get({}).setdefault(key, node)


def op_name(node: Node) -> str:
    return node.op.name.lower() if isinstance(node.op, Foreign) else node.op.keyword


def rearranges(node: Node) -> bool:
    """Whether each of its elements is one of its operands', by a rule that their values do not change."""
    return isinstance(node.op, Movement) and node.op.is_pointwise


def scalars(vector: Node) -> list[Scalar]:
    @cache
    def element(node: Node, index: int, depth: int) -> Scalar:
        if node.constant is not None:
            return int(node.constant.flat[index])
        op, operands = node.op, node.inputs
        is_small = all(not each.is_real and each.size <= MAX_VECTOR for each in (node, *operands))
        if operands and is_small and depth < MAX_DEPTH:
            if rearranges(node):
                elements = [(each, at) for each in operands for at in range(each.size)]
                numbers = np.split(np.arange(len(elements)), np.cumsum([each.size for each in operands])[:-1])
                moved = op.evaluate(*(part.reshape(each.shape) for part, each in zip(numbers, operands, strict=True)))
                return element(*elements[int(np.ravel(moved)[index])], depth + 1)
            if op.is_pointwise or (isinstance(op, Foreign) and op_name(node) in _POINTWISE.split()):
                at = {x: np.broadcast_to(np.arange(x.size).reshape(x.shape), node.shape).flat[index] for x in operands}
                return _applied(node, [element(x, int(at[x]), depth + 1) for x in operands])
        flat = reshaped(node, (node.size,))
        return once((node, index), reshaped(flat if node.size == 1 else Slice(0, index, index + 1)(flat), ()))

    return [element(vector, index, 0) for index in range(vector.size)]


def _applied(node: Node, values: Sequence[Scalar]) -> Scalar:
    """A pointwise node's op on one element of each operand."""
    pairs = zip(values, node.inputs, strict=True)
    operands = tuple(each if isinstance(each, Node) else constant(np.array(each, x.dtype)) for each, x in pairs)
    op = node.op
    if is_cast(node) and node.is_wide_integer and node.inputs[0].is_wide_integer:
        return values[0]
    if isinstance(op, Foreign):
        op = replace(op, shape=())
    scalar = replace(node, op=op, inputs=operands, shape=())
    if not any(isinstance(each, Node) for each in values):
        return int(value_of(scalar, [np.array(each, x.dtype) for each, x in zip(values, operands, strict=True)]))
    attributes = (op.name, op.attributes) if isinstance(op, Foreign) else (op.keyword, vars(op))
    return once((repr(attributes), node.dtype, *values), scalar)


def probed(values: Sequence[Scalar], probe: int) -> list[int]:
    """With a small number, different for each, in place of what the model's inputs decide."""
    unknowns: list[Node] = []

    @cache
    def number(value: Scalar) -> int:
        if not isinstance(value, Node):
            return value
        if value.constant is not None:
            return int(value.constant)
        if isinstance(value.op, Movement | Input) or not value.inputs or any(x.rank for x in value.inputs):
            unknowns.append(value)
            return probe * len(unknowns)
        return int(value_of(value, [np.array(number(x), x.dtype) for x in value.inputs]))

    return list(map(number, values))
