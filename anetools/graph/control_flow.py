"""Branches and loops. Each is one node on the CPU, which holds the graphs of its blocks and gives a tuple."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from anetools.base.arrays import Array
from anetools.base.limits import budget, spend
from anetools.graph.graph import Graph
from anetools.graph.node import Node, Shape
from anetools.graph.ops.boundary import Foreign, Output
from anetools.graph.reference import walk
from anetools.graph.workload import enforce_limits, peak_bytes, work_of
from anetools.program.declared import Declared

OBJECT = "object"
"""The dtype of a value that is no tensor: a tuple or a list. Every element of its array is that one object."""

_MIN_NODE_WORK = 50_000_000  # the overhead of a node, so that an endless loop of scalars meets the limit in seconds


class Opaque(Foreign):
    """An op that gives an object. It is never folded, since a constant is a tensor."""

    has_effect = True


def boxed(value: object, shape: Shape = ()) -> Array:
    box = np.empty((), object)
    box[()] = value
    return np.broadcast_to(box, shape)


def item(results: Array, index: int) -> Array:
    """Of a tuple."""
    return np.asarray(results.flat[0][index])


class Subroutine:
    """A block's graph, from its parameters to its results."""

    def __init__(self, parameters: Sequence[Node], results: Sequence[Node]) -> None:
        self.parameters = parameters
        self.results = [Output(Declared(str(at), True))(each) for at, each in enumerate(results)]
        self.nodes = Graph.of([*parameters, *self.results]).nodes
        self.work = sum(map(work_of, self.nodes))
        self._charge = self.work + _MIN_NODE_WORK * sum(bool(each.inputs) for each in self.nodes)
        enforce_limits(self.nodes, peak_bytes(self.nodes, 8))

    def __call__(self, arrays: Sequence[Array], real: type[np.floating]) -> list[Array]:
        spend("work", self._charge, "work of the loop")
        pairs = zip(self.parameters, arrays, strict=True)
        values = {node: array.astype(real if node.is_real else node.dtype, copy=False) for node, array in pairs}
        for _ in walk(self.nodes, values, real):
            pass
        return [values[each] for each in self.results]

    def __getstate__(self) -> list[Any]:
        """What `diff` compares: the nodes in a flat list, without the names of their layers."""
        numbers = {node: at for at, node in enumerate(self.nodes)}
        return [(x.op, [numbers[each] for each in x.inputs], x.shape, x.dtype) for x in self.nodes]


def _precision(arrays: Sequence[Array]) -> type[np.floating]:
    return np.float64 if any(each.dtype == np.float64 for each in arrays) else np.float32


def branch(predicate: Array, *arrays: Array, blocks: Sequence[Subroutine], is_nested: bool) -> Array:
    """Only the block that the predicate chooses is run."""
    with nullcontext() if is_nested else budget():
        return boxed(tuple(blocks[not predicate.item()](arrays, _precision(arrays))))


def loop(*arrays: Array, blocks: Sequence[Subroutine], is_nested: bool) -> Array:
    """The operands are the loop's variables, then what its blocks read from outside. Nested loops share the limit."""
    (condition, body), real = blocks, _precision(arrays)
    variables, captured = list(arrays[: len(body.results)]), arrays[len(body.results) :]
    with nullcontext() if is_nested else budget():
        while condition([*variables, *captured], real)[0].item():
            variables = body([*variables, *captured], real)
    return boxed(tuple(variables))
