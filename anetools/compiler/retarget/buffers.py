"""A placed program's views as regions of buffers again, so that the compiler can place them anew.

Inputs, outputs and scratch keep their layout. L2 has no names, so its buffers are found from the flow of data: a
read joins the writes whose bytes it sees.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.base.tensors import ELEMENT_SIZES
from anetools.compiler.selection.region import ONE_ROW, Region, Storage
from anetools.isa.operation import CHAIN, CHANNEL, COLUMN, L2, Operation, View
from anetools.program.declared import Declared
from anetools.program.model import Program
from anetools.specs.generations import L2_ALIGNMENT, L2_SIZE
from anetools.verify.residents import l2_cells


class Access(NamedTuple):
    task: int
    view: View
    is_write: bool = False


class Buffers:
    def __init__(self, program: Program, operations: Sequence[Operation]) -> None:
        self._program, self._operations = program, operations
        self._tensors = {tensor.bar: tensor for tensor in program.tensors}
        self._in_dram: dict[object, Storage] = {}
        self._on_chip: dict[Access, Region] = {}
        for accesses in _l2_buffers(operations):
            if original := self._original(accesses):
                self._on_chip |= dict.fromkeys(accesses[1:], self._dram_region(original))
            else:
                self._on_chip |= zip(accesses, _l2_regions([each.view for each in accesses]), strict=True)
        # A chain runs two tasks at once through a ring that only H13's programs show, so it becomes a buffer too.
        for index, operation in enumerate(operations):
            if (view := operation.result).space == CHAIN:
                region = Region.fresh(view.shape, view.dtype)
                self._on_chip[Access(index, view, True)] = self._on_chip[Access(index + 1, view)] = region

    def region(self, access: Access) -> Region:
        return self._dram_region(access.view) if access.view.in_dram else self._on_chip[access]

    def needs_copy(self, task: int, kept: View) -> bool:
        """Whether later tasks need the copy of a source that this one keeps in L2."""
        return Access(task, kept, True) in self._on_chip

    def _original(self, accesses: Sequence[Access]) -> View | None:
        """For a buffer that only repeats a source in DRAM, the view that its readers can take instead."""
        first, *reads = accesses
        sources = self._operations[first.task].sources
        original = next((each.view for each in sources if first.is_write and each.kept == first.view), None)
        if original is None or any(each.is_write or each.view != first.view for each in reads):
            return None
        meanwhile = self._operations[first.task : accesses[-1].task + 1]
        return None if any(each.result.meets(original) for each in meanwhile) else original

    def _dram_region(self, view: View) -> Region:
        key: object
        if view.space in self._program.constants:
            data = np.frombuffer(self._program.constants[view.space], np.uint8)[None, view.base : view.end]
            key, offset, buffer = (view.space, view.base, view.end), 0, Storage(1, data.size, "uint8", data=data)
        elif tensor := self._tensors.get(view.space):
            declared = Declared(tensor.name, tensor.is_output, interleave=view.interleave)
            key, offset, buffer = declared, view.base, Storage(1, tensor.size, "uint8", declared)
        else:
            key, offset, buffer = view.space, view.base, Storage(1, self._program.scratch, "uint8", needs_dram=True)
        return _region(self._in_dram.setdefault(key, buffer), view, offset, view.strides)


def interleave_of(region: Region) -> int:
    return region.buffer.tensor.interleave if region.buffer.tensor else region.interleave


def _region(buffer: Storage, view: View, offset: int, strides: Sequence[int]) -> Region:
    interleave = 1 if buffer.tensor else view.interleave  # a tensor states its own
    steps = [*strides, ELEMENT_SIZES[view.dtype]]
    steps[CHANNEL] //= interleave
    return Region(buffer, view.shape, tuple(steps), COLUMN, offset, interleave, view.dtype)


def _l2_buffers(operations: Sequence[Operation]) -> list[list[Access]]:
    """The accesses to each buffer, in the order of the tasks."""
    accesses: list[Access] = []
    parents: list[int] = []  # of a union-find over the accesses
    writer = np.full(L2_SIZE // L2_ALIGNMENT, -1, np.int32)

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    for index, operation in enumerate(operations):
        reads = [Access(index, source.view) for source in operation.sources]
        for access in (*reads, *(Access(index, view, True) for view in operation.written_views)):
            if access.view.space != L2:
                continue
            number, cells = len(accesses), l2_cells(access.view)
            accesses.append(access)
            parents.append(number)
            if access.is_write:
                writer[cells] = number
            else:
                for seen in set(np.unique(writer[cells]).tolist()) - {-1}:
                    parents[root(seen)] = number
    buffers: dict[int, list[Access]] = {}
    for number, access in enumerate(accesses):
        buffers.setdefault(root(number), []).append(access)
    return list(buffers.values())


def _l2_regions(views: Sequence[View]) -> list[Region]:
    """Views of one buffer. As rows it can take any pitch, and so lie in DRAM too; else it keeps its strides."""

    def reach(origin: int) -> int:
        return max((view.base - origin) % L2_SIZE + view.end - view.base for view in views)

    bases = {view.base for view in views}
    origin = min(sorted(bases), key=reach) if any(view.wraps for view in views) else min(bases)
    views = [view._replace(base=(view.base - origin) % L2_SIZE) for view in views]
    if regions := _as_rows(views):
        return regions
    buffer = Storage(1, max(view.end for view in views), "uint8")
    return [_region(buffer, view, view.base, view.strides) for view in views]


def _along_axes(first: int, steps: Sequence[int], counts: Sequence[int]) -> Array:
    return np.asarray(sum(np.ix_(*(np.arange(count) * step for count, step in zip(counts, steps, strict=True))), first))


def _as_rows(views: Sequence[View]) -> list[Region] | None:
    """The buffer's rows are the runs of bytes that the views' rows share. None if a view steps unevenly among them."""
    addresses = {view: _along_axes(view.base, view.strides, view.rows) for view in views}
    starts = np.concatenate([each.ravel() for each in addresses.values()])
    ends = np.concatenate([each.ravel() + view.row_bytes for view, each in addresses.items()])
    order = np.argsort(starts)
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    is_apart = starts[1:] >= ends[:-1]
    starts, ends = starts[np.r_[True, is_apart]], ends[np.r_[is_apart, True]]
    buffer = Storage(len(starts), int((ends - starts).max()), "uint8")

    regions = {}
    for view, each in addresses.items():
        numbers = np.searchsorted(starts, each, "right") - 1
        rows, columns = _first_and_steps(numbers), _first_and_steps(each - starts[numbers])
        if not rows or not columns:
            return None
        offset, *strides = (row * ONE_ROW + column for row, column in zip(rows, columns, strict=True))
        regions[view] = _region(buffer, view, offset, strides)
    return [regions[view] for view in views]


def _first_and_steps(values: Array) -> list[int] | None:
    """None unless they rise evenly along each axis."""
    first = int(values.flat[0])
    steps = [int(values.take(min(count - 1, 1), axis).flat[0]) - first for axis, count in enumerate(values.shape)]
    is_even = min(steps) >= 0 and np.array_equal(values, _along_axes(first, steps, values.shape))
    return [first, *steps] if is_even else None
