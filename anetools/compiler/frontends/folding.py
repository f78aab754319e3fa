"""Whatever follows from constants alone is computed before any task is made."""

from collections.abc import Mapping

import numpy as np

from anetools._limits import enforce
from anetools.compiler.graph import Graph, rewrite
from anetools.compiler.node import Node, constant
from anetools.compiler.ops.movement import Movement
from anetools.compiler.reference import value_of


def folded(node: Node) -> Node:
    """A constant for a node whose inputs are all constants, and else the node."""
    arrays = [each.constant for each in node.inputs if each.constant is not None]
    if not arrays or len(arrays) < len(node.inputs) or node.op.has_effect:
        return node
    enforce("array_size", node.size * 4, "bytes of a constant")
    if isinstance(node.op, Movement):  # which keeps the type, and often the memory
        return constant(node.op.evaluate(*arrays).reshape(node.shape))
    return constant(value_of(node, arrays, np.float64))


def fold(graph: Graph) -> Graph:
    def rule(node: Node, uses: Mapping[Node, int]) -> Node:
        return folded(node)

    return Graph(rewrite(graph, rule).nodes)
