"""All that can be said against a task which does not decode. Decoding itself stops at the first unknown mode."""

from collections.abc import Iterator

from anetools.base.faults import Fault, Refused
from anetools.isa.neural import KERNEL_FORMAT, NONLINEAR, OP_MODE, TASK_TYPE
from anetools.isa.planar import CONDITION, FINISH, OP, SECOND_OPERAND
from anetools.isa.ports import PortType
from anetools.isa.registers import Registers
from anetools.isa.task import Task
from anetools.isa.unknown_bits import unknown_bit_faults
from anetools.specs import parts
from anetools.specs.generations import Generation
from anetools.specs.ports import FIRST, RESULT, RESULT_TYPE, SOURCE_TYPE

# By part, the modes whose codes do not all have a meaning.
_MODES = {
    parts.ALWAYS: (FIRST.dtype, RESULT.dtype),
    parts.NE: (OP_MODE, NONLINEAR, KERNEL_FORMAT),
    parts.PE: (OP, CONDITION, FINISH, SECOND_OPERAND),
}


def further_faults(chip: Generation, task: Task, first: Fault) -> Iterator[Fault]:
    """The unknown codes and bits beside `first`, in the parts that the task uses whatever else it means."""
    r = Registers(chip, task)
    active = _parts_surely_used(r)
    for fault in (*_unknown_codes(r, active), *unknown_bit_faults(chip, task, active)):
        if fault.field != first.field:
            yield fault._replace(task=first.task)


def _parts_surely_used(r: Registers) -> list[str]:
    active = [parts.ALWAYS]
    if r.holds(TASK_TYPE, "ne"):
        active += [parts.NE, parts.WINDOW]
    elif r[TASK_TYPE] in r.chip.field(TASK_TYPE).kind.codes:
        active.append(parts.PE)
    if PortType(r.name(SOURCE_TYPE)).uses_dma:
        active += [parts.SOURCE_DMA, parts.dma_of(FIRST.name)]
    if PortType(r.name(RESULT_TYPE)).uses_dma:
        active.append(parts.dma_of(RESULT.name))
    return active


def _unknown_codes(r: Registers, active: list[str]) -> Iterator[Fault]:
    for part in active:
        for path in _MODES.get(part, ()):
            try:
                r.name(path)
            except Refused as refusal:
                yield refusal.fault
