"""Decoding stops at a task's first fault. Where one value clears it, `check` takes that value and looks further."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from anetools.base.faults import Fault, Refused
from anetools.isa.decode import decode
from anetools.isa.encode.writes import field_bits
from anetools.isa.operation import Operation
from anetools.isa.task import Task
from anetools.program.buffers import Buffer, buffers_of
from anetools.program.model import Program
from anetools.program.stream_fields import with_values
from anetools.specs.formats import DMA_FORMATS
from anetools.specs.generations import Generation
from anetools.specs.ports import PORTS
from anetools.verify.lints import element_type_faults


def mended(program: Program) -> tuple[Program, list[Fault]]:
    """The program with those values in place, and the faults that they clear."""
    chip, tasks, faults = program.chip, list(program.descriptors), list[Fault]()
    buffers = {} if program.form == "raw" else buffers_of(program)
    for index, operation in enumerate(program.decoded):
        if isinstance(operation, Operation) and not any(_wrong_types(chip, operation, buffers)):
            continue
        task, cleared, decoded = _decodable(chip, tasks[index])
        # The tensor says which type is meant, and the DMA's format word has to follow that one.
        if decoded and (types := list(_wrong_types(chip, decoded, buffers))):
            retyped = with_values(chip, tasks[index], {fault.field: fault.remedy or 0 for fault in types})
            task, cleared, _ = _decodable(chip, retyped)
            cleared += types
        tasks[index] = task
        faults += (fault._replace(task=index) for fault in cleared)
    return (replace(program, descriptors=tuple(tasks)) if faults else program), faults


def _wrong_types(chip: Generation, operation: Operation, buffers: Mapping[int, Buffer]) -> Iterator[Fault]:
    for name, view in operation.ports:
        tensor = buffers[view.space].tensor if view.space in buffers else None
        if tensor and tensor.dtype in DMA_FORMATS:
            path = chip.path(PORTS[name].dtype)
            for fault in element_type_faults(path, view, tensor, operation.engine):
                yield fault._replace(remedy=field_bits(chip.field(path), tensor.dtype))


def _decodable(chip: Generation, task: Task) -> tuple[Task, list[Fault], Operation | None]:
    """As far as each fault has a remedy, and no field needs a second one."""
    cleared: dict[str, Fault] = {}
    while True:
        try:
            return task, list(cleared.values()), decode(chip, task)
        except Refused as refusal:
            fault = refusal.fault
        if fault.remedy is None or fault.field in cleared:
            return task, list(cleared.values()), None
        cleared[fault.field] = fault
        if fault.field in chip.fields:
            task = with_values(chip, task, {fault.field: fault.remedy})
        else:  # a register that the task does not write
            block, name = fault.field.split(".")
            task = task._replace(words={**task.words, chip.blocks[block].registers[name].address: fault.remedy})
