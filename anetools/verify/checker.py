"""Static rules: those that the emulator refuses by, and those that only a device or its compiler minds."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from anetools.base.errors import DamagedFile
from anetools.base.faults import Fault
from anetools.formats.stream import Stream, write_stream
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.coefficients.padding import padding_fault
from anetools.isa.operation import Operation
from anetools.program.model import Program
from anetools.program.raw_tensors import with_inferred_tensors
from anetools.verify import lints
from anetools.verify.driver_files import driver_faults
from anetools.verify.links import link_faults, require_described
from anetools.verify.mending import mended
from anetools.verify.placement import placement_faults
from anetools.verify.rules import RULES
from anetools.verify.validity import Examination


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

    examination = Examination(program, decoded, examine_weights)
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
