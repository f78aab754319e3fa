from collections.abc import Sequence
from pathlib import Path

import click

from anetools.base.errors import AneError
from anetools.base.files import Outputs
from anetools.cli.array_arguments import Arrays, Cases, Ports, with_names
from anetools.cli.common import FILE, OUTPUT, load, load_any, naming, reads_programs
from anetools.program.buffers import with_inferred_tensors
from anetools.runtime.executable import Executable
from anetools.runtime.model_files import is_model
from anetools.tools.inspector.content import content
from anetools.tools.inspector.page import page


def _one_case(inputs: Sequence[str], names: Sequence[str] | None) -> Arrays:
    cases = Cases(Ports(names, ()), inputs, ())
    if cases.from_folders:
        raise AneError("--input: found a folder, expected the .npy or .npz files of one run")
    return next(iter(cases)).inputs


def _load_with_arrays(path: Path, inputs: Sequence[str]) -> tuple[Executable, Arrays]:
    """A model is compiled for the shapes of its arrays."""
    if is_model(path):
        arrays = _one_case(inputs, None)
        model = load_any(path, shapes={name: array.shape for name, array in arrays.items()})
        return model, with_names(arrays, [port.name for port in model.inputs], "--input")
    program = load(path)
    with naming(path):
        names = [tensor.name for tensor in with_inferred_tensors(program).inputs]
    return program, _one_case(inputs, names)


@click.command("view")
@click.argument("program", type=FILE)
@click.option("-o", "--output", type=OUTPUT, required=True, help="The .html file to write, or -.")
@click.option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    metavar="[NAME=]FILE",
    help="A .npy or an .npz: run it, and show each task's range and overflows.",
)
@click.option("--assume-idle", is_flag=True, help="In that run, take unknown bits to have no effect.")
@reads_programs
def command(program: Path, output: Path, inputs: Sequence[str], assume_idle: bool) -> None:
    """Write one web page to explore a program or a model.

    \b
    Examples:
      ane view model.hwx -o model.html
      ane view model.onnx --input x.npy -o model.html
    """
    if assume_idle and not inputs:
        raise click.UsageError("--assume-idle needs --input")
    source, arrays = _load_with_arrays(program, inputs) if inputs else (load_any(program), None)
    with naming(program):
        html = page(content(source, program.name, arrays, assume_idle))
    with Outputs() as outputs:
        outputs.open(output).write(html)
