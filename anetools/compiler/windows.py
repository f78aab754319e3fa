"""Lowering of slices and updates at a run-time position: copies from and to a window on the state's buffer."""

from collections.abc import Iterable

from anetools.base.tensors import ROW_ALIGNMENT
from anetools.compiler.selection.movement import copy
from anetools.compiler.selection.region import Region, Storage
from anetools.compiler.selection.schedule import Schedule
from anetools.graph.node import Node
from anetools.graph.positions import AtPosition, SliceAt
from anetools.program.declared import four_axes


def is_addressable(op: AtPosition, shape: tuple[int, ...]) -> bool:
    """DMA moves whole pieces of 64 bytes, so a position cannot run along the rows."""
    if not shape or len(shape) - 1 in op.axes:
        return False
    start, end = op.starts[-1], op.starts[-1] + op.extents[-1]
    return not any(2 * column % ROW_ALIGNMENT for column in (start, end % shape[-1]))


def lower_at_position(schedule: Schedule, node: Node, regions: dict[Node, Region], live: Iterable[Node]) -> Region:
    """The region of the result. `live` are the nodes that later ones read: an update first saves any that it spoils."""
    op, state = node.op, regions[node.inputs[0]]
    assert isinstance(op, AtPosition)
    added = len(state.shape) - len(op.starts)
    window = state._replace(buffer=Storage(state.buffer.rows, state.buffer.width, state.dtype, op.window))
    part = reach = window
    for axis, (start, extent) in enumerate(zip(op.starts, op.extents, strict=True)):
        part = part.part(added + axis, start, extent)
        reach = reach if axis in op.axes else reach.part(added + axis, start, extent)
    if isinstance(op, SliceAt):
        return _copied(schedule, part)
    for each in live:
        if regions[each].buffer is state.buffer and _may_meet(regions[each], reach):
            regions[each] = _copied(schedule, regions[each])
    copy(schedule, regions[node.inputs[1]], part)
    schedule.copies = {key: each for key, each in schedule.copies.items() if key[0].buffer is not state.buffer}
    return state


def _copied(schedule: Schedule, source: Region) -> Region:
    target = Region.fresh(four_axes(source.shape), source.dtype, source.column)
    copy(schedule, source, target)
    return target


def _may_meet(a: Region, b: Region) -> bool:
    def last(region: Region) -> int:
        return region.offset + sum(step * (n - 1) for step, n in zip(region.steps, region.shape, strict=True))

    return a.offset <= last(b) and b.offset <= last(a)
