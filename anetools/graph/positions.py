"""Slices and updates at a position that only a run decides, as a language model uses on its cache."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array, squeezed
from anetools.base.errors import AneError
from anetools.graph.composites.movement import joined, sliced, transposed
from anetools.graph.node import Node, Shape, constant
from anetools.graph.ops.boundary import Foreign
from anetools.graph.ops.movement import Movement, Reshape, Slice, Transpose, reshaped
from anetools.graph.scalars import Scalar, once, probed
from anetools.program.declared import Declared

_PROBES = (0, 1, 2)


class AtPosition(Movement):
    """Its last operands are scalars: for each of `axes`, what a run adds to the start."""

    is_pointwise = False
    starts: tuple[int, ...]
    extents: Shape
    axes: tuple[int, ...]
    window: Declared | None = None  # in a program's graph, in place of the scalars: a tensor whose address moves

    def positions(self, operands: Sequence[Node]) -> dict[int, Node]:
        return dict(zip(self.axes, operands[len(operands) - len(self.axes) :], strict=True))

    def index(self, positions: Sequence[Array]) -> tuple[slice, ...]:
        moved = dict(zip(self.axes, map(int, positions), strict=True))
        starts = [start + moved.get(axis, 0) for axis, start in enumerate(self.starts)]
        return tuple(slice(start, start + extent) for start, extent in zip(starts, self.extents, strict=True))


class SliceAt(AtPosition, keyword="slice_at"):
    def result_shape(self, *inputs: Node) -> Shape:
        return self.extents

    def result_dtype(self, *inputs: Node) -> str:
        return inputs[0].dtype

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0][self.index(arrays[1:])]


class UpdateAt(AtPosition, keyword="update_at"):
    """The first operand, with the second in place of a part of it."""

    def result_dtype(self, *inputs: Node) -> str:
        return inputs[0].dtype

    def evaluate(self, *arrays: Array) -> Array:
        result = arrays[0].copy()
        result[self.index(arrays[2:])] = arrays[1]
        return result

    def expand(self, *inputs: Node) -> Node | None:
        """At a fixed position outside a state, it is what lies around the update, joined to it."""
        return None if self.axes or self.window else self._joined(inputs[0], inputs[1])

    def _joined(self, x: Node, update: Node, axis: int = 0) -> Node:
        if axis == x.rank:
            return update
        start, end = self.starts[axis], self.starts[axis] + self.extents[axis]
        middle = self._joined(sliced(x, axis, range(start, end)), update, axis + 1)
        return joined([sliced(x, axis, range(start)), middle, sliced(x, axis, range(end, x.shape[axis]))], axis)


class UpdateInPlace(UpdateAt):
    """In a program's graph. The caller finds the result in the operand's buffer."""

    has_effect = True


class Span(NamedTuple):
    """Along one axis, as a Python slice. `extent` is given where the op's other operands fix it."""

    begin: Scalar
    end: Scalar | None
    extent: int | None = None


def _fixed_extent(span: Span, limit: int) -> int:
    """A guess from a few positions, which each run checks."""
    extents = set()
    for probe in _PROBES:
        begin, end = probed((span.begin, limit if span.end is None else span.end), probe)
        extents.add(end - begin)
    if len(extents) > 1 or not 0 < min(extents) <= limit:
        raise AneError("found a data-dependent shape, which follows from the bounds of a slice; expected fixed shapes")
    return extents.pop()


def _checked_position(begin: Array, end: Array | None = None, *, extent: int, limit: int) -> Array:
    start = int(begin) + limit * (int(begin) < 0)
    if not 0 <= start <= limit - extent:
        raise AneError(
            f"position: found {int(begin)}, expected 0 to {limit - extent}, for {extent} of {limit} elements"
        )
    if end is not None and len(range(limit)[start : int(end)]) != extent:
        raise AneError(f"position: found the slice {int(begin)}:{int(end)}, expected one of {extent} elements")
    return np.array(start)


def _geometry(x: Node, spans: Sequence[Span]) -> tuple[tuple[int, ...], Shape, tuple[int, ...], list[Node]]:
    starts, extents, positions = [], [], {}
    for axis, (span, limit) in enumerate(zip(spans, x.shape, strict=True)):
        if isinstance(span.begin, int) and not isinstance(span.end, Node):
            kept = range(limit)[span.begin : span.end]
            starts.append(kept.start)
            extents.append(min(len(kept), span.extent or limit) if span.end is None else len(kept))
            continue
        extent = span.extent or _fixed_extent(span, limit)
        bounds = [constant(np.array(each)) if isinstance(each, int) else each for each in span[:2] if each is not None]
        check = Foreign("", "position", {}, (), "int32", partial(_checked_position, extent=extent, limit=limit))
        positions[axis] = once((span[:2], extent, limit), check(*bounds))
        starts.append(0)
        extents.append(extent)
    return tuple(starts), tuple(extents), tuple(positions), list(positions.values())


class _Part(NamedTuple):
    """Where a node lies in a larger one, from which it is cut."""

    whole: Node
    starts: tuple[int, ...]
    axes: tuple[int | None, ...]  # of the whole, for each of the node's. None for one that a reshape added

    def box(self, starts: Sequence[int], extents: Shape) -> tuple[tuple[int, ...], Shape]:
        """A box within the node, as one within the whole."""
        start, extent = (dict(zip(self.axes, each, strict=True)) for each in (starts, extents))
        every = range(self.whole.rank)
        return tuple(self.starts[at] + start.get(at, 0) for at in every), tuple(extent.get(at, 1) for at in every)

    def moved_axes(self, axes: Sequence[int]) -> tuple[int, ...] | None:
        found = tuple(each for axis in axes if (each := self.axes[axis]) is not None)
        return found if len(found) == len(axes) else None


def _parts(x: Node) -> list[_Part]:
    """x within itself, and within each node that it comes from by slices and by adding or dropping axes of extent 1."""
    parts = [_Part(x, (0,) * x.rank, tuple(range(x.rank)))]
    while True:
        (node, starts, axes), op = parts[-1], parts[-1].whole.op
        if isinstance(op, Slice) and op.step == 1:
            starts = tuple(start + op.start * (axis == op.axis) for axis, start in enumerate(starts))
        elif isinstance(op, Reshape) and squeezed(node.shape) == squeezed(node.inputs[0].shape):
            new, old = ([axis for axis, n in enumerate(each.shape) if n > 1] for each in (node, *node.inputs))
            to_old, from_old = dict(zip(new, old, strict=True)), dict(zip(old, new, strict=True))
            starts = tuple(starts[from_old[axis]] if axis in from_old else 0 for axis in range(node.inputs[0].rank))
            axes = tuple(None if axis is None else to_old.get(axis) for axis in axes)
        else:
            return parts
        parts.append(_Part(node.inputs[0], starts, axes))


def sliced_at(x: Node, spans: Sequence[Span]) -> Node:
    """A part of a cache is read from the cache itself, where tasks can reach it."""
    starts, extents, axes, positions = _geometry(x, spans)
    if not axes:
        for axis, (start, extent) in enumerate(zip(starts, extents, strict=True)):
            x = sliced(x, axis, range(start, start + extent))
        return x
    part = next(each for each in reversed(_parts(x)) if each.moved_axes(axes))
    op = SliceAt(*part.box(starts, extents), part.moved_axes(axes) or ())
    return reshaped(once((part.whole, op.starts, op.extents, op.axes, *positions), op(part.whole, *positions)), extents)


def updated_at(x: Node, update: Node, spans: Sequence[Span]) -> Node:
    """`update` has the rank of x."""
    if isinstance(x.op, Transpose):  # as exporters put around a scatter along another axis than the first
        back = np.argsort(x.op.axes).tolist()
        return transposed(updated_at(x.inputs[0], transposed(update, back), [spans[at] for at in back]), x.op.axes)
    sized = [span._replace(extent=extent) for span, extent in zip(spans, update.shape, strict=True)]
    starts, extents, axes, positions = _geometry(x, sized)
    if extents != update.shape or any(at + n > limit for at, n, limit in zip(starts, extents, x.shape, strict=True)):
        raise AneError(f"update: found shape {list(update.shape)}, expected {list(extents)} within {list(x.shape)}")
    if axes:
        return UpdateAt(starts, extents, axes)(x, update, *positions)
    if extents == x.shape:
        return update
    return _written_back(x, update, starts) or UpdateAt(starts, extents, ())(x, update)


def _written_back(x: Node, update: Node, starts: tuple[int, ...]) -> Node | None:
    """Exporters cut a layer's part from a cache, update that, and put it back. This updates the cache itself."""
    inner, chain = _parts(update)[-1].whole, []
    if inner.size != update.size:
        return None
    while isinstance(inner.op, UpdateAt):
        chain.append((inner.op, inner.inputs[1:]))
        inner = inner.inputs[0]
    part = next((each for each in _parts(inner) if each.whole is x), None)
    if not chain or not part or part.box((0,) * inner.rank, inner.shape) != (starts, update.shape):
        return None
    for op, (values, *positions) in reversed(chain):
        (starts, extents), axes = part.box(op.starts, op.extents), part.moved_axes(op.axes)
        if axes is None:
            return None
        x = UpdateAt(starts, extents, axes)(x, reshaped(values, extents), *positions)
    return x
