"""How each primitive op becomes tasks: the layout that it prefers, whether it can be a view, and its lowering."""

from dataclasses import replace
from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.base.tensors import ELEMENT_SIZES, ROW_ALIGNMENT
from anetools.compiler.passes.matching import Affine, Element, FusedReduce
from anetools.compiler.selection import (
    codes,
    convolution,
    filters,
    movement,
    norms,
    pointwise,
    pooling,
    products,
    reduction,
    windowed,
)
from anetools.compiler.selection.axes import column_beside
from anetools.compiler.selection.filters import Filter
from anetools.compiler.selection.gains import affine
from anetools.compiler.selection.pointwise import register_value
from anetools.compiler.selection.reduction import plane_axes
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Schedule
from anetools.graph.composites.movement import padded
from anetools.graph.node import Elementwise, Node, Op
from anetools.graph.ops.arithmetic import Abs, Activate, BinaryOp
from anetools.graph.ops.convolution import Conv, ConvTranspose
from anetools.graph.ops.filters import FilterOp, palette_of
from anetools.graph.ops.movement import Broadcast, Concat, Reshape, Reverse, Slice, Transpose, reshaped
from anetools.graph.ops.pooling import Pool, Upsample
from anetools.graph.ops.products import Linear, MatMul
from anetools.graph.ops.reductions import LayerNorm, Reduce, Softmax
from anetools.graph.quantisation import Requantize
from anetools.graph.values import broadcast, image_shape, pair, to_fp16
from anetools.isa.coefficients.layout import Pair
from anetools.isa.operation import Fill, PlanarOp, Second
from anetools.numerics.reduction import Finish
from anetools.program.declared import four_axes
from anetools.specs.compiler import MAX_KERNEL_HEIGHT, MAX_KERNEL_WIDTH


def expansion(node: Node) -> Node | None:
    """The same result from other ops, or None for a node that `lower` takes."""
    if isinstance(node.op, ConvTranspose):
        return _phases_as_channels(node.op, *node.inputs)
    if isinstance(node.op, Conv):
        return _strides_as_channels(node.op, node)
    return node.op.expand(*node.inputs)


def operand_column(op: Op, column: int, *inputs: Node) -> int | None:
    """The preferred innermost axis of the operands, for a result whose innermost axis is `column`.

    Both count from the end. An op that gives an axis takes regions of any rank and layout. With None, the last axis
    is the innermost in all its regions.
    """
    if not inputs:
        return None
    x, shape = inputs[0], four_axes(inputs[0].shape)
    match op:
        case Linear():
            return column_beside(shape, -1, column)
        case MatMul():
            return -1
        case Reduce() | FusedReduce() | LayerNorm():
            reduced = broadcast(*(each.shape for each in inputs))
            return plane_axes(four_axes(reduced), [axis - len(reduced) for axis in op.axes])[-1]
        case Softmax():
            axis = op.axis - x.rank
            return column_beside(shape, axis, column) if norms.sums_in_neural_engine(shape, axis) else axis
        case Slice() if op.step > 1 or op.start * ELEMENT_SIZES.get(x.dtype, 1) % ROW_ALIGNMENT:
            return column_beside(shape, op.axis - x.rank, column)
        case Reverse():
            return column_beside(shape, op.axis - x.rank, column)
        case Transpose() if -column <= x.rank:
            return op.axes[column] - x.rank
        case Reshape():
            return movement.column_to_reshape(shape, four_axes(op.shape), x.dtype, column)
        case Upsample():
            return None
    return column if isinstance(op, Elementwise) else None


def view(op: Op, schedule: Schedule, source: Region) -> Region | None:
    """The result as another view of its operand, where that needs no task."""
    match op:
        case Slice():
            return movement.sliced(source, _ranges(op, schedule, source))
        case Transpose():
            return _transposed(op, schedule, source)
        case Reshape():
            return source.reshaped(four_axes(op.shape))
    return None


def lower(op: Op, schedule: Schedule, target: Region, *sources: Region) -> None:
    """Add the tasks that write `target`. Regions have leading axes of extent 1, up to four axes."""
    x, added = sources[0], schedule.added_axes
    match op:
        case Activate():
            pointwise.activate(schedule, x, op.function, target, register_value(op.epsilon))
        case BinaryOp():
            factors = register_value(op.first_factor), register_value(op.factor)
            pointwise.arithmetic(schedule, op.keyword, x, sources[1], op.activation, op.input_relu, target, factors)
        case Requantize():
            codes.requantize(schedule, op, x, target)
        case Abs():
            pointwise.combine(schedule, *pointwise.absolute(schedule, pointwise.ELEMENTWISE, x), target)
        case Affine():
            affine(schedule, x, op.gains, target, op.activation, op.feeds_linear)
        case Linear():
            products.linear(schedule, x, _filter(op, op.chip_weights()[:, None, None, :, None, None]), target)
        case MatMul():
            products.matmul(schedule, x, sources[1], target, register_value(op.factor))
        case Conv():
            f = _filter(op, filters.dilated(op.chip_weights(), pair("dilation", op.dilation))[:, None, None])
            window = op.window(x.shape)._replace(fill=Fill(op.padding_mode))
            convolution.convolve(schedule, x, f, window, op.groups, target, op.batch_as_depth)
        case ConvTranspose():
            phased, before = _phases(op, op.chip_weights())
            convolution.convolve_phases(schedule, x, _filter(op, phased), before, op.groups, target)
        case Pool():
            window = op.window(x.shape)._replace(fill=pooling.FILLS[op.function])
            pooling.pool(schedule, x, op.function, window, op.count_padding, target)
        case Upsample():
            windowed.upsample(schedule, x, pair("factor", op.factor), target)
        case Reduce():
            reduction.reduce(schedule, x, op.function, [axis + added for axis in op.axes], target)
        case FusedReduce():
            _fused_reduce(op, schedule, target, list(sources))
        case Softmax():
            norms.softmax(schedule, x, op.axis + added, target)
        case LayerNorm():
            gain, offset = (None if each is None else to_fp16(each) for each in (op.weights, op.bias))
            axes = [axis + added for axis in op.axes]
            norms.layer_norm(schedule, x, axes, register_value(op.epsilon), gain, offset, target, op.feeds_linear)
        case Concat():
            movement.concatenate(schedule, sources, (op.axis or 0) + added, target)
        case Slice():
            movement.copy_slice(schedule, x, _ranges(op, schedule, x), target)
        case Reverse():
            movement.reverse(schedule, x, op.axis + added, target)
        case Transpose():
            movement.copy(schedule, _transposed(op, schedule, x), target)
        case Reshape():
            movement.reshape(schedule, x, target)
        case Broadcast():
            pointwise.combine(schedule, pointwise.ELEMENTWISE, sources, target)
        case _:
            raise NotImplementedError(type(op).__name__)


def _ranges(op: Slice, schedule: Schedule, source: Region) -> list[range]:
    ranges = [range(extent) for extent in source.shape]
    ranges[op.axis + schedule.added_axes] = op.kept
    return ranges


def _transposed(op: Transpose, schedule: Schedule, source: Region) -> Region:
    added = schedule.added_axes
    return source.arranged([*range(added), *(axis + added for axis in op.axes)])


def _filter(op: FilterOp, weights: Array) -> Filter:
    """`weights` are the op's `chip_weights`, with the axes of a Filter's."""
    storing = codes.storing(op.activation, op.result_codes)
    assert storing
    activation, gain, offset = storing
    scale = np.asarray(1.0 if op.scale is None else op.scale) * (activation._before if activation else 1.0)
    bias = op.bias
    if offset or (op.input_codes and op.input_codes.zero_point):  # both zero points enter through the bias
        bias = np.full(len(weights), offset / gain) + (0 if bias is None else bias)
        if op.input_codes and op.input_codes.zero_point:
            bias += op.input_codes.values(np.zeros(())) * op.weights.reshape(len(weights), -1).sum(1, np.float64)
    f = Filter(
        weights,
        bias,
        scale * gain if scale.ndim else float(scale) * gain,
        activation,
        sparse=op.sparse,
        bias_shift=op.bias_shift,
        right_shift=op.right_shift,
        input_relu=op.input_relu,
        input_unit=op.input_codes.scale if op.input_codes else 1.0,
    )
    if op.quantised:
        stored, unit, zero_point = op.quantised
        f = f._replace(zero_point=zero_point.astype(stored.dtype) if stored.dtype.kind != "f" else None, unit=unit)
    if op.palettes is not None:
        palettes = op.palettes if f.zero_point is not None else to_fp16(op.palettes)
        return f._replace(palettes=palettes.repeat(len(weights) // len(palettes), 0) if len(palettes) > 1 else palettes)
    return f._replace(palettes=palette_of(op.chip_weights(), op.palette_bits)[None]) if op.palette_bits else f


def _phases(op: ConvTranspose, weights: Array) -> tuple[Array, Pair]:
    return filters.split_into_phases(weights, op.groups, pair("stride", op.stride), pair("padding", op.padding, 0))


def _phases_as_channels(op: ConvTranspose, *inputs: Node) -> Node | None:
    """More phases than a task has become channels, which are then shuffled into place."""
    if max(op.stride) <= windowed.MAX_STRIDE:
        return None
    x = Reshape(image_shape(inputs[0].shape))(inputs[0])
    (batch, outputs, rows, columns), (down, across) = op.image_result_shape(x.shape), op.stride
    phased, (top, left) = _phases(op, op.weights)
    high, wide = phased.shape[-2:]
    below = max(-(-rows // down) + high - 1 - top - x.shape[2], 0)
    right = max(-(-columns // across) + wide - 1 - left - x.shape[3], 0)
    y = Conv(
        phased.reshape(-1, *phased.shape[3:]),
        None if op.bias is None else op.bias.repeat(down * across),
        scale=op.scale if op.scale is None or not op.scale.ndim else op.scale.repeat(down * across),
        groups=op.groups,
        padding=(top, below, left, right),
        activation=op.activation,
        bias_shift=op.bias_shift,
        right_shift=op.right_shift,
        input_relu=op.input_relu,
        weight_format=op.weight_format,
        dtype=op.dtype,
    )(x)
    shuffled = Transpose((0, 1, 4, 2, 5, 3))(Reshape((batch, outputs, down, across, *y.shape[2:]))(y))
    whole = Reshape((batch, outputs, y.shape[2] * down, -1))(shuffled)
    return Reshape(op.result_shape(*inputs))(Slice(3, 0, columns)(Slice(2, 0, rows)(whole)))


def _strides_as_channels(op: Conv, node: Node) -> Node | None:
    """A long kernel under a long stride, as in an STFT: each stride's inputs become channels, under a short kernel."""
    is_long = op.size[0] > MAX_KERNEL_HEIGHT or op.size[1] > MAX_KERNEL_WIDTH
    is_plain = op.padding_mode == "zero" and max(op.dilation) == 1 and not op.quantised and not op.palette_bits
    is_tiled = op.stride == op.size and not any(op.padding)  # which the pass for patches takes
    if not is_long or not is_plain or is_tiled or max(op.stride) <= windowed.MAX_STRIDE:
        return None
    x = reshaped(node.inputs[0], image_shape(node.inputs[0].shape))
    window = op.window(x.shape)
    taps = [-(-size // step) for size, step in zip(op.size, op.stride, strict=True)]
    blocks = [positions + count - 1 for positions, count in zip(window.positions, taps, strict=True)]
    axes = zip(window.padding, blocks, op.stride, x.shape[2:], strict=True)
    x = padded(x, [(0, 0), (0, 0), *((before, count * step - before - n) for before, count, step, n in axes)])
    extra = [(0, count * step - size) for count, step, size in zip(taps, op.stride, op.size, strict=True)]
    weights = np.pad(op.weights, [(0, 0), (0, 0), *extra])
    (down, across), order = op.stride, (0, 1, 3, 5, 2, 4)
    weights = weights.reshape(len(weights), -1, taps[0], down, taps[1], across).transpose(order)
    x = Transpose(order)(Reshape((*x.shape[:2], blocks[0], down, blocks[1], across))(x))
    short = replace(op, weights=weights.reshape(len(weights), -1, *taps), stride=(1, 1), padding=(0,))
    return reshaped(short(Reshape((x.shape[0], -1, *blocks))(x)), node.shape)


def _fused_reduce(op: FusedReduce, schedule: Schedule, target: Region, operands: list[Region]) -> None:
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    axes = [axis + schedule.added_axes for axis in op.axes]
    engine = reduction.reducer(op.function, prod(shape[axis] for axis in axes))
    engine = engine._replace(
        pre_scale=register_value(op.first_factor),
        final_scale=engine.final_scale * register_value(op.factor),
        epsilon=register_value(op.epsilon),
        finish=Finish(op.finish or "none"),
    )
    if op.element == Element.ABSOLUTE:
        engine, operands = pointwise.absolute(schedule, engine, operands[0])
    elif op.element == Element.SQUARE:
        engine = engine._replace(op=PlanarOp.SUM_SQR)
    elif op.element == Element.PRODUCT:
        engine = engine._replace(op=PlanarOp.MUL, second=Second.SRC2)
    reduction.gather(schedule, engine, operands, axes, target, op.splits_row)
