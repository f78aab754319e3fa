import math
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import click

from anetools import storage
from anetools.cli import array_arguments
from anetools.cli.common import (
    FILE,
    FINDING,
    is_standard,
    json_option,
    load,
    reads_programs,
    say_json,
)
from anetools.cli.diff_report import DiffReport, say_folders, say_markdown, say_text
from anetools.errors import AneError
from anetools.program.model import Program
from anetools.tools.cost.rates import PLATFORMS
from anetools.tools.diff.alignment import matched_tensors
from anetools.tools.diff.differ import differences, scope_notes
from anetools.tools.diff.difference import KINDS, Difference, filtered


class _Request(NamedTuple):
    """What to do with each pair of programs."""

    ignore: Sequence[str]
    only: Sequence[str]
    run: bool
    inputs: Sequence[str]
    seed: int
    cost: bool
    platform: str
    threshold: float | None


def _compare(old: Path | None, new: Path | None, request: _Request, in_folder: bool = False) -> DiffReport:
    report = DiffReport(str(old or "(absent)"), str(new or "(absent)"))
    if old is None:
        found = [Difference("file", "functional", None, report.new, "added")]
    elif new is None:
        found = [Difference("file", "functional", report.old, None, "removed")]
    else:
        a, b = load(old, may_be_digest=True), load(new, may_be_digest=True)
        with storage.naming(f"{old} against {new}") if in_folder else nullcontext():
            found, report.notes = differences(a, b), scope_notes(a, b)
            if request.run or request.cost:
                _measure(report, a, b, request)
    report.differences = filtered(found, request.ignore, request.only)
    report.ignored = len(found) - len(report.differences)
    return report


def _measure(report: DiffReport, old: Program, new: Program, request: _Request) -> None:
    if old.digest or new.digest:
        raise AneError("--run and --cost: found a digest, expected programs with their arrays")
    if request.run:
        from anetools.tools.diff.run_diff import compare_runs

        names = [each.name for each in matched_tensors(old, new)[0] if not each.is_output]
        given = array_arguments.split(request.inputs, names, "--input")
        inputs = array_arguments.read(given, names, "--input") if given else None
        report.runs = compare_runs(old, new, inputs, request.seed)
    if request.cost:
        from anetools.tools.diff.cost_diff import compare_costs

        report.costs, report.threshold = compare_costs(old, new, request.platform), request.threshold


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
    if threshold is not None and math.isnan(threshold):  # which no growth would exceed
        raise click.BadParameter("found nan, expected a percentage", param_hint="--threshold")
    run, cost = run or bool(inputs), cost or threshold is not None
    request = _Request(ignore, only, run, inputs, seed, cost, platform, threshold)
    if old.is_dir():
        from anetools.tools.diff.folders import paired_programs

        reports = [_compare(a, b, request, in_folder=True) for a, b in paired_programs(old, new)]
        if as_json:
            files = [report.as_json() for report in reports]
            say_json({"equal": all(each["equal"] for each in files), "files": files})
        else:
            say_folders(reports, stat, markdown)
    else:
        reports = [_compare(old, new, request)]
        if as_json:
            say_json(reports[0].as_json())
        elif markdown:
            say_markdown(reports[0])
        else:
            say_text(reports[0], stat)
    click.get_current_context().exit(FINDING if any(report.is_finding for report in reports) else 0)
