"""Reductions in the PE."""

from collections.abc import Sequence
from math import prod

import numpy as np

from anetools.compiler.selection.axes import tasks_over
from anetools.compiler.selection.movement import for_broadcast, written
from anetools.compiler.selection.planes import plane_for, planes_of
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Draft, Schedule, pieces
from anetools.isa.modes import Gather, PlanarKind, PlanarOp
from anetools.isa.operation import CHANNEL, COLUMN, DEPTH, ROW, Planar
from anetools.numerics.reduction import Finish
from anetools.specs.compiler import FOLD, FOLDED_COLUMNS, MOST_PIXELS, WIDEST_PATCH

SUM = Planar(PlanarKind.REDUCE)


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
    folds: bool = True,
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
        if folds and len(planes) == 1 and engine.is_sum and plane.column == len(target.shape) - 1:
            planes = [folded_by_4(schedule, planes[0])]
        reduce_planes(schedule, engine, planes, results)


def folded_by_4(schedule: Schedule, planes: Region) -> Region:
    """The planes of a sum over the last axis, as Apple's compiler views them. That changes the order of the sum."""
    slices, rows, columns = planes.shape[-3:]
    is_folded = schedule.chip.traits.quirks.folds_rows and slices == rows == 1 and columns in FOLDED_COLUMNS
    return _folded(planes, columns // FOLD) if is_folded else planes


def _shape(sources: Sequence[Region]) -> tuple[int, ...]:
    return np.broadcast_shapes(*(source.shape for source in sources))


def reduce_planes(schedule: Schedule, engine: Planar, sources: Sequence[Region], target: Region) -> None:
    """Regions are [*kept, slice, row, column]."""
    *kept, _, rows, columns = _shape(sources)
    width = _fold_width(columns) if rows == 1 else None
    if width:
        # Under the widest patch, each of several rows is summed as if it were alone.
        widest = schedule.chip.traits.quirks.widest_pair_patch if len(sources) > 1 else WIDEST_PATCH
        engine, sources = engine._replace(patch_width=widest), [_folded(source, width) for source in sources]
    shape, first = _shape(sources), len(kept)
    if max(shape[first:]) > MOST_PIXELS:
        _reduce_in_parts(schedule, engine, sources, target)
        return
    roles = {DEPTH: first, ROW: first + 1, COLUMN: first + 2}
    if not target.runs_along(-1):
        roles[CHANNEL] = target.column
    for size, (*operands, y) in tasks_over((*sources, target), shape, roles):
        schedule.add(Draft(engine, size, tuple(operands), y))


def _fold_width(columns: int) -> int | None:
    """A row that is too long for a task may divide into several of whole patches, whose sum has the same bits."""
    widths = range(MOST_PIXELS, 0, -(1 << WIDEST_PATCH)) if columns > MOST_PIXELS else ()
    return next((width for width in widths if columns % width == 0), None)


def _folded(row: Region, width: int) -> Region:
    last = len(row.shape) - 1
    return row.split(last, min(width, row.shape[last])).arranged((*range(last - 1), last, last + 1))


def _reduce_in_parts(schedule: Schedule, engine: Planar, sources: Sequence[Region], target: Region) -> None:
    """Each part's result is rounded to fp16, and then those are reduced."""
    shape = _shape(sources)
    kept, first = shape[:-3], len(shape) - 3
    parts = list(pieces(shape[first:], (MOST_PIXELS,) * 3))
    partial = Region.fresh((*kept, 1, len(parts), 1))
    # A sum of squares may be far beyond fp16 where its root is not, so each part keeps its root.
    keeps_roots = engine.op == PlanarOp.SUM_SQR and engine.finish in (Finish.SQRT, Finish.RSQRT)
    each = engine._replace(epsilon=0.0, finish=Finish.SQRT if keeps_roots else Finish.NONE)
    for at, part in enumerate(parts):
        operands = [source.tile((*(slice(0, extent) for extent in kept), *part)) for source in sources]
        reduce_planes(schedule, each, operands, partial.part(first + 1, at, 1))
    op = PlanarOp.SUM_SQR if keeps_roots else PlanarOp.ADD
    last = SUM._replace(op=op, gather=engine.gather, epsilon=engine.epsilon, finish=engine.finish)
    reduce_planes(schedule, last, [partial], target)
