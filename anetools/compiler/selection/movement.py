"""Ops that only move elements. Each is a copy between two regions, transposing where their rows differ."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod

from anetools.coefficients.layout import Layout
from anetools.coefficients.packing import Coefficients
from anetools.compiler.activations import Activation
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Draft, Schedule, cores_for, tasks_over
from anetools.isa.operation import CHANNEL, COLUMN, ROW, Kernel, Neural, Window


def copy(
    schedule: Schedule, source: Region, target: Region, activation: Activation | None = None, scale: float = 1.0
) -> None:
    """Every element through the NE's bypass."""
    # The largest of the other axes become the task's own, which leaves the fewest tasks.
    others = [axis for axis in range(len(source.shape)) if axis not in (source.column, target.column)]
    slots = 3 if source.column == target.column else 2
    largest = sorted(sorted(others, key=source.shape.__getitem__)[-slots:])
    axes: list[int | None] = [*[None] * (slots - len(largest)), *largest, source.column]
    if source.column != target.column:
        axes.insert(1, target.column)
    table = activation._table if activation else None
    for shape, (x, y) in tasks_over((source, target), source.shape, axes):
        cores, kernel, constant = cores_for(shape[CHANNEL]), None, None
        if table:
            kernel = Kernel(Layout(shape[0], shape[CHANNEL], 1, cores, 1, table=True))
            constant = schedule.pack(kernel.layout, Coefficients(table))
        nonlinear = "lut" if table else "relu" if activation else "none"
        window = Window((shape[ROW], shape[COLUMN]))
        engine = Neural("copy", shape[CHANNEL], 1, True, window, kernel, scale=scale, activation=nonlinear, cores=cores)
        schedule.add(Draft(engine, shape, (x,), y, constant))


def copied(schedule: Schedule, source: Region, column: int = -1) -> Region:
    """The same elements in a buffer of their own, with this axis along its rows."""
    target = Region.fresh(source.shape, source.dtype, column)
    copy(schedule, source, target)
    return target


def _spare_axis(region: Region) -> int:
    """The axis that wastes the least padding as the rows' own, while the present one is worked on."""
    return max((axis for axis in range(len(region.shape)) if axis != region.column), key=region.shape.__getitem__)


def copy_slice(schedule: Schedule, source: Region, ranges: Sequence[range], target: Region) -> None:
    """DMA starts only at aligned columns and cannot skip any, so other columns are cut out as channels."""
    column, columns = source.column, ranges[source.column]
    for axis, each in enumerate(ranges):
        source = source if axis == column else source.part(axis, each.start, len(each), each.step)
    start = next(start for start in range(columns.start, -1, -1) if source.is_aligned(start))
    source = source.part(column, start, columns[-1] + 1 - start)
    if start < columns.start or (columns.step > 1 and len(columns) > 1):
        source = copied(schedule, source, _spare_axis(source)).part(
            column, columns.start - start, len(columns), columns.step
        )
    copy(schedule, source, target)


def concatenate(schedule: Schedule, sources: Sequence[Region], axis: int, target: Region) -> None:
    starts = list(accumulate((source.shape[axis] for source in sources[:-1]), initial=0))
    is_direct = axis != target.column or all(map(target.is_aligned, starts))
    joined = target if is_direct else Region.fresh(target.shape, target.dtype, _spare_axis(target))
    for source, start in zip(sources, starts, strict=True):
        copy(schedule, source, joined.part(axis, start, source.shape[axis]))
    if not is_direct:
        copy(schedule, joined, target)


def reshape(schedule: Schedule, source: Region, target: Region) -> None:
    source, target = source.rows(), target.rows()
    old, new = source.shape[-1], target.shape[-1]
    if old == new:
        copy(schedule, source, target)
    elif old % new == 0 and source.is_aligned(new):
        copy(schedule, source.split(1, new), target.split(0, old // new))
    elif new % old == 0 and target.is_aligned(old):
        copy(schedule, source.split(0, new // old), target.split(1, old))
    else:  # through a buffer with one element in each row, where any grouping is free
        elements = Region.fresh((prod(source.shape), 1), source.dtype)
        copy(schedule, source.arranged((0, 1, None)), elements.split(0, old))
        copy(schedule, elements.split(0, new), target.arranged((0, 1, None)))
