import re
import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path

import click
import numpy as np

from anetools import storage
from anetools.cli.array_arguments import Case, Cases
from anetools.cli.common import FILE, FINDING, is_standard, json_option, load, naming, reads_programs
from anetools.cli.run_cases import CaseRunner, save_arrays
from anetools.cli.run_report import Report, is_finding, say_reports
from anetools.emulator.machine import Machine
from anetools.errors import AneError, AneWarning
from anetools.files import Outputs
from anetools.isa.operation import Shape
from anetools.program.declared import four_axes
from anetools.program.model import Program
from anetools.program.raw_tensors import with_inferred_tensors
from anetools.text.nodes import Node
from anetools.tools.comparison import Tolerance

_AT_LEAST_0 = click.FloatRange(min=0)


def _with_layouts(program: Program, layouts: Sequence[str]) -> Program:
    if layouts and program.form != "raw":
        raise AneError(
            f"--layout: found a program in {program.form} form, which has its own tensors; expected a raw stream"
        )
    return with_inferred_tensors(program, dict(map(_layout, layouts))) if layouts else program


def _layout(text: str) -> tuple[int, tuple[Shape, Shape | None]]:
    """The BAR, with its shape and any strides."""
    name, *lists = re.split("[=:]", text)
    numbers = [Node(re.split("[, ]+", each.strip("[] ")), ("--layout",)).integers() for each in lists]
    lengths = [len(each) for each in numbers]
    has_strides = lengths == [4, 4]
    is_shape_alone = len(lengths) == 1 and 1 <= lengths[0] <= 4
    if not re.fullmatch(r"bar([4-9]|[1-3]\d)", name) or not (has_strides or is_shape_alone):
        raise AneError(f"--layout: found {text!r}, expected barN=N,C,H,W from bar4 up, and perhaps :four byte strides")
    return int(name.removeprefix("bar")), (four_axes(numbers[0]), numbers[1] if has_strides else None)


def _check_output_name(output: Path, names: Sequence[str], is_folder: bool) -> None:
    holds_all = is_folder or len(names) == 1 or output.suffix.lower() == ".npz"
    if is_standard(output) or not holds_all:
        kinds = "a .npy or an .npz" if len(names) == 1 else "an .npz"
        raise AneError(f"-o: found {str(output)!r}, expected {kinds} for: {', '.join(names)}")


def _with_progress(cases: Cases) -> Iterable[Case]:
    if len(cases) < 2 or not sys.stderr.isatty():
        return cases
    from rich.console import Console
    from rich.progress import track

    return track(cases, "running", len(cases), console=Console(stderr=True), transient=True)


def _run_cases(runner: CaseRunner, cases: Cases, output: Path | None, stack: bool) -> list[Report]:
    reports, results = [], []
    for case in _with_progress(cases):
        with nullcontext() if case.name is None else storage.naming(f"case {case.name}"):
            report, y = runner(case)
        reports.append(report)
        if "stopped" in report:
            return reports
        if output and cases.from_folders:
            output.mkdir(parents=True, exist_ok=True)
            save_arrays(runner.files, output / f"{case.name}{'.npy' if len(y) == 1 else '.npz'}", y)
        elif output:
            results.append(y)
    if output and results:
        arrays = {name: np.stack([y[name] for y in results]) for name in results[0]} if stack else results[0]
        save_arrays(runner.files, output, arrays)
    return reports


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
    layouts: Sequence[str],
    strict: bool,
    arithmetic: str,
    show_trace: bool,
    drift: bool,
    dump: Path | None,
    stop_on: str | None,
    expect: Sequence[str],
    atol: float | None,
    rtol: float | None,
    ulp: int | None,
    as_json: bool,
) -> None:
    """Execute a program with the M1's arithmetic, and summarise each output.

    \b
    Examples:
      ane run task.yaml --input x.npy -o y.npy
      ane run model.hwx --input a=a.npy --input b=b.npy --trace
      ane run model.hwx --input images/ -o results/
    """
    tolerance = None if (atol, rtol, ulp) == (None, None, None) else Tolerance(atol or 0, rtol or 0, ulp)
    if tolerance and not expect:
        raise click.UsageError("--atol, --rtol and --ulp need --expect")
    loaded = load(program)
    with naming(program):
        machine = Machine(_with_layouts(loaded, layouts))
    cases = Cases(machine.program, inputs, expect, stack)
    if output:
        _check_output_name(output, [each.name for each in machine.program.outputs], cases.from_folders)

    with Outputs() as files:
        runner = CaseRunner(
            machine, files, arithmetic, strict, show_trace or drift, drift, bool(stop_on), dump, tolerance
        )
        reports = _run_cases(runner, cases, output, stack)
    assert runner.last
    if message := runner.last.inferred_warning():
        warnings.warn(message, AneWarning, stacklevel=1)
    say_reports(runner.last, reports, arithmetic, as_json)
    click.get_current_context().exit(FINDING if any(map(is_finding, reports)) else 0)
