"""How the elements of a reduction lie in a task's plane. That decides the bits of a sum."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from anetools.compiler.selection.movement import along, copy
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Schedule
from anetools.specs.generations import Feature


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
