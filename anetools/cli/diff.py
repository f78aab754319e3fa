from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from anetools.analysis.cost_rates import PLATFORMS
from anetools.analysis.differ import Compared, differences, matched_tensors, scope_notes
from anetools.analysis.difference import KINDS, Difference, filtered
from anetools.cli import array_arguments
from anetools.cli.common import (
    FILE,
    FINDING,
    counted,
    is_standard,
    json_option,
    naming,
    parse,
    reads_programs,
    say,
    say_json,
)
from anetools.cli.diff_report import DiffReport, say_markdown, say_text
from anetools.errors import AneError
from anetools.listing.model import Listing
from anetools.program import Program
from anetools.storage import as_program

_SUFFIXES = (".hwx", ".ane", ".anec", ".bin", ".yaml", ".yml")


def _read(path: Path) -> Compared:
    parsed = parse(path)
    with naming(path):
        return parsed if isinstance(parsed, Listing) and parsed.is_digest else as_program(parsed)


def _pairs(old: Path, new: Path) -> list[tuple[Path | None, Path | None]]:
    """Two folders' programs by relative path; what is left over is matched without its suffix."""
    a, b = (
        {f.relative_to(each): f for f in sorted(each.rglob("*")) if f.suffix.lower() in _SUFFIXES and f.is_file()}
        for each in (old, new)
    )
    if not a and not b:
        raise AneError(f"{old} and {new}: found no program, expected files that end in {', '.join(_SUFFIXES)}")
    pairs: dict[Path, tuple[Path | None, Path | None]] = {}
    for name in a:
        alike = (other for other in b if other not in a and other.with_suffix("") == name.with_suffix(""))
        pairs[name] = a[name], b.pop(name if name in b else next(alike, name), None)
    return [pair for _, pair in sorted((pairs | {name: (None, file) for name, file in b.items()}).items())]


def _compare(old: Path | None, new: Path | None, options: dict[str, Any]) -> DiffReport:
    report = DiffReport(str(old or "(absent)"), str(new or "(absent)"))
    if old is None or new is None:
        found = [
            Difference(
                "file",
                "functional",
                report.old if old else None,
                report.new if new else None,
                "removed" if old else "added",
            )
        ]
    else:
        a, b = _read(old), _read(new)
        found, report.notes = differences(a, b), scope_notes(a, b)
        if options["run"] or options["cost"]:
            if not isinstance(a, Program) or not isinstance(b, Program):
                raise AneError("--run and --cost: found a digest, expected programs with their arrays")
            _measure(report, a, b, options)
    report.differences = filtered(found, options["ignore"], options["only"])
    report.ignored = len(found) - len(report.differences)
    return report


def _measure(report: DiffReport, old: Program, new: Program, options: dict[str, Any]) -> None:
    if options["run"]:
        from anetools.analysis.run_diff import compare_runs

        names = [each.name for each in matched_tensors(old, new)[0] if not each.is_output]
        given = array_arguments.split(options["inputs"], names, "--input")
        report.runs = compare_runs(
            old, new, array_arguments.read(given, names, "--input") if given else None, options["seed"]
        )
    if options["cost"]:
        from anetools.analysis.cost_diff import compare_costs

        report.costs, report.threshold = compare_costs(old, new, options["platform"]), options["threshold"]


@click.command("diff")
@click.argument("old", type=FILE)
@click.argument("new", type=FILE)
@click.option("--ignore", multiple=True, metavar="CLASS|GLOB", help=f"Leave out a class ({', '.join(KINDS)}) or paths.")
@click.option("--only", multiple=True, metavar="CLASS|GLOB", help="Keep just a class or paths.")
@click.option("--stat", is_flag=True, help="Print only counts.")
@click.option("--markdown", is_flag=True, help="Print Markdown, for a pull-request comment.")
@json_option
@click.option("--run", is_flag=True, help="Also run both on the same inputs and compare the outputs.")
@click.option(
    "-i", "--input", "inputs", multiple=True, metavar="[NAME=]FILE", help="For --run; by default seeded ones."
)
@click.option("--seed", type=click.IntRange(min=0), default=0, help="For --run's inputs.")
@click.option("--cost", is_flag=True, help="Also show the change in the totals of `ane cost`.")
@click.option("--platform", type=click.Choice(list(PLATFORMS)), default="engine", help="For --cost.")
@click.option(
    "--threshold", type=float, metavar="PERCENT", help="With --cost: fail only if the estimated time grows by more."
)
@reads_programs
def command(old: Path, new: Path, stat: bool, markdown: bool, as_json: bool, **options: Any) -> None:
    """Compare two programs, or two folders of them, by field. The status is 1 if they differ.

    \b
    Examples:
      ane diff old.hwx new.hwx --run
      ane diff baseline.yaml build/model.hwx --ignore metadata --ignore 'tasks[*].header' --markdown
    """
    if stat + markdown + as_json > 1:
        raise click.UsageError("choose one of --stat, --markdown and --json")
    if old.is_dir() != new.is_dir() or (is_standard(old) and is_standard(new)):
        raise AneError(f"found {old} and {new}, expected two programs, of which one may be -, or two folders")
    options["run"] |= bool(options["inputs"])
    options["cost"] |= options["threshold"] is not None
    pairs: Sequence[tuple[Path | None, Path | None]] = _pairs(old, new) if old.is_dir() else [(old, new)]
    reports = [_compare(a, b, options) for a, b in pairs]
    if as_json:
        files = [report.as_json() for report in reports]
        say_json({"equal": all(each["equal"] for each in files), "files": files} if old.is_dir() else files[0])
    else:
        _say(reports, old.is_dir(), stat, markdown)
    click.get_current_context().exit(FINDING if any(report.is_finding for report in reports) else 0)


def _say(reports: Sequence[DiffReport], are_folders: bool, stat: bool, markdown: bool) -> None:
    for report in reports:
        if are_folders and not (report.differences or report.ignored or report.is_finding or report.notes):
            continue
        if markdown:
            say_markdown(report)
            continue
        if are_folders:
            say(f"{report.old} against {report.new}", bold=True)
        say_text(report, stat)
    if are_folders:
        differing = sum(bool(report.differences) for report in reports)
        say(f"{counted(len(reports), 'program')} compared, {differing} with differences")
