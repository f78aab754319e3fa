from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from anetools.base.errors import AneError, Fault, printable
from anetools.cli.common import (
    FILE,
    FINDING,
    counted,
    each_generation,
    has_several_generations,
    is_standard,
    json_option,
    load_any,
    naming,
    note_data_files,
    reads_programs_for_chips,
    say,
    say_json,
)
from anetools.emulator.messages import label
from anetools.runtime.executable import Executable
from anetools.runtime.model_files import is_model
from anetools.tools.checking import check, programs_in
from anetools.verify.checker import Finding, explaining_broken_links
from anetools.verify.rules import RULES, Severity

Report = dict[str, Any]
_TROUBLE = 2
_COUNTS = ("errors", "warnings", "ignored")


@click.command("check")
@click.argument("programs", type=FILE, nargs=-1, required=True, metavar="PROGRAM...")
@click.option(
    "--ignore",
    multiple=True,
    metavar="RULE",
    type=click.Choice(list(RULES)),
    help="Leave out a rule's findings.",
)
@json_option
@reads_programs_for_chips
def command(programs: tuple[Path, ...], ignore: tuple[str, ...], as_json: bool) -> None:
    """Find what would hang a device or give wrong results. The status is 1 if there is an error.

    A folder stands for the programs and models in it. A file that cannot be read gives status 2, after the others
    have been checked. Equal findings of a model share a line, and --json lists each.

    \b
    Examples:
      ane check model.hwx --ignore kernel-limit
      ane check build/ other.ane
    """
    reports, files = [], _files(programs)
    for generation in each_generation():
        if len(programs) == 1 and not _is_folder(programs[0]):
            reports.append(_report(programs[0], ignore, None if as_json else ""))
        else:
            reports.append(_report_of_several(files, ignore, as_json))
        if not as_json:
            say(_totals(reports[-1], names_chip=bool(generation) or any(map(is_model, files))))
    note_data_files(*filter(_is_folder, programs))
    report = reports[0]
    if has_several_generations():
        report = {name: sum(each.get(name, 0) for each in reports) for name in (*_COUNTS, "unreadable")}
        report["generations"] = reports
    if as_json:
        say_json(report)
    click.get_current_context().exit(_TROUBLE if report.get("unreadable") else FINDING if report["errors"] else 0)


def _is_folder(path: Path) -> bool:
    return not is_standard(path) and path.is_dir() and not is_model(path)


def _files(paths: Sequence[Path]) -> list[Path]:
    files = []
    for path in paths:
        with naming(path):
            found = programs_in(path) if _is_folder(path) else [path]
            if not found:
                raise AneError("found no program or model, expected files that end in .hwx, .ane, .yaml or the like")
        files += found
    return list(dict.fromkeys(files))


def _report(path: Path, ignore: Sequence[str], prefix: str | None) -> Report:
    """With a prefix, each finding is printed after it."""
    with explaining_broken_links():
        loaded = load_any(path)
    with naming(path):
        every = check(loaded)
    findings = [each for each in every if each.rule not in ignore]
    if prefix is not None:
        for severity, line in _lines(loaded, _folded(findings) if is_model(path) else [[x] for x in findings]):
            say(f"{prefix}{severity}: {line}", "red" if severity == Severity.ERROR else "yellow")
    errors = sum(each.severity == Severity.ERROR for each in findings)
    return {
        "generation": loaded.generation,
        "errors": errors,
        "warnings": len(findings) - errors,
        "ignored": len(every) - len(findings),
        "findings": list(map(asdict, findings)),
    }


def _folded(findings: Sequence[Finding]) -> list[list[Finding]]:
    """A model repeats its layers, and so its findings. Those that differ only in their task or layer are a group."""
    groups: dict[tuple[str, ...], list[Finding]] = {}
    for each in findings:
        field = each.path.partition(".")[2]
        groups.setdefault((each.function, each.rule, field, each.found, each.expected), []).append(each)
    return list(groups.values())


def _lines(loaded: Executable, groups: Sequence[Sequence[Finding]]) -> Iterator[tuple[str, str]]:
    """The severity and the text of each group's first finding."""
    modules = {task.layer: task.module for program in loaded.programs for task in program.descriptors}
    for first, *others in groups:
        source = label(first.layer, modules.get(first.layer, ""), first.origin)
        source = f"{source} and {len(others)} more".lstrip() if others else source
        line = Fault(first.rule, first.path, first.found, first.expected).describe(source)
        yield first.severity, f"function {first.function}: {line}" if first.function else line


def _report_of_several(files: Sequence[Path], ignore: Sequence[str], as_json: bool) -> Report:
    reports: list[Report] = []
    for path in files:
        try:
            reports.append({"file": str(path), **_report(path, ignore, None if as_json else f"{path}: ")})
        except AneError as error:
            click.echo(f"error: {printable(str(error))}", err=True)
            reports.append({"file": str(path), "unreadable": str(error)})
    totals = {name: sum(report.get(name, 0) for report in reports) for name in _COUNTS}
    totals["generation"] = ", ".join(sorted({each["generation"] for each in reports if "generation" in each}))
    return {**totals, "unreadable": sum("unreadable" in report for report in reports), "files": reports}


def _totals(report: Report, names_chip: bool) -> str:
    """A program has its own chip, but a verdict on a model holds only for the one that it was compiled for."""
    text = f"{counted(report['errors'], 'error')}, {counted(report['warnings'], 'warning')}"
    if report["ignored"]:
        text += f", {report['ignored']} ignored"
    if "files" in report:
        text += f" in {counted(len(report['files']) - report['unreadable'], 'file')}"
    if names_chip and report["generation"]:
        text += f" on {report['generation']}"
    if report.get("unreadable"):
        text += f"; {report['unreadable']} more could not be read"
    return text
