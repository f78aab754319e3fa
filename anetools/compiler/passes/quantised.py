"""Fuse quantise and dequantise ops into their neighbours, so that quantised layers exchange integer codes."""

from dataclasses import replace

import numpy as np

from anetools.compiler.passes.matching import Uses, can_absorb, is_bare, remade
from anetools.compiler.selection.codes import storing
from anetools.compiler.selection.pointwise import register_value
from anetools.graph.activations import NAMED, Activation
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Activate, Add, Mul
from anetools.graph.ops.convolution import Conv, ConvTranspose
from anetools.graph.ops.filters import FilterOp
from anetools.graph.ops.movement import Concat, Reshape, Slice, Transpose
from anetools.graph.ops.pooling import Pool, Upsample
from anetools.graph.quantisation import CODE_TYPES, Quantisation, Requantize, is_scale
from anetools.specs.compiler import MAX_POOL

# Of the weights' norm. Within this, a bias of 11 bits takes out a zero point to half a step of the input.
_MAX_OFFSET = 1024


def _dequantised(node: Node) -> Quantisation | None:
    """What its operand's codes stand for, if the node only converts them to values."""
    op = node.op
    return op.input_codes if isinstance(op, Requantize) and not (op.activation or op.result_codes) else None


def _keeps_codes(node: Node) -> bool:
    """Whether each element of the result is one of the operand's, whatever the scale."""
    op = node.op
    if isinstance(op, Pool):
        return op.function == "max" and max(op.size) <= MAX_POOL
    return isinstance(op, Reshape | Transpose | Slice | Upsample)


def two_conversions(node: Node, uses: Uses) -> Node | None:
    """Codes that are only shifted into the other type can be made in that type."""
    if not isinstance(node.op, Requantize) or not (outer := node.op.result_codes):
        return None
    (x,) = node.inputs
    if isinstance(x.op, Requantize) and (inner := x.op.result_codes) and uses[x] <= 1:
        return Requantize(result_codes=outer._replace(scale=inner.scale))(*x.inputs)
    return None


def operand(node: Node, uses: Uses) -> Node | None:
    """Each reader takes the codes for itself, so it does not matter how many there are."""
    op, found = node.op, [_dequantised(each) for each in node.inputs]
    if not isinstance(op, Activate):  # a sum of codes is too large, and too coarse, to go into another sum
        found = [each if each and each.dtype in CODE_TYPES else None for each in found]
    if is_bare(node, Add, Mul):
        return _with_zero_points(node, found) or _of_codes(node, found)
    if len(found) != 1 or not (codes := found[0]):
        return None
    stored = [each.inputs[0] for each in node.inputs]
    if isinstance(op, FilterOp) and _takes_zero_point(op, codes.zero_point):
        return replace(node, op=replace(op, input_codes=codes), inputs=tuple(stored))
    if _keeps_codes(node):
        return remade(node.inputs[0], node.inputs[0].op, replace(node, inputs=tuple(stored), dtype=codes.dtype))
    if isinstance(op, Activate) and op.function and op.function._after == 1 and not op.epsilon and node.is_real:
        return Requantize(input_codes=codes, activation=op.function)(*stored)
    return None


def _with_zero_points(node: Node, found: list[Quantisation | None]) -> Node | None:
    """A task that adds two tensors has no zero point. It adds the codes, and the next takes both zero points out."""
    if not isinstance(node.op, Add) or not all(each and each.zero_point for each in found):
        return None
    (fine, a), (coarse, b) = sorted(zip(filter(None, found), node.inputs, strict=True), key=lambda each: each[0].scale)
    ratio = register_value(fine.scale / coarse.scale)
    summed = Quantisation(coarse.scale, register_value(coarse.zero_point + fine.zero_point * ratio), "float16")
    return Requantize(input_codes=summed)(Add(first_factor=ratio)(*a.inputs, *b.inputs)) if is_scale(ratio) else None


def _of_codes(node: Node, found: list[Quantisation | None]) -> Node | None:
    """A sum or a product of two tensors has a factor for the first and one for the result, but no zero point."""
    kind, (a, b) = type(node.op), node.inputs
    assert kind is Add or kind is Mul
    first, second = (each.scale if each and not each.zero_point else None for each in found)
    if first is None:
        a, b, first, second = b, a, second, None
    if first is None or b.constant is not None:
        return None
    if second is not None and (kind is Mul or is_scale(first / second)):
        return kind(first_factor=first if kind is Mul else first / second, factor=second)(*a.inputs, *b.inputs)
    return kind(first_factor=first)(*a.inputs, b)


def _takes_zero_point(op: FilterOp, zero_point: float) -> bool:
    """The bias takes it out of a sum, provided that every tap reads a code."""
    if not zero_point:
        return True
    if isinstance(op, ConvTranspose) or (isinstance(op, Conv) and any(op.padding)) or op.bias_shift:
        return False
    rows = op.weights.reshape(len(op.weights), -1).astype(np.float32)
    return bool((np.abs(zero_point * rows.sum(1)) <= _MAX_OFFSET * np.linalg.norm(rows, axis=1)).all())


def result(node: Node, uses: Uses) -> Node | None:
    op = node.op
    if not isinstance(op, Requantize) or not op.result_codes or op.input_codes or op.activation:
        return None
    return _as_codes(node.inputs[0], op.result_codes, uses)


def _as_codes(x: Node, codes: Quantisation, uses: Uses) -> Node | None:
    """The node that makes x, storing these codes."""
    if source := _dequantised(x):
        if source == codes:
            return x.inputs[0]
        return Requantize(input_codes=source, result_codes=codes)(*x.inputs) if _suit(source, codes) else None
    if not can_absorb(x, uses):
        return None
    op = x.op
    if (
        isinstance(op, Requantize)
        and op.input_codes == codes
        and (clamped := _with_clamp(x, op.activation, codes, uses))
    ):
        return clamped
    if isinstance(op, Reshape | Transpose):
        inner = _as_codes(x.inputs[0], codes, uses)
        return inner and replace(x, inputs=(inner,), dtype=codes.dtype)
    if isinstance(op, Concat) and all(map(_dequantised, x.inputs)):
        parts = [_as_codes(each, codes, uses) for each in x.inputs]
        return replace(x, inputs=tuple(filter(None, parts)), dtype=codes.dtype) if all(parts) else None
    if isinstance(op, Activate) and not op.epsilon:
        op = Requantize(activation=op.function)
    if isinstance(op, Requantize) and _suit(op.input_codes, codes) and storing(op.activation, codes):
        op = replace(op, result_codes=codes)
    elif isinstance(op, FilterOp) and _is_plain(op) and storing(op.activation, codes):
        op = replace(op, result_codes=codes, dtype=codes.dtype)
    elif isinstance(op, Add | Mul) and _has_room(x, op, codes):
        op = replace(op, factor=op.factor / codes.scale, dtype=codes.dtype)
    else:
        return None
    return replace(x, op=op, dtype=codes.dtype)


def _with_clamp(node: Node, activation: Activation | None, codes: Quantisation, uses: Uses) -> Node | None:
    """A ReLU between equal codes may as well come before their rounding, in the task that stores them."""
    (x,) = node.inputs
    op = x.op
    if not activation or activation._name not in ("relu", "clamp") or uses[x] > 1:
        return None
    if isinstance(op, FilterOp) and op.result_codes == codes and storing(activation, codes):
        return None if op.activation else replace(x, op=replace(op, activation=activation))
    if isinstance(op, Add | Mul) and activation == NAMED["relu"] and not codes.zero_point:
        return None if op.activation else replace(x, op=replace(op, activation=activation))
    return None


def _suit(source: Quantisation | None, codes: Quantisation) -> bool:
    return source is None or 1 / 64 <= source.scale / codes.scale <= 64


def _is_plain(op: FilterOp) -> bool:
    return op.scale is None and not (op.right_shift or op.bias_shift)


def _has_room(x: Node, op: Add | Mul, codes: Quantisation) -> bool:
    """The PE's task on two tensors has a factor left for the scale, but nothing for a zero point."""
    has_two_tensors = all(each.constant is None or each.size > 1 for each in x.inputs)
    has_no_table = op.activation in (None, NAMED["relu"])
    return has_two_tensors and has_no_table and not codes.zero_point and is_scale(op.factor / codes.scale)
