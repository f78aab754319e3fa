"""What `ane diff` prints: text, counts, JSON, or Markdown that fits in one pull-request comment."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from anetools.cli.common import counted, say
from anetools.cli.markdown import MAX_COMMENT_BYTES, byte_count, code, table
from anetools.tools.comparison import ArrayComparison
from anetools.tools.diff.difference import KINDS, Difference
from anetools.verify.grades import Grade

if TYPE_CHECKING:
    from anetools.tools.diff.cost_diff import CostChange
    from anetools.tools.diff.run_diff import Runs

_COLOURS = {"functional": "red", "binding": "yellow", "unknown": "magenta", "hint": "cyan", "metadata": "bright_black"}
_ROWS_OF_A_REPORT = (200, 100, 50, 20, 10, 5, 2, 0)  # the first of these that fits
_MAX_NOTE = 300


@dataclass
class DiffReport:
    old: str
    new: str
    function: str = ""
    differences: list[Difference] = field(default_factory=list)
    ignored: int = 0
    notes: list[str] = field(default_factory=list)
    runs: "Runs | None" = None
    costs: "list[CostChange] | None" = None
    fallbacks: list[str] = field(default_factory=list)
    threshold: float | None = None

    @property
    def is_over_threshold(self) -> bool:
        seconds = (each for each in self.costs or () if each.name == "seconds")
        return self.threshold is not None and any(each.percent > self.threshold for each in seconds)

    @property
    def is_finding(self) -> bool:
        """With a threshold, the cost takes the place of the fields."""
        if self.runs and not self.runs.are_equal:
            return True
        return bool(self.differences) if self.threshold is None else self.is_over_threshold or bool(self.fallbacks)

    @property
    def counts(self) -> dict[str, int]:
        return {kind: sum(each.kind == kind for each in self.differences) for kind in KINDS}

    def as_json(self) -> dict[str, Any]:
        report: dict[str, Any] = {
            "old": self.old,
            "new": self.new,
            **({"function": self.function} if self.function else {}),
            "equal": not self.differences,
            "counts": self.counts,
            "ignored": self.ignored,
            "notes": self.notes,
            "differences": list(map(_as_json, self.differences)),
        }
        if self.runs is not None:
            runs = self.runs
            report |= {"run": runs.outputs, "inputs_tried": runs.tried, "divergence": runs.divergence}
            report |= {"grade": str(runs.grade), "rests_on": runs.rests_on}
        if self.costs is not None:
            report["cost"] = {each.name: each for each in self.costs}
            report["fallbacks"] = self.fallbacks
        return report

    def title(self, quoted: Callable[[str], str]) -> str:
        function = f", function {quoted(self.function)}" if self.function else ""
        return f"{quoted(self.old)} against {quoted(self.new)}{function}"

    def headline(self) -> str | None:
        """What a reader should know before a list of differences."""
        if self.runs and self.runs.are_equal:
            return f"the outputs are equal on every input tried ({self.runs.tried})"
        return None

    def verdict(self) -> str:
        counts = self.counts
        by_class = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        parts = [f"{counted(len(self.differences), 'difference')}: {by_class}" if by_class else "no differences"]
        if self.differences and not counts["functional"]:
            parts.append("no functional difference")
        if self.ignored:
            parts.append(f"{self.ignored} ignored")
        return "; ".join(parts)

    def conclusions(self, quoted: Callable[[str], str]) -> Iterator[str]:
        """Text from a file goes through `quoted`."""
        if self.runs:
            if self.runs.grade >= Grade.INFERRED:
                yield f"run: grade: {self.runs.grade} ({', '.join(self.runs.rests_on)})"
            for name, result in self.runs.outputs.items():
                yield f"run: {quoted(name)}: {_run_text(result)}"
            if not self.runs.are_equal:
                yield f"run: {_divergence_text(self.runs, quoted)}"
            if not self.runs.are_equal and self.runs.tried > 1:
                yield f"run: this is input {self.runs.tried} by name; the outputs are equal on those before it"
        for each in self.costs or ():
            label = "estimated seconds" if each.name == "seconds" else each.name.replace("_", " ")
            change = f" ({each.percent:+.1f}%)" if each.old or not each.new else ""
            yield f"{label}: {each.old:.6g} -> {each.new:.6g}{change}"
        if self.threshold is not None and self.costs:
            side = "over" if self.is_over_threshold else "within"
            yield f"the estimated time is {side} the threshold of {self.threshold:+g}%"
        for fallback in self.fallbacks:
            yield fallback if self.threshold is None else f"{fallback}; that fails at any threshold"


def _as_json(difference: Difference) -> dict[str, str | None]:
    texts = {name: getattr(difference, name) for name in ("old", "new", "note", "layer")}
    texts |= {"function": difference.function} if difference.function else {}
    return {"path": difference.path, "class": difference.kind, **texts}


def _run_text(result: ArrayComparison) -> str:
    if not result.mismatches:
        return "the outputs are equal"
    size = f"by at most {result.max_abs_error:.4g} ({result.max_ulp} ulp)"
    worst = list(result.worst[0].position)
    return f"{result.mismatches} of {result.elements} elements differ, {size}; worst at {worst}"


def _divergence_text(runs: "Runs", quoted: Callable[[str], str]) -> str:
    found = runs.divergence
    if found is None:
        return "no task diverges among those that align"
    place = f"tasks[{found.task}]"
    if found.old_task != found.task:
        place += f", which was tasks[{found.old_task}]"
    if found.layer:
        place += f", in layer {quoted(shortened(found.layer))}"
    text = f"the first task to diverge is {place} ({quoted(found.summary)}): {_run_text(found.result)}"
    if found.unmatched:
        text += f"; {counted(found.unmatched, 'task')} before it could not be aligned"
    return text


def shortened(text: str, longest: int = 100) -> str:
    return text if len(text) <= longest else text[:longest] + "..."


def _line(difference: Difference) -> str:
    old, new = ("(absent)" if value is None else shortened(value) for value in (difference.old, difference.new))
    line = f"{difference.kind:<10}  {difference.path}: {old} -> {new}"
    if difference.note:
        line += f"  ({difference.note})"
    return line + _layer_tag(difference)


def _area(difference: Difference) -> str:
    area = difference.path.partition(".")[0]
    return area + _layer_tag(difference) if area.startswith("tasks[") else area


def _layer_tag(difference: Difference) -> str:
    return f"  [layer {shortened(difference.layer)}]" if difference.layer else ""


def say_text(report: DiffReport, only_counts: bool) -> None:
    if headline := report.headline():
        say(headline, bold=True)
    if only_counts:
        for area, count in Counter(map(_area, report.differences)).items():
            say(f"{count:>6}  {area}")
    else:
        for each in report.differences:
            say(_line(each), _COLOURS[each.kind])
    for note in report.notes:
        say(f"note: {note}")
    say(report.verdict(), bold=True)
    for sentence in report.conclusions(quoted=str):
        say(sentence)


def worth_showing(reports: Sequence[DiffReport]) -> list[DiffReport]:
    """Of two folders, the pairs of which there is something to say."""
    return [each for each in reports if each.differences or each.ignored or each.notes or each.runs or each.costs]


def tally(reports: Sequence[DiffReport]) -> str:
    differing = sum(bool(report.differences) for report in reports)
    return f"{counted(len(reports), 'program')} compared, {differing} with differences"


def markdown_lines(reports: Sequence[DiffReport], footer: Sequence[str] = ()) -> list[str]:
    """Every table is cut short before any report is left out."""
    for max_rows in _ROWS_OF_A_REPORT:
        lines = [line for report in reports for line in _markdown(report, max_rows)]
        if byte_count(lines) + byte_count(footer) <= MAX_COMMENT_BYTES:
            return [*lines, *footer]
    lines, shown = [], 0
    room = MAX_COMMENT_BYTES - byte_count(footer)
    for report in sorted(reports, key=lambda report: not report.is_finding):
        own = list(_markdown(report, 0))
        room -= byte_count(own)
        if room < 0:
            break
        lines += own
        shown += 1
    return [*lines, f"{len(reports) - shown} more reports are not shown", "", *footer]


def _row(difference: Difference) -> Sequence[str]:
    place = code(shortened(difference.path, _MAX_NOTE))
    if difference.layer:
        place += f" in {code(shortened(difference.layer))}"
    old, new = ("absent" if value is None else code(shortened(value)) for value in (difference.old, difference.new))
    note = shortened(difference.note, _MAX_NOTE)
    if " the error " in note:  # which may quote a tensor's name
        note = code(note)
    return difference.kind, place, old, new, note


def _markdown(report: DiffReport, max_rows: int) -> Iterator[str]:
    yield from (f"### {report.title(code)}", "")
    if headline := report.headline():
        yield from (f"**{headline}**", "")
    yield from (f"**{report.verdict()}**", "")
    shown = report.differences[:max_rows]
    yield from table(("Class", "Path", "Old", "New", "Note"), list(map(_row, shown)))
    items = [*report.notes, *report.conclusions(quoted=code)]
    if hidden := len(report.differences) - len(shown):
        items.insert(0, f"{hidden} more are not shown")
    if items:
        yield from (*(f"- {item}" for item in items), "")
