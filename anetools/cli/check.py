from dataclasses import asdict
from pathlib import Path

import click

from anetools.analysis.checker import ERRORS, WARNINGS, check
from anetools.cli.common import FILE, FINDING, counted, json_option, load, naming, reads_programs, say, say_json


@click.command("check")
@click.argument("program", type=FILE)
@click.option(
    "--ignore",
    multiple=True,
    metavar="RULE",
    type=click.Choice([*ERRORS, *WARNINGS]),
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
    loaded = load(program)
    with naming(program):
        every = check(loaded)
    findings = [each for each in every if each.rule not in ignore]
    errors, ignored = sum(each.severity == "error" for each in findings), len(every) - len(findings)
    if as_json:
        say_json(
            {
                "errors": errors,
                "warnings": len(findings) - errors,
                "ignored": ignored,
                "findings": list(map(asdict, findings)),
            }
        )
    else:
        for each in findings:
            where = f"{each.path} ({each.origin})" if each.origin else each.path
            line = f"{each.severity}: {where}: found {each.found}, expected {each.expected} [{each.rule}]"
            say(line, "red" if each.severity == "error" else "yellow")
        say(
            f"{counted(errors, 'error')}, {counted(len(findings) - errors, 'warning')}"
            + f", {ignored} ignored" * bool(ignored)
        )
    click.get_current_context().exit(FINDING if errors else 0)
