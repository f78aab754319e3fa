"""A task as the placement rules see it: its registers, its meaning and its tiles."""

from collections.abc import Iterator
from typing import NamedTuple

from anetools.base.faults import Fault
from anetools.isa.operation import Operation
from anetools.isa.registers import Registers
from anetools.isa.tiling import Tiling, decode_tiling
from anetools.program.model import Program


class Placed(NamedTuple):
    number: int
    registers: Registers
    operation: Operation
    tiling: Tiling

    def fault(self, rule: str, path: str, expected: str) -> Fault:
        """A finding about the value of one field."""
        return self.registers.fault(path, expected, rule)._replace(task=self.number)


def placed_tasks(program: Program) -> Iterator[Placed]:
    """The tasks that can be decoded."""
    for number, (task, operation) in enumerate(zip(program.descriptors, program.decoded, strict=True)):
        if isinstance(operation, Operation):
            registers = Registers(program.chip, task)
            yield Placed(number, registers, operation, decode_tiling(registers, operation))
