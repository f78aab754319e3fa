from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from anetools.base.tensors import Tensor
from anetools.cli.common import (
    FILE,
    chosen_tasks,
    counted,
    json_option,
    load_any,
    naming,
    reads_programs,
    say,
    say_json,
    say_table,
    tasks_option,
)
from anetools.formats.driver import payload_offset
from anetools.program.ident import MAKER, compiler_version, ident_of
from anetools.program.raw_tensors import with_inferred_tensors
from anetools.runtime.executable import Executable, Program
from anetools.runtime.task_view import TaskView
from anetools.specs.generations import Generation

if TYPE_CHECKING:
    from anetools.runtime.model import Model

Report = dict[str, Any]
_HEAD = ("generation", "chips", "format", "compiler", "constants", "scratch")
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


def _task(task: TaskView) -> dict[str, object]:
    return {name: getattr(task, name) for name in ("index", "summary", "origin", "layer", "module")}


def _head(chip: Generation, programs: Sequence[Program]) -> Report:
    return {
        "generation": chip.name,
        "chips": chip.traits.chips,
        "format": programs[0].form if programs else "hwx",
        "compiler": _compiler(programs[0]) if programs else None,
        "constants": sum(len(data) for program in programs for data in program.constants.values()),
        "scratch": max((program.scratch for program in programs), default=0),
        "payload_offset": payload_offset(programs[0]) if programs else None,
    }


def _report(loaded: Executable, task_slice: slice | None) -> Report:
    if isinstance(loaded, Program):
        loaded = Program.of(with_inferred_tensors(loaded))
        report = {"inputs": list(map(_tensor, loaded.inputs)), "outputs": list(map(_tensor, loaded.outputs))}
    else:
        from anetools.runtime.manifest import manifest

        report = manifest(cast("Model", loaded))
    tasks = [_task(loaded.tasks[index]) for index in chosen_tasks(loaded, task_slice)]
    return _head(loaded.chip, loaded.programs) | report | {"tasks": tasks}


@click.command("info")
@click.argument("program", type=FILE)
@tasks_option
@json_option
@reads_programs
def command(program: Path, task_slice: slice | None, as_json: bool) -> None:
    """Show the generation, the compiler, the tensors and one line a task.

    Of a model it also lists what runs on the host, and why.

    \b
    Example:
      ane info model.hwx
    """
    loaded = load_any(program)
    with naming(program):
        report = _report(loaded, task_slice)
    if as_json:
        say_json(report)
        return
    for name in _HEAD:
        unit = " bytes" if isinstance(report[name], int) else ""
        say(f"{name + ':':<12}{'not recorded' if report[name] is None else report[name]}{unit}")
    if report["payload_offset"]:
        say(f"{'payload:':<12}at {report['payload_offset']:#x}")
    say()
    _say_tensors(report)
    say()
    if "host" in report:
        _say_shares(report)
    if loaded.chip.described:
        tasks = report["tasks"]
        keys = [key for key in _TITLES if key in ("index", "summary") or any(task[key] for task in tasks)]
        say_table([_TITLES[key] for key in keys], ([task[key] for key in keys] for task in tasks), right=(0,))
    else:
        say(f"The registers of {loaded.generation} are unknown, so its tasks cannot be listed.")


def _say_tensors(report: Report) -> None:
    rows = [(side, *tensor.values()) for side in ("input", "output") for tensor in report[f"{side}s"]]
    if "host" in report:
        say_table(("tensor", "name", "shape", "dtype"), ((*row[:2], list(row[2]), row[3]) for row in rows))
    else:
        title = "inferred" if report["format"] == "raw" else "tensor"
        say_table((title, "name", "BAR", "dtype", "shape", "strides"), rows, right=(2,))


def _say_shares(report: Report) -> None:
    for number, each in enumerate(report["programs"]):
        supplied = f"; the host supplies {', '.join(each['from_host'])}" if each["from_host"] else ""
        say(f"engine: program {number}, {counted(each['tasks'], 'task')} from task {each['first_task']}{supplied}")
    say(f"host:   {counted(len(report['host']), 'layer')}")
    if report["host"]:
        say_table(("layer", "op", "why on the host"), (each.values() for each in report["host"]))
    say()
