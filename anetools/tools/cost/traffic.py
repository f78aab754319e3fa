"""How many bytes a task moves, and which task's result each task reads."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from anetools._limits import enforce
from anetools.arrays import Array
from anetools.isa.operation import CHAIN, Operation, View
from anetools.specs.coefficients import TABLE_SIZE
from anetools.specs.generations import L2_ALIGNMENT
from anetools.tensors import ROW_ALIGNMENT, align

_CELL_WORK = 256  # sorting out a cell's writer costs about as much as this many multiply-adds


class Transfer(NamedTuple):
    """What one task reads of one writer's bytes in one space."""

    writer: int | None  # None for an input or a constant
    reader: int
    space: int
    size: int  # bytes, row padding included
    as_weights: bool = False


def moved_bytes(view: View) -> int:
    """Its rows, each rounded up to the unit that its memory is addressed in."""
    return view.size if view.space == CHAIN else prod(view.rows) * align(view.row_bytes, _unit(view))


def _unit(view: View) -> int:
    return ROW_ALIGNMENT if view.in_dram else L2_ALIGNMENT


def core_loads(operation: Operation) -> list[View]:
    """The bytes that kernel DMA loads for each core."""
    kernel = operation.kernel
    if kernel is None or kernel.reuse:
        return []
    layout, strides = kernel.layout, (kernel.group_stride, kernel.round_stride, 0, 0)
    # In the aligned layout a stream is one block, and repeats for each group and round.
    return [
        View(kernel.space, offset, (*repeats, 1, 1, size), strides, "uint8")
        for core, offset, size in kernel.streams
        for repeats in [(layout.groups, len(layout.blocks[core])) if layout.aligned else (1, 1)]
    ]


def kernel_dma_bytes(operation: Operation) -> int:
    has_own_table = operation.kernel and operation.kernel.table_at
    return sum(load.size for load in core_loads(operation)) + (TABLE_SIZE if has_own_table else 0)


def _read_views(operation: Operation) -> list[tuple[View, bool]]:
    """Each with whether it serves as weights."""
    return [(source.view, False) for source in operation.sources] + [(load, True) for load in core_loads(operation)]


class _Writers:
    """The task that last wrote each cell of memory. A cell is a unit of addressing, so no two rows share one."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        written = [view for each in operations for view in each.written_views if view.space != CHAIN]
        lengths = dict.fromkeys((view.space for view in written), 0)
        views = written + [view for each in operations for view, _ in _read_views(each) if view.space in lengths]
        for view in views:
            lengths[view.space] = max(lengths[view.space], view.end // _unit(view) + 1)
        cells = [moved_bytes(view) // _unit(view) for view in views]
        enforce("memory", 4 * (sum(lengths.values()) + 2 * max(cells, default=0)), "bytes to follow the dataflow")
        enforce("work", _CELL_WORK * sum(cells), "work to follow the dataflow")
        self.maps = {space: np.zeros(length, np.int32) for space, length in lengths.items()}  # the task, plus 1

    def _cells(self, view: View) -> Array:
        unit, cells = _unit(view), self.maps[view.space]
        shape = (*view.rows, -(-view.row_bytes // unit))
        strides = [stride // unit * cells.itemsize for stride in (*view.strides, unit)]
        return np.ndarray(shape, cells.dtype, cells.data, view.base // unit * cells.itemsize, strides)

    def write(self, view: View, task: int) -> None:
        if view.space in self.maps:
            self._cells(view)[...] = task + 1

    def read(self, view: View, task: int) -> dict[int | None, int]:
        """The bytes that come from each writer."""
        if view.space not in self.maps:
            return {task - 1 if view.space == CHAIN and task else None: moved_bytes(view)}
        marks, counts = np.unique(self._cells(view), return_counts=True)
        return {int(m) - 1 if m else None: int(n) * _unit(view) for m, n in zip(marks, counts, strict=True)}


def transfers(operations: Sequence[Operation]) -> Iterator[Transfer]:
    writers = _Writers(operations)
    for reader, operation in enumerate(operations):
        sizes = Counter[tuple[int | None, int, bool]]()
        for view, as_weights in _read_views(operation):
            for writer, size in writers.read(view, reader).items():
                sizes[writer, view.space, as_weights] += size
        for (writer, space, as_weights), size in sizes.items():
            yield Transfer(writer, reader, space, size, as_weights)
        for view in operation.written_views:
            writers.write(view, reader)
