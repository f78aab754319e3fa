"""What each task waits for.

The engines and the DMAs run ahead of each other unless told to wait. Every task here waits for the one before it, so
no two overlap: that costs some time where they could have, and covers every reuse of L2 and of scratch.
"""

from collections import deque
from collections.abc import Sequence

from anetools.base.tensors import STATE_MARK
from anetools.compiler.selection.region import Region, Storage
from anetools.compiler.selection.schedule import Draft
from anetools.isa.encode.order import WEIGHTS_IN_FLIGHT, Order
from anetools.isa.operation import Neural, Operation, View
from anetools.isa.tiling import weights_span


def orders(
    drafts: Sequence[Draft | None], operations: Sequence[Operation | None], live_outs: Sequence[int]
) -> list[Order]:
    """A task given at register level has no Draft, and no Operation either if it cannot be decoded."""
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
