"""What the rules of the passes ask about a node."""

from collections.abc import Mapping
from dataclasses import replace

from anetools.graph.graph import Rule
from anetools.graph.node import Node, Op, constant, sourced
from anetools.graph.ops.arithmetic import Activate, Add, BinaryOp, Mul, Sub
from anetools.graph.ops.movement import Reshape

Uses = Mapping[Node, int]
_OVERFLOWS = 65520.0  # the least number that rounds to infinity


def can_absorb(node: Node, uses: Uses) -> bool:
    """Whether a node's value may go unstored, inside the task of its one reader."""
    return uses[node] <= 1 and node.dtype == "float16" and not node.source.settings


def is_bare(node: Node, *kinds: type[BinaryOp]) -> bool:
    """Whether it is one of these operations and no more, on real numbers."""
    op = node.op
    if not isinstance(op, kinds) or op.activation or op.input_relu:
        return False
    return (op.first_factor, op.factor, node.dtype) == (1, 1, "float16")


def number(node: Node) -> float | None:
    values = node.constant
    return float(values.item()) if values is not None and values.size == 1 else None


def with_constant(node: Node, kind: type[BinaryOp]) -> tuple[Node, Node] | None:
    """The tensor and the constant of a bare operation, where the result has the tensor's shape.

    To subtract a constant is to add its negative.
    """
    if not is_bare(node, kind) and not (kind is Add and is_bare(node, Sub)):
        return None
    x, other = node.inputs
    if isinstance(node.op, Sub):
        other = other if other.constant is None else constant(-1.0 * other.constant)
    elif x.constant is not None:
        x, other = other, x
    return (x, other) if x.constant is None and other.constant is not None and x.shape == node.shape else None


def with_number(node: Node, kind: type[BinaryOp]) -> tuple[Node, float] | None:
    if (found := with_constant(node, kind)) and (value := number(found[1])) is not None:
        return found[0], value
    return None


def scaled(node: Node) -> tuple[Node, float] | None:
    """x and c, where the node is x times a number c that a register for a factor can hold."""
    found = with_number(node, Mul)
    return found if found and abs(found[1]) < _OVERFLOWS else None


def remade(main: Node, op: Op, *inputs: Node) -> Node:
    """A fused node, which takes the layer of its main op."""
    with sourced(main.source):
        return op(*(inputs or main.inputs))


def through_reshape(rule: Rule) -> Rule:
    """The rule, also for an activation or an operation with a number that stands behind a reshape."""

    def applied(node: Node, uses: Uses) -> Node | None:
        tensors = [each for each in node.inputs if number(each) is None]
        if len(tensors) != 1 or not isinstance(node.op, Activate | BinaryOp):
            return None
        (x,) = tensors
        if not isinstance(x.op, Reshape) or not can_absorb(x, uses) or x.shape != node.shape:
            return rule(node, uses)
        inputs = tuple(x.inputs[0] if each is x else constant(number(each) or 0.0) for each in node.inputs)
        fused = rule(replace(node, inputs=inputs, shape=x.inputs[0].shape), uses)
        return fused and remade(x, x.op, fused)

    return applied
