"""Reductions in the PE. How their elements lie in a task's plane decides the bits of a sum."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

import numpy as np

from anetools.compiler.selection.axes import tasks_over
from anetools.compiler.selection.movement import along, copy, for_broadcast, written
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Draft, Schedule, pieces
from anetools.isa.operation import CHANNEL, COLUMN, DEPTH, ROW, Gather, Planar, PlanarKind, PlanarOp
from anetools.numerics.reduction import Finish
from anetools.specs.compiler import MAX_EXTENT, MAX_PATCH, SPLIT_COLUMNS, SPLIT_ROWS
from anetools.specs.generations import Feature

SUM = Planar(PlanarKind.REDUCE)


class Plane(NamedTuple):
    """The tensor's axes that become a task's slices, rows and columns, and those that are kept."""

    kept: tuple[int, ...]
    slices: tuple[int, ...]
    rows: tuple[int, ...]
    column: int

    def fresh(self, like: Region) -> Region:
        """A buffer for such a tensor, laid out plane by plane."""
        order = (*self.kept, *self.slices, *self.rows, self.column)
        planes = Region.fresh([like.shape[axis] for axis in order], like.dtype)
        return planes.arranged([order.index(axis) for axis in range(len(order))])

    def view(self, region: Region) -> Region | None:
        """[*kept, slice, row, column]. None where the rows are not evenly spaced, or one of them is the column."""
        if region.runs_along(self.column):
            region = region._replace(column=self.column)
        elif region.column not in self.kept:
            return None
        first = len(self.kept)
        arranged = region.arranged((*self.kept, *(self.slices or [None]), None, *self.rows, self.column))
        return arranged.merged(first + 1, len(arranged.shape) - 1)


def plane_axes(shape: Sequence[int], axes: Sequence[int]) -> list[int]:
    """The reduced axes in order, counted from the end. Where H and W are 1, C takes them along and is a column."""
    over = {axis % len(shape) - len(shape) for axis in axes}
    return sorted(over | {-2, -1} if -3 in over and tuple(shape[-2:]) == (1, 1) else over)


def plane_for(schedule: Schedule, shape: Sequence[int], axes: Sequence[int]) -> Plane:
    """As Apple's compiler has it: the last reduced axis gives the columns, and the others the rows.

    Over all of C, H and W, the rows are C and the slices are H.
    """
    rank = len(shape)
    channels, height, width = range(rank - 3, rank)
    over = {axis % rank for axis in plane_axes(shape, axes)}
    has_slices = over == {channels, height, width} and min(shape[channels], shape[height]) > 1
    slices = (height,) if has_slices and Feature.REDUCE_DEPTH in schedule.chip.traits.features else ()
    *rows, column = sorted(over.difference(slices))
    return Plane(tuple(axis for axis in range(rank) if axis not in over), slices, tuple(rows), column)


def planes_of(schedule: Schedule, region: Region, plane: Plane) -> Region:
    """An operand as [*kept, slice, row, column], with the columns along the rows of its buffer."""
    region = along(schedule, region, plane.column)
    if view := plane.view(region):
        return view
    planes = plane.fresh(region)
    copy(schedule, region, planes)
    view = plane.view(planes)
    assert view
    return view


@contextmanager
def result_planes(schedule: Schedule, target: Region, plane: Plane) -> Iterator[Region]:
    """Where to write a whole tensor as [*kept, slice, row, column]."""
    if view := plane.view(target):
        yield view
        return
    planes = plane.fresh(target)
    view = plane.view(planes)
    assert view
    yield view
    copy(schedule, planes, target)


def reduce(schedule: Schedule, source: Region, function: str, axes: Sequence[int], target: Region) -> None:
    """sum, mean, max or min. The reduced axes stay, with extent 1."""
    gather(schedule, reducer(function, prod(source.shape[axis] for axis in axes)), [source], axes, target, True)


def reducer(function: str, count: int) -> Planar:
    return SUM._replace(final_scale=1 / count) if function == "mean" else SUM._replace(gather=Gather(function))


def gather(
    schedule: Schedule,
    engine: Planar,
    sources: Sequence[Region],
    axes: Sequence[int],
    target: Region,
    splits_row: bool = True,
) -> None:
    """Any reduction, of one operand or of two that broadcast."""
    sources = [source.widened(len(target.shape)) for source in sources]
    plane = plane_for(schedule, _shape(sources), axes)
    planes = [planes_of(schedule, source, plane) for source in sources]
    planes = [for_broadcast(schedule, each, _shape(planes)) for each in planes]
    # A task with several slices cannot transpose its result.
    with written(schedule, target, not plane.slices or target.runs_along(plane.column), plane.column) as result:
        results = plane.view(result)
        assert results
        is_over_last_axis = len(axes) == 1 and plane.column == len(target.shape) - 1
        if splits_row and len(planes) == 1 and engine.is_sum and is_over_last_axis:
            planes = [as_four_rows(schedule, planes[0])]
        reduce_planes(schedule, engine, planes, results)


def as_four_rows(schedule: Schedule, planes: Region) -> Region:
    """The planes of a sum over the last axis, as Apple's compiler views them. That changes the order of the sum."""
    slices, rows, columns = planes.shape[-3:]
    is_split = schedule.chip.traits.quirks.splits_rows and slices == rows == 1 and columns in SPLIT_COLUMNS
    return _split_row(planes, columns // SPLIT_ROWS) if is_split else planes


def _shape(sources: Sequence[Region]) -> tuple[int, ...]:
    return np.broadcast_shapes(*(source.shape for source in sources))


def reduce_planes(schedule: Schedule, engine: Planar, sources: Sequence[Region], target: Region) -> None:
    """Regions are [*kept, slice, row, column]."""
    *kept, _, rows, columns = _shape(sources)
    width = _split_width(columns) if rows == 1 else None
    if width:
        # Under the widest patch, each of several rows is summed as if it were alone.
        widest = schedule.chip.traits.quirks.widest_pair_patch if len(sources) > 1 else MAX_PATCH
        engine, sources = engine._replace(patch_width=widest), [_split_row(source, width) for source in sources]
    shape, first = _shape(sources), len(kept)
    if max(shape[first:]) > MAX_EXTENT:
        _reduce_in_chunks(schedule, engine, sources, target)
        return
    roles = {DEPTH: first, ROW: first + 1, COLUMN: first + 2}
    if not target.runs_along(-1):
        roles[CHANNEL] = target.column
    for size, (*operands, y) in tasks_over((*sources, target), shape, roles):
        schedule.add(Draft(engine, size, tuple(operands), y))


def _split_width(columns: int) -> int | None:
    """A row that is too long for a task may divide into several of whole patches, whose sum has the same bits."""
    widths = range(MAX_EXTENT, 0, -(1 << MAX_PATCH)) if columns > MAX_EXTENT else ()
    return next((width for width in widths if columns % width == 0), None)


def _split_row(row: Region, width: int) -> Region:
    last = len(row.shape) - 1
    return row.split(last, min(width, row.shape[last])).arranged((*range(last - 1), last, last + 1))


def _reduce_in_chunks(schedule: Schedule, engine: Planar, sources: Sequence[Region], target: Region) -> None:
    """Each chunk's result is rounded to fp16, and then those are reduced."""
    shape = _shape(sources)
    kept, first = shape[:-3], len(shape) - 3
    parts = list(pieces(shape[first:], (MAX_EXTENT,) * 3))
    partial = Region.fresh((*kept, 1, len(parts), 1))
    # A sum of squares may be far beyond fp16 where its root is not, so each chunk keeps its root.
    keeps_roots = engine.op == PlanarOp.SUM_SQR and engine.finish in (Finish.SQRT, Finish.RSQRT)
    each = engine._replace(epsilon=0.0, finish=Finish.SQRT if keeps_roots else Finish.NONE)
    for at, part in enumerate(parts):
        operands = [source.tile((*(slice(0, extent) for extent in kept), *part)) for source in sources]
        reduce_planes(schedule, each, operands, partial.part(first + 1, at, 1))
    op = PlanarOp.SUM_SQR if keeps_roots else PlanarOp.ADD
    last = SUM._replace(op=op, gather=engine.gather, epsilon=engine.epsilon, finish=engine.finish)
    reduce_planes(schedule, last, [partial], target)
