"""Scatters that write whole rows, as exporters spell the update of a cache, as updates at a position.

Each index is worked out as a scalar of the run plus a constant, so that neighbouring rows are known to be such.
"""

from collections.abc import Mapping
from functools import cache
from itertools import product
from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.graph.composites.movement import sliced
from anetools.graph.integers import is_cast
from anetools.graph.node import Node, constant
from anetools.graph.ops.boundary import Foreign
from anetools.graph.ops.movement import reshaped
from anetools.graph.positions import SliceAt, Span, updated_at
from anetools.graph.scalars import MAX_DEPTH, MAX_VECTOR, Scalar, once, op_name, rearranges, scalars

_MAX_INDICES = 1 << 22
_MAX_UPDATES = 16  # each takes a BAR
_UNIT = 1 << 40


class _NoSumError(Exception):
    pass


def _uncast(node: Node) -> Node:
    """The integers that it was cast from, through types that hold any index. PyTorch traces `arange` in float32."""
    x = node
    while is_cast(x) and x.dtype in ("int32", "int64", "float32", "float64"):
        x = x.inputs[0]
        node = x if x.is_wide_integer else node
    return node


class _Sums:
    """An index is coded as one integer: the number of its scalar times _UNIT, plus its constant."""

    def __init__(self) -> None:
        self._numbers: dict[Node, int] = {}
        self._codes = cache(self._worked_out)

    def codes(self, node: Node) -> Array | None:
        try:
            return self._codes(node, 0) if _uncast(node).is_wide_integer else None
        except _NoSumError:
            return None

    def scalar(self, code: int) -> Scalar:
        number, offset = divmod(code + _UNIT // 2, _UNIT)
        offset -= _UNIT // 2
        if not number:
            return offset
        base = list(self._numbers)[number - 1]
        add = Foreign("", "add", {}, (), "int64", np.add)
        return once((base, "+", offset), add(base, constant(np.array(offset)))) if offset else base

    def _code(self, value: Scalar) -> int:
        return value if isinstance(value, int) else _UNIT * self._numbers.setdefault(value, len(self._numbers) + 1)

    def _worked_out(self, node: Node, depth: int) -> Array:
        if node.size > _MAX_INDICES:
            raise _NoSumError
        if node.constant is not None:
            if np.abs(node.constant.astype(float)).max(initial=0) >= 1 << 31:
                raise _NoSumError
            return node.constant.astype(np.int64)
        node = _uncast(node)
        op, operands = node.op, node.inputs
        if operands and depth < MAX_DEPTH and all(each.is_wide_integer for each in operands):
            is_offset = op_name(node) == "add" and any(each.constant is not None for each in operands)
            if rearranges(node) or is_offset:
                codes = [self._codes(each, depth + 1) for each in operands]
                return np.reshape(op.evaluate(*codes) if rearranges(node) else sum(codes), node.shape)
            table = operands[0].constant
            if isinstance(op, SliceAt) and table is not None and table.ndim == 1 and (np.diff(table) == 1).all():
                return self._codes(operands[0], depth + 1)[op.index([np.array(0)])] + self._code(operands[1])
        if node.size > MAX_VECTOR:
            raise _NoSumError
        return np.reshape([self._code(each) for each in scalars(node)], node.shape)


def distance(start: Node, end: Node) -> int | None:
    """Between two scalars, where every run has the same."""
    sums = _Sums()
    first, last = sums.codes(start), sums.codes(end)
    if first is None or last is None or abs(difference := last.item() - first.item()) >= _UNIT // 2:
        return None
    return int(difference)


def counting_from(start: Node, count: int) -> Node:
    """For a start that has a `distance`."""
    first = _uncast(start)
    counted = Foreign("", "add", {}, (count,), first.dtype, np.add)(reshaped(first, ()), constant(np.arange(count)))
    return counted if first is start else Foreign("", "cast", {}, (count,), start.dtype, np.asarray)(counted)


def scattered_along(x: Node, indices: Node, update: Node, axis: int) -> Node | None:
    """As NumPy's `put_along_axis`."""
    codes = (sums := _Sums()).codes(indices)
    vector = None if codes is None or codes.shape != update.shape else _along(codes, axis)
    return None if vector is None else _updated(x, update, sums, {axis: vector})


def scattered_at(x: Node, indices: Node, update: Node) -> Node | None:
    """The last axis of `indices` holds coordinates along the first axes of x."""
    codes, depth = (sums := _Sums()).codes(indices), indices.shape[-1]
    if codes is None or not codes.size or update.shape != (*indices.shape[:-1], *x.shape[depth:]) or depth > x.rank:
        return None
    columns = codes.reshape(-1, depth).T
    grid = tuple(len(np.unique(each)) for each in columns)
    if prod(grid) != columns.shape[1]:
        return None
    vectors = {
        axis: found for axis, each in enumerate(columns) if (found := _along(each.reshape(grid), axis)) is not None
    }
    return _updated(x, reshaped(update, grid + x.shape[depth:]), sums, vectors) if len(vectors) == depth else None


def _along(codes: Array, axis: int) -> Array | None:
    """Their values along one axis, if they change along no other."""
    rows = np.moveaxis(codes, axis, -1).reshape(-1, codes.shape[axis])
    return rows[0] if (rows == rows[0]).all() else None


def _updated(x: Node, update: Node, sums: _Sums, vectors: Mapping[int, Array]) -> Node | None:
    """One update for each box of neighbouring elements."""
    if not x.is_real or not update.size:
        return None
    runs = {axis: np.split(np.arange(len(at)), np.flatnonzero(np.diff(at) != 1) + 1) for axis, at in vectors.items()}
    if prod(map(len, runs.values())) > _MAX_UPDATES:
        return None
    for box in product(*runs.values()):
        part, spans = update, [Span(0, None)] * x.rank
        for axis, run in zip(runs, box, strict=True):
            part = sliced(part, axis, range(run[0], run[-1] + 1))
            begin = sums.scalar(int(vectors[axis][run[0]]))
            if isinstance(begin, int) and (begin < -x.shape[axis] or begin < 0 < begin + len(run)):
                return None
            spans[axis] = Span(begin, None)
        x = updated_at(x, part, spans)
    return x
