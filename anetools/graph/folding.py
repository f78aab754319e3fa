"""Constant folding."""

from dataclasses import replace

import numpy as np

from anetools.graph.composites.compressed import Compressed
from anetools.graph.node import REAL_TYPES, Node, constant, current_origin
from anetools.graph.ops.boundary import Random
from anetools.graph.ops.movement import Movement, Reshape, Slice, Transpose
from anetools.graph.reference import value_of
from anetools.graph.workload import spend_on_constant


def fold_constants(result: Node, dtype: str | None = None) -> Node:
    """The same result, with a constant for each op on constants among the nodes of the same Origin object.

    With the real `dtype` that the layer states, its real nodes take that type.
    """
    new: dict[Node, Node] = {}
    waiting, layer = [result], current_origin()
    while waiting:
        node = waiting[-1]
        missing = [each for each in node.inputs if each not in new and each.source is result.source]
        if missing:
            waiting += missing
        elif waiting.pop() not in new:
            inputs = tuple(new.get(each, each) for each in node.inputs)
            is_retyped = dtype in REAL_TYPES and node.is_real and node.source is layer and node.constant is None
            typed = dtype if dtype and is_retyped else node.dtype
            is_same = (inputs, typed) == (node.inputs, node.dtype)
            new[node] = _computed(node if is_same else replace(node, inputs=inputs, dtype=typed))
    return new[result]


def _computed(node: Node) -> Node:
    """A constant for a node whose inputs are all constants, and else the node."""
    arrays = [each.constant for each in node.inputs if each.constant is not None]
    if not arrays or len(arrays) < len(node.inputs) or node.op.has_effect or isinstance(node.op, Random):
        return node
    is_view = isinstance(node.op, Transpose | Slice) or (isinstance(node.op, Reshape) and arrays[0].flags.c_contiguous)
    if not is_view:
        spend_on_constant(node, arrays[0].itemsize if isinstance(node.op, Movement) else 8)
    stored = node.inputs[0].op
    if isinstance(node.op, Transpose) and isinstance(stored, Compressed):  # as exporters put before a product
        return stored.transposed(node.op.axes)()
    if isinstance(node.op, Movement):  # which keeps the type, and often the memory
        return constant(np.asarray(node.op.evaluate(*arrays)).reshape(node.shape))
    return constant(value_of(node, arrays, np.float64))
