"""Transposes, slices, concatenations and pads, with no node for a no-op. An empty tensor is a constant."""

from collections.abc import Sequence

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.graph.node import Node, constant
from anetools.graph.ops.images import Pad
from anetools.graph.ops.movement import Concat, Reverse, Slice, Transpose, reshaped
from anetools.graph.values import with_extent

_MAX_SLICES = 64


def transposed(x: Node, order: Sequence[int]) -> Node:
    if sorted(order) != list(range(x.rank)):
        raise AneError(f"found the order {list(order)}, expected each of {x.rank} axes once")
    if isinstance(x.op, Transpose) and [x.op.axes[axis] for axis in order] == sorted(order):
        return x.inputs[0]
    return x if list(order) == sorted(order) else Transpose(tuple(order))(x)


def moved(x: Node, axis: int, position: int) -> Node:
    order = [each for each in range(x.rank) if each != axis]
    order.insert(position, axis)
    return transposed(x, order)


def sliced(x: Node, axis: int, kept: range) -> Node:
    if not kept or not x.size:
        return constant(np.empty(with_extent(x.shape, axis, len(kept)), x.dtype))
    if kept == range(x.shape[axis]):
        return x
    if kept.step < 0 and len(kept) > 1:
        return Reverse(axis)(sliced(x, axis, kept[::-1]))
    return Slice(axis, kept.start, kept[-1] + 1, kept.step if len(kept) > 1 else 1)(x)


def joined(parts: Sequence[Node], axis: int) -> Node:
    filled = [each for each in parts if each.shape[axis]] or parts[:1]
    return filled[0] if len(filled) == 1 else Concat(axis)(*filled)


def padded(x: Node, sides: Sequence[tuple[int, int]], mode: str = "constant", value: float = 0.0) -> Node:
    """With the counts before and after every axis. A negative one cuts."""
    added = tuple(max(count, 0) for both in sides for count in both)
    pad = Pad(added, mode, value) if any(added) else None
    if pad and any(-min(both) >= extent for both, extent in zip(sides, x.shape, strict=True)):
        x, pad = pad(x), None  # the cut takes all of x, and goes on into the padding of the other end
    for axis, (before, after) in enumerate(sides):
        x = sliced(x, axis, range(max(-before, 0), x.shape[axis] + min(after, 0)))
    return pad(x) if pad else x


def padded_along(x: Node, axis: int, before: int, after: int) -> Node:
    return padded(x, [(before, after) if each == axis else (0, 0) for each in range(x.rank)])


def as_slices(x: Node, axis: int, indices: Array) -> Node | None:
    """NumPy's `take`, for indices within the axis. None where that needs too many slices.

    A lookup on the CPU would interrupt the engine.
    """
    runs: list[range] = []
    for index in (int(each) % x.shape[axis] for each in indices.flat):
        last = runs[-1] if runs else range(0)
        if last and index != last[-1] and (len(last) == 1 or index == last[-1] + last.step):
            runs[-1] = range(last.start, 2 * index - last[-1], index - last[-1])
        else:
            runs.append(range(index, index + 1))
        if len(runs) > _MAX_SLICES:
            return None
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return reshaped(joined([sliced(x, axis, run) for run in runs], axis), shape)
