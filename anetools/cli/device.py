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
@click.option(
    "--generation", default="h13", metavar="CHIP", help="Whose driver: m1 (ABI 1, the default), m2 (2), m4 or m5 (3)."
)
@click.option("--strict", is_flag=True, help="Exit 1 after any finding, even if the command succeeds.")
@click.option(
    "--record",
    type=click.Path(path_type=Path, file_okay=False),
    metavar="DIR",
    help="Save each submission as a program, with its inputs and outputs.",
)
@click.option("--assume-idle", is_flag=True, help="Take unknown bits to have no effect.")
@click.option("--wedge", is_flag=True, help="In ABI 1, a hang lasts until a file is closed.")
@has_limits
def command(
    command_line: tuple[str, ...], generation: str, strict: bool, record: Path | None, assume_idle: bool, wedge: bool
) -> None:
    """Run a Linux program against an emulated /dev/accel/accel0.

    The status is the command's. Standard error names what a device would not: the cause of a timeout, a DMA past
    its buffer, an unbound BAR, a read of what nothing wrote or a short task count.

    \b
    Examples:
      ane device --generation m2 -- ane hwtest
      ane device --strict --record submissions -- ./driver_tests
    """
    if sys.platform != "linux":
        raise AneError(f"found the system {sys.platform}, expected Linux, whose driver this emulates")
    from anetools.driver.launch import run_command

    outcome = run_command(command_line, _say, generation, record, assume_idle=assume_idle, wedges=wedge)
    if outcome.findings:
        _say(counted(outcome.findings, "finding"))
    if outcome.status:
        sys.exit(outcome.status)
    if outcome.unrecorded:
        raise AneError(f"{record}: {counted(outcome.unrecorded, 'submission')} could not be recorded in full")
    if strict and outcome.findings:
        sys.exit(FINDING)
