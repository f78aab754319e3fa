"""A graph to drafts of tasks: every node gets a region, and its op adds the tasks that write it."""

from collections.abc import Iterator

from anetools.compiler.graph import Graph
from anetools.compiler.node import Node, NodeError, Source
from anetools.compiler.ops.boundary import Input, Output, RegisterTask
from anetools.compiler.selection.movement import copy
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Draft, Schedule, constant_region, pieces
from anetools.compiler.tensors import as_tensor
from anetools.compiler.values import to_fp16
from anetools.errors import AneError
from anetools.program.declared import Declared, complete, four_axes
from anetools.specs.compiler import MOST_CHANNELS
from anetools.specs.generations import Generation
from anetools.tensors import default_strides


class Lowering:
    def __init__(self, graph: Graph, chip: Generation) -> None:
        self.schedule = Schedule(chip)
        self.regions: dict[Node, Region] = {}
        self.drafts: dict[Source, list[Draft]] = {}  # of each op that has settings
        for node in graph.nodes:
            try:
                self._add(node)
            except AneError as error:
                raise NodeError(node.source, str(error)) from None

    def _add(self, node: Node) -> None:
        op, schedule, source = node.op, self.schedule, node.source
        schedule.layer, schedule.module = source.layer, source.module
        schedule.origin = f"{op.keyword} -> {source.layer}" + (f", {source.place}" if source.place else "")
        if node.constant is not None:
            self.regions[node] = constant_region(to_fp16(node.constant))
        elif isinstance(op, RegisterTask):
            schedule.drafts.append(op.entry)
        elif isinstance(op, Input):
            self.regions[node] = self._read(as_tensor(node))
        elif isinstance(op, Output):
            self._write(as_tensor(node), self.regions[node.inputs[0]])
        else:
            first = len(schedule.drafts)
            schedule.added_axes = max(4 - node.inputs[0].rank, 0)
            self.regions[node] = Region.fresh(four_axes(node.shape), node.dtype)
            op.lower(schedule, self.regions[node], *(self.regions[each] for each in node.inputs))
            if source.settings:
                made = [each for each in schedule.drafts[first:] if isinstance(each, Draft)]
                self.drafts.setdefault(source, []).extend(made)

    def _read(self, tensor: Declared) -> Region:
        source, is_plain = _bound(tensor)
        if is_plain:
            return source
        target = Region.fresh(source.shape, source.dtype)
        for outer, inner in _parts(source, target, tensor.interleave):
            copy(self.schedule, outer, inner)
        return target

    def _write(self, tensor: Declared, source: Region) -> None:
        """The op that made the value writes the tensor itself, where it can."""
        target, is_plain = _bound(tensor)
        is_free = source.buffer.tensor is None and source.buffer.data is None
        if is_plain and is_free and (target.dtype, target.shape) == (source.dtype, source.shape):
            source.buffer.tensor = tensor
        else:
            for outer, inner in _parts(target, source, tensor.interleave):
                copy(self.schedule, inner, outer)


def _bound(tensor: Declared) -> tuple[Region, bool]:
    """A tensor's buffer, and whether it has the layout of every other value. If not, it is copied."""
    (laid_out,) = complete([tensor], 4, False)
    region = Region.fresh(laid_out.shape, laid_out.dtype)
    region.buffer.tensor = tensor
    is_plain = tensor.interleave == 1 and laid_out.strides == default_strides(region.shape, region.dtype)
    steps = (*laid_out.strides[:3], region.steps[3] * tensor.interleave)
    return region if is_plain else region._replace(steps=steps), is_plain


def _parts(outer: Region, inner: Region, interleave: int) -> Iterator[tuple[Region, Region]]:
    """A tensor and its plain copy, a task's channels at a time. The tensor's channel stride spans `interleave`."""
    for (channels,) in pieces(inner.shape[1:2], (MOST_CHANNELS - MOST_CHANNELS % interleave,)):
        count = channels.stop - channels.start
        yield outer.part(1, channels.start // interleave, count), inner.part(1, channels.start, count)
