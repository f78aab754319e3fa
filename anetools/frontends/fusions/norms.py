"""Divisions by constants, means, and the spelled-out forms of layer norm and instance norm."""

from collections.abc import Mapping
from dataclasses import replace
from math import isclose, prod
from typing import NamedTuple

import numpy as np

from anetools.frontends.fusions.patterns import argument, either_way, in_place_of, number, with_constant
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Add, Div, Mul, Pow, Square, Sub
from anetools.graph.ops.movement import Reshape, reshaped
from anetools.graph.ops.reductions import LayerNorm, Reduce
from anetools.graph.values import overflows_fp16


def product_for_division(node: Node, uses: Mapping[Node, int]) -> Node | None:
    if not isinstance(node.op, Div) or (divisor := node.inputs[1].constant) is None:
        return None
    with np.errstate(all="ignore"):
        inverse = np.asarray(1 / divisor.astype(np.float64))
    if not np.isfinite(inverse).all() or overflows_fp16(inverse) or (divisor.size > 1 and overflows_fp16(divisor)):
        return None
    return Mul()(node.inputs[0], inverse)


def mean(node: Node, uses: Mapping[Node, int]) -> Node | None:
    """A sum, over the count of its terms."""
    if not (operands := with_constant(node, Mul)):
        return None
    outer, factor = operands
    total = outer.inputs[0] if isinstance(outer.op, Reshape) else outer  # which drops the summed axes
    if not isinstance(total.op, Reduce) or total.op.function != "sum" or uses[outer] > 1 or uses[total] > 1:
        return None
    (x,), axes = total.inputs, total.op.axes
    if factor.size != 1 or not isclose(factor.item() * prod(x.shape[axis] for axis in axes), 1, rel_tol=1e-6):
        return None
    return reshaped(in_place_of(Reduce("mean", axes)(x), total, node), node.shape)


class _Statistics(NamedTuple):
    """Of a deviation: sqrt(variance(x) + epsilon) over some axes."""

    x: Node
    axes: tuple[int, ...]
    epsilon: float

    def is_mean(self, node: Node) -> bool:
        return _mean_of(node) == (self.x, self.axes)

    def is_centred(self, node: Node) -> bool:
        return isinstance(node.op, Sub) and node.inputs[0] is self.x and self.is_mean(node.inputs[1])


def _mean_of(node: Node) -> tuple[Node, tuple[int, ...]] | None:
    return (node.inputs[0], node.op.axes) if isinstance(node.op, Reduce) and node.op.function == "mean" else None


def _base(node: Node, exponent: float) -> Node | None:
    return node.inputs[0] if isinstance(node.op, Pow) and number(node.inputs[1]) == exponent else None


def _squared(node: Node) -> Node | None:
    if isinstance(node.op, Square) or (isinstance(node.op, Mul) and node.inputs[0] is node.inputs[1]):
        return node.inputs[0]
    return _base(node, 2)


def _of_variance(node: Node, epsilon: float) -> _Statistics | None:
    """mean((x - mean(x))^2), or mean(x^2) - mean(x)^2."""
    is_difference = isinstance(node.op, Sub)
    averaged = _mean_of(node.inputs[0] if is_difference else node)
    root = _squared(averaged[0]) if averaged else None
    if averaged is None or root is None or not _are_normalised(averaged[1], root.rank):
        return None
    if is_difference:
        found, centre = _Statistics(root, averaged[1], epsilon), _squared(node.inputs[1])
        return found if centre and found.is_mean(centre) else None
    found = _Statistics(root.inputs[0] if root.inputs else root, averaged[1], epsilon)
    return found if found.is_centred(root) else None


def _are_normalised(axes: tuple[int, ...], rank: int) -> bool:
    """The last axes; or of an image the channels, or the rows and columns where the channels come last."""
    return axes == tuple(range(rank - len(axes), rank)) or (rank == 4 and axes in ((1,), (1, 2)))


def _under_root(node: Node | None) -> _Statistics | None:
    for variance, other in either_way(node, Add) if node else ():
        epsilon = number(other)
        if epsilon is not None and epsilon >= 0 and other.rank <= variance.rank:
            return _of_variance(variance, epsilon)
    return None


def _deviation(node: Node | None) -> _Statistics | None:
    return _under_root(argument(node, "sqrt") or _base(node, 0.5)) if node else None


def _inverse_deviation(node: Node) -> _Statistics | None:
    """ONNX has no rsqrt."""
    if isinstance(node.op, Div) and number(node.inputs[0]) == 1 and node.inputs[1].shape == node.shape:
        return _deviation(node.inputs[1])
    return _deviation(argument(node, "reciprocal")) or _under_root(argument(node, "rsqrt") or _base(node, -0.5))


def _norm(found: _Statistics, last: Node) -> Node:
    return in_place_of(LayerNorm(axes=found.axes, epsilon=found.epsilon)(found.x), last, last)


def _centred_form(node: Node) -> Node | None:
    """(x - mean) / deviation."""
    if isinstance(node.op, Div) and (found := _deviation(node.inputs[1])) and found.is_centred(node.inputs[0]):
        return _norm(found, node)
    for centred, factor in either_way(node, Mul):
        if (found := _inverse_deviation(factor)) and found.is_centred(centred):
            return _norm(found, node)
    return None


def _scaled_form(node: Node) -> Node | None:
    """x * k + (offset - mean * k), where k = gain / deviation, as TensorFlow writes it."""
    for product, shift in either_way(node, Add):
        if not isinstance(shift.op, Sub) or shift.inputs[0].constant is None:
            continue
        for x, k in either_way(product, Mul):
            inverse, gain = next(((a, b) for a, b in either_way(k, Mul) if b.constant is not None), (k, None))
            found = _inverse_deviation(inverse)
            if not found or found.x is not x or x.shape != node.shape:
                continue
            if any(b is k and found.is_mean(a) for a, b in either_way(shift.inputs[1], Mul)):
                y = _norm(found, node)
                if gain is not None:
                    y = _with_affine(Mul()(y, gain)) or Mul()(y, gain)
                return _with_affine(Add()(y, shift.inputs[0])) or Add()(y, shift.inputs[0])
    return None


def _with_affine(node: Node) -> Node | None:
    """A gain or an offset after a norm that was spelled out, which is one that has fused layers."""
    operands = with_constant(node, Mul) or with_constant(node, Add)
    if not operands or not isinstance(op := operands[0].op, LayerNorm) or not operands[0].source.fused_layers:
        return None
    norm, values = operands
    shape = tuple(extent if axis in op.axes else 1 for axis, extent in enumerate(norm.shape))
    if values.size != prod(shape) or np.broadcast_shapes(values.shape, shape) != shape:
        return None
    values = values.reshape(shape)
    if isinstance(node.op, Add) and op.bias is None:
        op = replace(op, bias=values)
    elif isinstance(node.op, Mul) and op.weights is None:
        op = replace(op, weights=values, bias=None if op.bias is None else op.bias * values.astype(np.float64))
    else:
        return None
    return in_place_of(op(*norm.inputs), norm, node)


def layer_norm(node: Node, uses: Mapping[Node, int]) -> Node | None:
    """An instance norm is one over rows and columns, whose gains stay a product of their own."""
    is_only_reader = all(uses[each] == 1 for each in node.inputs if each.constant is None)
    return _centred_form(node) or _scaled_form(node) or (_with_affine(node) if is_only_reader else None)
