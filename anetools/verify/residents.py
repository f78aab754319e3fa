"""The rules for tensors that stay in L2 from one task to another.

A map of L2 holds, for each 16 bytes, the task that last wrote a tensor there and the last that staged through it.
"""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import Fault
from anetools.isa.encode.order import LIVE_OUTS
from anetools.isa.operation import CHAIN, L2, Neural, View
from anetools.isa.tiling import footprints
from anetools.specs.compiler import LIVE_OUT_BYTES
from anetools.specs.generations import L2_ALIGNMENT, L2_SIZE
from anetools.specs.ports import PORTS, SOURCE2_TYPE, SOURCE_TYPE
from anetools.verify.tiles import PlacedTask, area_name

_CELLS = L2_SIZE // L2_ALIGNMENT
_NOBODY = -1
# For each engine: the bit that waits for it, and its code in a source's `dependent`.
_WAITS = {"NE": ("alias_conv_result", 1), "PE": ("alias_planar_result", 2)}
_DEPENDENT = ("dependent", "l2.src_cfg.src2_dependent")


def resident_faults(tasks: Sequence[PlacedTask]) -> Iterator[Fault]:
    """`tasks` are all of a program's."""
    residents = _Residents(tasks)
    for task in tasks:
        yield from residents.step(task)
    yield from residents.live_out_faults()


def _engine(task: PlacedTask) -> str:
    return "NE" if isinstance(task.operation.engine, Neural) else "PE"


def l2_cells(view: View) -> Array:
    """The cells of a view's rows. One whose rows overlap many times over is taken as its whole span."""
    axes = [(count, stride // L2_ALIGNMENT) for count, stride in zip(view.rows, view.strides, strict=True) if stride]
    axes.append((-(-view.row_bytes // L2_ALIGNMENT), 1))
    if prod(count for count, _ in axes) > _CELLS:
        axes = [(min(-(-(view.end - view.base) // L2_ALIGNMENT), _CELLS), 1)]
    cells = np.array(view.base // L2_ALIGNMENT)
    for count, stride in axes:
        cells = np.add.outer(cells, np.arange(count) * stride)
    return cells.ravel() % _CELLS if view.wraps else cells.ravel()


def _distinct(numbers: Array) -> list[int]:
    """The tasks among these, which come in long runs."""
    starts = np.flatnonzero(numbers[1:] != numbers[:-1]) + 1
    return sorted({int(numbers[0]), *numbers[starts].tolist()} - {_NOBODY})


class _Residents:
    def __init__(self, tasks: Sequence[PlacedTask]) -> None:
        self.tasks = tasks
        self.writer = np.full(_CELLS, _NOBODY, np.int32)
        self.is_result = np.zeros(_CELLS, bool)  # an engine wrote it; otherwise it is a copy that DMA kept
        self.stager = np.full(_CELLS, _NOBODY, np.int32)
        self.finished = dict.fromkeys(_WAITS, 0)  # each engine's tasks before this one are done
        self.is_live = np.zeros((len(tasks), L2_SIZE // LIVE_OUT_BYTES), bool)

    def step(self, task: PlacedTask) -> Iterator[Fault]:
        self._note_waits(task)
        for source in task.operation.sources:
            if source.view.space == L2:
                cells = l2_cells(source.view)
                yield from self._wait_faults(task, cells)
                yield from self._clobber_faults(task, cells)
                self._note_live(task, cells)
        for start, end in footprints(task.operation, task.tiling).values():
            self.stager[start // L2_ALIGNMENT : -(-end // L2_ALIGNMENT)] = task.number
        for view in task.operation.written_views:
            if view.space == L2:
                cells = l2_cells(view)
                self.writer[cells], self.is_result[cells] = task.number, view is task.operation.result

    def _note_waits(self, task: PlacedTask) -> None:
        r, sources = task.registers, task.operation.sources
        words = (SOURCE_TYPE, SOURCE2_TYPE)[: len(sources)]
        dependent = r[r.chip.beside(SOURCE_TYPE, _DEPENDENT[0])], r[_DEPENDENT[1]]
        for engine, (bit, code) in _WAITS.items():
            if code in dependent or any(r[r.chip.beside(word, bit)] for word in words):
                self.finished[engine] = task.number
        if task.number and any(source.view.space == CHAIN for source in sources):
            self.finished[_engine(self.tasks[task.number - 1])] = task.number

    def _wait_faults(self, task: PlacedTask, cells: Array) -> Iterator[Fault]:
        for number in reversed(_distinct(np.where(self.is_result[cells], self.writer[cells], _NOBODY))):
            engine = _engine(self.tasks[number])
            if number >= self.finished[engine]:
                path = task.registers.chip.beside(SOURCE_TYPE, _WAITS[engine][0])
                expected = f"1, or another wait for the {engine}: it reads the result of {{}} in L2"
                yield task.fault("l2-dependency", path, expected)._replace(cited=(number,))
                return

    def _clobber_faults(self, reader: PlacedTask, cells: Array) -> Iterator[Fault]:
        writers, stagers = self.writer[cells], self.stager[cells]
        lost = np.flatnonzero((writers != _NOBODY) & (stagers > writers))
        if not len(lost):
            return
        task, address = self.tasks[stagers[lost[0]]], int(cells[lost[0]]) * L2_ALIGNMENT
        for port, (start, end) in footprints(task.operation, task.tiling).items():
            if start <= address < end:
                tensor = "what {} leaves in L2 for {}"
                cited = int(writers[lost[0]]), reader.number
                expected = f"{area_name(task, port)}, which ends at {end:#x}, to be clear of {tensor}"
                yield task.fault("staging-clobber", PORTS[port].l2_base, expected)._replace(cited=cited)

    def _note_live(self, reader: PlacedTask, cells: Array) -> None:
        if LIVE_OUTS not in reader.registers.chip.fields:
            return
        writers = self.writer[cells]
        pieces = cells // (LIVE_OUT_BYTES // L2_ALIGNMENT)
        for piece in np.flatnonzero(np.bincount(pieces[writers != _NOBODY])):
            since = writers[(pieces == piece) & (writers != _NOBODY)].min()
            self.is_live[since : reader.number, piece] = True

    def live_out_faults(self) -> Iterator[Fault]:
        masks = np.packbits(self.is_live, axis=1, bitorder="little").view("<u4").ravel().tolist()
        for task, mask in zip(self.tasks, masks, strict=True):
            if mask & ~task.registers.get(LIVE_OUTS):
                yield task.fault("live-outs", LIVE_OUTS, f"the bits {mask:#x}, for the L2 that later tasks read")
