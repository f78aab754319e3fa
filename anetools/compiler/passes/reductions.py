"""What is fused into a reduction, and where Apple's compiler chooses an op's tasks by its consumers.

This decides range as well as bits: a square inside a reduction is never stored.
"""

from dataclasses import replace

from anetools.compiler.passes.matching import (
    FINISHES,
    Affine,
    Element,
    FusedReduce,
    Uses,
    can_absorb,
    number,
    remade,
    scaled,
    with_number,
)
from anetools.graph.activations import NAMED
from anetools.graph.graph import Graph, rewrite
from anetools.graph.node import Node, Op
from anetools.graph.ops.arithmetic import Abs, Activate, Add, Mul
from anetools.graph.ops.movement import Reshape
from anetools.graph.ops.products import Linear
from anetools.graph.ops.reductions import LayerNorm, Reduce
from anetools.graph.values import to_fp16


def elements(node: Node, uses: Uses) -> Node | None:
    """A product, a square or an absolute value ahead of it."""
    if not isinstance(node.op, Reduce) or not can_absorb(x := node.inputs[0], uses):
        return None
    fused, op = FusedReduce(node.op.function, node.op.axes), x.op
    if isinstance(op, Abs):
        return replace(fused, element=Element.ABSOLUTE)(*x.inputs)
    if not isinstance(op, Mul) or op.activation or op.input_relu or op.factor != 1:
        return None
    if found := scaled(x):
        return replace(fused, first_factor=found[1])(found[0])
    a, b = x.inputs
    if a is b and op.first_factor == 1:
        return replace(fused, element=Element.SQUARE)(a)
    # Where several axes make up a task's rows, an operand cannot be broadcast along just some of them.
    if number(a) is None and number(b) is None and (a.shape == b.shape or len(fused.axes) <= 2):
        return replace(fused, element=Element.PRODUCT, first_factor=op.first_factor)(a, b)
    return None


def _unfinished(x: Node, uses: Uses) -> FusedReduce | None:
    op = FusedReduce(x.op.function, x.op.axes) if isinstance(x.op, Reduce) else x.op
    return op if isinstance(op, FusedReduce) and not op.finish and can_absorb(x, uses) else None


def factor(node: Node, uses: Uses) -> Node | None:
    """A mean has its factor already."""
    found = scaled(node)
    op = found and _unfinished(found[0], uses)
    if found and op and op.function != "mean" and (op.factor, op.epsilon) == (1, 0):
        return remade(found[0], replace(op, factor=found[1]))
    return None


def epsilon(node: Node, uses: Uses) -> Node | None:
    found = with_number(node, Add)
    op = found and _unfinished(found[0], uses)
    return remade(found[0], replace(op, epsilon=found[1])) if found and op and not op.epsilon else None


def finish(node: Node, uses: Uses) -> Node | None:
    """A root or a reciprocal is then the PE's own, not the LUT."""
    if not isinstance(node.op, Activate) or node.dtype != "float16":
        return None
    name = next((name for name in FINISHES if node.op.function == NAMED[name]), None)
    op = _unfinished(node.inputs[0], uses)
    if not name or not op or (op.epsilon and to_fp16(node.op.epsilon)):
        return None
    return remade(node.inputs[0], replace(op, epsilon=op.epsilon or node.op.epsilon, finish=name))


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
        return replace(FusedReduce(op.function, op.axes) if isinstance(op, Reduce) else op, splits_row=False)
    return None


def _feeds_one_linear(node: Node, graph: Graph) -> bool:
    readers = graph.users[node]
    while len(readers) == 1 and isinstance(readers[0].op, Reshape):
        readers = graph.users[readers[0]]
    return len(readers) == 1 and isinstance(readers[0].op, Linear)


def _sums_products(node: Node) -> bool:
    return isinstance(node.op, FusedReduce) and node.op.element == Element.PRODUCT
