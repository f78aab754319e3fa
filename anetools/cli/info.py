from pathlib import Path

import click

from anetools.cli.common import (
    FILE,
    chosen_tasks,
    json_option,
    load,
    naming,
    reads_programs,
    say,
    say_json,
    say_table,
    tasks_option,
)
from anetools.containers.driver import payload_offset
from anetools.program.ident import MAKER, compiler_version, ident_of
from anetools.program.model import Program
from anetools.program.raw_tensors import with_inferred_tensors
from anetools.tensors import Tensor

_TITLES = {"index": "task", "layer": "layer", "summary": "does", "module": "module", "origin": "op"}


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


def _task(program: Program, index: int) -> dict[str, object]:
    task, origin = program.tasks[index], program.descriptors[index].origin
    return {"index": index, "summary": task.summary, "origin": origin, "layer": task.layer, "module": task.module}


@click.command("info")
@click.argument("program", type=FILE)
@tasks_option
@json_option
@reads_programs
def command(program: Path, task_slice: slice | None, as_json: bool) -> None:
    """Show the generation, the compiler, the tensors and one line a task.

    \b
    Example:
      ane info model.hwx
    """
    loaded = load(program)
    with naming(program):
        loaded = with_inferred_tensors(loaded)
    tasks = [_task(loaded, index) for index in chosen_tasks(loaded, task_slice)]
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
        say_json(
            head | {"payload_offset": payload_offset(loaded), "inputs": inputs, "outputs": outputs, "tasks": tasks}
        )
        return
    for name, value in head.items():
        unit = " bytes" if isinstance(value, int) else ""
        say(f"{name + ':':<12}{'not recorded' if value is None else value}{unit}")
    if offset := payload_offset(loaded):
        say(f"{'payload:':<12}at {offset:#x}")
    say()
    header = ("inferred" if loaded.form == "raw" else "tensor", "name", "BAR", "dtype", "shape", "strides")
    rows = (("output" if each.is_output else "input", *_tensor(each).values()) for each in loaded.tensors)
    say_table(header, rows, right=(2,))
    say()
    if loaded.chip.described:
        keys = [key for key in _TITLES if key in ("index", "summary") or any(task[key] for task in tasks)]
        say_table([_TITLES[key] for key in keys], ([task[key] for key in keys] for task in tasks), right=(0,))
    else:
        say(f"The registers of {loaded.generation} are unknown, so its tasks cannot be listed.")
