"""Fusion into a convolution, a linear layer or a matrix product: activation((sum + bias) * scale)."""

from dataclasses import replace

import numpy as np

from anetools.compiler.passes.matching import Uses, can_absorb, remade, scaled, with_constant
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Activate, Add
from anetools.graph.ops.filters import FilterOp
from anetools.graph.ops.products import Linear, MatMul

_MAX_SUM = 2**15  # a mask beyond this would make the accumulator infinite


def _open_filter(x: Node, uses: Uses) -> FilterOp | None:
    """The node's op, if a bias, a scale or an activation can still be fused into it."""
    return x.op if isinstance(x.op, FilterOp) and not x.op.activation and can_absorb(x, uses) else None


def _is_unscaled(op: FilterOp) -> bool:
    return op.scale is None and not op.right_shift


def _with(x: Node, op: FilterOp) -> Node:
    """The attributes are canonical already, and checking them again would read every weight."""
    return replace(x, op=op)


def bias(node: Node, uses: Uses) -> Node | None:
    """A constant for each output channel starts the accumulator, so the sum is rounded once."""
    found = with_constant(node, Add)
    if not found:
        return None
    x, offsets = found
    op = _open_filter(x, uses)
    if not op or op.bias is not None or op.bias_shift or not _is_unscaled(op) or offsets.constant is None:
        return None
    channels = -1 if isinstance(op, Linear) else -3
    if not 1 < offsets.size == (1, 1, *offsets.shape)[channels] or not np.all(np.abs(offsets.constant) < _MAX_SUM):
        return None
    return _with(x, replace(op, bias=offsets.constant.ravel()))


def factor(node: Node, uses: Uses) -> Node | None:
    found = scaled(node)
    if not found:
        return None
    x, scale = found
    if isinstance(x.op, MatMul) and x.op.factor == 1 and can_absorb(x, uses):
        return remade(x, MatMul(factor=scale))
    op = _open_filter(x, uses)
    return _with(x, replace(op, scale=np.array(scale))) if op and _is_unscaled(op) and not op.quantised else None


def activation(node: Node, uses: Uses) -> Node | None:
    """A LUT's own factor takes the place of the scale, and is never merged with one."""
    if not isinstance(node.op, Activate) or not node.op.function or node.op.epsilon or node.dtype != "float16":
        return None
    x, function = node.inputs[0], node.op.function
    op = _open_filter(x, uses)
    if not op or (function._before != 1 and (not _is_unscaled(op) or op.quantised)):
        return None
    return _with(x, replace(op, activation=function))
