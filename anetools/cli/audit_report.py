"""An audit as text, as Markdown and for JSON."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from anetools.base.errors import printable
from anetools.cli.common import counted, say, say_table
from anetools.emulator.messages import layer_text
from anetools.tools.audit.report import Audit, LayerFinding, OutputError, Repair

_MOST_CHANGES = 40
_HEADROOM = ("largest", "limit", "headroom")
_AGAINST = {"reference": "the float64 reference", "ideal": "the same tasks in float64"}


def as_plain(audit: Audit) -> dict[str, Any]:
    """Without the figures of every layer, which are for the plot."""
    plain = {key: value for key, value in audit._asdict().items() if key not in ("layers", "ranges", "errors")}
    return plain | {"repair": audit.repair and audit.repair._asdict() | {"audit": as_plain(audit.repair.audit)}}


def _verdict(audit: Audit) -> str:
    state, relation = ("passed", "within") if audit.passed else ("failed", "above")
    return f"{state}: the error of {audit.error:.3g} against {_AGAINST[audit.against]} is {relation} {audit.rtol:g}"


def _remarks(error: OutputError) -> str:
    lost = f", {counted(error.not_finite, 'value')} not finite" if error.not_finite else ""
    return lost + (f", in case {error.case}" if error.case is not None else "")


def _adds(finding: LayerFinding) -> str:
    return f"{'about ' if finding.is_estimate else ''}{finding.adds:.2g}"


def _times(ratio: float) -> str:
    return f"{ratio:.0f}x" if 100 <= ratio < 1e6 else f"{ratio:.3g}x"


def _headroom_rows(audit: Audit) -> list[tuple[str, ...]]:
    return [
        (layer_text(x.layer, x.module), f"{x.peak:.5g}", f"{x.limit:g} ({x.limit_of})", _times(x.headroom))
        for x in audit.headroom
    ]


def _written(repair: Repair) -> str:
    if not repair.changes:
        return "unchanged, as " + ("it needs no repair" if repair.audit.passed else "no change that was tried helps")
    layers = counted(len({each.layer for each in repair.changes}), "layer")
    return f"with changes to {layers}, which move its reference by {repair.function_change:.2g}"


def _left(audit: Audit) -> str:
    return "not repaired" if not audit.passed else "what is left"


def _say_audit(audit: Audit, heading: str) -> None:
    for name, error in audit.outputs.items():
        say(f"{name}: relative L2 error {error.relative_l2:.3g}, largest {error.max_abs:.3g}{_remarks(error)}")
    if audit.findings:
        say()
        say(f"{heading}, by what each layer adds to the error:", bold=True)
    advised = set()
    for rank, finding in enumerate(audit.findings, 1):
        case = f", in case {finding.case}" if finding.case is not None else ""
        say(f"{rank:2}. {layer_text(finding.layer, finding.module)}: {finding.cause}, adds {_adds(finding)}{case}")
        say(f"    {finding.message}")
        if finding.advice not in advised:
            say(f"    to repair: {finding.advice}")
        advised.add(finding.advice)
    if audit.headroom:
        say()
        say_table(("least headroom", *_HEADROOM), _headroom_rows(audit), right=(1, 3))
    say()
    for note in audit.notes:
        say(f"note: {note}")
    say(_verdict(audit), "green" if audit.passed else "red")


def say_text(audit: Audit) -> None:
    _say_audit(audit, "findings")
    if repair := audit.repair:
        say()
        say(f"wrote {repair.path} {_written(repair)}", bold=True)
        for layer, change in repair.changes[:_MOST_CHANGES]:
            say(f"  {layer}: {change}")
        if len(repair.changes) > _MOST_CHANGES:
            say(f"  and {len(repair.changes) - _MOST_CHANGES} more, which --json lists")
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
    say(f"**{_verdict(audit).capitalize()}.**")
    say()
    _say_markdown_table(
        ("Output", "Relative L2 error", "Largest error"),
        ((name, f"{x.relative_l2:.3g}", f"{x.max_abs:.3g}{_remarks(x)}") for name, x in audit.outputs.items()),
    )
    _say_markdown_table(
        (heading, "Cause", "Adds", "Numbers", "To repair"),
        ((layer_text(x.layer, x.module), x.cause, _adds(x), x.message, x.advice) for x in audit.findings),
    )
    _say_markdown_table(("Least headroom", *map(str.capitalize, _HEADROOM)), _headroom_rows(audit))
    for note in audit.notes:
        say(f"Note: {note}.")
        say()


def say_markdown(audit: Audit) -> None:
    _say_markdown_audit(audit, "Layer")
    if repair := audit.repair:
        say(f"**Wrote {_escaped(repair.path)}** {_written(repair)}.")
        say()
        _say_markdown_table(("Layer", "Change"), repair.changes)
        if repair.changes:
            _say_markdown_audit(repair.audit, _left(repair.audit).capitalize())
