"""Ops that only move elements. Each is a copy between two regions, transposing where their rows differ."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from math import prod

from anetools.compiler.selection.axes import Roles, column_beside, spare_axis, tasks_over
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Draft, Schedule, constant_region, cores_for
from anetools.graph.activations import Activation
from anetools.isa.coefficients.layout import Layout
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.operation import CHANNEL, COLUMN, ROW, Kernel, Neural, NeuralMode, Nonlinear, Window

_REVERSED_AT_ONCE = 4


def copy(
    schedule: Schedule,
    source: Region,
    target: Region,
    activation: Activation | None = None,
    scale: float = 1.0,
    bias: float = 0.0,
    channels: int | None = None,
) -> None:
    """Every element through the NE: activation((x + bias) * scale). A bias takes it through the accumulator.

    `channels` is the axis that is interleaved on one side, which a task must store as its channels.
    """
    mode = NeuralMode.SUM if bias else NeuralMode.COPY
    roles = roles_for(source.column, target)
    if channels is not None:
        roles = {CHANNEL: channels, **roles}
    for shape, (x, y) in tasks_over((source, target), source.shape, roles):
        engine = Neural(mode, shape[CHANNEL], 1, True, Window((shape[ROW], shape[COLUMN])), acc_bias=bias, scale=scale)
        add_unweighted(schedule, engine, x, y, activation)


def add_unweighted(schedule: Schedule, engine: Neural, x: Region, y: Region, activation: Activation | None) -> None:
    """One NE task whose only coefficients are its activation's LUT, if that has one."""
    engine, constant = engine._replace(cores=cores_for(engine.outputs)), None
    if activation and activation._lut:
        layout = Layout(x.shape[0], engine.outputs, engine.fan_in, engine.cores, 1, table=True)
        engine = engine._replace(kernel=Kernel(layout), activation=Nonlinear.LUT)
        constant = schedule.pack(layout, Coefficients(activation._lut))
    elif activation:
        engine = engine._replace(activation=Nonlinear.RELU)
    schedule.add(Draft(engine, x.shape, (x,), y, constant))


def roles_for(column: int, target: Region) -> Roles:
    """The axes' roles for work along `column`. A task can transpose its result at no cost."""
    return {COLUMN: column} if target.runs_along(column) else {COLUMN: column, CHANNEL: target.column}


def copied(schedule: Schedule, source: Region, column: int = -1) -> Region:
    """A copy in a new buffer, with this axis innermost."""
    target = Region.fresh(source.shape, source.dtype, column)
    copy(schedule, source, target)
    return target


def along(schedule: Schedule, region: Region, column: int) -> Region:
    """The same elements with this axis innermost. Consumers that need a copy for that share one."""
    column %= len(region.shape)
    if region.runs_along(column):
        return region._replace(column=column)
    if (region, column) not in schedule.copies:
        values = region.constant
        turned = copied(schedule, region, column) if values is None else constant_region(values, column)
        schedule.copies[region, column] = turned
    return schedule.copies[region, column]


def for_broadcast(schedule: Schedule, region: Region, shape: Sequence[int]) -> Region:
    """An operand of PE work of this shape. Apple's compiler never streams one that is broadcast, but holds it in L2."""
    is_in_dram = region.buffer.tensor is not None or region.buffer.data is not None
    if not is_in_dram or prod(region.shape) == prod(shape):
        return region
    if (region, region.column) not in schedule.copies:
        schedule.copies[region, region.column] = copied(schedule, region, region.column)
        schedule.broadcast_buffers.add(schedule.copies[region, region.column].buffer)
    return schedule.copies[region, region.column]


@contextmanager
def written(schedule: Schedule, target: Region, is_direct: bool, column: int = -1) -> Iterator[Region]:
    """Where to write a result: the target, or else a buffer with this column, which is then copied to it."""
    if is_direct:
        yield target
        return
    result = Region.fresh(target.shape, target.dtype, column)
    yield result
    copy(schedule, result, target)


def sliced(source: Region, ranges: Sequence[range]) -> Region | None:
    """A slice as a view. DMA starts only at aligned columns and cannot skip any, so some have none."""
    columns = ranges[source.column]
    if not source.is_aligned(columns.start) or (columns.step != 1 and len(columns) > 1):
        return None
    for axis, each in enumerate(ranges):
        source = source.part(axis, each.start, len(each), each.step if len(each) > 1 else 1)
    return source


def copy_slice(schedule: Schedule, source: Region, ranges: Sequence[range], target: Region) -> None:
    """Columns that no view reaches are cut out as channels."""
    view = sliced(source, ranges)
    if view is None:
        column, columns = source.column, ranges[source.column]
        start = next(start for start in range(columns.start, -1, -1) if source.is_aligned(start))
        around = sliced(source, [*ranges[:column], range(start, columns[-1] + 1), *ranges[column + 1 :]])
        assert around
        turned = copied(schedule, around, spare_axis(around.shape, column))
        view = turned.part(column, columns.start - start, len(columns), columns.step)
    copy(schedule, view, target)


def concatenate(schedule: Schedule, sources: Sequence[Region], axis: int, target: Region) -> None:
    axis %= len(target.shape)
    starts = list(accumulate((source.shape[axis] for source in sources[:-1]), initial=0))
    is_direct = axis != target.column or all(map(target.is_aligned, starts))
    with written(schedule, target, is_direct, spare_axis(target.shape, axis)) as joined:
        for source, start in zip(sources, starts, strict=True):
            copy(schedule, source, joined.part(axis, start, source.shape[axis]))


def reverse(schedule: Schedule, source: Region, axis: int, target: Region) -> None:
    """No stride is negative. So each round reverses runs of a few blocks, which are the next round's blocks."""
    source = along(schedule, source, column_beside(source.shape, axis, source.column))
    extent, block = source.shape[axis], 1
    with written(schedule, target, target.column != axis, source.column) as result:
        while True:
            run, left = block * _REVERSED_AT_ONCE, source.shape[axis]
            in_runs = left - left % run if left > run else 0
            for start in range(in_runs, left, block):
                copy(schedule, source.part(axis, start, block), result.part(axis, extent - start - block, block))
            if not in_runs:
                return
            runs = source.part(axis, 0, in_runs)
            source = _outermost(runs, axis)
            before, after = (each.split(axis, run) for each in (runs, source))
            for start in range(0, run, block):
                copy(schedule, before.part(axis + 1, start, block), after.part(axis + 1, run - start - block, block))
            block = run


def _outermost(like: Region, axis: int) -> Region:
    """A buffer with this axis outermost, so that a task can join a part of it with all the others."""
    order = [axis, *(each for each in range(len(like.shape)) if each != axis)]
    region = Region.fresh([like.shape[each] for each in order], like.dtype, order.index(like.column))
    return region.arranged([order.index(each) for each in range(len(order))])


def _reshape_views(old: Sequence[int], new: Sequence[int], dtype: str) -> dict[int, Region]:
    """For each column, from the end and longest first, under which a reshape is a view: that view."""
    longest_first = sorted(range(-1, -len(old) - 1, -1), key=old.__getitem__, reverse=True)
    views = {column: Region.fresh(old, dtype, column).reshaped(new) for column in longest_first}
    return {column: view for column, view in views.items() if view}


def column_to_reshape(old: Sequence[int], new: Sequence[int], dtype: str, wanted: int) -> int:
    """The column for a tensor under which a reshape is a view: if possible, one with the wanted column."""
    views = _reshape_views(old, new, dtype)
    fitting = [column for column, view in views.items() if view.runs_along(wanted)]
    return next(iter(fitting or [column for column in views if old[column] > 1]), -1)


def reshape(schedule: Schedule, source: Region, target: Region) -> None:
    """A reshape that copies: once if either side can be viewed in the other's shape, and else twice."""
    if view := source.reshaped(target.shape):
        copy(schedule, view, target)
    elif view := target.reshaped(source.shape):
        copy(schedule, source, view)
    else:
        # At worst an axis of extent 1 is the column. With one element in each row, any grouping is free.
        source, target = (region.widened(len(region.shape) + 1) for region in (source, target))
        column, view = next(iter(_reshape_views(source.shape, target.shape, source.dtype).items()))
        copy(schedule, source, Region.fresh(source.shape, source.dtype, column)._replace(buffer=view.buffer))
        copy(schedule, view, target)
