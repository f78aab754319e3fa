"""What `ane run` prints."""

from typing import Any

from anetools.cli.common import say, say_json, say_table
from anetools.emulator.machine import Run
from anetools.tools.comparison import Comparison, Statistics
from anetools.tools.tracing import Traced
from anetools.verify.grades import grade_of

Report = dict[str, Any]
_COUNTS = ("inf", "overflows", "dropped", "clamps")


def traced_report(each: Traced) -> Report:
    counts = {"overflows": each.overflows, "dropped": each.dropped, "clamps": each.clamps}
    head = {"task": each.task, "summary": each.summary, "origin": each.origin}
    return head | each.statistics._asdict() | counts | {"first_inf": each.infinity, "drift": each.drift}


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.5g}"


def _say_infinity(each: Report, verb: str) -> None:
    stage, element, why = each["first_inf"]
    origin = f" ({each['origin']})" if each["origin"] else ""
    say(f"{verb} task {each['task']}{origin}, stage {stage}, element {list(element)}: {why}", "red")


def _trace_row(task: Report) -> list[object]:
    counts = [task[name] for name in _COUNTS]
    drift = [f"{value:.3g}" for value in task["drift"] or ()]
    does = f"{task['summary']}  [{task['origin']}]" if task["origin"] else task["summary"]
    return [task["task"], _number(task["min"]), _number(task["max"]), *counts, *drift, does]


def _say_trace(trace: list[Report]) -> None:
    drift = () if trace[0]["drift"] is None else ("drift", "relative")
    header = ("task", "min", "max", *_COUNTS, *drift, "does")
    say_table(header, map(_trace_row, trace), right=range(len(header) - 1))


def _comparison_text(result: Comparison) -> str:
    verdict = f"{result.mismatches} of {result.elements} elements differ" if result.mismatches else "as expected"
    return f"{verdict}; largest error {result.max_abs_error:.4g}, {result.max_ulp} ulp"


def _say_case(report: Report) -> None:
    prefix = f"{report['case']}: " if "case" in report else ""
    if report.get("trace"):
        _say_trace(report["trace"])
    first = report.get("stopped") or next((each for each in report.get("trace", ()) if each["first_inf"]), None)
    if first:
        _say_infinity(first, prefix + ("stopped at" if "stopped" in report else "first infinity in"))
    for name, output in report["outputs"].items():
        low, high, mean, infinite = (output[field] for field in Statistics._fields)
        line = f"{prefix}{name}: {output['dtype']} {output['shape']}, "
        line += f"min {_number(low)}, max {_number(high)}, mean {_number(mean)}"
        if infinite:
            line += f", {infinite} inf" if first else f", {infinite} inf; --stop-on inf says why"
        say(line)
    for name, result in report.get("expect", {}).items():
        say(f"{prefix}{name}: {_comparison_text(result)}", "red" if result.mismatches else "green")
        for position, found, expected in result.worst:
            say(f"  at {list(position)}: found {found:.6g}, expected {expected:.6g}")


def say_reports(run: Run, reports: list[Report], arithmetic: str, as_json: bool) -> None:
    grades = {rule: grade_of(run.session.program.chip, rule) for rule in run.rules}
    if as_json:
        head = {"arithmetic": arithmetic, "grade": str(run.grade), "rules": {r: str(g) for r, g in grades.items()}}
        say_json(head | ({"cases": reports} if "case" in reports[0] else reports[0]))
        return
    for report in reports:
        _say_case(report)
    weakest = ", ".join(rule for rule, grade in grades.items() if grade and grade is run.grade)
    line = f"grade: {run.grade} ({weakest})" if weakest else f"grade: {run.grade}"
    say(f"{line}; computed in float64" if arithmetic == "ideal" else line)


def is_finding(report: Report) -> bool:
    return "stopped" in report or any(result.mismatches for result in report.get("expect", {}).values())
