"""A graph to drafts of tasks: every node gets a region, and the tasks that write it."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from anetools.base.errors import AneError
from anetools.base.tensors import default_strides
from anetools.compiler.op_lowerings import lower, operand_column, view
from anetools.compiler.selection.movement import along, copy
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Draft, Schedule, constant_region, pieces
from anetools.compiler.tensors import as_tensor
from anetools.compiler.windows import StateInput, lower_at_position
from anetools.graph.graph import Graph
from anetools.graph.node import Node, NodeError, Origin, Shape
from anetools.graph.ops.boundary import Input, Output, RegisterTask
from anetools.graph.positions import AtPosition
from anetools.graph.values import to_fp16
from anetools.program.declared import Declared, complete, four_axes
from anetools.specs.compiler import MAX_CHANNELS
from anetools.specs.generations import Generation


class Stored(NamedTuple):
    """Where a node's value lies once a task has run. Later tasks may reuse those bytes."""

    after: int  # among the schedule's drafts
    region: Region


class Lowering:
    def __init__(self, graph: Graph, chip: Generation) -> None:
        self.schedule = Schedule(chip)
        self.regions: dict[Node, Region] = {}
        self.stored: dict[Node, Stored] = {}  # the nodes that tasks make: no input, constant or view
        self.drafts: dict[Origin, dict[Node, list[Draft]]] = {}  # of each op that has settings
        self._unfused = unfused_nodes(graph)
        self._columns = wanted_columns(graph, self._unfused)
        self._numbers = {node: number for number, node in enumerate(graph.nodes)}
        self._last_uses = {each: number for node, number in self._numbers.items() for each in node.inputs}
        for node in graph.nodes:
            try:
                self._add(node)
            except AneError as error:
                raise NodeError(node.source, str(error)) from None

    def _add(self, node: Node) -> None:
        op, schedule, source = node.op, self.schedule, node.source
        schedule.layer, schedule.module = source.layer, source.module
        schedule.origin = (op.keyword or "copy") + (f" -> {source.layer}, {source.place}" if source.place else "")
        if node.constant is not None:
            self.regions[node] = constant_region(to_fp16(node.constant))
        elif isinstance(op, RegisterTask):
            schedule.drafts.append(op.entry)
        elif isinstance(op, StateInput):
            self.regions[node] = op.region()
        elif isinstance(op, Input):
            self.regions[node] = self._read(as_tensor(node), node.shape)
        elif isinstance(op, AtPosition):
            live = [each for each in self.regions if self._last_uses.get(each, 0) > self._numbers[node]]
            self.regions[node] = lower_at_position(schedule, node, self.regions, live)
        elif isinstance(op, Output):
            self._write(as_tensor(node), node.inputs[0])
        else:
            schedule.added_axes = max(4 - max(each.rank for each in node.inputs), 0)
            viewed = None if node in self._unfused else view(op, schedule, self.regions[node.inputs[0]])
            self.regions[node] = viewed or self._compute(node)

    def _compute(self, node: Node) -> Region:
        schedule, sources, column = self.schedule, [self.regions[each] for each in node.inputs], self._columns[node]
        if node in self._unfused:
            sources, column = [self._plain(source) for source in sources], -1
        elif operand_column(node.op, column, *node.inputs) is None:
            sources, column = [along(schedule, source, -1) for source in sources], -1
        target, first = Region.fresh(four_axes(node.shape), node.dtype, column), len(schedule.drafts)
        shared = schedule.copies
        schedule.copies = {} if node in self._unfused else shared
        lower(node.op, schedule, target, *sources)
        schedule.copies = shared
        self.stored[node] = Stored(len(schedule.drafts) - 1, target)
        if node.source.settings:
            made = [each for each in schedule.drafts[first:] if isinstance(each, Draft)]
            own = [each for each in made if each.result.buffer not in schedule.broadcast_buffers]
            self.drafts.setdefault(node.source, {})[node] = own
        return target

    def _plain(self, region: Region) -> Region:
        """As an op that never shares a buffer would leave it."""
        plain = Region.fresh(region.shape, region.dtype)
        if region == plain._replace(buffer=region.buffer):
            return region
        copy(self.schedule, region, plain)
        return plain

    def _read(self, tensor: Declared, shape: Shape) -> Region:
        source, is_plain = _bound(tensor)
        region = source if is_plain else Region.fresh(source.shape, source.dtype)
        if not is_plain:
            for outer, inner in _parts(source, region, tensor.interleave):
                copy(self.schedule, outer, inner, channels=1)
        return Region.fresh(four_axes(shape), region.dtype)._replace(buffer=region.buffer)

    def _write(self, tensor: Declared, node: Node) -> None:
        """The op that made the value writes the tensor itself, where it can."""
        source, (target, is_plain) = self.regions[node], _bound(tensor)
        if node.source.layer:
            self.schedule.layer, self.schedule.module = node.source.layer, node.source.module
        is_free = source.buffer.tensor is None and source.buffer.data is None
        if is_plain and is_free and source.is_plain and target.dtype == source.dtype:
            source.buffer.tensor = tensor
        elif is_plain:
            copy(self.schedule, source, Region.fresh(source.shape, target.dtype)._replace(buffer=target.buffer))
        else:
            plain = self._plain(source)
            inner = Region.fresh(target.shape, source.dtype)._replace(buffer=plain.buffer)
            for outer, part in _parts(target, inner, tensor.interleave):
                copy(self.schedule, part, outer, channels=1)


def _bound(tensor: Declared) -> tuple[Region, bool]:
    """A tensor's buffer, and whether it has the default layout. If not, it is copied."""
    (laid_out,) = complete([tensor], 4, False)
    region = Region.fresh(laid_out.shape, laid_out.dtype)
    region.buffer.tensor = tensor
    is_plain = tensor.interleave == 1 and laid_out.strides == default_strides(region.shape, region.dtype)
    steps = (*laid_out.strides[:3], region.steps[3] * tensor.interleave)
    return region if is_plain else region._replace(steps=steps), is_plain


def _parts(outer: Region, inner: Region, interleave: int) -> Iterator[tuple[Region, Region]]:
    """A tensor and its plain copy, a task's channels at a time. The tensor's channel stride spans `interleave`."""
    for (channels,) in pieces(inner.shape[1:2], (MAX_CHANNELS - MAX_CHANNELS % interleave,)):
        count = channels.stop - channels.start
        yield outer.part(1, channels.start // interleave, count), inner.part(1, channels.start, count)


def unfused_nodes(graph: Graph) -> set[Node]:
    """The nodes that share no task with a neighbour: none is a view, or transposes for another.

    A task at register level may read or write any tensor, so beside one that is every node.
    """
    if any(isinstance(node.op, RegisterTask) for node in graph.nodes):
        return set(graph.nodes)
    return {node for node in graph.nodes if node.source.settings}


def wanted_columns(graph: Graph, unfused: Collection[Node]) -> dict[Node, int]:
    """For each node, the innermost axis of its buffer, counted from the end of at least four.

    A task can store its result transposed at no cost, but reads contiguously. So each tensor is laid out
    for its first reader, whose preference travels back through elementwise ops and views.
    """
    columns: dict[Node, int] = {}
    preferred: dict[Node, int] = {}  # of each node, for its operands
    for node in reversed(graph.nodes):
        users = graph.users[node]
        is_plain = not users or any(isinstance(user.op, Output) for user in users)
        column = -1 if is_plain else preferred[users[0]]
        columns[node] = column if -column <= max(node.rank, 4) else -1
        preferred[node] = -1 if node in unfused else operand_column(node.op, columns[node], *node.inputs) or -1
    return columns
