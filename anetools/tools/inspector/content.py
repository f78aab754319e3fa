"""All that the page shows. A part that cannot be worked out becomes a note, so that a faulty program still opens."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import numpy as np

from anetools.base.errors import AneError, Refused, warn
from anetools.emulator.overflow import accumulated
from anetools.isa.operation import Operation
from anetools.isa.summary import action, summarise
from anetools.program.buffers import names_of, with_inferred_tensors
from anetools.program.model import Program
from anetools.runtime.executable import Executable, Inputs, Segment
from anetools.runtime.execution import Execution, Options, Position
from anetools.tools.comparison import statistics
from anetools.tools.cost.counts import task_cost
from anetools.tools.cost.estimate import cost
from anetools.tools.inspector.charts import KernelCharts, histogram, table_chart
from anetools.tools.inspector.datapath import datapath
from anetools.tools.inspector.fields import Fields
from anetools.tools.inspector.flow import Flow, ShownProgram, task_transfers
from anetools.tools.inspector.records import Record, SharedRecords, rounded
from anetools.tools.tracing import step_at
from anetools.verify.checker import findings_of
from anetools.verify.links import require_described
from anetools.verify.rules import RULES


def content(source: Executable, name: str, inputs: Inputs | None = None, assume_idle: bool = False) -> Record:
    survey, run = _Survey(source), None
    if inputs is not None:
        with survey.noting("no results", Refused):
            run = _add_results(Execution(source, inputs, Options(assume_idle=assume_idle)), survey.tasks)
    flow, verdicts = Flow(source, survey.programs), []
    with survey.noting("no verdicts"):
        verdicts = _add_verdicts(source, flow)
    return {
        "name": name,
        "generation": source.generation,
        "chips": source.chip.traits.chips,
        "function": source.function,
        "functions": list(source.source.file.functions) if source.source else [],
        "programs": len(source.segments),
        "rows": flow.rows,
        "arcs": list(dict.fromkeys(flow.arcs)),
        "findings": survey.findings,
        "verdicts": verdicts,
        "cost": _total_cost(source),
        "notes": survey.notes,
        "run": run,
        "tables": survey.tables.items,
        **survey.fields.pools(),
    }


def _add_verdicts(source: Executable, flow: Flow) -> list[Record]:
    """Name the operands of the CPU's layers too."""
    if source.layer_graph is None:
        return []
    from anetools.tools.inspector.verdicts import operand_names, verdict_records  # a binary needs no compiler

    operands, names = operand_names(source.layer_graph), [row.get("layer") or row["action"] for row in flow.rows]
    for at, arc in enumerate(flow.arcs):
        if flow.rows[arc.reader]["kind"] == "cpu":
            flow.arcs[at] = arc._replace(operand=operands.get((names[arc.writer], names[arc.reader]), ""))
    return verdict_records(source.layer_graph, source.generation)


def _total_cost(source: Executable) -> Record | None:
    """None where `ane cost` refuses, as it does a task that is not understood. The findings or a note say why."""
    with suppress(AneError):
        total = cost(source)
        return {
            "times": _microseconds(total.times),
            "why": total.why,
            "patterns": [
                {"name": each.name, "tasks": each.tasks, "message": each.message, "saves": (each.seconds or 0) * 1e6}
                for each in total.patterns
            ],
        }
    return None


def _microseconds(times: Mapping[str, float]) -> Record:
    return {cause: rounded(seconds * 1e6) for cause, seconds in times.items() if seconds}


def _add_results(execution: Execution, tasks: list[Record]) -> Record:
    """Give each task its result, and return what the run as a whole rests on."""
    for position in execution.steps(probed=True):
        tasks[position.task]["result"] = _result(position)
    return {"grade": str(execution.basis.grade), "warnings": list(execution.basis.warnings())}


def _result(position: Position) -> Record:
    step = step_at(position)
    first, overflow = step.first_inf, step.overflow
    return {
        "histogram": histogram("result", step.result),
        "infinities": [bool(step.inf and (step.result == sign * np.inf).any()) for sign in (-1, 1)],
        "mean": rounded(step.mean),
        "overflows": step.overflows,
        "sums": _range_of_sums(position) if step.overflows else None,
        "dropped": step.dropped,
        "clamps": step.clamps,
        "overflow": overflow and overflow.describe(),
        "true_value": rounded(overflow.true_value) if overflow and np.isfinite(overflow.true_value) else None,
        "infinity": first and f"stage {first.stage}, element {list(first.element)}: {first.why}",
    }


@np.errstate(all="ignore")
def _range_of_sums(position: Position) -> list[float | None] | None:
    """In float64. The result hides those that overflow: they are infinite there, or 0 after a ReLU."""
    run = position.run
    assert run.executed
    sums = statistics(accumulated(run.session.plans[position.progress.task], run.executed))
    return None if sums.min is None else [rounded(sums.min), rounded(sums.max)]


class _Survey:
    """The tasks of all programs, with global indices."""

    def __init__(self, source: Executable) -> None:
        self.programs: list[ShownProgram] = []
        self.findings: list[Record] = []  # those of no one task
        self.notes: list[str] = []
        self.fields, self.tables = Fields(source.chip), SharedRecords(table_chart)
        for segment in source.segments:
            self._add(segment)
        self.tasks = [task for each in self.programs for task in each.tasks]

    @contextmanager
    def noting(self, lack: str, failure: type[AneError] = AneError) -> Iterator[None]:
        try:
            yield
        except failure as error:
            self.notes.append(f"{lack}: {error}")
            warn(f"the page has {lack}: {error}")

    def _add(self, segment: Segment) -> None:
        program: Program = segment.program
        with suppress(AneError):  # `check` says the same, as a note
            program = with_inferred_tensors(program)
        program.require_arrays()
        require_described(program)
        tasks, moved = list(self._tasks_of(program, segment.first_task)), []
        with self.noting("no dataflow"):
            moved = task_transfers(program)
        with self.noting("no findings"):
            self._add_findings(segment.program, tasks)
        with self.noting("no charts of some coefficients"):
            charts = KernelCharts(program, self.tables)
            for task, operation in zip(tasks, program.decoded, strict=True):
                task |= charts.of(operation.kernel if isinstance(operation, Operation) else None)
        self.programs.append(ShownProgram(program, tasks, moved))

    def _tasks_of(self, program: Program, first_task: int) -> Iterator[Record]:
        names = names_of(program)
        for index, (task, operation) in enumerate(zip(program.descriptors, program.decoded, strict=True)):
            record: Record = {
                "kind": "task",
                "task": first_task + index,
                "program": len(self.programs),
                "offset": program.places[index].offset,
                "layer": task.layer,
                "module": task.module,
                "blocks": self.fields.of_task(program, index),
                "findings": [],
            }
            if not isinstance(operation, Operation):
                yield record | {"action": summarise(operation, names), "operands": ""}
                continue
            counts, does = task_cost(program, index, names), action(operation, names)
            yield record | {
                "action": does,
                "operands": counts.summary.removeprefix(f"{does}, ").replace(" -> ", " → "),
                "path": datapath(operation, names),
                "times": _microseconds(counts.times),
                "bound": counts.bound,
                "counts": [counts.multiply_adds, counts.cores, counts.kernel_dma_bytes, counts.tile_dma_bytes],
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
