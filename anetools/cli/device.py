import sys
from pathlib import Path

import click

from anetools.base.errors import AneError, printable
from anetools.cli.common import FINDING, counted, has_limits


def _say(text: str) -> None:
    for line in text.split("\n"):
        click.echo(f"ane device: {printable(line)}", err=True)


@click.command("device", context_settings={"allow_interspersed_args": False})
@click.argument("command_line", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option("--strict", is_flag=True, help="Exit 1 after any finding, even if the command succeeds.")
@click.option(
    "--record",
    type=click.Path(path_type=Path, file_okay=False),
    metavar="DIR",
    help="Save each submission as a program, with its inputs and outputs.",
)
@click.option("--assume-idle", is_flag=True, help="Take unknown bits to have no effect.")
@has_limits
def command(command_line: tuple[str, ...], strict: bool, record: Path | None, assume_idle: bool) -> None:
    """Run a Linux program against an emulated /dev/accel/accel0.

    The status is the command's. Standard error names what a device would not: the cause of a timeout, a DMA past
    its buffer, an unbound BAR or a short task count.

    \b
    Examples:
      ane device -- python examples/relu.py
      ane device --strict --record submissions -- ./driver_tests
    """
    if sys.platform != "linux":
        raise AneError(f"found the system {sys.platform}, expected Linux, whose driver this stands in for")
    from anetools.driver.launch import run_command

    outcome = run_command(command_line, _say, record, assume_idle)
    if outcome.findings:
        _say(counted(outcome.findings, "finding"))
    if outcome.status:
        sys.exit(outcome.status)
    if outcome.unrecorded:
        raise AneError(f"{record}: {counted(outcome.unrecorded, 'submission')} could not be recorded in full")
    if strict and outcome.findings:
        sys.exit(FINDING)
