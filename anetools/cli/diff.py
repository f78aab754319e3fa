import math
import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click

from anetools.base.errors import AneError
from anetools.cli.common import (
    BESIDE_A_MODEL,
    FILE,
    FINDING,
    is_standard,
    json_option,
    load_any,
    note_data_files,
    reads_programs,
    say,
    say_json,
)
from anetools.cli.diff_report import DiffReport, markdown_lines, say_text, tally, worth_showing
from anetools.runtime import storage
from anetools.runtime.executable import Executable
from anetools.runtime.model_files import is_model
from anetools.tools.cost.timing import PLATFORMS
from anetools.tools.diff.differ import differences, function_pairs, is_digest, scope_notes
from anetools.tools.diff.difference import KINDS, Difference, Filters


class _Request(NamedTuple):
    """What to do with each pair of programs."""

    filters: Filters
    run: bool
    inputs: Sequence[str]
    seed: int
    cost: bool
    platform: str
    threshold: float | None


def _is_absent(path: Path) -> bool:
    """git difftool gives the null device for the missing side of an added or a deleted file."""
    return path.as_posix() in ("/dev/null", os.devnull)


def _compare(old: Path | None, new: Path | None, request: _Request, in_folder: bool = False) -> list[DiffReport]:
    """A report for each function."""
    names = str(old or "(absent)"), str(new or "(absent)")
    if old is None or new is None:
        found = Difference(
            "file", "functional", names[0] if old else None, names[1] if new else None, "added" if new else "removed"
        )
        return [_filtered(DiffReport(*names), [found], request.filters)]
    click.get_current_context().meta[BESIDE_A_MODEL] = in_folder or is_model(old) or is_model(new)
    reports: list[DiffReport] = []
    for pair in function_pairs(load_any(old, may_be_digest=True), load_any(new, may_be_digest=True)):
        with storage.naming(f"{old} against {new}") if in_folder else nullcontext():
            report = _filtered(DiffReport(*names, pair.function), differences(pair, request.filters), request.filters)
            if pair.old and pair.new:
                report.notes = scope_notes(pair.old, pair.new)
                if request.run or request.cost:  # given inputs are those of the default function
                    _measure(report, pair.old, pair.new, request._replace(inputs=() if reports else request.inputs))
        reports.append(report)
    return reports


def _filtered(report: DiffReport, found: Sequence[Difference], filters: Filters) -> DiffReport:
    report.differences = list(filter(filters.keeps, found))
    report.ignored = len(found) - len(report.differences)
    return report


def _as_json(reports: Sequence[DiffReport]) -> dict[str, Any]:
    """Of one pair of files: the default function's report, with the differences of all."""
    whole = replace(reports[0], differences=[each for report in reports for each in report.differences])
    whole.ignored = sum(report.ignored for report in reports)
    return whole.as_json() | ({"functions": [each.as_json() for each in reports]} if len(reports) > 1 else {})


def _compare_files(old: Path, new: Path, request: _Request) -> list[DiffReport]:
    if _is_absent(old) == _is_absent(new):
        return _compare(old, new, request)
    present = new if _is_absent(old) else old
    if not is_standard(present):
        with storage.naming(present):
            present.stat()
    return _compare(None, new, request) if _is_absent(old) else _compare(old, None, request)


def _measure(report: DiffReport, old: Executable, new: Executable, request: _Request) -> None:
    if is_digest(old) or is_digest(new):
        raise AneError("--run and --cost: found a digest, expected programs with their arrays")
    if request.run:
        from anetools.cli.array_arguments import Cases, Ports
        from anetools.tools.diff.run_diff import RunComparer

        comparer = RunComparer(old, new)
        if request.inputs:
            cases = Cases(Ports(comparer.input_names, (), of_model=bool(old.source and new.source)), request.inputs, ())
            report.runs = comparer.compare(case.inputs for case in cases)
        else:
            report.runs = comparer.compare([comparer.seeded_inputs(request.seed)], request.seed)
    if request.cost:
        from anetools.tools.diff.cost_diff import compare_costs

        report.costs, report.fallbacks = compare_costs(old, new, request.platform)
        report.threshold = request.threshold


def _is_folder(path: Path) -> bool:
    """Of programs: a model may be a folder too."""
    return path.is_dir() and not is_model(path)


def _say_markdown(reports: Sequence[DiffReport], footer: Sequence[str] = ()) -> None:
    for line in markdown_lines(reports, footer):
        say(line)


def _say_folders(reports: Sequence[DiffReport], only_counts: bool) -> None:
    for report in worth_showing(reports):
        say(report.title(str), bold=True)
        say_text(report, only_counts)
    say(tally(reports))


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
    "-i", "--input", "inputs", multiple=True, metavar="[NAME=]FILE", help="For --run, or a folder; by default seeded."
)
@click.option("--seed", type=click.IntRange(min=0), default=0, help="For --run's inputs.")
@click.option("--cost", is_flag=True, help="Also show the change in the totals of `ane cost`.")
@click.option("--platform", type=click.Choice(list(PLATFORMS)), default="engine", help="For --cost.")
@click.option(
    "--threshold",
    type=float,
    metavar="PERCENT",
    help="With --cost: fail if the time grows by more, or work leaves the engine.",
)
@reads_programs
def command(
    old: Path,
    new: Path,
    ignore: Sequence[str],
    only: Sequence[str],
    stat: bool,
    markdown: bool,
    as_json: bool,
    run: bool,
    inputs: Sequence[str],
    seed: int,
    cost: bool,
    platform: str,
    threshold: float | None,
) -> None:
    """Compare two programs, models or folders, by field.

    The status is 1 if they differ.

    \b
    Examples:
      ane diff old.hwx new.hwx --run
      ane diff baseline.yaml build/model.hwx --ignore metadata --ignore 'tasks[*].header' --markdown
    """
    if stat + markdown + as_json > 1:
        raise click.UsageError("choose one of --stat, --markdown and --json")
    for path, other in ((old, new), (new, old)):
        if _is_folder(other) and not path.exists():
            raise AneError(f"{path}: found no such folder, expected one to compare with {other}")
    if _is_folder(old) != _is_folder(new) or (is_standard(old) and is_standard(new)):
        raise AneError(f"found {old} and {new}, expected two programs, of which one may be -, or two folders")
    if threshold is not None and math.isnan(threshold):  # which no growth would exceed
        raise click.BadParameter("found nan, expected a percentage", param_hint="--threshold")
    request = _Request(
        filters=Filters(ignore, only),
        run=run or bool(inputs),
        inputs=inputs,
        seed=seed,
        cost=cost or threshold is not None,
        platform=platform,
        threshold=threshold,
    )
    if _is_folder(old):
        from anetools.tools.diff.alignment import paired_programs

        by_file = [_compare(a, b, request, in_folder=True) for a, b in paired_programs(old, new)]
        reports = [report for each in by_file for report in each]
        note_data_files(old, new)
        if as_json:
            files = list(map(_as_json, by_file))
            say_json({"equal": all(each["equal"] for each in files), "files": files})
        elif markdown:
            _say_markdown(worth_showing(reports), [tally(reports)])
        else:
            _say_folders(reports, stat)
    else:
        reports = _compare_files(old, new, request)
        if as_json:
            say_json(_as_json(reports))
        elif markdown:
            _say_markdown(reports)
        elif len(reports) > 1:
            _say_folders(reports, stat)
        else:
            say_text(reports[0], stat)
    click.get_current_context().exit(FINDING if any(report.is_finding for report in reports) else 0)
