from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from anetools.cli.common import (
    FILE,
    FINDING,
    aligned,
    counted,
    has_limits,
    json_option,
    naming,
    parse_shapes,
    say,
    say_json,
)
from anetools.cli.markdown import MAX_COMMENT_BYTES, byte_count, code, table
from anetools.compiler.residency import INFERRED, M6, Outcome
from anetools.specs.generations import KNOWN
from anetools.tools.plan import Plan, Refusal, Summary, plan

_HEADER = ("chip", "multiply-adds", "segments", "eligible", "unknown", "refused")
_CAVEAT = "Eligible means that no published rule refuses a layer. Core ML still chooses by cost."
_TOO_SMALL = "under 0.2 GFLOP can stay on the engine, so Core ML may prefer the CPU for all of it"
_MAX_ROWS = 12  # of each kind in the text report; JSON has all

Row = tuple[str, Sequence[str], str, str]
"""What it is, its layers, the chips, and the message with its source."""


@click.command("plan")
@click.argument("model", type=FILE)
@click.option("--generation", multiple=True, metavar="CHIP", help="Only this chip: h13 to h18, m1 to m6, a14 to a19.")
@click.option("--allow", multiple=True, metavar="PATTERN", help="Accept the refusal of layers of this name or op.")
@click.option("--function", metavar="NAME", help="Only this function of the model.")
@click.option("--shape", multiple=True, metavar="NAME=1,128", help="Fix the open extents of an input.")
@click.option("--markdown", is_flag=True, help="Print the report for a pull request.")
@json_option
@has_limits
def command(
    model: Path,
    generation: Sequence[str],
    allow: Sequence[str],
    function: str | None,
    shape: Sequence[str],
    markdown: bool,
    as_json: bool,
) -> None:
    """Say which layers Core ML keeps off the Neural Engine.

    The rules are from published reports, and the status is 1 if they refuse a layer. It needs no inputs and compiles
    nothing. An ONNX model is judged as coremltools would convert it.

    \b
    Examples:
      ane plan model.mlpackage
      ane plan model.onnx --generation m1 --generation a19 --allow gather --allow 'embeddings/*'
    """
    if markdown and as_json:
        raise click.UsageError("found --markdown and --json, expected one of them")
    with naming(model):
        report = plan(model, generation, allow=allow, shapes=parse_shapes(shape), function=function)
    if as_json:
        say_json({"passed": report.passed, **vars(report)})
    else:
        for line in _markdown(report, model) if markdown else _text(report):
            say(line)
    click.get_current_context().exit(0 if report.passed else FINDING)


def _has_functions(report: Plan) -> bool:
    return len({each.function for each in report.summaries}) > 1


def _summary_row(summary: Summary) -> list[str]:
    products = "M6" if summary.generation == M6 else KNOWN[summary.generation].chips.replace(" family", "")
    share = _percent(summary.eligible_share + summary.unknown_share)
    unknown = f" ({_percent(summary.unknown_share)} unknown)" if summary.unknown_share else ""
    counts = summary.segments, summary.eligible, summary.unknown, summary.refused
    return [f"{summary.generation} ({products})", f"{share} can stay{unknown}", *map(str, counts)]


def _percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    return f"{share:.0%}" if share < 1e-12 or share > 1 - 1e-12 else f"{min(max(share, 0.001), 0.999):.1%}"


def _chips(generations: Iterable[str]) -> str:
    listed = list(dict.fromkeys(generations))
    return "every chip" if len(listed) > len(KNOWN) else ", ".join(listed)


def _rows(report: Plan, function: str) -> Iterator[list[Row]]:
    """The refusals, the known defects and the unknowns, each with equal layers and equal chips in one row."""
    refusals: dict[Refusal, list[str]] = {}
    for summary in report.summaries:
        for each in summary.refusals if summary.function == function else ():
            message = each.message.replace(INFERRED, "")
            chip = summary.generation + "?" * (message != each.message)
            refusals.setdefault(each._replace(message=message), []).append(chip)
    yield [
        (
            f"{'allowed' if x.allowed else 'refused'} [{x.rule}] {', '.join(x.ops)}{', splits the model' * x.splits}",
            x.layers,
            ", ".join(chips),
            f"{x.message} ({x.source})",
        )
        for x, chips in sorted(refusals.items(), key=lambda item: (item[0].allowed, not item[0].splits))
    ]

    defects: dict[tuple[str, str, str], list[str]] = {}
    for met in report.defects:
        if met.function == function:
            key = met.name, _chips(met.generations), f"{met.message} ({met.source})"
            defects.setdefault(key, []).append(met.layer)
    yield [(f"known defect [{name}]", layers, chips, text) for (name, chips, text), layers in defects.items()]

    unknown: dict[tuple[str, str, str], list[str]] = {}
    for layer in report.layers:
        by_rule: dict[tuple[str, str], list[str]] = {}
        for chip, verdict in layer.verdicts.items() if layer.function == function else ():
            if verdict.verdict == Outcome.UNKNOWN and verdict.rule:
                by_rule.setdefault((f"unknown [{verdict.rule}] {layer.op}", verdict.message), []).append(chip)
        for (title, text), listed in by_rule.items():
            unknown.setdefault((title, _chips(listed), text), []).append(layer.layer)
    yield [(title, layers, chips, text) for (title, chips, text), layers in unknown.items()]


def _notes(report: Plan, function: str) -> Iterator[str]:
    if small := [each.generation for each in report.summaries if each.function == function and each.too_small]:
        yield f"hint, on {_chips(small)}: {_TOO_SMALL}"


def _closing(report: Plan) -> str:
    refused = [x for x in report.layers if any(each.verdict == Outcome.REFUSED for each in x.verdicts.values())]
    allowed = sum(each.allowed for each in refused)
    text = f"{len(refused)} of {counted(len(report.layers), 'layer')} refused{f', {allowed} allowed' * bool(allowed)}."
    is_inferred = any(INFERRED in each.message for x in report.summaries for each in x.refusals)
    return f"{text} {_CAVEAT}{' A chip with ? is inferred from others.' * is_inferred}"


def _assumptions(report: Plan) -> list[str]:
    return [f"{name}={','.join(map(str, shape))}" for name, shape in report.assumed_shapes.items()]


def _more(layers: Sequence[str]) -> str:
    return f" and {len(layers) - 1} more" if len(layers) > 1 else ""


def _text(report: Plan) -> Iterator[str]:
    for function in dict.fromkeys(each.function for each in report.summaries):
        if _has_functions(report):
            yield f"function {function}"
        yield from aligned(_HEADER, [_summary_row(x) for x in report.summaries if x.function == function], (2, 3, 4, 5))
        for rows in filter(None, _rows(report, function)):
            yield ""
            for title, layers, chips, text in rows[:_MAX_ROWS]:
                yield from (f"{title}: {layers[0]}{_more(layers)}, on {chips}", f"  {text}")
            if len(rows) > _MAX_ROWS:
                yield f"{len(rows) - _MAX_ROWS} more rows are in --json"
        yield ""
        yield from _notes(report, function)
    if assumed := _assumptions(report):
        yield f"Open extents were taken as 1; --shape gives others: {' '.join(assumed)}"
    yield _closing(report)


def _markdown(report: Plan, model: Path) -> list[str]:
    for max_rows in (100, 20, 5, 0):
        lines = [f"### {code(str(model))} on the Neural Engine", "", f"**{_closing(report)}**", ""]
        for function in dict.fromkeys(each.function for each in report.summaries):
            if _has_functions(report):
                lines += [f"#### {code(function)}", ""]
            summaries = [_summary_row(each) for each in report.summaries if each.function == function]
            lines += table([each.capitalize() for each in _HEADER], summaries)
            rows = [row for kind in _rows(report, function) for row in kind]
            cells = [[code(title), code(x[0][:200]) + _more(x), chips, text] for title, x, chips, text in rows]
            lines += table(("Verdict", "Layers", "Chips", "Why, and what to change"), cells[:max_rows])
            hidden = [f"{len(rows) - max_rows} more rows are not shown"] * (len(rows) > max_rows)
            lines += [f"- {note}" for note in (*hidden, *_notes(report, function))] + [""]
        if assumed := _assumptions(report):
            lines.append(f"Open extents were taken as 1: {', '.join(map(code, assumed))}")
        if byte_count(lines) <= MAX_COMMENT_BYTES:
            break
    return lines
