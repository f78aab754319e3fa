"""Where Apple's compiler chooses an op's tasks by what else reads its operand or its result."""

from dataclasses import replace

from anetools.compiler.passes.fused import Affine, Element, FusedReduce
from anetools.compiler.passes.matching import Uses
from anetools.graph.graph import Graph, rewrite
from anetools.graph.node import Node, Op
from anetools.graph.ops.movement import Reshape
from anetools.graph.ops.products import Linear
from anetools.graph.ops.reductions import LayerNorm, Reduce


def by_readers(graph: Graph) -> Graph:
    originals = iter(graph.nodes)  # the rule meets them in order

    def rule(node: Node, uses: Uses) -> Node | None:
        op = _marked(next(originals), graph)
        return replace(node, op=op) if op else None

    return rewrite(graph, rule)


def _marked(node: Node, graph: Graph) -> Op | None:
    op = node.op
    if isinstance(op, LayerNorm | Affine) and not node.source.settings and _feeds_one_linear(node, graph):
        return replace(op, feeds_linear=True)
    # GPT-2's gradient has the one such sum that is known: it keeps the layout of the sum of products beside it.
    if isinstance(op, Reduce | FusedReduce) and any(map(_sums_products, graph.users[node.inputs[0]])):
        return replace(FusedReduce(op.function, op.axes) if isinstance(op, Reduce) else op, folds=False)
    return None


def _feeds_one_linear(node: Node, graph: Graph) -> bool:
    readers = graph.users[node]
    while len(readers) == 1 and isinstance(readers[0].op, Reshape):
        readers = graph.users[readers[0]]
    return len(readers) == 1 and isinstance(readers[0].op, Linear)


def _sums_products(node: Node) -> bool:
    return isinstance(node.op, FusedReduce) and node.op.element == Element.PRODUCT
