"""All that the page shows. A part that cannot be worked out becomes a note, so that a faulty program still opens."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, cast

from anetools.base.errors import AneError, warn
from anetools.base.faults import Refused
from anetools.isa.operation import Operation
from anetools.isa.summary import action, summarise
from anetools.program.buffers import names_of
from anetools.program.model import Program
from anetools.program.raw_tensors import with_inferred_tensors
from anetools.runtime.executable import Executable, Inputs
from anetools.runtime.execution import Execution, Options
from anetools.tools.cost.counts import task_cost
from anetools.tools.cost.traffic import Handover
from anetools.tools.inspector.charts import KernelCharts, table_chart
from anetools.tools.inspector.datapath import datapath
from anetools.tools.inspector.fields import Fields
from anetools.tools.inspector.flow import Flow, task_transfers
from anetools.tools.inspector.records import Record, SharedRecords, rounded
from anetools.tools.inspector.results import add_results
from anetools.verify.checker import findings_of
from anetools.verify.links import require_described
from anetools.verify.rules import RULES

if TYPE_CHECKING:
    from anetools.runtime.model import Model


def content(source: Executable, name: str, inputs: Inputs | None = None, assume_idle: bool = False) -> Record:
    shown = source.with_program(_with_tensors(source)) if isinstance(source, Program) else source
    survey = _Survey(shown)
    for original, program in zip(source.programs, shown.programs, strict=True):
        survey.add(original, program)
    run = None
    if inputs is not None:
        with survey.noting("no results", Refused):
            run = add_results(Execution(source, inputs, Options(assume_idle=assume_idle)), survey.tasks)
    flow = Flow(survey.tasks, survey.transfers)
    if isinstance(shown, Program):
        flow.add_program(shown)
    else:
        flow.add_model(cast("Model", shown))
    return {
        "name": name,
        "generation": source.generation,
        "chips": source.chip.traits.chips,
        "programs": len(source.segments),
        "rows": flow.rows,
        "arcs": list(dict.fromkeys(flow.arcs)),
        "findings": survey.findings,
        "notes": survey.notes,
        "run": run,
        "tables": survey.tables.items,
        **survey.fields.pools(),
    }


def _with_tensors(program: Program) -> Program:
    with suppress(AneError):  # `check` says the same, as a note
        return with_inferred_tensors(program)
    return program


class _Survey:
    """The tasks of one program or of several, numbered through."""

    def __init__(self, source: Executable) -> None:
        self.tasks: list[Record] = []
        self.findings: list[Record] = []  # those of no one task
        self.notes: list[str] = []
        self.transfers: dict[Program, list[Handover]] = {}
        self.fields, self.tables = Fields(source.chip), SharedRecords(table_chart)

    @contextmanager
    def noting(self, lack: str, failure: type[AneError] = AneError) -> Iterator[None]:
        try:
            yield
        except failure as error:
            self.notes.append(f"{lack}: {error}")
            warn(f"the page has {lack}: {error}")

    def add(self, original: Program, program: Program) -> None:
        """`program` is `original` with any tensors that had to be inferred."""
        program.require_arrays()
        require_described(program)
        tasks = list(self._tasks_of(program, number=len(self.transfers)))
        self.tasks += tasks
        self.transfers[program] = []
        with self.noting("no dataflow"):
            self.transfers[program] = task_transfers(program)
        with self.noting("no findings"):
            self._add_findings(original, tasks)
        with self.noting("no charts of some coefficients"):
            charts = KernelCharts(program, self.tables)
            for task, operation in zip(tasks, program.decoded, strict=True):
                task |= charts.of(operation.kernel if isinstance(operation, Operation) else None)

    def _tasks_of(self, program: Program, number: int) -> Iterator[Record]:
        names = names_of(program)
        for index, (task, operation) in enumerate(zip(program.descriptors, program.decoded, strict=True)):
            record: Record = {
                "kind": "task",
                "task": len(self.tasks) + index,
                "program": number,
                "offset": program.places[index].offset,
                "layer": task.layer,
                "module": task.module,
                "blocks": self.fields.of_task(program, index),
                "findings": [],
            }
            if not isinstance(operation, Operation):
                yield record | {"action": summarise(operation, names), "operands": ""}
                continue
            cost, does = task_cost(program, index, names), action(operation, names)
            yield record | {
                "action": does,
                "operands": cost.summary.removeprefix(f"{does}, ").replace(" -> ", " → "),
                "path": datapath(operation, names),
                "times": {cause: rounded(seconds * 1e6) for cause, seconds in cost.times.items() if seconds},
                "counts": [cost.multiply_adds, cost.cores, cost.kernel_dma_bytes, cost.tile_dma_bytes],
            }

    def _add_findings(self, program: Program, tasks: list[Record]) -> None:
        for finding in findings_of(program):
            findings = self.findings if finding.task is None else tasks[finding.task]["findings"]
            findings.append(
                {
                    "rule": finding.rule,
                    "severity": finding.severity,
                    "meaning": RULES[finding.rule].meaning,
                    "field": finding.path.removeprefix(f"tasks[{finding.task}]."),
                    "text": f"found {finding.found}, expected {finding.expected}",
                }
            )
