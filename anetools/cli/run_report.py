"""What `ane run` prints."""

from typing import Any

from anetools.base.errors import warn
from anetools.cli.common import counted, say, say_json, say_table
from anetools.emulator.messages import label, layer_text
from anetools.runtime.executable import Executable
from anetools.runtime.execution import REFERENCE, Basis, Options
from anetools.tools.comparison import ArrayComparison, Statistics
from anetools.tools.tracing import Step

Report = dict[str, Any]
_COUNTS = ("inf", "overflows", "dropped", "clamps")


def step_report(step: Step) -> Report:
    return {name: value for name, value in step._asdict().items() if name != "result"}


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.5g}"


def _say_infinity(step: Report, verb: str) -> None:
    stage, element, why = step["first_inf"]
    layer = f"layer {layer_text(step['layer'], step['module'])}, " if step["layer"] else ""
    origin = f" ({step['origin']})" if step["origin"] else ""
    say(f"{verb} {layer}task {step['task']}{origin}, stage {stage}, element {list(element)}: {why}", "red")


def _trace_row(task: Report) -> list[object]:
    counts = [task[name] for name in _COUNTS]
    drift = [f"{value:.3g}" for value in task["drift"] or ()]
    source = label(task["layer"], task["module"], task["origin"])
    does = f"{task['summary']}  [{source}]" if source else task["summary"]
    return [task["task"], _number(task["min"]), _number(task["max"]), *counts, *drift, does]


def _say_trace(trace: list[Report]) -> None:
    drift = () if trace[0]["drift"] is None else ("drift", "relative")
    header = ("task", "min", "max", *_COUNTS, *drift, "does")
    say_table(header, map(_trace_row, trace), right=range(len(header) - 1))


def _comparison_text(result: ArrayComparison) -> str:
    verdict = f"{result.mismatches} of {result.elements} elements differ" if result.mismatches else "as expected"
    return f"{verdict}; largest error {result.max_abs_error:.4g}, {result.max_ulp} ulp"


def _say_case(report: Report) -> None:
    prefix = f"{report['case']}: " if "case" in report else ""
    if report.get("trace"):
        _say_trace(report["trace"])
    first = report.get("stopped") or next((each for each in report.get("trace", ()) if each["first_inf"]), None)
    if "stopped" in report and "overflow" in report:
        say(f"{prefix}stopped at an {report['overflow'].describe()}", "red")
    elif first:
        _say_infinity(first, prefix + ("stopped at" if "stopped" in report else "first infinity in"))
    for name, output in report["outputs"].items():
        low, high, mean, infinite = (output[field] for field in Statistics._fields)
        line = f"{prefix}{name}: {output['dtype']} {output['shape']}, "
        line += f"min {_number(low)}, max {_number(high)}, mean {_number(mean)}"
        if infinite:
            line += (
                f", {infinite} inf" if first or "overflow" in report else f", {infinite} inf; --stop-on inf says why"
            )
        say(line)
    for name, result in report.get("expect", {}).items():
        say(f"{prefix}{name}: {_comparison_text(result)}", "red" if result.mismatches else "green")
        for position, found, expected in result.worst:
            say(f"  at {list(position)}: found {found:.6g}, expected {expected:.6g}")


def _warn(basis: Basis, reports: list[Report]) -> None:
    for message in basis.warnings(shows_grade=True):
        warn(message)
    overflowed = [report for report in reports if "overflow" in report and "stopped" not in report]
    if overflowed:
        first, *others = overflowed
        prefix = f"case {first['case']}: " if "case" in first else ""
        more = f"; and in {counted(len(others), 'more case')}" if others else ""
        warn(f"{prefix}{first['overflow'].describe()}{more}")


def _grade_line(basis: Basis, arithmetic: str, chip: str) -> str:
    if arithmetic == REFERENCE:
        return "computed in float64 from the graph, without tasks"
    reasons = ("; " if basis.idle_bits else ", ").join(basis.weakest)
    line = f"grade: {basis.grade} ({reasons})" if reasons else f"grade: {basis.grade}"
    return f"{line}{chip}; computed in float64" if arithmetic == "ideal" else line + chip


def say_reports(basis: Basis, reports: list[Report], options: Options, source: Executable, as_json: bool) -> None:
    arithmetic, hardware, host_nodes = options.arithmetic, options.hardware, len(source.cpu_layers)
    _warn(basis, reports)
    if as_json:
        head = {
            "generation": source.generation,
            "arithmetic": "device" if hardware else arithmetic,
            "grade": None if hardware or arithmetic == REFERENCE else str(basis.grade),
            "rules": {rule: str(grade) for rule, (grade, _) in basis.rules.items()},
            "assumed_idle": list(basis.idle_bits),
            "hazards": list(basis.hazards),
            "host_nodes": host_nodes,
        }
        say_json(head | ({"cases": reports} if "case" in reports[0] else reports[0]))
        return
    for report in reports:
        _say_case(report)
    if host_nodes and arithmetic != REFERENCE:
        say(f"{counted(host_nodes, 'layer')} ran on the CPU; `ane info` lists them")
    chip = f" on {source.generation}" if source.source and arithmetic != REFERENCE else ""  # a program has its own
    say(f"computed on {hardware.path}" if hardware else _grade_line(basis, arithmetic, chip))


def is_finding(report: Report) -> bool:
    return "stopped" in report or any(result.mismatches for result in report.get("expect", {}).values())
