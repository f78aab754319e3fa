"""How many bytes a task moves, and which task's result each task reads."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.base.limits import enforce
from anetools.base.tensors import ROW_ALIGNMENT, align
from anetools.isa.operation import CHAIN, L2, Operation, View
from anetools.specs.coefficients import TABLE_SIZE
from anetools.specs.generations import L2_ALIGNMENT, L2_SIZE

_NOBODY = 0  # in a map of writers, where a task is its number plus 1
_L2_CELLS = L2_SIZE // L2_ALIGNMENT
_CELL_WORK = 256  # sorting out a cell's writer costs about as much as this many multiply-adds


class Handover(NamedTuple):
    """What one task reads of one writer's bytes in one space."""

    writer: int | None  # None for an input or a constant
    reader: int
    space: int
    size: int  # bytes, row padding included
    as_weights: bool = False
    sources: tuple[int, ...] = ()  # which of the reader's, from 1

    @property
    def in_dram(self) -> bool:
        return self.space >= 0


def moved_bytes(view: View) -> int:
    """Its rows, each rounded up to the unit that its memory is addressed in."""
    if view.space == CHAIN:
        return view.size
    return prod(view.rows) * align(view.row_bytes, _unit(view))


def _unit(view: View) -> int:
    return ROW_ALIGNMENT if view.in_dram else L2_ALIGNMENT


def core_loads(operation: Operation) -> list[View]:
    """The bytes that kernel DMA loads for each core."""
    kernel = operation.kernel
    if kernel is None or kernel.reuse:
        return []
    layout, strides = kernel.layout, (kernel.group_stride, kernel.round_stride, 0, 0)
    loads = []
    for core, offset, size in (*kernel.streams, *kernel.copies):
        # In the aligned layout a stream is one block, and repeats for each group and round.
        repeats = (layout.groups, len(layout.blocks[core])) if layout.aligned else (1, 1)
        loads.append(View(kernel.space, offset, (*repeats, 1, 1, size), strides, "uint8"))
    return loads


def kernel_dma_bytes(operation: Operation) -> int:
    has_own_table = operation.kernel and operation.kernel.table_at
    return sum(load.size for load in core_loads(operation)) + (TABLE_SIZE if has_own_table else 0)


def _read_views(operation: Operation) -> list[tuple[View, bool]]:
    """Each with whether it serves as weights."""
    return [(source.view, False) for source in operation.sources] + [(load, True) for load in core_loads(operation)]


def _cell_shape(view: View) -> tuple[int, ...]:
    return (*view.rows, align(view.row_bytes, _unit(view)) // _unit(view))


def _wrapped_cells(view: View) -> Array:
    """The number of each cell of a view that passes the end of L2."""
    cells = np.array(view.base // L2_ALIGNMENT)
    for count, stride in zip(_cell_shape(view), (*view.strides, L2_ALIGNMENT), strict=True):
        cells = np.add.outer(cells, np.arange(count) * (stride // L2_ALIGNMENT))
    return np.asarray(cells % _L2_CELLS)


class _Writers:
    """The task that last wrote each cell of memory. A cell is a unit of addressing, so no two rows share one."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        written = [view for each in operations for view in each.written_views if view.space != CHAIN]
        lengths = dict.fromkeys((view.space for view in written), 0)
        views = written + [view for each in operations for view, _ in _read_views(each) if view.space in lengths]
        for view in views:
            lengths[view.space] = max(lengths[view.space], view.end // _unit(view) + 1)
        if L2 in lengths:
            lengths[L2] = min(lengths[L2], _L2_CELLS)
        cells = [prod(_cell_shape(view)) for view in views]
        enforce("memory", 4 * (sum(lengths.values()) + 2 * max(cells, default=0)), "bytes to follow the dataflow")
        enforce("work", _CELL_WORK * sum(cells), "work to follow the dataflow")
        self.maps = {space: np.full(length, _NOBODY, np.int32) for space, length in lengths.items()}

    def _window(self, view: View) -> Array:
        """The part of its map that a view covers, unless it wraps."""
        unit, cells = _unit(view), self.maps[view.space]
        strides = [stride // unit * cells.itemsize for stride in (*view.strides, unit)]
        return np.ndarray(_cell_shape(view), cells.dtype, cells.data, view.base // unit * cells.itemsize, strides)

    def write(self, view: View, task: int) -> None:
        if view.wraps:
            self.maps[L2][_wrapped_cells(view)] = task + 1
        elif view.space != CHAIN:
            self._window(view)[...] = task + 1

    def read(self, view: View) -> dict[int | None, int]:
        """The bytes that come from each writer."""
        if view.space not in self.maps:
            return {None: moved_bytes(view)}
        cells = self.maps[L2][_wrapped_cells(view)] if view.wraps else self._window(view)
        marks, counts = np.unique(cells, return_counts=True)
        sizes: dict[int | None, int] = {}
        for mark, count in zip(marks.tolist(), counts.tolist(), strict=True):
            sizes[None if mark == _NOBODY else mark - 1] = count * _unit(view)
        return sizes


def transfers(operations: Sequence[Operation], first: int = 0) -> Iterator[Handover]:
    """Within one program, whose first task has the number `first`."""
    writers = _Writers(operations)
    for reader, operation in enumerate(operations, first):
        sizes = Counter[tuple[int | None, int, bool]]()
        sources = defaultdict[tuple[int | None, int, bool], tuple[int, ...]](tuple)
        for number, (view, as_weights) in enumerate(_read_views(operation), 1):
            read = {reader - 1: view.size} if view.space == CHAIN and reader > first else writers.read(view)
            for writer, size in read.items():
                sizes[writer, view.space, as_weights] += size
                sources[writer, view.space, as_weights] += () if as_weights else (number,)
        for (writer, space, as_weights), size in sizes.items():
            yield Handover(writer, reader, space, size, as_weights, sources[writer, space, as_weights])
        for view in operation.written_views:
            writers.write(view, reader)
