"""`ane diff --markdown`: reports that fit in one pull-request comment."""

from collections.abc import Iterator, Sequence

from anetools.cli.diff_report import DiffReport, shortened
from anetools.cli.markdown import MAX_COMMENT_BYTES, byte_count, code, table
from anetools.tools.diff.difference import Difference

_ROWS_OF_A_REPORT = (200, 100, 50, 20, 10, 5, 2, 0)  # the first of these that fits
_LONGEST_NOTE = 300


def markdown_lines(reports: Sequence[DiffReport], footer: Sequence[str] = ()) -> list[str]:
    """Every table is cut short before any report is left out."""
    for most_rows in _ROWS_OF_A_REPORT:
        lines = [line for report in reports for line in _report(report, most_rows)]
        if byte_count(lines) + byte_count(footer) <= MAX_COMMENT_BYTES:
            return [*lines, *footer]
    lines, shown = [], 0
    room = MAX_COMMENT_BYTES - byte_count(footer)
    for report in sorted(reports, key=lambda report: not report.is_finding):
        own = list(_report(report, 0))
        room -= byte_count(own)
        if room < 0:
            break
        lines += own
        shown += 1
    return [*lines, f"{len(reports) - shown} more reports are not shown", "", *footer]


def _row(difference: Difference) -> Sequence[str]:
    place = code(shortened(difference.path, _LONGEST_NOTE))
    if difference.layer:
        place += f" in {code(shortened(difference.layer))}"
    old, new = ("absent" if value is None else code(shortened(value)) for value in (difference.old, difference.new))
    note = shortened(difference.note, _LONGEST_NOTE)
    if " the error " in note:  # which may quote a tensor's name
        note = code(note)
    return difference.kind, place, old, new, note


def _report(report: DiffReport, most_rows: int) -> Iterator[str]:
    yield from (f"### {code(report.old)} against {code(report.new)}", "")
    if headline := report.headline():
        yield from (f"**{headline}**", "")
    yield from (f"**{report.verdict()}**", "")
    shown = report.differences[:most_rows]
    yield from table(("Class", "Path", "Old", "New", "Note"), list(map(_row, shown)))
    items = [*report.notes, *report.conclusions(quoted=code)]
    if hidden := len(report.differences) - len(shown):
        items.insert(0, f"{hidden} more are not shown")
    if items:
        yield from (*(f"- {item}" for item in items), "")
