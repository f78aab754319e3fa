"""An audit as text, as Markdown and for JSON."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from anetools.base.errors import printable
from anetools.cli.common import counted, say, say_table
from anetools.emulator.messages import layer_text
from anetools.tools.audit.metrics import state_key
from anetools.tools.audit.report import Audit, LayerFinding, OutputError, Repair

_MAX_CHANGES = 12
_HEADROOM = ("largest", "limit", "headroom")
_AGAINST = {"reference": "the float64 reference", "model": "the float model", "ideal": "the same tasks in float64"}


def as_plain(audit: Audit) -> dict[str, Any]:
    """Without the figures of every layer, which are for the plot."""
    plain = {key: value for key, value in audit._asdict().items() if key not in ("layers", "ranges", "errors")}
    return plain | {"repair": audit.repair and audit.repair._asdict() | {"audit": as_plain(audit.repair.audit)}}


def _verdict(audit: Audit) -> str:
    state, relation = "passed" if audit.passed else "failed", "within" if audit.error <= audit.rtol else "above"
    text = f"{state}: the error of {audit.error:.3g} against {_AGAINST[audit.against]} is {relation} {audit.rtol:g}"
    text += f" on {audit.generation}"
    if fatal := dict.fromkeys(each.cause for each in audit.findings if each.is_fatal):
        text += f"{', but' if relation == 'within' else ', and'} it has a fatal finding: {', '.join(fatal)}"
    if audit.unaudited:
        text += f"; not audited, as no case ran on it: function {', '.join(audit.unaudited)}"
    if parts := audit.quantisation:
        return f"{text}; quantisation alone costs {parts.error:.3g}, and the chip adds {parts.chip_error:.3g}"
    uncounted = "; what quantisation loses is not counted, which takes --against FLOAT_MODEL"
    return text + uncounted * audit.is_quantised


def _remarks(name: str, error: OutputError) -> str:
    where = "in its worst part" if name.startswith(state_key("")) else "without its large values"
    has_outliers = error.mismatches is None and error.error > 1.1 * error.relative_l2
    remarks = (
        error.not_finite and f"{counted(error.not_finite, 'value')} not finite",
        error.true_not_finite and f"{counted(error.true_not_finite, 'true value')} infinite or NaN",
        error.mismatches and f"{counted(error.mismatches, 'integer')} wrong",
        has_outliers and f"{error.error:.3g} {where}",
        error.worst_row_error and f"worst row {list(error.worst_row or ())} at {error.worst_row_error:.3g}",
        error.top1_agreement is not None and f"top-1 agreement {error.top1_agreement:.1%}",
        error.case is not None and f"in case {error.case}",
    )
    return "".join(f", {each}" for each in remarks if each)


def _notes(audit: Audit) -> list[str]:
    """A defect that many layers meet is said once."""
    by_name = {each.name: [x for x in audit.defects if x.name == each.name] for each in audit.defects}
    defects = [
        f"known defect {name} at {first.layer}{f' and {len(rest)} more' if rest else ''}:"
        f" {first.message} ({first.source})"
        for name, (first, *rest) in by_name.items()
    ]
    return [*defects, *audit.notes]


def _grade(audit: Audit) -> str:
    return f"grade: {audit.grade}" + f" ({', '.join(audit.rests_on)})" * bool(audit.rests_on)


def _adds(finding: LayerFinding) -> str:
    return "fatal" if finding.is_fatal else f"{'about ' if finding.is_estimate else ''}{finding.adds:.2g}"


def _times(ratio: float) -> str:
    return f"{ratio:.0f}x" if 100 <= ratio < 1e6 else f"{ratio:.3g}x"


def _headroom_rows(audit: Audit) -> list[tuple[str, ...]]:
    return [
        (layer_text(x.layer, x.module), f"{x.peak:.5g}", f"{x.limit:.5g} ({x.limit_of})", _times(x.headroom))
        for x in audit.headroom
    ]


def _written(repair: Repair) -> str:
    if not repair.changes:
        return "unchanged, as " + ("it needs no repair" if repair.audit.passed else "no change that was tried helps")
    layers = counted(len({each.layer for each in repair.changes}), "layer")
    before, after = repair.seconds_before, repair.seconds_after
    time = f"its estimated time on the engine from {before * 1e3:.3g} to {after * 1e3:.3g} ms"
    time += f" ({after / before - 1:+.0%})" if before else ""
    return f"with changes to {layers}, which move its reference by {repair.function_change:.2g}, and {time}"


def _changes(repair: Repair) -> list[tuple[str, str]]:
    return [(f"{x.layer} in {x.function}" if x.function else x.layer, x.change) for x in repair.changes]


def _left(audit: Audit) -> str:
    return "not repaired" if not audit.passed else "what is left"


def _say_audit(audit: Audit, heading: str) -> None:
    for name, error in audit.outputs.items():
        say(f"{name}: relative L2 error {error.relative_l2:.3g}, largest {error.max_abs:.3g}{_remarks(name, error)}")
    if audit.findings:
        say()
        say(f"{heading}, by what each layer adds to the error:", bold=True)
    advised = set()
    for rank, finding in enumerate(audit.findings, 1):
        case = f", in case {finding.case}" if finding.case is not None else ""
        adds = ", fatal" if finding.is_fatal else f", adds {_adds(finding)}"
        say(f"{rank:2}. {layer_text(finding.layer, finding.module)}: {finding.cause}{adds}{case}")
        say(f"    {finding.message}")
        if finding.advice not in advised:
            say(f"    to repair: {finding.advice}")
        advised.add(finding.advice)
    if audit.headroom:
        say()
        say_table(("least headroom", *_HEADROOM), _headroom_rows(audit), right=(1, 3))
    say()
    for note in _notes(audit):
        say(f"note: {note}")
    say(_grade(audit))
    say(_verdict(audit), "green" if audit.passed else "red")


def say_text(audit: Audit) -> None:
    _say_audit(audit, "findings")
    if repair := audit.repair:
        say()
        say(f"wrote {repair.path} {_written(repair)}", bold=True)
        for layer, change in _changes(repair)[:_MAX_CHANGES]:
            say(f"  {layer}: {change}")
        if len(repair.changes) > _MAX_CHANGES:
            say(f"  and {len(repair.changes) - _MAX_CHANGES} more, which --json lists")
        if repair.changes:
            say()
            _say_audit(repair.audit, _left(repair.audit))
        elif not audit.passed and audit.findings:
            say(f"{_left(audit)}: {', '.join(each.layer for each in audit.findings)}", "red")


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~#!$@:])", r"\\\1", printable(text))


def _say_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [f"| {' | '.join(map(_escaped, row))} |" for row in rows]
    for line in (f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines, "") if lines else ():
        say(line)


def _say_markdown_audit(audit: Audit, heading: str) -> None:
    state, rest = _verdict(audit).split(": ", 1)
    say(f"**{state.capitalize()}: {_escaped(rest)}.**")
    say()
    _say_markdown_table(
        ("Output", "Relative L2 error", "Largest error"),
        ((name, f"{x.relative_l2:.3g}", f"{x.max_abs:.3g}{_remarks(name, x)}") for name, x in audit.outputs.items()),
    )
    _say_markdown_table(
        (heading, "Cause", "Adds", "Numbers", "To repair"),
        ((layer_text(x.layer, x.module), x.cause, _adds(x), x.message, x.advice) for x in audit.findings),
    )
    _say_markdown_table(("Least headroom", *map(str.capitalize, _HEADROOM)), _headroom_rows(audit))
    for note in _notes(audit):
        say(f"Note: {_escaped(note)}.")
        say()
    say(f"{_escaped(_grade(audit))}.")
    say()


def say_markdown(audit: Audit) -> None:
    _say_markdown_audit(audit, "Layer")
    if repair := audit.repair:
        say(f"**Wrote {_escaped(repair.path)}** {_written(repair)}.")
        say()
        _say_markdown_table(("Layer", "Change"), _changes(repair))
        if repair.changes:
            _say_markdown_audit(repair.audit, _left(repair.audit).capitalize())
