"""Ops that move elements. They serve every type: the CPU runs them where the engine lacks it."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from anetools.base.errors import AneError
from anetools.frontends.mil.call import Call, converts
from anetools.graph.composites.movement import joined, padded, sliced
from anetools.graph.node import Node
from anetools.graph.ops.attributes import normalise_axes, normalise_axis
from anetools.graph.ops.images import Pad
from anetools.graph.ops.movement import Concat, Reshape, Split, Tile, Transpose, reshaped
from anetools.graph.positions import Span, sliced_at, updated_at
from anetools.graph.scalars import scalars
from anetools.graph.values import Shape, with_extent


@converts("identity", "read_state")
def _identity(call: Call) -> Node:
    return call.node("x" if call.op == "identity" else "input")


@converts("reshape")
def _reshape(call: Call) -> Node:
    """A 0 keeps the extent that lies as far from the last axis."""
    x, shape = call.node(), call.integers("shape")
    old = ((1,) * len(shape) + x.shape)[x.rank :]
    return reshaped(x, tuple(new or kept for new, kept in zip(shape, old, strict=True)))


@converts("reshape_like")
def _reshape_like(call: Call) -> Node:
    spans = zip(call.nodes("ref_tensors"), *map(call.integers, ("begins", "ends", "end_masks")), strict=True)
    parts = [like.shape[begin : None if to_the_end else end] for like, begin, end, to_the_end in spans]
    return reshaped(call.node(), tuple(extent for part in parts for extent in part))


@converts("flatten2d")
def _flatten(call: Call) -> Node:
    x = call.node()
    return reshaped(x, (prod(x.shape[: call.integer("axis", 1)]), -1))


def _with_new_axes(x: Node, axes: tuple[int, ...]) -> Node:
    return reshaped(x, np.expand_dims(np.broadcast_to(0, x.shape), axes).shape)


@converts("expand_dims")
def _expand_dims(call: Call) -> Node:
    return _with_new_axes(call.node(), call.integers("axes"))


@converts("squeeze")
def _squeeze(call: Call) -> Node:
    x = call.node()
    axes = normalise_axes(x, call.integers("axes")) if call.has("axes") else range(x.rank)
    return reshaped(x, tuple(extent for axis, extent in enumerate(x.shape) if extent != 1 or axis not in axes))


@converts("transpose")
def _transpose(call: Call) -> Node:
    return Transpose(normalise_axes(call.node(), call.integers("perm")))(call.node())


@converts("tile")
def _tile(call: Call) -> Node:
    return Tile(call.integers("reps"))(call.node())


@converts("concat")
def _concat(call: Call) -> Node:
    values = [each if each.rank else reshaped(each, (1,)) for each in call.nodes("values") if each.size]
    axis = normalise_axis(values[0], call.integer("axis"))
    if not call.flag("interleave"):
        return joined(values, axis)
    stacked = Concat(axis + 1)(*(_with_new_axes(each, (axis + 1,)) for each in values))
    return reshaped(stacked, with_extent(values[0].shape, axis, -1))


@converts("stack")
def _stack(call: Call) -> Node:
    axis = call.integer("axis")
    return Concat(axis)(*(_with_new_axes(each, (axis,)) for each in call.nodes("values")))


@converts("split")
def _split(call: Call) -> list[Node]:
    x, axis = call.node(), normalise_axis(call.node(), call.integer("axis"))
    if not call.has("split_sizes"):
        return Split(call.integers("num_splits"), axis).results(x)
    sizes = call.integers("split_sizes")
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise AneError(f"split_sizes: found {list(sizes)}, expected sizes that add up to {x.shape[axis]}")
    return [sliced(x, axis, range(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]


def _steps_and_masks(call: Call) -> list[Shape]:
    keys = ("stride", "begin_mask", "end_mask", "squeeze_mask")
    return [call.integers(key, [int(key == "stride")] * call.node().rank) for key in keys]


def _indexes(begins: Sequence[int], ends: Sequence[int], steps_and_masks: Sequence[Shape]) -> list[slice]:
    """Of slice_by_index and slice_update, for each axis."""
    indexes = []
    for begin, end, step, from_first, to_last, is_one in zip(begins, ends, *steps_and_masks, strict=True):
        if is_one:
            first = 0 if from_first else begin
            indexes.append(slice(first, first + 1 or None, 1))
        else:
            indexes.append(slice(None if from_first else begin, None if to_last else end, step))
    return indexes


def _has_run_time_bounds(call: Call) -> bool:
    return any(each.constant is None for key in ("begin", "end") if call.has(key) for each in call.nodes(key))


def _spans(call: Call) -> list[Span]:
    begins, ends = ([each for node in call.nodes(key) for each in scalars(node)] for key in ("begin", "end"))
    _, *masks = _steps_and_masks(call)
    return [
        Span(0 if from_first else begin, None if to_last or is_one else end, 1 if is_one else None)
        for begin, end, from_first, to_last, is_one in zip(begins, ends, *masks, strict=True)
    ]


def _sliced(x: Node, indexes: list[slice]) -> Node:
    for axis, index in enumerate(indexes):
        x = sliced(x, axis, range(x.shape[axis])[index])
    return x


@converts("slice_by_index")
def _slice_by_index(call: Call) -> Node:
    x = call.node()
    if _has_run_time_bounds(call):
        steps = call.integers("stride", [1] * x.rank)
        if min(steps) < 1:
            raise AneError(f"stride: found {list(steps)}, expected positive ones for a slice at a run-time position")
        x = _sliced(sliced_at(x, _spans(call)), [slice(None, None, step) for step in steps])
    else:
        x = _sliced(x, _indexes(call.integers("begin"), call.integers("end"), _steps_and_masks(call)))
    dropped = call.integers("squeeze_mask", [0] * x.rank)
    return reshaped(x, tuple(extent for extent, is_dropped in zip(x.shape, dropped, strict=True) if not is_dropped))


@converts("slice_by_size")
def _slice_by_size(call: Call) -> Node:
    x = call.node()
    if _has_run_time_bounds(call):
        pairs = zip(scalars(call.node("begin")), call.integers("size"), strict=True)
        return sliced_at(x, [Span(begin, None, None if size < 0 else size) for begin, size in pairs])
    spans = zip(call.integers("begin"), call.integers("size"), x.shape, strict=True)
    return _sliced(x, [slice(at % n, None if size < 0 else at % n + size) for at, size, n in spans])


def _updated(x: np.ndarray, update: np.ndarray, *bounds: np.ndarray, steps_and_masks: Sequence[Shape]) -> np.ndarray:
    begins, ends = (each.ravel().tolist() for each in bounds)
    x, indexes = x.copy(), tuple(_indexes(begins, ends, steps_and_masks))
    x[indexes] = update.reshape(x[indexes].shape)
    return x


@converts("slice_update")
def _slice_update(call: Call) -> Node:
    x, update = call.node(), call.node("update")
    if set(call.integers("stride", [1])) != {1}:
        function = partial(_updated, steps_and_masks=_steps_and_masks(call))
        return call.on_cpu(function, x, update, call.node("begin"), call.node("end"), shape=x.shape)
    dropped = tuple(axis for axis, is_dropped in enumerate(call.integers("squeeze_mask", [0])) if is_dropped)
    return updated_at(x, update if update.rank == x.rank else _with_new_axes(update, dropped), _spans(call))


@converts("reverse")
def _reverse(call: Call) -> Node:
    x = call.node()
    axes = normalise_axes(x, call.integers("axes", range(x.rank)))
    return _sliced(x, [slice(None, None, -1 if axis in axes else 1) for axis in range(x.rank)])


@converts("crop")
def _crop(call: Call) -> Node:
    x = call.node()
    edges = [slice(first, -last or None) for first, last in map(call.integers, ("crop_height", "crop_width"))]
    return _sliced(x, [slice(None)] * (x.rank - 2) + edges)


@converts("pad")
def _pad(call: Call) -> Node:
    x, sides = call.node(), call.integers("pad")
    padding = (0,) * (2 * x.rank - len(sides)) + sides
    return Pad(padding, call.word("mode", "constant"), call.number("constant_val", 0.0))(x)


@converts("depth_to_space")
def _depth_to_space(call: Call) -> Node:
    (n, _, h, w), r = call.node().shape, call.integer("block_size")
    blocks = Reshape((n, r, r, -1, h, w))(call.node())
    return Reshape((n, -1, h * r, w * r))(Transpose((0, 3, 4, 1, 5, 2))(blocks))


@converts("space_to_depth")
def _space_to_depth(call: Call) -> Node:
    (n, c, h, w), r = call.node().shape, call.integer("block_size")
    blocks = Reshape((n, c, h // r, r, w // r, r))(call.node())
    return Reshape((n, -1, h // r, w // r))(Transpose((0, 3, 5, 1, 2, 4))(blocks))


@converts("space_to_batch")
def _space_to_batch(call: Call) -> Node:
    (down, across), (top, bottom, left, right) = call.integers("block_shape"), call.integers("paddings")
    x = padded(call.node(), [(0, 0), (0, 0), (top, bottom), (left, right)])
    n, c, h, w = x.shape
    blocks = Reshape((n, c, h // down, down, w // across, across))(x)
    return Reshape((-1, c, h // down, w // across))(Transpose((3, 5, 0, 1, 2, 4))(blocks))


@converts("batch_to_space")
def _batch_to_space(call: Call) -> Node:
    (down, across), (top, bottom, left, right) = call.integers("block_shape"), call.integers("crops")
    _, c, h, w = call.node().shape
    blocks = Reshape((down, across, -1, c, h, w))(call.node())
    whole = Reshape((-1, c, h * down, w * across))(Transpose((2, 3, 4, 0, 5, 1))(blocks))
    return padded(whole, [(0, 0), (0, 0), (-top, -bottom), (-left, -right)])


def _windows(x: np.ndarray, axis: int, size: int, stride: int) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(x, size, axis)
    return np.moveaxis(windows[(slice(None),) * axis + (slice(None, None, stride),)], -1, axis + 1)


@converts("sliding_windows")
def _sliding_windows(call: Call) -> Node:
    x, axis = call.node(), normalise_axis(call.node(), call.integer("axis"))
    return call.on_cpu(partial(_windows, axis=axis, size=call.integer("size"), stride=call.integer("stride", 1)), x)
