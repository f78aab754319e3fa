"""What `ane run` prints."""

from typing import Any

from anetools.analysis.comparison import Comparison, Statistics
from anetools.analysis.tracing import Traced
from anetools.cli.common import say, say_json, say_table
from anetools.emulator.machine import Run
from anetools.operation.grades import grade_of

Report = dict[str, Any]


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


def _say_trace(trace: list[Report]) -> None:
    has_drift = trace[0]["drift"] is not None
    counts = ("inf", "overflows", "dropped", "clamps")
    header = ("task", "min", "max", *counts, *("drift", "relative") * has_drift, "does")
    rows = (
        (
            each["task"],
            *map(_number, (each["min"], each["max"])),
            *(each[name] for name in counts),
            *(f"{value:.3g}" for value in each["drift"] or ()),
            each["summary"] + f"  [{each['origin']}]" * bool(each["origin"]),
        )
        for each in trace
    )
    say_table(header, rows, right=range(len(header) - 1))


def _comparison_text(result: Comparison) -> str:
    size = f"largest error {result.max_abs_error:.4g}, {result.max_ulp} ulp"
    return (
        f"{result.mismatches} of {result.elements} elements differ; {size}"
        if result.mismatches
        else f"as expected; {size}"
    )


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
        hint = "; --stop-on inf says why" * (not first)
        say(line + f", {infinite} inf{hint}" * bool(infinite))
    for name, result in report.get("expect", {}).items():
        say(f"{prefix}{name}: {_comparison_text(result)}", "red" if result.mismatches else "green")
        for position, found, expected in result.worst:
            say(f"  at {list(position)}: found {found:.6g}, expected {expected:.6g}")


def say_reports(run: Run, reports: list[Report], arithmetic: str, as_json: bool) -> None:
    grades = {rule: grade_of(run.machine.program.chip, rule) for rule in run.rules}
    if as_json:
        head = {"arithmetic": arithmetic, "grade": str(run.grade), "rules": {r: str(g) for r, g in grades.items()}}
        say_json(head | ({"cases": reports} if "case" in reports[0] else reports[0]))
        return
    for report in reports:
        _say_case(report)
    weakest = ", ".join(rule for rule, grade in grades.items() if grade and grade is run.grade)
    say(f"grade: {run.grade}" + f" ({weakest})" * bool(weakest) + "; computed in float64" * (arithmetic == "ideal"))


def is_finding(report: Report) -> bool:
    return "stopped" in report or any(result.mismatches for result in report.get("expect", {}).values())
