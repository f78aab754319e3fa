"""What the totals and the plots are both made from. Tasks are numbered through all of a model's programs."""

from bisect import bisect_right
from typing import NamedTuple

from anetools.base.errors import AneError, Fault
from anetools.emulator.messages import layer_text
from anetools.isa.operation import Operation
from anetools.isa.summary import Names
from anetools.program.buffers import names_of, with_inferred_tensors
from anetools.program.model import Program
from anetools.runtime.executable import Executable
from anetools.specs.rates import Rates
from anetools.tools.cost.counts import TaskCost, task_cost
from anetools.tools.cost.traffic import Handover, transfers
from anetools.verify.links import require_described


class SurveyedProgram(NamedTuple):
    """One of the programs."""

    program: Program
    names: Names
    first_task: int


class Survey(NamedTuple):
    """The lists cover every task. A report shows the `chosen` ones."""

    subject: Executable
    parts: list[SurveyedProgram]
    operations: list[Operation]
    tasks: list[TaskCost]
    transfers: list[Handover]
    chosen: range

    @property
    def chosen_tasks(self) -> list[TaskCost]:
        return [self.tasks[index] for index in self.chosen]

    @property
    def rates(self) -> Rates:
        return self.subject.chip.traits.rates

    def part_of(self, task: int) -> SurveyedProgram:
        return self.parts[bisect_right(self.parts, task, key=lambda part: part.first_task) - 1]


def survey(subject: Executable, chosen: range | None = None) -> Survey:
    """Refuses a program with any task that is not understood: a total without it would mislead."""
    parts: list[SurveyedProgram] = []
    operations: list[Operation] = []
    tasks: list[TaskCost] = []
    moved: list[Handover] = []
    for segment in subject.segments:
        first = segment.first_task
        own, program = _operations(segment.program, first), with_inferred_tensors(segment.program)
        names = names_of(program)
        parts.append(SurveyedProgram(program, names, first))
        operations += own
        tasks += [task_cost(segment.program, position, names, first) for position in range(len(own))]
        moved += transfers(own, first)
    return Survey(subject, parts, operations, tasks, moved, chosen or range(len(tasks)))


def _operations(program: Program, first: int) -> list[Operation]:
    require_described(program)
    program.require_arrays()
    if not program.descriptors:
        raise AneError("tasks: found none, expected at least one")
    operations = []
    for index, (task, decoded) in enumerate(zip(program.descriptors, program.decoded, strict=True), first):
        if isinstance(decoded, Fault):
            layer = f", in layer {layer_text(task.layer, task.module)}" if task.layer else ""
            raise AneError(decoded._replace(task=index).describe(task.origin) + layer)
        operations.append(decoded)
    return operations
