from dataclasses import asdict
from pathlib import Path

import click

from anetools.cli.common import FILE, FINDING, counted, json_option, load, naming, reads_programs, say, say_json
from anetools.faults import Fault
from anetools.verify.checker import Finding, check, explaining_broken_links
from anetools.verify.rules import RULES


@click.command("check")
@click.argument("program", type=FILE)
@click.option(
    "--ignore",
    multiple=True,
    metavar="RULE",
    type=click.Choice(list(RULES)),
    help="Leave out a rule's findings.",
)
@json_option
@reads_programs
def command(program: Path, ignore: tuple[str, ...], as_json: bool) -> None:
    """Find what would hang a device or give wrong results. The status is 1 if there is an error.

    \b
    Example:
      ane check model.hwx --ignore kernel-limit
    """
    with explaining_broken_links():
        loaded = load(program)
    with naming(program):
        every = check(loaded)
    findings = [each for each in every if each.rule not in ignore]
    errors = sum(each.severity == "error" for each in findings)
    warnings, ignored = len(findings) - errors, len(every) - len(findings)
    if as_json:
        say_json({"errors": errors, "warnings": warnings, "ignored": ignored, "findings": list(map(asdict, findings))})
    else:
        for each in findings:
            _say_finding(each)
        totals = f"{counted(errors, 'error')}, {counted(warnings, 'warning')}"
        say(f"{totals}, {ignored} ignored" if ignored else totals)
    click.get_current_context().exit(FINDING if errors else 0)


def _say_finding(finding: Finding) -> None:
    line = Fault(finding.rule, finding.path, finding.found, finding.expected).describe(finding.origin)
    say(f"{finding.severity}: {line}", "red" if finding.severity == "error" else "yellow")
