"""Static rules: those that the emulator enforces, and those that only a device or Apple's compiler needs.

Decoding stops at a task's first fault. Where one value clears it, `check` takes that value and looks further.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from anetools.base.errors import DamagedFile, Fault, Refused
from anetools.formats.stream import Stream, write_stream
from anetools.isa.coefficients.packing import Coefficients, padding_fault
from anetools.isa.decode import decode
from anetools.isa.encode.writes import field_bits
from anetools.isa.operation import Operation
from anetools.isa.task import Task
from anetools.program.buffers import Buffer, buffers_of, with_inferred_tensors
from anetools.program.model import Program
from anetools.program.stream_fields import with_values
from anetools.specs.formats import DMA_FORMATS
from anetools.specs.generations import Generation
from anetools.specs.ports import PORTS
from anetools.verify import lints
from anetools.verify.driver_files import driver_faults
from anetools.verify.links import link_faults, require_described
from anetools.verify.lints import element_type_faults
from anetools.verify.placement import placement_faults
from anetools.verify.rules import RULES
from anetools.verify.validity import Validator


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: str  # error or warning
    task: int | None
    path: str
    found: str
    expected: str
    origin: str = ""  # the op that the task came from
    layer: str = ""
    function: str = ""  # in a model that has several


def _faults(program: Program) -> Iterator[Fault]:
    stream = write_stream(program)
    yield from link_faults(program)
    yield from driver_faults(program)
    program, cleared = mended(program)
    yield from cleared
    assumed = {(fault.task, fault.field) for fault in cleared}
    yield from (fault for fault in _further_faults(program, stream) if (fault.task, fault.field) not in assumed)


def _further_faults(program: Program, stream: Stream) -> Iterator[Fault]:
    yield from placement_faults(program, stream)
    program = with_inferred_tensors(program)
    yield from lints.program_faults(program)
    decoded = program.decoded
    numeric: list[Fault] = []

    def examine_weights(index: int, operation: Operation, coefficients: Coefficients) -> None:
        numeric.extend(lints.numeric_faults(index, operation, coefficients))
        if stray := padding_fault(coefficients):
            numeric.append(stray._replace(task=index))

    examination = Validator(program, decoded, examine_weights)
    yield from examination.faults()
    yield from numeric
    for index, operation in enumerate(decoded):
        if isinstance(operation, Operation):
            for fault in lints.task_faults(program, operation, examination.buffers):
                yield fault._replace(task=index)


def _finding(program: Program, fault: Fault, first_task: int) -> Finding:
    task = None if fault.task is None else program.descriptors[fault.task]
    fault = fault.numbered_from(first_task)
    return Finding(
        rule=fault.rule,
        severity=RULES[fault.rule].severity.value,
        task=fault.task,
        path=fault.path,
        found=fault.found,
        expected=fault.expectation,
        origin=task.origin if task else "",
        layer=task.layer if task else "",
    )


def findings_of(program: Program, first_task: int = 0) -> list[Finding]:
    """In task order."""
    require_described(program)
    faults = sorted(dict.fromkeys(_faults(program)), key=lambda fault: -1 if fault.task is None else fault.task)
    return [_finding(program, fault, first_task) for fault in faults]


@contextmanager
def explaining_broken_links() -> Iterator[None]:
    """While a binary is read. A link to the wrong place shows as damage to the task that it should have led to."""
    try:
        yield
    except DamagedFile as error:
        place = re.match(r"tasks\[(\d+)\](\.header\.next_pointer)?", error.structure)
        if place and place[2]:
            error.args = (f"{error} [broken-link]",)
        elif place and (index := int(place[1])):
            cause = f"either this task is damaged, or the link or size in tasks[{index - 1}].header that leads to it"
            error.args = (f"{error}; {cause} [broken-link]",)
        raise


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
