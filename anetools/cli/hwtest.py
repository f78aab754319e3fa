import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from anetools.base.files import Outputs, is_replaceable
from anetools.base.files.outputs import is_standard_output
from anetools.cli.common import FINDING, OUTPUT, counted, say
from anetools.driver.client import Node
from anetools.hwtest.runner import Report, hold_to
from anetools.runtime.storage import foreign_file

_DEFAULT = Path("hwtest.json")


@click.command("hwtest")
@click.option("-o", "--output", type=OUTPUT, help=f"The report, as JSON; by default {_DEFAULT}.")
@click.option("--rule", "rules", multiple=True, metavar="NAME", help="Run only the known-good cases and this rule's.")
@click.option("--may-hang", is_flag=True, help="Also run the cases that might hang the device until a restart.")
def command(output: Path | None, rules: tuple[str, ...], may_hang: bool) -> None:
    """Compare the emulator with a real Neural Engine, under Linux.

    Small programs run on both, and are compared bit for bit. The status is 1 if any differs. The report holds
    nothing personal, and nothing is sent anywhere. This has met only our own driver emulator.

    \b
    Examples:
      ane hwtest
      ane device --generation m2 -- ane hwtest -o m2.json
    """
    node, path = Node(), output or _DEFAULT
    if output is None and path.exists() and not _is_report(path):
        raise foreign_file(path)

    def save(report: Report) -> None:
        if is_replaceable(path) or not report.running:
            with Outputs() as outputs:
                stream = outputs.open(path)
                stream.write(json.dumps(vars(report), indent=1).encode() + b"\n")
                if is_replaceable(path):  # a hang may take the machine with it
                    stream.flush()
                    os.fsync(stream.fileno())

    report = hold_to(node, rules, may_hang, save)
    for line in _lines(report):
        say(line)
    if not is_standard_output(path):
        say(f"{path} has the details, and is fit to attach to a report")
    click.get_current_context().exit(0 if all(case["equal"] for case in report.cases) else FINDING)


def _is_report(path: Path) -> bool:
    with suppress(OSError, ValueError, AttributeError):
        return bool(json.loads(path.read_bytes()).keys() == Report.__annotations__.keys())
    return False


def _lines(report: Report) -> Iterator[str]:
    """A row for each rule. Those that differ come last."""
    by_rule: dict[str, list[dict[str, Any]]] = {}
    for case in report.cases:
        by_rule.setdefault(case["rule"], []).append(case)
    width = max(map(len, by_rule))
    yield f"{'rule':{width}}  {'grade':11}  equal  the device agrees with"
    for rule, cases in sorted(by_rule.items(), key=lambda each: not all(case["equal"] for case in each[1])):
        failed = [case for case in cases if not case["equal"]]
        verdicts = "; ".join(f"{case['name']}: {_verdict(case)}" for case in failed) or "the emulator"
        yield f"{rule:{width}}  {cases[0]['grade']:11}  {f'{len(cases) - len(failed)}/{len(cases)}':5}  {verdicts}"
    if risky := [each["name"] for each in report.skipped if each["reason"] == "might hang"]:
        yield f"not run without --may-hang: {', '.join(risky)}"
    differing = sum(not case["equal"] for case in report.cases)
    ending = "" if report.complete else "; the rest were not run"
    total = counted(len(report.cases), "case")
    yield f"{report.generation}, ABI {report.driver['abi']}: {differing} of {total} differ{ending}"


def _verdict(case: dict[str, Any]) -> str:
    if "error" in case:
        return str(case["error"])
    if not case["repeatable"]:
        return "nothing, since its two runs differ"
    return " or ".join(case["agrees_with"]) or f"no reading, in {case['differing']} of {case['values']} values"
