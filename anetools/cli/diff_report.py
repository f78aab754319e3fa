"""What `ane diff` prints: text, counts, Markdown or JSON."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from anetools.analysis.comparison import Comparison
from anetools.analysis.difference import KINDS, Difference
from anetools.cli.common import counted, say
from anetools.errors import printable

if TYPE_CHECKING:
    from anetools.analysis.cost_diff import CostChange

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

    def as_json(self) -> dict[str, Any]:
        listed = [
            {"path": d.path, "class": d.kind, "old": d.old, "new": d.new, "note": d.note} for d in self.differences
        ]
        counts = {kind: sum(each.kind == kind for each in self.differences) for kind in KINDS}
        report = {
            "old": self.old,
            "new": self.new,
            "equal": not listed,
            "counts": counts,
            "ignored": self.ignored,
            "notes": self.notes,
        }
        extras = {"run": self.runs, "cost": self.costs and {each.name: each for each in self.costs}}
        return report | {"differences": listed} | {name: value for name, value in extras.items() if value is not None}

    def verdict(self) -> str:
        counts = Counter(each.kind for each in self.differences)
        text = (
            counted(len(self.differences), "difference")
            + ": "
            + ", ".join(f"{counts[kind]} {kind}" for kind in KINDS if counts[kind])
        )
        text = "no differences" if not counts else text if counts["functional"] else f"{text}; no functional difference"
        return text + f"; {self.ignored} ignored" * bool(self.ignored)

    def conclusions(self) -> Iterator[tuple[str | None, str]]:
        """Sentences, each with the name from a file that it is about, if any."""
        for name, result in (self.runs or {}).items():
            size = f"by at most {result.max_abs_error:.4g} ({result.max_ulp} ulp)"
            differs = f"{result.mismatches} of {result.elements} elements differ, {size}"
            yield (
                name,
                f"{differs}; worst at {list(result.worst[0].position)}"
                if result.mismatches
                else "the outputs are equal",
            )
        for each in self.costs or ():
            label = "estimated seconds" if each.name == "seconds" else each.name.replace("_", " ")
            yield None, f"{label}: {each.old:.6g} -> {each.new:.6g} ({each.percent:+.1f}%)"
        if self.threshold is not None and self.costs:
            side = "over" if self.is_over_threshold else "within"
            yield None, f"the estimated time is {side} the threshold of {self.threshold:+g}%"


def _short(value: str | None) -> str:
    return "(absent)" if value is None else value if len(value) <= _LONGEST_VALUE else value[:_LONGEST_VALUE] + "..."


def say_text(report: DiffReport, only_counts: bool) -> None:
    for each in () if only_counts else report.differences:
        say(
            f"{each.kind:<10}  {each.path}: {_short(each.old)} -> {_short(each.new)}"
            + f"  ({each.note})" * bool(each.note),
            _COLOURS[each.kind],
        )
    for area, count in (
        Counter(each.path.partition(".")[0] for each in report.differences).items() if only_counts else ()
    ):
        say(f"{count:>6}  {area}")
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
    lines = [f"{len(report.differences) - _MOST_MARKDOWN_ROWS} more are not shown"] * (
        len(report.differences) > _MOST_MARKDOWN_ROWS
    )
    lines += [
        *report.notes,
        *(text if name is None else f"run: {_code(name, False)}: {text}" for name, text in report.conclusions()),
    ]
    say()
    for line in lines:
        say(f"- {line}")
    if lines:
        say()
