"""Bit-exact simplifications that save copies."""

from dataclasses import replace

from anetools.base.arrays import Array
from anetools.compiler.passes.matching import Uses, can_absorb, remade
from anetools.compiler.selection.windowed import MAX_STRIDE
from anetools.graph.node import Node, constant
from anetools.graph.ops.arithmetic import Activate
from anetools.graph.ops.convolution import Conv
from anetools.graph.ops.movement import Broadcast, Reshape, Slice, Transpose, reshaped
from anetools.graph.ops.products import Linear, MatMul
from anetools.graph.values import image_shape


def moved_constant(node: Node, uses: Uses) -> Node | None:
    if isinstance(node.op, Reshape | Slice | Transpose) and (values := node.inputs[0].constant) is not None:
        return constant(node.op.evaluate(values))
    return None


def two_reshapes(node: Node, uses: Uses) -> Node | None:
    """The shape between them might have needed a copy."""
    if isinstance(node.op, Reshape) and isinstance((x := node.inputs[0]).op, Reshape) and not x.source.settings:
        return Reshape(node.shape)(x.inputs[0])
    return None


def activation_before_broadcast(node: Node, uses: Uses) -> Node | None:
    """It has fewer elements there, and its result is the copy in L2 that a broadcast needs."""
    if not isinstance(node.op, Activate) or node.dtype != "float16":
        return None
    (x,) = node.inputs
    return remade(x, x.op, node.op(*x.inputs)) if isinstance(x.op, Broadcast) and can_absorb(x, uses) else None


def constant_weights(node: Node, uses: Uses) -> Node | None:
    """A product with one constant matrix is a linear layer, whose weights are packed for the cores."""
    if not isinstance(node.op, MatMul):
        return None
    a, b = node.inputs
    if (weights := _matrix(b)) is not None and a.constant is None:
        return reshaped(Linear(weights.T)(a), node.shape)
    if (weights := _matrix(a)) is not None and b.constant is None and b.rank >= 2:
        swap = Transpose((*range(b.rank - 2), b.rank - 1, b.rank - 2))
        return reshaped(swap(Linear(weights)(swap(b))), node.shape)
    return None


def patches(node: Node, uses: Uses) -> Node | None:
    """Windows that tile the input become channels, where a task could only take their stride by skipping results."""
    op = node.op
    if not isinstance(op, Conv) or max(op.stride) <= MAX_STRIDE or op.stride != op.weights.shape[2:]:
        return None
    (x,), (high, wide) = node.inputs, op.stride
    batch, channels, rows, columns = image_shape(x.shape)
    if any(op.padding) or max(op.dilation) > 1 or rows % high or columns % wide:
        return None
    cut = Reshape((batch, channels, rows // high, high, columns // wide, wide))(x)
    stacked = Reshape((batch, -1, rows // high, columns // wide))(Transpose((0, 1, 3, 5, 2, 4))(cut))
    flat = (len(op.weights), -1, 1, 1)
    quantised = op.quantised and op.quantised._replace(codes=op.quantised.codes.reshape(flat))
    pointwise = replace(op, weights=op.weights.reshape(flat), stride=(1, 1), quantised=quantised)
    return reshaped(pointwise(stacked), node.shape)


def _matrix(node: Node) -> Array | None:
    if node.constant is None or not node.is_real or max(node.shape[:-2], default=1) > 1:
        return None
    return node.constant.reshape((1, 1, *node.shape)[-2:])
