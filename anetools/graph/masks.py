"""Constants beyond fp16. A mask's number only has to be large, so it is clamped; any other is worth a warning."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import warn
from anetools.graph.graph import Graph, rewrite
from anetools.graph.node import Node, constant
from anetools.graph.ops.arithmetic import BinaryOp
from anetools.graph.ops.boundary import Foreign, Output
from anetools.graph.ops.filters import Filtering
from anetools.graph.ops.logic import Select
from anetools.graph.ops.movement import Movement
from anetools.graph.ops.norms import LogSoftmax
from anetools.graph.ops.reductions import Norm, Softmax

_LARGEST = 65504.0
_OVERFLOWS = 65520.0  # the least number that rounds to infinity
_STANDS_FOR_INFINITY = 1e30  # wherever it is, as float32's -3.4e38
_HIDES_A_SCORE = 1e9  # ahead of a softmax, where so does any negative number beyond fp16


def within_fp16(graph: Graph) -> Graph:
    """The graph for the chip. Its `successors` lead from the given one, which the reference keeps."""
    scores = _ahead_of_softmax(graph)
    in_order = iter(graph.nodes)

    def rule(node: Node, uses: Mapping[Node, int]) -> Node | None:
        is_score = next(in_order) in scores
        if isinstance(node.op, Output) or (isinstance(node.op, Foreign) and not is_score):
            return None
        operands = tuple(_clamped(each, is_score) for each in node.inputs)
        if not isinstance(node.op, Foreign):
            _note_overflows(node, operands)
        return None if operands == node.inputs else replace(node, inputs=operands)

    return rewrite(graph, rule)


def _ahead_of_softmax(graph: Graph) -> set[Node]:
    """The nodes that make a softmax's scores, element by element, back to the last product of matrices."""
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        is_read = any(user in found or isinstance(user.op, Softmax | LogSoftmax) for user in graph.users[node])
        if is_read and isinstance(node.op, BinaryOp | Select | Movement | Foreign):
            found.add(node)
    return found


def _may_overflow(array: Array | None) -> bool:
    """Quick, and without an array of the weights' size."""
    if array is None or array.dtype.kind != "f" or array.itemsize == 2 or not array.size:
        return False
    return not -_OVERFLOWS < array.min() <= array.max() < _OVERFLOWS


def _clamped(node: Node, is_score: bool) -> Node:
    values = node.constant
    if values is None or not _may_overflow(values):
        return node
    low, high = (-_LARGEST, _HIDES_A_SCORE) if is_score else (-_STANDS_FOR_INFINITY, _STANDS_FOR_INFINITY)
    is_mask = np.isfinite(values) & ((values <= low) | (values >= high))
    return constant(np.where(is_mask, values.clip(-_LARGEST, _LARGEST), values)) if is_mask.any() else node


def _note_overflows(node: Node, operands: tuple[Node, ...]) -> None:
    arrays = [each.constant for each in operands]
    if isinstance(node.op, Filtering | Norm):
        arrays += [node.op.weights, node.op.bias]
    for array in arrays:
        if array is not None and _may_overflow(array):
            lost = array[np.isfinite(array) & (np.abs(array) >= _OVERFLOWS)]
            if lost.size:
                one = f"{lost[0]:g} overflows float16 and becomes infinite"
                many = f"{lost.size} values, such as {lost[0]:g}, overflow float16 and become infinite"
                warn(f"{node.source.layer}: {one if lost.size == 1 else many}")
