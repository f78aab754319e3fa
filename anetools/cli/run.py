import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path

import click

from anetools.base.errors import AneError
from anetools.base.files import Outputs
from anetools.cli.array_arguments import Case, Cases
from anetools.cli.common import FILE, FINDING, FOLDER, OUTPUT, json_option, reads_programs
from anetools.cli.run_cases import CaseRunner, Destination, save_arrays
from anetools.cli.run_loader import Loader
from anetools.cli.run_report import Report, is_finding, say_reports
from anetools.isa.targets import target
from anetools.runtime import storage
from anetools.runtime.execution import ARITHMETICS, Hardware, Options
from anetools.runtime.model_files import is_model
from anetools.tools.comparison import Tolerance

_AT_LEAST_0 = click.FloatRange(min=0)
_EMULATOR_OPTIONS = "--strict, --assume-idle, --arithmetic, --until, --trace, --drift, --dump, --stop-on"


def _task_or_layer(_context: click.Context, _parameter: click.Parameter, text: str | None) -> int | str | None:
    return int(text) if text and re.fullmatch(r"-?[0-9]{1,18}", text) else text


def _device() -> Hardware:
    """Whatever is loaded from here on is compiled for it."""
    from anetools.driver.client import Node

    node, meta = Node(), click.get_current_context().meta
    if meta["generation"] and target(meta["generation"]).name != node.generation:
        raise AneError(f"--generation: found {meta['generation']}, expected {node.generation}, as {node.path} reports")
    meta["generation"] = node.generation
    return node


def _with_progress(cases: Cases) -> Iterable[Case]:
    if len(cases) < 2 or not sys.stderr.isatty():
        return cases
    from rich.console import Console
    from rich.progress import track

    return track(cases, "running", len(cases), console=Console(stderr=True), transient=True)


def _run_cases(loader: Loader, runner: CaseRunner, cases: Cases, destination: Destination | None) -> list[Report]:
    reports = []
    for case in _with_progress(cases):
        with nullcontext() if case.name is None else storage.naming(f"case {case.name}"):
            source, named = loader.bind(case)
            if destination:
                destination.require_room_for(loader.output_names(source))
            report, outputs = runner(source, named)
        reports.append(report)
        if "stopped" in report:
            return reports
        if destination:
            destination.add(case, outputs)
    if destination:
        destination.finish()
    return reports


@click.command("run")
@click.argument("program", type=FILE)
@click.option(
    "-i", "--input", "inputs", multiple=True, metavar="[NAME=]FILE", help="A .npy, .npz, PNG or JPEG, or a folder."
)
@click.option(
    "-o", "--output", type=OUTPUT, help="A .npy, an .npz for several outputs, or -; a folder for a folder of inputs."
)
@click.option("--raw", is_flag=True, help="--input, --expect and -o are a device's buffers: bytes under the strides.")
@click.option("--save-inputs", type=FOLDER, metavar="DIR", help="Write each input as a device's buffer, NAME.bin.")
@click.option("--stack", is_flag=True, help="Run once for each item along the inputs' first axis.")
@click.option(
    "--layout", "layouts", multiple=True, metavar="barN=SHAPE[:STRIDES]", help="State a tensor of a raw stream."
)
@click.option("--state", type=FILE, metavar="F.npz", help="The model's states before the first case; else 0.")
@click.option("--save-state", type=OUTPUT, metavar="G.npz", help="Save the states after the last case.")
@click.option("--on-device", is_flag=True, help="Run on this machine's Neural Engine, under Linux.")
@click.option("--strict", is_flag=True, help="Refuse inferred rules, and what would hang a device.")
@click.option("--assume-idle", is_flag=True, help="Take unknown bits to have no effect, and name each.")
@click.option(
    "--arithmetic",
    type=click.Choice(ARITHMETICS),
    default="exact",
    help="The chip's (default); the tasks in float64; or the graph of a model or of ops in float64.",
)
@click.option(
    "--until", metavar="TASK", callback=_task_or_layer, help="Stop after this task or layer; its result is the output."
)
@click.option(
    "--trace", "show_trace", is_flag=True, help="Show each task's range, infinities, overflows, drops and clamps."
)
@click.option("--drift", is_flag=True, help="Trace, with each task's distance between the two arithmetics.")
@click.option("--dump", type=FOLDER, metavar="DIR", help="Save each task's result.")
@click.option(
    "--stop-on",
    type=click.Choice(("inf", "overflow")),
    help="Stop at any infinity, or at a finite value that becomes one; status 1.",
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
    raw: bool,
    save_inputs: Path | None,
    stack: bool,
    layouts: Sequence[str],
    state: Path | None,
    save_state: Path | None,
    on_device: bool,
    strict: bool,
    assume_idle: bool,
    arithmetic: str,
    until: int | str | None,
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
    """Execute a program or a model with the chip's arithmetic.

    It summarises each output. The status is 1 if a device would hang on it or corrupt its result,
    or if --expect or --stop-on finds something.

    \b
    Examples:
      ane run task.yaml --input x.npy -o y.npy
      ane run model.hwx --input a=a.npy --input b=b.npy --trace
      ane run model.hwx --input images/ -o results/
    """
    tolerance = None if (atol, rtol, ulp) == (None, None, None) else Tolerance(atol or 0, rtol or 0, ulp)
    if tolerance and not expect:
        raise click.UsageError("--atol, --rtol and --ulp need --expect")
    if raw and (stack or until is not None):
        raise click.UsageError("--raw goes by the program's own tensors, so it takes neither --stack nor --until")
    if save_state and (until is not None or stop_on):
        raise click.UsageError("--save-state needs a whole run, so it takes neither --until nor --stop-on")
    options = Options(arithmetic, strict, assume_idle, until)
    if on_device:
        if options != Options() or show_trace or drift or dump or stop_on:
            raise click.UsageError(f"--on-device takes none of the emulator's options: {_EMULATOR_OPTIONS}")
        options = Options(hardware=_device())
    loader = Loader(program, layouts, options, raw)
    if save_inputs and is_model(program):
        raise click.UsageError("--save-inputs needs a program with buffers; `ane asm` makes one of a model")
    ports = loader.ports
    cases = Cases(ports, inputs, expect, stack)

    with Outputs() as files:
        destination = None if output is None else Destination(files, output, cases.from_folders, stack, ports.raw)
        runner = CaseRunner(
            options,
            files,
            show_trace=show_trace or drift,
            drift=drift,
            stop_on=stop_on,
            dump=dump,
            input_folder=save_inputs,
            tolerance=tolerance,
        )
        loader.takes_state(runner.state, state, is_needed=bool(state or save_state))
        reports = _run_cases(loader, runner, cases, destination)
        if save_state:
            save_arrays(files, save_state, runner.state, is_archive=True)
    assert runner.source
    say_reports(runner.basis, reports, options, runner.source, as_json)
    click.get_current_context().exit(FINDING if runner.basis.hazards or any(map(is_finding, reports)) else 0)
