"""Running the cases, and the report of them."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from anetools._version import VERSION
from anetools.base.arrays import Array
from anetools.base.errors import AneError, one_of
from anetools.driver.client import DeviceError, Node
from anetools.emulator.session import Run, Session
from anetools.hwtest.arithmetic import unsettled
from anetools.hwtest.programs import Case, Trial
from anetools.hwtest.rules import CONTROL, graded, known_good
from anetools.program.model import Program
from anetools.specs.generations import Generation, by_name
from anetools.verify.grades import INFERRED, RULES, grade_of

OURS, ROUNDED_ONCE = "the emulator", "exact, then rounded once to even"
_FILLS = (0xFF, 0x55)  # of the output before each run: no element can keep both and be right twice
_LISTED = 256  # differing values of a case


def all_cases() -> list[Case]:
    return [*known_good(), *graded(), *unsettled()]


def is_risky(chip: Generation, case: Case) -> bool:
    return case.may_hang and grade_of(chip, case.rule) is INFERRED


def shaped_inputs(program: Program, trial: Trial) -> dict[str, Array]:
    return {tensor.name: trial.inputs[tensor.name].reshape(tensor.shape) for tensor in program.inputs}


def emulated(chip: Generation, trial: Trial, arithmetic: str = "exact") -> Array:
    program = trial.program(chip)
    return Run(Session(program), shaped_inputs(program, trial), arithmetic).finish()["y"]


def readings(chip: Generation, case: Case) -> dict[str, Array]:
    """The output by each reading: ours, and the rivals that differ from it on this chip."""
    ours = emulated(chip, case.trial)
    rivals = {name: emulated(chip, each) if isinstance(each, Trial) else each for name, each in case.rivals.items()}
    if ours.dtype == np.float16:
        rivals[ROUNDED_ONCE] = emulated(chip, case.trial, "ideal")
    found = {OURS: ours}
    for name, values in rivals.items():
        with np.errstate(over="ignore"):
            stored = values.astype(ours.dtype).reshape(ours.shape)
        if not np.array_equal(_bits(stored), _bits(ours)):
            found[name] = stored
    return found


def _bits(values: Array) -> Array:
    return np.ascontiguousarray(values).view(f"u{values.itemsize}").ravel()


@dataclass
class Report:
    """What the JSON file holds. Nothing in it names the machine or its user."""

    version: str
    generation: str
    soc: str | None
    driver: dict[str, int]
    complete: bool = False
    running: str | None = None  # the case that was under way when this was saved
    cases: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[dict[str, str]] = field(default_factory=list)


def _soc() -> str | None:
    """Such as t8103."""
    with suppress(OSError):
        if found := re.search(rb"apple,(t\d{4})\b", Path("/proc/device-tree/compatible").read_bytes()):
            return found[1].decode()
    return None


def hold_to(node: Node, rules: Collection[str], may_hang: bool, save: Callable[[Report], None]) -> Report:
    """It is saved before each case and at the end, and stops once the device fails a call or the control.

    With `rules`, only their cases follow the known-good ones.
    """
    chip, version = by_name(node.generation), node.version
    report = Report(VERSION, chip.name, _soc(), {"abi": node.abi, "minor": version["minor"], "patch": version["patch"]})
    control = CONTROL.trial.program(chip)
    control_inputs, control_bits = shaped_inputs(control, CONTROL.trial), _bits(emulated(chip, CONTROL.trial))
    for case in list(_chosen(chip, rules, may_hang, report)):
        report.running = case.name
        save(report)
        grade = str(grade_of(chip, case.rule)) if case.rule in RULES else "unsettled"
        result: dict[str, Any] = {"name": case.name, "rule": case.rule, "grade": grade, "equal": False}
        try:
            result |= _compared(node, chip, case)
            if not np.array_equal(_bits(node.run(control, control_inputs)["y"]), control_bits):
                result |= {"equal": False, "error": "the known-good add went wrong after it"}
        except DeviceError as error:
            result |= {"equal": False, "error": str(error)}
        report.cases.append(result)
        if "error" in result:
            break
    else:
        report.complete = True
    report.running = None
    save(report)
    return report


def _chosen(chip: Generation, rules: Collection[str], may_hang: bool, report: Report) -> Iterator[Case]:
    """Those that might hang come last. The report notes the others."""
    known, others = list(known_good()), [*graded(), *unsettled()]
    names = dict.fromkeys(case.rule for case in (*known, *others))
    for rule in (each for each in rules if each not in names):
        raise AneError(f"--rule: {one_of(rule, names)}")
    wanted = [case for case in others if not rules or case.rule in rules]
    for case in sorted(known + wanted, key=lambda case: is_risky(chip, case)):
        if not case.runs_on(chip):
            report.skipped.append({"name": case.name, "rule": case.rule, "reason": "not on this chip"})
        elif is_risky(chip, case) and not may_hang:
            report.skipped.append({"name": case.name, "rule": case.rule, "reason": "might hang"})
        else:
            yield case


def _compared(node: Node, chip: Generation, case: Case) -> dict[str, Any]:
    program, expected = case.trial.program(chip), readings(chip, case)
    runs = [_bits(node.run(program, shaped_inputs(program, case.trial), fill)["y"]) for fill in _FILLS]
    ours, digits = _bits(expected[OURS]), 2 * runs[0].itemsize
    differing = np.flatnonzero((runs[0] != ours) | (runs[1] != ours))
    return {
        "equal": not len(differing),
        "repeatable": bool(np.array_equal(runs[0], runs[1])),
        "agrees_with": [name for name, each in expected.items() if all(np.array_equal(_bits(each), y) for y in runs)],
        "rivals": list(expected)[1:],
        "values": len(ours),
        "differing": len(differing),
        "differences": [
            {"at": int(at), "emulator": f"{ours[at]:0{digits}x}", "device": [f"{y[at]:0{digits}x}" for y in runs]}
            for at in differing[:_LISTED]
        ],
    }
