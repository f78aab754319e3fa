"""A schedule to tasks: every buffer gets its place, and every step its tiles, its waits and its registers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from anetools.base.errors import AneError
from anetools.base.limits import enforce
from anetools.base.tensors import ROW_ALIGNMENT
from anetools.compiler.placement.buffers import locate
from anetools.compiler.placement.operations import operation_of
from anetools.compiler.placement.ordering import orders
from anetools.compiler.placement.splitting import fitting_pieces
from anetools.compiler.placement.tiles import choose_tiling
from anetools.compiler.selection.region import Location, Storage
from anetools.compiler.selection.schedule import Draft
from anetools.isa.decode import decode_all
from anetools.isa.encode.order import Order
from anetools.isa.encode.task import encode
from anetools.isa.kernel_dma import KERNEL_BASE
from anetools.isa.operation import L2, Operation
from anetools.isa.task import Task
from anetools.program.blocks import Constant, Entry, Parts, Reference
from anetools.program.container import Patch
from anetools.program.link import place
from anetools.program.model import Program
from anetools.specs.generations import CONSTANTS_BAR, L2_SIZE, Generation
from anetools.specs.ports import PORTS


class Allocation(NamedTuple):
    program: Program
    locations: Mapping[Storage, Location]
    last_tasks: list[int]  # of each step, which may have been cut into several
    intended: dict[int, Operation]  # by task, but for those that the user wrote or changed


def allocate(frame: Program, steps: Sequence[Draft | Entry]) -> Allocation:
    """An Entry is a task given at register level. It stays as it is, and ours keep clear of it."""
    chip = frame.chip
    steps, rooms, last_tasks = _fitted(chip, steps)
    given = {index: step.task for index, step in enumerate(steps) if isinstance(step, Entry)}
    decoded = zip(given, decode_all(chip, given.values()), strict=True)
    known = {index: operation for index, operation in decoded if isinstance(operation, Operation)}
    l2_in_use = max((view.end for each in known.values() for _, view in each.ports if view.space == L2), default=0)

    drafts = [step if isinstance(step, Draft) else None for step in steps]
    buffers = locate(frame, drafts, rooms, l2_in_use)
    operations = [
        operation_of(chip, draft, buffers.locations.__getitem__) if draft else known.get(index)
        for index, draft in enumerate(drafts)
    ]
    blocks = _Blocks(frame, buffers.locations)
    entries = []
    for step, operation, order in zip(steps, operations, orders(drafts, operations, buffers.live_outs), strict=True):
        if isinstance(step, Entry):
            entries.append(step)
        else:
            assert operation
            task = _task(chip, step, operation, order, buffers.free_from[order.number])
            entries.append(blocks.entry(step, operation, task))
    offsets = place(Parts(tuple(entries), ()))
    linked = {
        buffer: buffers.locations[buffer]._replace(base=offsets[block])
        for buffer, block in blocks.data.items()
        if block in offsets
    }
    addresses = buffers.locations | linked
    intended = {
        index: operation_of(chip, draft, addresses.__getitem__) if entry.references else operation
        for index, (draft, operation, entry) in enumerate(zip(drafts, operations, entries, strict=True))
        if draft and operation and not draft.edits
    }
    program = replace(frame, scratch=buffers.scratch).linked(entries)
    return Allocation(program, buffers.locations, last_tasks, intended)


def _fitted(chip: Generation, steps: Sequence[Draft | Entry]) -> tuple[list[Draft | Entry], list[int], list[int]]:
    """The steps, cut until each fits in L2, the room that each piece needs there, and each step's last piece."""
    fitted: list[Draft | Entry] = []
    rooms, last_pieces = [], []
    for step in steps:
        if isinstance(step, Entry):
            fitted.append(step)
            rooms.append(L2_SIZE)  # nothing is known of the L2 that it uses in passing
        else:
            for piece, room in fitting_pieces(chip, step):
                fitted.append(piece)
                rooms.append(room)
        last_pieces.append(len(fitted) - 1)
    enforce("tasks", len(fitted), "tasks")
    return fitted, rooms, last_pieces


def _task(chip: Generation, draft: Draft, operation: Operation, order: Order, free_from: int) -> Task:
    # Only tasks given at register level can leave too little at the top of L2. Their tensors are then up there.
    tiling = choose_tiling(chip, operation, free_from) or choose_tiling(chip, operation, 0)
    assert tiling
    try:
        task = encode(chip, operation, tiling, order)
    except AneError as error:
        raise AneError(f"{draft.origin}: {error}") from None
    return task._replace(origin=draft.origin, layer=draft.layer, module=draft.module)


class _Blocks:
    """The constant blocks of a program: its constant tensors and its tasks' coefficients."""

    def __init__(self, frame: Program, buffers: Mapping[Storage, object]) -> None:
        self.chip = frame.chip
        self.data = {buffer: _data_block(buffer) for buffer in buffers if buffer.data is not None}
        self.kernel_bar = max((tensor.bar for tensor in frame.tensors), default=self.chip.traits.first_bar) + 1
        self.moved: dict[Constant, Constant] = {}

    def entry(self, draft: Draft, operation: Operation, task: Task) -> Entry:
        layout = operation.kernel.layout if operation.kernel and draft.coefficients else None
        entry = Entry(task, self._coefficients(draft), layout, self._references(draft, operation))
        for edit in draft.edits:
            entry = edit(entry)
        return entry

    def _coefficients(self, draft: Draft) -> Constant | None:
        """From H16 on they lie in a segment of their own, on the BAR after the last tensor."""
        block = draft.coefficients
        if block is None or not self.chip.traits.kernel_segment:
            return block
        if block not in self.moved:
            self.moved[block] = replace(block, bar=self.kernel_bar)
        return self.moved[block]

    def _references(self, draft: Draft, operation: Operation) -> dict[str, Reference]:
        """The address fields that point into constant tensors."""
        references = {
            port.dma_base: Reference(self.data[region.buffer], source.view.base)
            for port, region, source in zip(PORTS.values(), draft.sources, operation.sources, strict=False)
            if region.buffer in self.data
        }
        if draft.weights and draft.weights.buffer in self.data and operation.kernel:
            block, streams = self.data[draft.weights.buffer], operation.kernel.streams
            if self.chip.traits.bars_in_header:
                for core, offset, _ in streams:
                    references[f"kernel_dma_src.coeff_base_{core}.addr"] = Reference(block, offset)
            else:
                references[KERNEL_BASE] = Reference(block, streams[0].offset)
        return references


def _data_block(buffer: Storage) -> Constant:
    assert buffer.data is not None
    pitch = buffer.pitch(ROW_ALIGNMENT)
    enforce("file_size", buffer.rows * pitch, "bytes of a constant with its rows padded")
    rows = np.zeros((buffer.rows, pitch // buffer.data.itemsize), buffer.dtype)
    rows[:, : buffer.width] = buffer.data
    return Constant(CONSTANTS_BAR, (Patch(0, rows.tobytes()),), rows.nbytes)
