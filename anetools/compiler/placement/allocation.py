"""A schedule to tasks: every buffer gets its place, and every step its tiles, its waits and its registers."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from anetools.base.errors import AneError
from anetools.base.limits import enforce
from anetools.base.tensors import ROW_ALIGNMENT, STATE_MARK
from anetools.compiler.placement.buffers import locate
from anetools.compiler.placement.operations import fitting_pieces, operation_of
from anetools.compiler.placement.tiles import choose_tiling
from anetools.compiler.selection.region import Location, Region, Storage
from anetools.compiler.selection.schedule import Draft
from anetools.isa.decode import decode_all
from anetools.isa.encode.order import WEIGHTS_IN_FLIGHT, Order
from anetools.isa.encode.task import encode
from anetools.isa.kernel_dma import KERNEL_BASE
from anetools.isa.operation import L2, Neural, Operation, View
from anetools.isa.task import Task
from anetools.isa.tiling import weights_span
from anetools.program.blocks import Constant, Entry, Reference, Relocatable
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
    steps, staging_sizes, last_tasks = _fitted(chip, steps)
    given = {index: step.task for index, step in enumerate(steps) if isinstance(step, Entry)}
    decoded = zip(given, decode_all(chip, given.values()), strict=True)
    known = {index: operation for index, operation in decoded if isinstance(operation, Operation)}
    l2_in_use = max((view.end for each in known.values() for _, view in each.ports if view.space == L2), default=0)

    drafts = [step if isinstance(step, Draft) else None for step in steps]
    buffers = locate(frame, drafts, staging_sizes, l2_in_use)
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
    offsets = place(Relocatable(tuple(entries), ()))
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
    """The steps, split until each fits in L2; each piece's staging bytes; and each step's last piece."""
    fitted: list[Draft | Entry] = []
    staging_sizes, last_pieces = [], []
    for step in steps:
        if isinstance(step, Entry):
            fitted.append(step)
            staging_sizes.append(L2_SIZE)  # nothing is known of the L2 that it uses in passing
        else:
            for piece, staging_bytes in fitting_pieces(chip, step):
                fitted.append(piece)
                staging_sizes.append(staging_bytes)
        last_pieces.append(len(fitted) - 1)
    enforce("tasks", len(fitted), "tasks")
    return fitted, staging_sizes, last_pieces


def _task(chip: Generation, draft: Draft, operation: Operation, order: Order, free_from: int) -> Task:
    # Only tasks given at register level can leave too little at the top of L2. Their tensors then occupy the top.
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


def orders(
    drafts: Sequence[Draft | None], operations: Sequence[Operation | None], live_outs: Sequence[int]
) -> list[Order]:
    """What each task waits for. One given at register level has no Draft, and perhaps no Operation.

    The engines and the DMAs run ahead of each other unless told to wait. Every task here waits for the one before it,
    which costs some time and covers every reuse of L2 and of scratch.
    """
    result: list[Order] = []
    writers: dict[Storage | str, int] = {}
    weights_read: deque[View] = deque(maxlen=WEIGHTS_IN_FLIGHT)
    writes_state = state_was_weights = False
    for index, (draft, operation) in enumerate(zip(drafts, operations, strict=True)):
        before = operations[index - 1] if index else None
        weights_writer = writers.get(_memory(draft.weights.buffer)) if draft and draft.weights else None
        reads_state = draft is not None and _is_state(*draft.sources)
        wrote_state, writes_state = writes_state, draft is not None and _is_state(draft.result)
        meets_weights = operation is not None and any(map(operation.result.meets, weights_read))
        order = Order(
            number=index,
            is_last=index == len(drafts) - 1,
            waits_for_neural=before is None or isinstance(before.engine, Neural),
            waits_for_planar=before is None or not isinstance(before.engine, Neural),
            waits_for_dram=_reads_result_of(operation, before) or (wrote_state and reads_state),
            weights_writer=weights_writer,
            overwrites_weights=meets_weights or (writes_state and state_was_weights),
            live_outs=live_outs[index],
        )
        if order.waits_for_dram or weights_writer == index - 1:
            result[-1] = result[-1]._replace(is_awaited=True)
        result.append(order)
        if draft:
            state_was_weights |= _is_state(draft.weights)
            writers[_memory(draft.result.buffer)] = index
        if operation and weights_writer is not None and (span := weights_span(operation)):
            weights_read.append(span)
    return result


def _memory(buffer: Storage) -> Storage | str:
    """Several buffers may stand for one tensor, and all states count as one, since their BARs may share bytes."""
    if buffer.tensor is None:
        return buffer
    return STATE_MARK if STATE_MARK in buffer.tensor.name else buffer.tensor.name


def _is_state(*regions: Region | None) -> bool:
    return any(each is not None and _memory(each.buffer) == STATE_MARK for each in regions)


def _reads_result_of(operation: Operation | None, before: Operation | None) -> bool:
    """Any part of the same BAR counts, since the task before the last one may have written the rest."""
    if operation is None or before is None or not before.result.in_dram:
        return False
    return any(source.view.space == before.result.space for source in operation.sources)
