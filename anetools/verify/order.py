"""The rules for the order between tasks that follow from DRAM, and for the flags of the first and last task."""

from collections import deque
from collections.abc import Iterator, Sequence

from anetools.base.errors import Fault
from anetools.isa.encode.order import (
    DEPENDENCY_MODE,
    EVENTS,
    HAS_WEIGHTS_WRITER,
    LAST_KERNEL_DMA,
    NEURAL_WAITS,
    OVERWRITES_WEIGHTS,
    PLANAR_WAITS,
    TASK_IDS,
    WEIGHTS_IN_FLIGHT,
    WEIGHTS_WRITER,
)
from anetools.isa.encode.ports import RESULT_IN_DRAM, ROUTING, SOURCE_IN_DRAM, routing_of
from anetools.isa.operation import View
from anetools.isa.tiling import weights_span
from anetools.specs.ports import RESULT_TYPE, SOURCE_TYPE
from anetools.verify.tiles import PlacedTask

_REMEMBERED_WRITES = 1024  # of each BAR, which bounds the search for a writer of coefficients
_LAST_FLAGS = ("header.flags.tsr", "header.flags.tse", LAST_KERNEL_DMA)
_LAST_LINKS = ("header.id.eon", "header.control.last_task")


def dram_faults(tasks: Sequence[PlacedTask]) -> Iterator[Fault]:
    written: dict[int, deque[PlacedTask]] = {}  # by BAR
    weights_read: deque[tuple[int, View]] = deque(maxlen=WEIGHTS_IN_FLIGHT)
    for task in tasks:
        yield from _routing_faults(task)
        yield from _scratch_faults(task, written)
        yield from _overwrite_faults(task, weights_read)
        if weights := weights_span(task.operation):
            yield from _weights_faults(task, weights, written.get(weights.space, ()))
            if weights.space in written:
                weights_read.append((task.number, weights))
        if task.operation.result.in_dram:
            written.setdefault(task.operation.result.space, deque(maxlen=_REMEMBERED_WRITES)).append(task)


def _routing_faults(task: PlacedTask) -> Iterator[Fault]:
    """H13 repeats which ports are in DRAM, in two more places."""
    r, operation = task.registers, task.operation
    if SOURCE_IN_DRAM not in r.chip.fields:
        return
    routing = routing_of(operation)
    if r.chip.field(ROUTING).kind.codes.get(r[ROUTING]) != routing:
        yield task.fault("source-routing", ROUTING, f"{routing}: the sources in DRAM, or src1 if none is")
    reads_dram = any(source.view.in_dram for source in operation.sources)
    for path, in_dram in ((SOURCE_IN_DRAM, reads_dram), (RESULT_IN_DRAM, operation.result.in_dram)):
        if r[path] != in_dram:
            yield task.fault("dram-flags", path, "1 for a port in DRAM" if in_dram else "0 without a port in DRAM")


def _scratch_faults(task: PlacedTask, written: dict[int, deque[PlacedTask]]) -> Iterator[Fault]:
    for source in task.operation.sources:
        writers = written.get(source.view.space)
        if writers and writers[-1].number == task.number - 1 and writers[-1].operation.result.meets(source.view):
            if not task.registers[DEPENDENCY_MODE]:
                expected = "1, since it reads what {} writes to DRAM"
                yield task.fault("dram-dependency", DEPENDENCY_MODE, expected)._replace(cited=(task.number - 1,))
            return


def _weights_faults(task: PlacedTask, weights: View, writers: Sequence[PlacedTask]) -> Iterator[Fault]:
    writer = next((each.number for each in reversed(writers) if each.operation.result.meets(weights)), None)
    if writer is None:
        return
    reason = "since {} writes its coefficients"
    if not task.registers[HAS_WEIGHTS_WRITER]:
        yield task.fault("weights-dependency", HAS_WEIGHTS_WRITER, f"1, {reason}")._replace(cited=(writer,))
    elif (task.registers[WEIGHTS_WRITER] - writer) % TASK_IDS >= task.number - writer:  # a later task serves too
        yield task.fault("weights-dependency", WEIGHTS_WRITER, f"{writer % TASK_IDS}, {reason}")._replace(
            cited=(writer,)
        )


def _overwrite_faults(task: PlacedTask, weights_read: Sequence[tuple[int, View]]) -> Iterator[Fault]:
    readers = [number for number, weights in weights_read if task.operation.result.meets(weights)]
    if readers and OVERWRITES_WEIGHTS in task.registers.chip.fields and not task.registers[OVERWRITES_WEIGHTS]:
        expected = f"1, since it overwrites the coefficients of tasks[{readers[-1]}]"
        yield task.fault("weights-overwrite", OVERWRITES_WEIGHTS, expected)


def first_task_faults(task: PlacedTask) -> Iterator[Fault]:
    for word in (SOURCE_TYPE, RESULT_TYPE):
        paths = (task.registers.chip.beside(word, name) for name in (*NEURAL_WAITS, *PLANAR_WAITS))
        if clear := next((path for path in paths if not task.registers[path]), None):
            yield task.fault("first-task", clear, "1: the first task sets all four alias bits")


def last_task_faults(task: PlacedTask) -> Iterator[Fault]:
    r = task.registers
    events = r.chip.traits.quirks.events.of(is_first=False, is_last=True)
    if r[EVENTS] & events != events:
        yield task.fault("last-task", EVENTS, f"the bits {events:#x} in the last task")
    for path in (*_LAST_FLAGS, *_LAST_LINKS):
        if path not in r.chip.fields or r[path]:
            continue
        # The assembler fills in a link field, unless it is stated.
        if path in _LAST_FLAGS or r.task.pinned.get(r.chip.address(path), 0) & r.chip.field(path).mask:
            yield task.fault("last-task", path, "1 in the last task")
