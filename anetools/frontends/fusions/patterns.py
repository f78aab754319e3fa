"""Helpers that match patterns of nodes, and name the node that replaces them."""

from collections.abc import Iterator
from dataclasses import replace
from math import isclose

from anetools.base.arrays import Array
from anetools.graph.node import Node, Op
from anetools.graph.ops.arithmetic import Activate

_CLOSE = 1e-3  # models write 1.414 for the root of 2


def either_way(node: Node, op: type[Op]) -> Iterator[tuple[Node, Node]]:
    """The operands of a commutative op in both orders. Nothing for any other node."""
    if isinstance(node.op, op):
        a, b = node.inputs
        yield a, b
        yield b, a


def with_constant(node: Node, op: type[Op]) -> tuple[Node, Array] | None:
    """The operands of a commutative op whose constant does not change the shape."""
    for x, other in either_way(node, op):
        if other.constant is not None and x.shape == node.shape:
            return x, other.constant
    return None


def number(node: Node) -> float | None:
    return float(node.constant.item()) if node.constant is not None and node.size == 1 else None


def is_about(node: Node, expected: float) -> bool:
    found = number(node)
    return found is not None and isclose(found, expected, rel_tol=_CLOSE)


def beside(node: Node | None, op: type[Op], expected: float) -> Node | None:
    """The other operand of a commutative op on this number."""
    if node is None:
        return None
    return next((x for x, other in either_way(node, op) if is_about(other, expected) and x.shape == node.shape), None)


def argument(node: Node | None, function: str) -> Node | None:
    """What a named activation is applied to."""
    if node and isinstance(node.op, Activate) and node.op.function and node.op.function._name == function:
        return node.inputs[0]
    return None


def in_place_of(new: Node, main: Node, last: Node) -> Node:
    """The new node as the layer of `main`. It takes in the other layers from its operands to `last`."""
    replaced: dict[Node, None] = {}
    waiting = [last]
    while waiting:
        node = waiting.pop()
        if node not in new.inputs and node.constant is None and node not in replaced:
            replaced[node] = None
            waiting += node.inputs
    layers = (layer for node in reversed(replaced) for layer in (node.source.layer, *node.source.fused_layers))
    parts = tuple(layer for layer in dict.fromkeys(layers) if layer != main.source.layer)
    return replace(new, source=main.source._replace(fused_layers=parts))
