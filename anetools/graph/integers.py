"""Integers that a model keeps in float tensors. Past 2048, fp16 rounds them to their neighbours."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from anetools.base.arrays import Array
from anetools.graph.graph import Graph
from anetools.graph.node import Node
from anetools.graph.ops.boundary import Foreign
from anetools.graph.ops.logic import Comparison
from anetools.graph.ops.movement import Movement
from anetools.graph.ops.products import Linear
from anetools.graph.ops.reductions import Reduce
from anetools.graph.reference import value_of
from anetools.graph.values import to_fp16

MAX_EXACT_INTEGER = 2048


def is_cast(node: Node) -> bool:
    return isinstance(node.op, Foreign) and node.op.name.lower() == "cast"


def _keeps_integers(node: Node) -> bool:
    op, numbers = node.op, [each.constant for each in node.inputs if each.constant is not None]
    if isinstance(op, Linear) and op.bare_sum() is op:
        numbers += [each for each in (op.weights, op.bias) if each is not None]
    elif not (is_cast(node) or op.keeps_integers or isinstance(op, Movement)) or getattr(op, "activation", None):
        return False
    is_mean = isinstance(op, Reduce) and op.function == "mean"
    return not is_mean and all(np.array_equal(each, np.rint(each)) for each in numbers)


def integer_valued(graph: Graph) -> set[Node]:
    """The nodes that hold only integers, such as 1 - mask."""
    found: set[Node] = set()
    for node in graph.nodes:
        variables = [each for each in node.inputs if each.constant is None]
        if (
            not node.is_real
            or isinstance(node.op, Comparison)
            or (found.issuperset(variables) and _keeps_integers(node))
        ):
            found.add(node)
    return found


def from_integers(graph: Graph) -> set[Node]:
    """The float nodes that do integer arithmetic on integer tensors, such as positions plus an offset."""
    integers, found = integer_valued(graph), set[Node]()
    for node in graph.nodes:
        descends = any(each in found or (each.is_wide_integer and each.constant is None) for each in node.inputs)
        if descends and node.is_real and node in integers and not isinstance(node.op, Comparison):
            found.add(node)
    return found


def rounded_integers(values: Array) -> Array:
    """The integers that fp16 would round. Empty unless all values are integers."""
    if values.dtype == np.float16 or -MAX_EXACT_INTEGER <= values.min() <= values.max() <= MAX_EXACT_INTEGER:
        return np.empty(0)
    rounded = to_fp16(values)
    return np.extract((rounded != values) & np.isfinite(rounded) & np.array_equal(values, np.round(values)), values)


def lost_integers(nodes: Iterable[Node], known: Mapping[Node, Array]) -> Iterator[tuple[Node, Array]]:
    """Computes the nodes exactly, as far as their operands are known, and gives each with its `rounded_integers`."""
    values = dict(known)
    for node in nodes:
        if all(each in values or each.constant is not None for each in node.inputs):
            values[node] = value_of(node, [values.get(each, each.constant) for each in node.inputs])  # type: ignore[misc]
            if (lost := rounded_integers(values[node])).size:
                yield node, lost


def describe(lost: Array) -> str:
    return f"{lost.size} whole numbers that float16 cannot hold: {lost[0]:g} becomes {to_fp16(lost[0]):g}"
