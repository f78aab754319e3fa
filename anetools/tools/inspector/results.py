"""What a run adds to the page."""

from anetools.runtime.execution import Execution
from anetools.tools.inspector.charts import histogram
from anetools.tools.inspector.records import Record, rounded
from anetools.tools.tracing import Step, follow


def add_results(execution: Execution, tasks: list[Record]) -> Record:
    """Give each task its result, and return what the run as a whole rests on."""
    for step in follow(execution):
        tasks[step.task]["result"] = _result(step)
    return {"grade": str(execution.basis.grade), "warnings": list(execution.basis.warnings())}


def _result(step: Step) -> Record:
    first = step.first_inf
    return {
        "histogram": histogram("result", step.result),
        "mean": rounded(step.mean),
        "overflows": step.overflows,
        "dropped": step.dropped,
        "clamps": step.clamps,
        "overflow": step.overflow and step.overflow.describe(),
        "infinity": first and f"stage {first.stage}, element {list(first.element)}: {first.why}",
    }
