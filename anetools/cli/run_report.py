"""What `ane run` prints."""

from typing import Any

from anetools.analysis.comparison import Comparison, Statistics
from anetools.analysis.tracing import Traced
from anetools.cli.common import say, say_table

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


def comparison_text(result: Comparison) -> str:
    size = f"largest error {result.max_abs_error:.4g}, {result.max_ulp} ulp"
    return (
        f"{result.mismatches} of {result.elements} elements differ; {size}"
        if result.mismatches
        else f"as expected; {size}"
    )


def say_report(report: Report) -> None:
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
        say(f"{prefix}{name}: {comparison_text(result)}", "red" if result.mismatches else "green")
        for position, found, expected in result.worst:
            say(f"  at {list(position)}: found {found:.6g}, expected {expected:.6g}")
