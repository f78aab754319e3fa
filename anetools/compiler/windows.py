"""Slices and updates at a run-time position: copies from and to a window on the buffer that holds the state."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import prod
from typing import NamedTuple

from anetools.base.tensors import ROW_ALIGNMENT, align
from anetools.compiler.selection.movement import copied, copy
from anetools.compiler.selection.region import Region, Storage
from anetools.compiler.selection.schedule import Schedule
from anetools.graph.graph import Graph
from anetools.graph.node import Node, Shape
from anetools.graph.ops.boundary import Input
from anetools.graph.positions import AtPosition, SliceAt, UpdateAt
from anetools.graph.values import in_four_axes
from anetools.program.declared import Declared, four_axes

_MIN_ROW = 8  # elements: shorter rows would be mostly padding
_MAX_POOL_BYTES = 1 << 30


class Pool(NamedTuple):
    """States of one shape, one after another in one tensor, since a program has few BARs."""

    members: tuple[str, ...]
    shape: Shape  # of each
    column: int  # the innermost axis

    @property
    def stored_shape(self) -> Shape:
        """Of each member, with the column last."""
        return (*self.shape[: self.column], *self.shape[self.column + 1 :], self.shape[self.column])

    @property
    def tensor(self) -> Declared:
        batch, *rest = in_four_axes(self.stored_shape)
        return Declared(self.members[0], False, (len(self.members) * batch, *rest), "float16")

    def stride(self, axis: int) -> int:
        """In bytes, of any axis but the column."""
        rows = prod(extent for each, extent in enumerate(self.shape) if each > axis and each != self.column)
        return rows * align(2 * self.shape[self.column], ROW_ALIGNMENT)


class Window(NamedTuple):
    """A tensor that lies within a pool's buffer."""

    state: str  # the name of the pool's tensor
    strides: Mapping[Node, int]  # the bytes by which each scalar moves it


class StateInput(Input):
    """One member of the pool that its tensor holds."""

    pool: Pool = Pool((), (), 0)
    member: int = 0

    def result_shape(self, *inputs: Node) -> Shape:
        return self.pool.shape

    def region(self) -> Region:
        shape = four_axes(self.pool.shape)
        whole = Region.fresh((len(self.pool.members), *shape), column=self.pool.column - len(self.pool.shape))
        whole.buffer.tensor = self.tensor
        return whole.part(0, self.member, 1).arranged(range(1, len(shape) + 1))


def is_addressable(op: AtPosition, shape: Shape, column: int) -> bool:
    """DMA moves whole pieces of 64 bytes, so a position cannot run along the rows."""
    start, end = op.starts[column], op.starts[column] + op.extents[column]
    return column not in op.axes and not any(2 * at % ROW_ALIGNMENT for at in (start, end % shape[column]))


def state_columns(graph: Graph) -> dict[Node, int]:
    """Each version of an input that one chain of updates can change in place, with the axis to lay along its rows."""
    columns: dict[Node, int] = {}
    for first in (each for each in graph.nodes if isinstance(each.op, Input) and each.is_real):
        chain = [first]
        while len(updates := [x for x in graph.users[chain[-1]] if _updates(x, chain[-1])]) == 1:
            chain += updates
        ops = [each.op for each in chain if isinstance(each.op, UpdateAt)]
        if any(op.axes for op in ops) or (ops and first in graph.states.values()):
            axes = [axis for axis, extent in enumerate(first.shape) if extent >= _MIN_ROW or axis == first.rank - 1]
            if fitting := [axis for axis in axes if all(is_addressable(op, first.shape, axis) for op in ops)]:
                columns |= dict.fromkeys(chain, fitting[-1])
    return columns


def _updates(node: Node, x: Node) -> bool:
    return isinstance(node.op, UpdateAt) and node.inputs[0] is x


def pooled(states: Mapping[str, tuple[Shape, int]]) -> dict[str, Pool]:
    """The pool of each state, from its shape and its column. Two functions with the same states get the same pools."""
    alike: dict[tuple[Shape, int], list[str]] = defaultdict(list)
    for name in sorted(states):
        alike[states[name]].append(name)
    pools: dict[str, Pool] = {}
    for (shape, column), names in alike.items():
        count = max(_MAX_POOL_BYTES // Pool((), shape, column).stride(-1), 1)
        for members in (tuple(names[at : at + count]) for at in range(0, len(names), count)):
            pools |= dict.fromkeys(members, Pool(members, shape, column))
    return pools


def lower_at_position(schedule: Schedule, node: Node, regions: dict[Node, Region], live: Iterable[Node]) -> Region:
    """The region of the result. `live` are the nodes that later ones read: an update first saves any that it spoils."""
    op, state = node.op, regions[node.inputs[0]]
    assert isinstance(op, AtPosition) and state.buffer.tensor
    added = len(state.shape) - len(op.starts)
    window = state._replace(buffer=Storage(state.buffer.rows, state.buffer.width, state.dtype, op.window))
    part = reach = window
    for axis, (start, extent) in enumerate(zip(op.starts, op.extents, strict=True)):
        part = part.part(added + axis, start, extent)
        reach = reach if axis in op.axes else reach.part(added + axis, start, extent)
    if isinstance(op, SliceAt):
        return copied(schedule, part, part.column)
    for each in dict.fromkeys((*live, node.inputs[1])):
        if regions[each].buffer is state.buffer and _may_meet(regions[each], reach):
            regions[each] = copied(schedule, regions[each], regions[each].column)
    copy(schedule, regions[node.inputs[1]], part)
    schedule.copies = {key: each for key, each in schedule.copies.items() if key[0].buffer is not state.buffer}
    return state


def _may_meet(a: Region, b: Region) -> bool:
    def last(region: Region) -> int:
        return region.offset + sum(step * (n - 1) for step, n in zip(region.steps, region.shape, strict=True))

    return a.offset <= last(b) and b.offset <= last(a)
