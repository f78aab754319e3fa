"""Ops that move elements of any type."""

from functools import partial
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.frontends.onnx.call import Call, NoGraphOp, converts, data_dependent
from anetools.frontends.onnx.cpu import foreign
from anetools.frontends.onnx.file import check_shape, cpu_type
from anetools.graph.composites.arithmetic import without_axes
from anetools.graph.composites.movement import as_slices, joined, padded, sliced, transposed
from anetools.graph.node import Node, Shape, constant
from anetools.graph.ops.attributes import normalise_axes, normalise_axis
from anetools.graph.ops.images import PixelShuffle, PixelUnshuffle
from anetools.graph.ops.movement import Tile, reshaped, with_rank
from anetools.graph.positions import Span, sliced_at, updated_at
from anetools.graph.scalars import scalars
from anetools.graph.scatters import scattered_along, scattered_at
from anetools.graph.values import broadcast, choice


def expanded(x: Node, shape: Shape) -> Node:
    check_shape(shape, cpu_type(x), "result")
    if x.shape == shape:
        return x
    if x.constant is not None:
        return constant(np.broadcast_to(x.constant, shape))
    if 0 in shape:
        return constant(np.empty(shape, cpu_type(x)))
    x = with_rank(x, len(shape))
    return x if x.shape == shape else Tile(tuple(new // old for new, old in zip(shape, x.shape, strict=True)))(x)


def _within(indices: Array, extent: int, what: str) -> Array:
    outside = indices[(indices < -extent) | (indices >= extent)]
    if outside.size:
        raise AneError(f"{what}: found {outside[0]}, expected {-extent} to {extent - 1}")
    return indices


def _take(x: Array, indices: Array, axis: int) -> Array:
    return np.asarray(np.take(x, _within(np.asarray(indices), x.shape[axis], "indices"), axis))


def _gathered(call: Call, x: Node, indices: Node, axis: int) -> Node:
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if cpu_type(indices).kind != "i":
        raise AneError(f"indices: found {cpu_type(indices)}, expected int32 or int64")
    if x.constant is None and indices.constant is not None and 0 not in shape:
        check_shape(shape, cpu_type(x), "result")
        if slices := as_slices(x, axis, _within(indices.constant, x.shape[axis], "indices")):
            return slices
    return foreign(call, partial(_take, axis=axis), [x, indices], shape, cpu_type(x))


@converts("Gather")
def _gather(call: Call) -> Node:
    return _gathered(call, call.x, call.input(1), normalise_axis(call.x, call.attributes["axis"]))


@converts("Slice")
def _slice(call: Call) -> Node:
    if any(each.constant is None for each in call.operands[1:3]):
        return _slice_at(call)
    x, starts, ends = call.x, call.integers("starts", 1) or [], call.integers("ends", 2) or []
    axes, steps = call.integers("axes", 3) or range(len(starts)), call.integers("steps", 4) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = normalise_axis(x, axis)
        x = sliced(x, axis, range(x.shape[axis])[max(start, -x.shape[axis]) : end : step])
    return x


def _slice_at(call: Call) -> Node:
    x, starts, ends = call.x, scalars(call.input(1)), scalars(call.input(2))
    if set(call.integers("steps", 4) or [1]) != {1}:
        raise data_dependent(f"the values of {call.proto.input[1]!r}")
    spans = [Span(0, None)] * x.rank
    for axis, start, end in zip(call.integers("axes", 3) or range(len(starts)), starts, ends, strict=True):
        spans[normalise_axis(x, axis)] = Span(start, end)
    return sliced_at(x, spans)


@converts("ScatterND", "ScatterElements")
def _scatter(call: Call) -> Node:
    x, indices, update = call.real(), call.input(1), call.input(2)
    if call.attributes.get("reduction", "none") != "none" or not update.size:
        raise NoGraphOp
    if call.op_type == "ScatterND":
        updated = scattered_at(x, indices, update)
    else:
        updated = scattered_along(x, indices, update, normalise_axis(x, call.attributes["axis"]))
    if updated is None:
        raise NoGraphOp
    return updated


@converts("TensorScatter")
def _tensor_scatter(call: Call) -> Node:
    x, starts = call.real(), call.optional(2)
    if call.attributes["mode"] != "linear" or (starts and starts.size > 1) or not call.input(1).size:
        raise NoGraphOp
    spans = [Span(0, None)] * x.rank
    spans[normalise_axis(x, call.attributes["axis"])] = Span(scalars(starts)[0] if starts else 0, None)
    return updated_at(x, call.input(1), spans)


@converts("Split")
def _split(call: Call) -> list[Node]:
    x, count = call.x, len(call.proto.output)
    axis = normalise_axis(x, call.attributes["axis"])
    extent, sizes = x.shape[axis], call.integers("split", 1)
    if call.attributes.get("num_outputs", count) != count:
        raise AneError(f"num_outputs: found {call.attributes['num_outputs']}, expected {count}, one for each output")
    if not sizes:
        usual = -(-extent // count)
        sizes = [usual] * (count - 1) + [extent - usual * (count - 1)]
    if len(sizes) != count or sum(sizes) != extent or min(sizes) < 0:
        raise AneError(f"split: found {sizes}, expected {count} sizes that add up to {extent}")
    return [sliced(x, axis, range(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]


@converts("Concat")
def _concat(call: Call) -> Node:
    return joined(call.operands, normalise_axis(call.x, call.attributes["axis"]))


@converts("Transpose")
def _transpose(call: Call) -> Node:
    return transposed(call.x, call.attributes.get("perm", range(call.x.rank)[::-1]))


@converts("Reshape")
def _reshape(call: Call) -> Node:
    shape = call.integers("shape", 1) or []
    if not call.attributes.get("allowzero"):
        shape = [extent or call.x.shape[axis] for axis, extent in enumerate(shape)]
    return reshaped(call.x, tuple(shape))


@converts("Flatten")
def _flatten(call: Call) -> Node:
    x, axis = call.x, call.attributes["axis"]
    if abs(axis) > x.rank:
        raise AneError(f"axis: found {axis}, expected {-x.rank} to {x.rank}")
    return reshaped(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


@converts("Squeeze")
def _squeeze(call: Call) -> Node:
    x, named = call.x, call.integers("axes", 1)
    axes = normalise_axes(x, tuple(named)) if named else [axis for axis, extent in enumerate(x.shape) if extent == 1]
    return without_axes(x, tuple(axes))


@converts("Unsqueeze")
def _unsqueeze(call: Call) -> Node:
    outline = np.broadcast_to(0, call.x.shape)
    return reshaped(call.x, np.expand_dims(outline, call.integers("axes", 1) or []).shape)


@converts("Expand")
def _expand(call: Call) -> Node:
    return expanded(call.x, broadcast(call.x.shape, tuple(call.integers("shape", 1) or ())))


@converts("Tile")
def _tile(call: Call) -> Node:
    repeats = tuple(call.integers("repeats", 1) or ())
    if len(repeats) != call.x.rank:
        raise AneError(f"repeats: found {list(repeats)}, expected one for each of {call.x.rank} axes")
    if 0 in repeats:
        raise NoGraphOp
    return Tile(repeats)(call.x)


@converts("Pad")
def _pad(call: Call) -> Node:
    x, pads = call.x, call.integers("pads", 1) or []
    axes = [normalise_axis(x, axis) for axis in call.integers("axes", 3) or range(x.rank)]
    named = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    sides = [named.get(axis, (0, 0)) for axis in range(x.rank)]
    mode = choice("mode", call.attributes["mode"], ("constant", "reflect", "edge", "wrap"))
    value = call.attributes.get("value", 0.0) if call.optional(2) is None else call.weights(2).item()
    if mode in ("constant", "edge"):
        return padded(call.real(), sides, "replicate" if mode == "edge" else mode, value)
    x = padded(x, [(min(before, 0), min(after, 0)) for before, after in sides])
    for axis, (before, after) in enumerate(sides):
        added = max(before, 0), max(after, 0)
        check_shape((x.shape[axis] + sum(added),), np.dtype(np.int64), "result")
        x = _gathered(call, x, constant(np.pad(np.arange(x.shape[axis]), added, mode)), axis)  # type: ignore[call-overload]
    return x


@converts("DepthToSpace", "SpaceToDepth")
def _shuffle(call: Call) -> Node:
    x, side = call.x, call.attributes["blocksize"]
    batch, channels, rows, columns = x.shape
    is_by_channel = choice("mode", call.attributes.get("mode", "DCR"), ("DCR", "CRD")) == "CRD"
    if call.op_type == "DepthToSpace":
        if is_by_channel:
            return PixelShuffle(side)(x)
        blocks = transposed(reshaped(x, (batch, side, side, -1, rows, columns)), (0, 3, 4, 1, 5, 2))
        return reshaped(blocks, (batch, -1, rows * side, columns * side))
    if is_by_channel:
        return PixelUnshuffle(side)(x)
    blocks = reshaped(x, (batch, channels, rows // side, side, columns // side, side))
    return reshaped(transposed(blocks, (0, 3, 5, 1, 2, 4)), (batch, -1, rows // side, columns // side))
