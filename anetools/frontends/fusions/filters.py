"""A batch norm, a scale, a bias or padding into a convolution, and a bias into a linear layer."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from anetools.base.arrays import Array
from anetools.frontends.fusions.patterns import in_place_of, with_constant
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Add, Mul, Sub
from anetools.graph.ops.convolution import Conv, ConvTranspose
from anetools.graph.ops.filters import FilterOp
from anetools.graph.ops.images import Pad
from anetools.graph.ops.movement import Reshape, Slice, Transpose, reshaped
from anetools.graph.ops.norms import BatchNorm
from anetools.graph.ops.products import Linear
from anetools.graph.values import is_fp16_factor, overflows_fp16

_ONE, _ZERO = np.ones(()), np.zeros(())


def into_filter(node: Node, uses: Mapping[Node, int]) -> Node | None:
    return _with_padding(node, uses) if isinstance(node.op, Conv) else _with_affine(node, uses)


def _affine(node: Node) -> tuple[Node, Array, Array] | None:
    """x, gain and offset, where the node is x * gain + offset."""
    if isinstance(node.op, BatchNorm):
        return node.inputs[0], *node.op.gain_and_offset()
    if operands := with_constant(node, Mul):
        return *operands, _ZERO
    if operands := with_constant(node, Add):
        return operands[0], _ONE, operands[1]
    if isinstance(node.op, Sub):
        a, b = node.inputs
        if b.constant is not None and a.shape == node.shape:
            return a, _ONE, -b.constant
        if a.constant is not None and b.shape == node.shape:
            return b, -_ONE, a.constant
    return None


def _by_output(values: Array, moves: list[Node], layer: Node) -> Array | None:
    """One number for each output channel of the layer, if that is how the values fall on it after these moves."""
    axis = layer.rank - (1 if isinstance(layer.op, Linear) else 3)
    if values.size == 1:
        return np.full(layer.shape[axis], values.item())
    if values.size != layer.shape[axis]:
        return None
    spread = np.broadcast_to(values, (moves[0] if moves else layer).shape)
    for move in moves:
        if isinstance(move.op, Transpose):
            spread = spread.transpose(np.argsort(move.op.axes))
        elif isinstance(move.op, Slice):  # which cuts a transposed convolution's border
            edge = spread.take([0], move.op.axis)
            if np.any(spread != edge):
                return None
            spread = np.broadcast_to(edge, move.inputs[0].shape)
        else:
            spread = spread.reshape(move.inputs[0].shape)
    first = spread[tuple(slice(None) if each == axis else slice(1) for each in range(layer.rank))]
    is_broadcast = all(stride == 0 or spread.shape[at] == 1 for at, stride in enumerate(spread.strides) if at != axis)
    return first.ravel().astype(np.float64) if is_broadcast or np.all(spread == first) else None


def _scaled_weights(op: FilterOp, gains: Array) -> Array:
    weights = op.weights.astype(np.result_type(op.weights, np.float32), copy=False)
    groups = op.groups if isinstance(op, ConvTranspose) else len(weights)
    by_group = weights.reshape(groups, len(weights) // groups, len(gains) // groups, -1)
    return np.asarray(by_group * gains.astype(weights.dtype).reshape(groups, 1, -1, 1)).reshape(weights.shape)


def _with_affine(node: Node, uses: Mapping[Node, int]) -> Node | None:
    if not (found := _affine(node)):
        return None
    layer, gain, offset = found
    moves: list[Node] = []  # the front end's own, which fit a layer to the engine's axes, and the model's
    while isinstance(layer.op, Reshape | Transpose | Slice) and uses[layer] <= 1:
        moves.append(layer)
        layer = layer.inputs[0]
    op = layer.op
    if not isinstance(op, FilterOp) or not layer.is_real or uses[layer] > 1:
        return None
    if not is_fp16_factor(gain) or overflows_fp16(offset):  # which stays an op of its own: a mask, or one in float32
        return None
    foreign = [type(move.op) for move in moves if move.source.layer != layer.source.layer]
    is_bias = isinstance(node.op, Add | Sub)
    if isinstance(op, Linear) and (foreign or not is_bias):
        return None
    if foreign and not (is_bias and foreign == [Transpose]):
        return None
    gains, offsets = _by_output(gain, moves, layer), _by_output(offset, moves, layer)
    if gains is None or offsets is None or (gain is not _ONE and (op.quantised or op.palette_bits)):
        return None
    bias = offsets if op.bias is None else op.bias * gains + offsets
    weights = op.weights if gain is _ONE else _scaled_weights(op, gains)
    op = replace(op, weights=weights, bias=None if op.bias is None and offset is _ZERO else bias)
    y = in_place_of(op(*layer.inputs), layer, node)
    for move in reversed(moves):
        y = replace(move, inputs=(y,))
    return y


def _with_padding(node: Node, uses: Mapping[Node, int]) -> Node | None:
    """Zeros around the rows and columns. A convolution over one axis has a reshape of its own in between."""
    op, (x,) = node.op, node.inputs
    is_row = isinstance(x.op, Reshape) and x.source.layer == node.source.layer and x.inputs[0].rank == 3
    pad = x.inputs[0] if is_row else x
    if not isinstance(op, Conv) or not isinstance(pad.op, Pad) or (pad.op.mode, pad.op.value) != ("constant", 0):
        return None
    if any(pad.op.padding[:4]) or uses[pad] > 1:
        return None
    added = (0, 0, *pad.op.padding[4:])[-4:]
    padding = tuple(np.add(op.padding, added).tolist())
    (bare,) = pad.inputs
    image = reshaped(bare, (*bare.shape[:2], 1, -1)) if is_row else bare
    fused = replace(op, padding=padding)(image)
    return replace(fused, source=node.source._replace(fused_layers=(pad.source.layer,)))
