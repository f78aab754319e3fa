"""`ane diff --markdown`: reports that fit in one pull-request comment."""

import re
from collections.abc import Iterator, Sequence

from anetools.base.errors import printable
from anetools.cli.diff_report import DiffReport, shortened
from anetools.tools.diff.difference import Difference

_MOST_BYTES = 65_000  # GitHub's comments hold 65,536 characters, and no character is less than a byte
_ROWS_OF_A_REPORT = (200, 100, 50, 20, 10, 5, 2, 0)  # the first of these that fits
_LONGEST_NOTE = 300


def markdown_lines(reports: Sequence[DiffReport], footer: Sequence[str] = ()) -> list[str]:
    """Every table is cut short before any report is left out."""
    for most_rows in _ROWS_OF_A_REPORT:
        lines = [line for report in reports for line in _report(report, most_rows)]
        if _size(lines) + _size(footer) <= _MOST_BYTES:
            return [*lines, *footer]
    lines, shown = [], 0
    room = _MOST_BYTES - _size(footer)
    for report in sorted(reports, key=lambda report: not report.is_finding):
        own = list(_report(report, 0))
        room -= _size(own)
        if room < 0:
            break
        lines += own
        shown += 1
    return [*lines, f"{len(reports) - shown} more reports are not shown", "", *footer]


def _size(lines: Sequence[str]) -> int:
    return sum(len(line.encode(errors="backslashreplace")) + 1 for line in lines)


def _code(text: str) -> str:
    """A code span, inside which nothing is markup."""
    text = printable(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def _row(difference: Difference) -> str:
    place = _code(shortened(difference.path, _LONGEST_NOTE))
    if difference.layer:
        place += f" in {_code(shortened(difference.layer))}"
    old, new = ("absent" if value is None else _code(shortened(value)) for value in (difference.old, difference.new))
    note = shortened(difference.note, _LONGEST_NOTE)
    if " the error " in note:  # which may quote a tensor's name
        note = _code(note)
    cells = [cell.replace("|", "\\|") for cell in (difference.kind, place, old, new, note)]
    return f"| {' | '.join(cells)} |"


def _report(report: DiffReport, most_rows: int) -> Iterator[str]:
    yield from (f"### {_code(report.old)} against {_code(report.new)}", "")
    if headline := report.headline():
        yield from (f"**{headline}**", "")
    yield from (f"**{report.verdict()}**", "")
    shown = report.differences[:most_rows]
    if shown:
        yield from ("| Class | Path | Old | New | Note |", "|---|---|---|---|---|", *map(_row, shown), "")
    items = [*report.notes, *report.conclusions(quoted=_code)]
    if hidden := len(report.differences) - len(shown):
        items.insert(0, f"{hidden} more are not shown")
    if items:
        yield from (*(f"- {item}" for item in items), "")
