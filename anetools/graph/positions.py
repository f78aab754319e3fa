"""Slices and updates at a position that only a run decides, as a language model uses on its cache.

The bounds of such an op are a vector of integers. It is taken apart into scalars, so that the axes that are in fact
constant are known, and so that layers at the same position share one node for it.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.graph.integers import is_cast
from anetools.graph.node import Node, Shape, constant
from anetools.graph.ops.boundary import Foreign, Input
from anetools.graph.ops.movement import Movement, Slice, reshaped
from anetools.graph.reference import value_of
from anetools.program.declared import Declared

_PROBES = (0, 1, 2)
_MAX_VECTOR = 64
_MAX_DEPTH = 64
_POINTWISE = """add sub mul div floor_div mod neg max min maximum minimum cast where select equal not_equal less greater
    less_equal greater_equal lessorequal greaterorequal not and or logical_not logical_and logical_or"""
"""Ops on integers, which the graph keeps in the terms of their format."""


class AtPosition(Movement):
    """Its last operands are scalars: for each of `axes`, what a run adds to the start."""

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


class UpdateInPlace(UpdateAt):
    """In a program's graph. The caller finds the result in the operand's buffer."""

    has_effect = True


Scalar = int | Node


class Span(NamedTuple):
    """Along one axis, as a Python slice. `extent` is given where the op's other operands fix it."""

    begin: Scalar
    end: Scalar | None
    extent: int | None = None


_shared: ContextVar[dict[Hashable, Node]] = ContextVar("shared")


@contextmanager
def sharing_positions() -> Iterator[None]:
    """Around the translation of a model."""
    token = _shared.set({})
    try:
        yield
    finally:
        _shared.reset(token)


def _once(key: Hashable, node: Node) -> Node:
    return _shared.get({}).setdefault(key, node)


def scalars(vector: Node) -> list[Scalar]:
    return [_scalar(vector, index, 0) for index in range(vector.size)]


def _scalar(node: Node, index: int, depth: int) -> Scalar:
    """One element of a small tensor of integers."""
    if node.constant is not None:
        return int(node.constant.flat[index])
    op, operands = node.op, node.inputs
    is_small = all(not each.is_real and each.size <= _MAX_VECTOR for each in (node, *operands))
    if operands and is_small and depth < _MAX_DEPTH:
        if isinstance(op, Movement) and not isinstance(op, AtPosition):
            elements = [(each, at) for each in operands for at in range(each.size)]
            numbers = np.split(np.arange(len(elements)), np.cumsum([each.size for each in operands])[:-1])
            moved = op.evaluate(*(part.reshape(each.shape) for part, each in zip(numbers, operands, strict=True)))
            source, at = elements[int(np.ravel(moved)[index])]
            return _scalar(source, at, depth + 1)
        if op.is_pointwise or (isinstance(op, Foreign) and op.name.lower() in _POINTWISE.split()):
            indexes = [np.broadcast_to(np.arange(x.size).reshape(x.shape), node.shape).flat[index] for x in operands]
            return _applied(node, [_scalar(x, int(at), depth + 1) for x, at in zip(operands, indexes, strict=True)])
    flat = reshaped(node, (node.size,))
    return _once((node, index), reshaped(flat if node.size == 1 else Slice(0, index, index + 1)(flat), ()))


def _applied(node: Node, values: Sequence[Scalar]) -> Scalar:
    """A pointwise node's op on one element of each operand."""
    pairs = zip(values, node.inputs, strict=True)
    operands = tuple(each if isinstance(each, Node) else constant(np.array(each, x.dtype)) for each, x in pairs)
    op = node.op
    if is_cast(node) and node.is_wide_integer and node.inputs[0].is_wide_integer:
        return values[0]
    if isinstance(op, Foreign):
        op = replace(op, shape=())
    scalar = replace(node, op=op, inputs=operands, shape=())
    if not any(isinstance(each, Node) for each in values):
        return int(value_of(scalar, [np.array(each, x.dtype) for each, x in zip(values, operands, strict=True)]))
    attributes = (op.name, op.attributes) if isinstance(op, Foreign) else (op.keyword, vars(op))
    return _once((repr(attributes), node.dtype, *values), scalar)


def _probed(value: Scalar, known: dict[Node, int], probe: int) -> int:
    """With a small number, different for each, in place of what the model's inputs decide."""
    if not isinstance(value, Node):
        return value
    if value.constant is not None:
        return int(value.constant)
    if value not in known:
        if isinstance(value.op, Movement | Input) or not value.inputs:
            known[value] = probe * (1 + sum(isinstance(each.op, Movement | Input) for each in known))
        else:
            known[value] = int(value_of(value, [np.array(_probed(x, known, probe), x.dtype) for x in value.inputs]))
    return known[value]


def _fixed_extent(span: Span, limit: int) -> int:
    extents = set()
    for probe in _PROBES:
        known: dict[Node, int] = {}
        begin = _probed(span.begin, known, probe)
        extents.add(_probed(limit if span.end is None else span.end, known, probe) - begin)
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
        positions[axis] = _once((span[:2], extent, limit), check(*bounds))
        starts.append(0)
        extents.append(extent)
    return tuple(starts), tuple(extents), tuple(positions), list(positions.values())


def sliced_at(x: Node, spans: Sequence[Span]) -> Node:
    starts, extents, axes, positions = _geometry(x, spans)
    return _once((x, starts, extents, *positions, axes), SliceAt(starts, extents, axes)(x, *positions))


def updated_at(x: Node, update: Node, spans: Sequence[Span]) -> Node:
    """`update` has the rank of x."""
    sized = [span._replace(extent=extent) for span, extent in zip(spans, update.shape, strict=True)]
    starts, extents, axes, positions = _geometry(x, sized)
    if extents != update.shape or any(at + n > limit for at, n, limit in zip(starts, extents, x.shape, strict=True)):
        raise AneError(f"update: found shape {list(update.shape)}, expected {list(extents)} within {list(x.shape)}")
    return UpdateAt(starts, extents, axes)(x, update, *positions)
