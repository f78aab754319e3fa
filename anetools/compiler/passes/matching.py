"""What the passes share: tests on a node, and the fused ops that only they make."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, replace
from enum import Enum, auto

import numpy as np

from anetools.base.arrays import Array
from anetools.compiler.selection.gains import Gains
from anetools.graph.activations import NAMED, Activation, activated
from anetools.graph.graph import Rule
from anetools.graph.node import Elementwise, Node, Op, Shape, constant, with_origin
from anetools.graph.ops.arithmetic import Activate, Add, BinaryOp, Mul, Sub
from anetools.graph.ops.movement import Reshape
from anetools.graph.values import broadcast

Uses = Mapping[Node, int]
_OVERFLOWS = 65520.0  # the least number that rounds to infinity


def can_absorb(node: Node, uses: Uses) -> bool:
    """Whether a node can be fused into its only consumer, so that its value is never stored."""
    return uses[node] <= 1 and node.dtype == "float16" and not node.source.settings


def is_bare(node: Node, *kinds: type[BinaryOp]) -> bool:
    """Whether it is one of these ops on real numbers, with nothing fused into it."""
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
    with with_origin(main.source):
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


FINISHES = ("reciprocal", "rsqrt", "sqrt")


class Element(Enum):
    """What a reduction makes of its operands first."""

    PLAIN = auto()
    ABSOLUTE = auto()
    SQUARE = auto()
    PRODUCT = auto()  # of two operands


class FusedReduce(Op, keyword="reduce"):
    """finish(reduce(element(a * first_factor, b)) * factor + epsilon)."""

    function: str
    axes: tuple[int, ...]
    _: KW_ONLY
    element: Element = Element.PLAIN
    first_factor: float = 1.0
    factor: float = 1.0
    epsilon: float = 0.0
    finish: str | None = None
    splits_row: bool = True  # whether a chip that splits a row into 4 does so here

    def result_shape(self, *inputs: Node) -> Shape:
        return tuple(1 if axis in self.axes else extent for axis, extent in enumerate(_shape(inputs)))

    def evaluate(self, *arrays: Array) -> Array:
        values = arrays[0] * self.first_factor
        if self.element == Element.ABSOLUTE:
            values = np.abs(values)
        elif self.element != Element.PLAIN:
            values = values * arrays[-1]
        total = getattr(np, self.function)(values, self.axes, keepdims=True) * self.factor + self.epsilon
        return activated(NAMED[self.finish] if self.finish else None, total)


def _shape(inputs: tuple[Node, ...]) -> Shape:
    return broadcast(*(each.shape for each in inputs))


class Affine(Elementwise, keyword="affine"):
    """x * gain + offset, which the chip computes as (x + offset / gain) * gain, and then perhaps a LUT."""

    gain: Array
    offset: Array
    gains: Gains
    activation: Activation | None = None
    feeds_linear: bool = False  # its one reader is a linear layer

    def evaluate(self, *arrays: Array) -> Array:
        return activated(self.activation, arrays[0] * self.gain + self.offset)
