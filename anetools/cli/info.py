from pathlib import Path

import click

from anetools.cli.common import FILE, json_option, load, naming, reads_programs, say, say_json, say_table
from anetools.isa.summary import summarise
from anetools.program.buffers import names_of
from anetools.program.ident import MAKER, compiler_version, ident_of
from anetools.program.model import Program
from anetools.program.raw_tensors import with_inferred_tensors
from anetools.tensors import Tensor


def _compiler(program: Program) -> str | None:
    if program.form != "hwx":
        return None
    ident = ident_of(program.chip, program.container)
    if MAKER in ident:
        return "anetools"
    version = compiler_version(ident)
    return version and f"zin_ane_compiler v{version}"


def _tensor(tensor: Tensor) -> dict[str, object]:
    return {
        "name": tensor.name,
        "bar": tensor.bar,
        "dtype": tensor.dtype,
        "shape": list(tensor.shape),
        "strides": list(tensor.strides),
    }


@click.command("info")
@click.argument("program", type=FILE)
@json_option
@reads_programs
def command(program: Path, as_json: bool) -> None:
    """Show the generation, the compiler, the tensors and one line a task.

    \b
    Example:
      ane info model.hwx
    """
    loaded = load(program)
    with naming(program):
        loaded = with_inferred_tensors(loaded)
    names, decoded = names_of(loaded), loaded.decoded
    tasks = [
        {"index": at, "summary": summarise(each, names), "origin": loaded.descriptors[at].origin}
        for at, each in enumerate(decoded)
    ]
    head = {
        "generation": loaded.generation,
        "chips": loaded.chip.traits.chips,
        "format": loaded.form,
        "compiler": _compiler(loaded),
        "constants": sum(map(len, loaded.constants.values())),
        "scratch": loaded.scratch,
    }
    if as_json:
        inputs, outputs = list(map(_tensor, loaded.inputs)), list(map(_tensor, loaded.outputs))
        say_json(head | {"inputs": inputs, "outputs": outputs, "tasks": tasks})
        return
    for name, value in head.items():
        unit = " bytes" if isinstance(value, int) else ""
        say(f"{name + ':':<12}{'not recorded' if value is None else value}{unit}")
    say()
    header = ("inferred" if loaded.form == "raw" else "tensor", "name", "BAR", "dtype", "shape", "strides")
    rows = (("output" if each.is_output else "input", *_tensor(each).values()) for each in loaded.tensors)
    say_table(header, rows, right=(2,))
    say()
    if loaded.chip.described:
        origin_title = "op" if any(task.origin for task in loaded.descriptors) else ""
        say_table(("task", "does", origin_title), (list(each.values()) for each in tasks), right=(0,))
    else:
        say(f"The registers of {loaded.generation} are unknown, so its tasks cannot be listed.")
