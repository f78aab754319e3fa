"""What `ane diff` prints: text, counts, Markdown or JSON."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from anetools.cli.common import counted, say
from anetools.errors import printable
from anetools.tools.comparison import Comparison
from anetools.tools.diff.difference import KINDS, Difference

if TYPE_CHECKING:
    from anetools.tools.diff.cost_diff import CostChange

_COLOURS = {"functional": "red", "binding": "yellow", "unknown": "magenta", "hint": "cyan", "metadata": "bright_black"}
_LONGEST_VALUE = 100
_MOST_MARKDOWN_ROWS = 200  # a pull-request comment holds 65,536 characters


@dataclass
class DiffReport:
    old: str
    new: str
    differences: list[Difference] = field(default_factory=list)
    ignored: int = 0
    notes: list[str] = field(default_factory=list)
    runs: dict[str, Comparison] | None = None
    costs: "list[CostChange] | None" = None
    threshold: float | None = None

    @property
    def is_over_threshold(self) -> bool:
        seconds = (each for each in self.costs or () if each.name == "seconds")
        return self.threshold is not None and any(each.percent > self.threshold for each in seconds)

    @property
    def is_finding(self) -> bool:
        """With a threshold, the cost takes the place of the fields."""
        outputs_differ = any(each.mismatches for each in (self.runs or {}).values())
        return outputs_differ or (bool(self.differences) if self.threshold is None else self.is_over_threshold)

    @property
    def counts(self) -> dict[str, int]:
        return {kind: sum(each.kind == kind for each in self.differences) for kind in KINDS}

    def as_json(self) -> dict[str, Any]:
        report: dict[str, Any] = {
            "old": self.old,
            "new": self.new,
            "equal": not self.differences,
            "counts": self.counts,
            "ignored": self.ignored,
            "notes": self.notes,
            "differences": [
                {"path": each.path, "class": each.kind, "old": each.old, "new": each.new, "note": each.note}
                for each in self.differences
            ],
        }
        if self.runs is not None:
            report["run"] = self.runs
        if self.costs is not None:
            report["cost"] = {each.name: each for each in self.costs}
        return report

    def verdict(self) -> str:
        counts = self.counts
        by_class = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        parts = [f"{counted(len(self.differences), 'difference')}: {by_class}" if by_class else "no differences"]
        if self.differences and not counts["functional"]:
            parts.append("no functional difference")
        if self.ignored:
            parts.append(f"{self.ignored} ignored")
        return "; ".join(parts)

    def conclusions(self) -> Iterator[tuple[str | None, str]]:
        """Sentences, each with the name from a file that it is about, if any."""
        for name, result in (self.runs or {}).items():
            yield name, _run_text(result)
        for each in self.costs or ():
            label = "estimated seconds" if each.name == "seconds" else each.name.replace("_", " ")
            yield None, f"{label}: {each.old:.6g} -> {each.new:.6g} ({each.percent:+.1f}%)"
        if self.threshold is not None and self.costs:
            side = "over" if self.is_over_threshold else "within"
            yield None, f"the estimated time is {side} the threshold of {self.threshold:+g}%"


def _run_text(result: Comparison) -> str:
    if not result.mismatches:
        return "the outputs are equal"
    size = f"by at most {result.max_abs_error:.4g} ({result.max_ulp} ulp)"
    worst = list(result.worst[0].position)
    return f"{result.mismatches} of {result.elements} elements differ, {size}; worst at {worst}"


def _short(value: str | None) -> str:
    if value is None:
        return "(absent)"
    return value if len(value) <= _LONGEST_VALUE else value[:_LONGEST_VALUE] + "..."


def say_text(report: DiffReport, only_counts: bool) -> None:
    if only_counts:
        areas = Counter(each.path.partition(".")[0] for each in report.differences)
        for area, count in areas.items():
            say(f"{count:>6}  {area}")
    else:
        for each in report.differences:
            note = f"  ({each.note})" if each.note else ""
            say(f"{each.kind:<10}  {each.path}: {_short(each.old)} -> {_short(each.new)}{note}", _COLOURS[each.kind])
    for note in report.notes:
        say(f"note: {note}")
    say(report.verdict(), bold=True)
    for name, sentence in report.conclusions():
        say(sentence if name is None else f"run: {name}: {sentence}")


def _code(text: str, in_table: bool = True) -> str:
    """A code span, inside which nothing is markup."""
    text = printable(text).replace("|", "\\|") if in_table else printable(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def say_markdown(report: DiffReport) -> None:
    say(f"### {_code(report.old, False)} against {_code(report.new, False)}")
    say()
    say(f"**{report.verdict()}**")
    if report.differences:
        say()
        say("| Class | Path | Old | New | Note |")
        say("|---|---|---|---|---|")
    for each in report.differences[:_MOST_MARKDOWN_ROWS]:
        old, new = ("absent" if value is None else _code(_short(value)) for value in (each.old, each.new))
        say(f"| {each.kind} | {_code(each.path)} | {old} | {new} | {each.note} |")
    hidden = len(report.differences) - _MOST_MARKDOWN_ROWS
    lines = [f"{hidden} more are not shown"] if hidden > 0 else []
    lines += report.notes
    for name, sentence in report.conclusions():
        lines.append(sentence if name is None else f"run: {_code(name, False)}: {sentence}")
    say()
    for line in lines:
        say(f"- {line}")
    if lines:
        say()


def say_folders(reports: Sequence[DiffReport], only_counts: bool, markdown: bool) -> None:
    """Only the pairs of which there is something to say."""
    for report in reports:
        if not (report.differences or report.ignored or report.notes or report.runs or report.costs):
            continue
        if markdown:
            say_markdown(report)
        else:
            say(f"{report.old} against {report.new}", bold=True)
            say_text(report, only_counts)
    differing = sum(bool(report.differences) for report in reports)
    say(f"{counted(len(reports), 'program')} compared, {differing} with differences")
