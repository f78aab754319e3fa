import re
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click
import numpy as np

from anetools.analysis.comparison import Tolerance, compare, statistics
from anetools.analysis.tracing import trace
from anetools.arrays import Array
from anetools.cli import array_arguments
from anetools.cli.common import FILE, FINDING, is_standard, json_option, load, naming, reads_programs, say, say_json
from anetools.cli.run_report import Report, say_report, traced_report
from anetools.emulator.machine import Machine, Run
from anetools.errors import AneError, AneWarning
from anetools.files import ArchiveWriter, Outputs, write_npy
from anetools.listing.tensors import four_axes
from anetools.operation.grades import grade_of
from anetools.operation.inference import with_inferred_tensors
from anetools.program import Program
from anetools.text.nodes import Node

T = TypeVar("T")
_AT_LEAST_0 = click.FloatRange(min=0)


@dataclass
class _Runner:
    """Runs one case after another, and gathers the rules that they use."""

    machine: Machine
    arithmetic: str
    strict: bool
    show_trace: bool
    drift: bool
    stop_on: str | None
    tolerance: Tolerance | None
    files: Outputs
    last: Run | None = None

    def __call__(
        self, inputs: Mapping[str, Array], expected: Mapping[str, Array], dump: Path | None
    ) -> tuple[Report, dict[str, Array]]:
        run = Run(self.machine, inputs, self.arithmetic, self.strict)
        run.rules |= self.last.rules if self.last else {}
        self.last, report = run, Report(outputs={})
        if self.show_trace or self.stop_on or dump:
            other = (
                Run(self.machine, inputs, "ideal" if self.arithmetic == "exact" else "exact") if self.drift else None
            )
            for each in trace(run, other):
                if self.show_trace:
                    report.setdefault("trace", []).append(traced_report(each))
                if dump:
                    self.save(dump / f"task_{each.task:04}.npy", {"": each.result}, in_new_folder=True)
                if self.stop_on and each.infinity:
                    return report | {"stopped": traced_report(each)}, {}
        outputs = run.finish()
        for name, y in outputs.items():
            report["outputs"][name] = {"dtype": y.dtype.name, "shape": list(y.shape)} | statistics(y)._asdict()
        for name, reference in expected.items():
            with Node("", (f"--expect {name}",)).blamed():
                report.setdefault("expect", {})[name] = compare(outputs[name], reference, self.tolerance)
        return report, outputs

    def save(self, path: Path, arrays: Mapping[str, Array], in_new_folder: bool = False) -> None:
        if in_new_folder:
            path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() == ".npz":
            with ArchiveWriter(self.files.open(path)) as archive:
                for name, array in arrays.items():
                    archive.add(name, array)
        else:
            write_npy(self.files.open(path), *arrays.values())
        self.files.close()


def _with_layouts(program: Program, layouts: Sequence[str]) -> Program:
    if layouts and program.form != "raw":
        raise AneError(
            f"--layout: found a program in {program.form} form, which has its own tensors; expected a raw stream"
        )
    stated = {}
    for layout in layouts:
        name, *lists = re.split("[=:]", layout)
        numbers = [Node(re.split("[, ]+", text.strip("[] ")), ("--layout",)).integers() for text in lists]
        if not re.fullmatch(r"bar([4-9]|[1-3]\d)", name) or [len(each) for each in numbers] not in (
            [1],
            [2],
            [3],
            [4],
            [4, 4],
        ):
            raise AneError(
                f"--layout: found {layout!r}, expected barN=N,C,H,W from bar4 up, and perhaps :four byte strides"
            )
        stated[int(name[3:])] = four_axes(numbers[0]), numbers[1] if numbers[1:] else None
    return with_inferred_tensors(program, stated) if stated else program


def _with_progress(items: Iterable[T], total: int) -> Iterable[T]:
    if total < 2 or not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, "running", total, console=Console(stderr=True), transient=True)


@click.command("run")
@click.argument("program", type=FILE)
@click.option(
    "-i", "--input", "inputs", multiple=True, metavar="[NAME=]FILE", help="A .npy, an .npz, or a folder of them."
)
@click.option(
    "-o", "--output", type=FILE, help="A .npy, or an .npz for several outputs; a folder for a folder of inputs."
)
@click.option("--stack", is_flag=True, help="Run once for each item along the inputs' first axis.")
@click.option(
    "--layout", "layouts", multiple=True, metavar="barN=SHAPE[:STRIDES]", help="State a tensor of a raw stream."
)
@click.option("--strict", is_flag=True, help="Refuse rules that are only inferred.")
@click.option(
    "--arithmetic", type=click.Choice(("exact", "ideal")), default="exact", help="The M1's (default), or float64."
)
@click.option(
    "--trace", "show_trace", is_flag=True, help="Show each task's range, infinities, overflows, drops and clamps."
)
@click.option("--drift", is_flag=True, help="Trace, with each task's distance between the two arithmetics.")
@click.option("--dump", type=FILE, metavar="DIR", help="Save each task's result.")
@click.option(
    "--stop-on", type=click.Choice(("inf",)), help="Name the first task, stage and element with one; status 1."
)
@click.option(
    "--expect", multiple=True, metavar="[NAME=]FILE", help="Compare with a reference; status 1 if it differs."
)
@click.option("--atol", type=_AT_LEAST_0, help="Absolute tolerance for --expect.")
@click.option("--rtol", type=_AT_LEAST_0, help="Relative tolerance for --expect.")
@click.option("--ulp", type=click.IntRange(min=0), help="Tolerance for --expect in units in the last place.")
@json_option
@reads_programs
def command(
    program: Path,
    inputs: Sequence[str],
    output: Path | None,
    stack: bool,
    dump: Path | None,
    expect: Sequence[str],
    **options: Any,
) -> None:
    """Execute a program with the M1's arithmetic, and summarise each output.

    \b
    Examples:
      ane run task.yaml --input x.npy -o y.npy
      ane run model.hwx --input a=a.npy --input b=b.npy --trace
      ane run model.hwx --input images/ -o results/
    """
    atol, rtol, ulp = (options[name] for name in ("atol", "rtol", "ulp"))
    tolerance = None if (atol, rtol, ulp) == (None, None, None) else Tolerance(atol or 0, rtol or 0, ulp)
    if tolerance and not expect:
        raise click.UsageError("--atol, --rtol and --ulp need --expect")
    loaded = load(program)
    with naming(program):
        machine = Machine(_with_layouts(loaded, options["layouts"]))
    input_names, output_names = (
        [each.name for each in side] for side in (machine.program.inputs, machine.program.outputs)
    )
    given, references = (
        array_arguments.split(inputs, input_names, "--input"),
        array_arguments.split(expect, output_names, "--expect"),
    )
    folders = array_arguments.cases_in_folders([*given, *references])
    if folders and stack:
        raise click.UsageError("--stack takes files, not folders")
    if output and not folders and (is_standard(output) or (len(output_names) != 1 and output.suffix.lower() != ".npz")):
        expected = f"{'a .npy or ' * (len(output_names) == 1)}an .npz for: {', '.join(output_names)}"
        raise AneError(f"-o: found {str(output)!r}, expected {expected}")

    def arrays(named: Sequence[array_arguments.Named]) -> tuple[dict[str, Array], dict[str, Array]]:
        return array_arguments.read(named[: len(given)], input_names, "--input"), array_arguments.read(
            named[len(given) :], output_names, "--expect"
        )

    cases: Iterable[tuple[str | None, tuple[dict[str, Array], dict[str, Array]]]]
    if folders:
        cases = _with_progress(((stem, arrays(named)) for stem, named in folders.items()), len(folders))
    elif stack:
        items = array_arguments.unstacked(*arrays([*given, *references]))
        cases = _with_progress(((str(at), item) for at, item in enumerate(items)), len(items))
    else:
        cases = [(None, arrays([*given, *references]))]

    reports, results = [], []
    with Outputs() as files:
        show_trace = options["show_trace"] or options["drift"]
        runner = _Runner(
            machine,
            options["arithmetic"],
            options["strict"],
            show_trace,
            options["drift"],
            options["stop_on"],
            tolerance,
            files,
        )
        for case, (x, reference) in cases:
            with naming(program if case is None else Path(f"{program}, case {case}")):
                report, y = runner(x, reference, dump and dump / (case or ""))
            reports.append(report if case is None else {"case": case} | report)
            if "stopped" in report:
                break
            if output and folders:
                runner.save(output / f"{case}{'.npy' if len(y) == 1 else '.npz'}", y, in_new_folder=True)
            elif output:
                results.append(y)
        if output and results and "stopped" not in reports[-1]:
            runner.save(
                output, {name: np.stack([y[name] for y in results]) for name in output_names} if stack else results[0]
            )
    assert runner.last
    _conclude(runner.last, reports, options["arithmetic"], options["as_json"])


def _conclude(run: Run, reports: list[Report], arithmetic: str, as_json: bool) -> None:
    chip, grade = run.machine.program.chip, run.grade
    if message := run.inferred_warning():
        warnings.warn(message, AneWarning, stacklevel=1)
    weakest_rules = [rule for rule in run.rules if grade_of(chip, rule) is grade and grade]
    if as_json:
        head = {
            "arithmetic": arithmetic,
            "grade": str(grade),
            "rules": {rule: str(grade_of(chip, rule)) for rule in run.rules},
        }
        say_json(head | ({"cases": reports} if "case" in reports[0] else reports[0]))
    else:
        for report in reports:
            say_report(report)
        say(
            f"grade: {grade}"
            + f" ({', '.join(weakest_rules)})" * bool(weakest_rules)
            + "; computed in float64" * (arithmetic == "ideal")
        )
    failed = any(
        "stopped" in each or any(result.mismatches for result in each.get("expect", {}).values()) for each in reports
    )
    click.get_current_context().exit(FINDING if failed else 0)
