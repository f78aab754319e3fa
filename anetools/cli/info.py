import re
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
from anetools.program.buffers import with_inferred_tensors
from anetools.program.container import MAKER, compiler_version, ident_of
from anetools.runtime.executable import Executable, Program
from anetools.runtime.task_view import TaskView
from anetools.specs.generations import Generation

if TYPE_CHECKING:
    from anetools.runtime.model import Model

Report = dict[str, Any]
_MAX_ROWS = 20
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
@click.option("--by", type=click.Choice(("layer", "task")), help="A row for each; by default a model gets a summary.")
@tasks_option
@json_option
@reads_programs
def command(program: Path, by: str | None, task_slice: slice | None, as_json: bool) -> None:
    """Show the generation, the tensors and one line a task.

    Of a model it gives the functions, what runs on the engine, and what runs on the CPU and why.

    \b
    Examples:
      ane info model.hwx
      ane info model.mlpackage --by layer
    """
    loaded = load_any(program)
    with naming(program):
        report = _report(loaded, task_slice)
    if as_json:
        say_json(report)
        return
    is_model = "host" in report
    _say_head(report)
    _say_tensors(report)
    if is_model:
        _say_partition(report, is_whole=by is not None)
    if not loaded.chip.described:
        say(f"The registers of {loaded.generation} are unknown, so its tasks cannot be listed.")
    elif by == "layer":
        _say_layers(report["tasks"])
    elif by or task_slice or not is_model or 0 < len(report["tasks"]) <= _MAX_ROWS:
        _say_tasks(report["tasks"])
    elif report["tasks"]:
        _say_modules(report["tasks"])


def _say_head(report: Report) -> None:
    for name in _HEAD:
        unit = " bytes" if isinstance(report[name], int) else ""
        say(f"{name + ':':<12}{'not recorded' if report[name] is None else report[name]}{unit}")
    if report["payload_offset"]:
        say(f"{'payload:':<12}at {report['payload_offset']:#x}")
    if "host" in report:
        say(f"{'partition:':<12}{report['partition']}")
    if len(names := report.get("functions", ())) > 1:
        say(f"{'functions:':<12}{', '.join(names)}; this is {report['function']}, and --function chooses another")
    say()


def _say_tensors(report: Report) -> None:
    rows = [(role, *tensor.values()) for role in ("input", "output", "state") for tensor in report.get(f"{role}s", ())]
    if "host" in report:
        say_table(("tensor", "name", "shape", "dtype"), ((*row[:2], list(row[2]), row[3]) for row in rows))
    else:
        title = "inferred" if report["format"] == "raw" else "tensor"
        say_table((title, "name", "BAR", "dtype", "shape", "strides"), rows, right=(2,))
    say()


def _first_and_count(names: Sequence[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def _say_rest(count: int, noun: str) -> None:
    if count > 0:
        say(f"{count} more {noun}; --by layer or --by task lists all")


def _say_partition(report: Report, is_whole: bool) -> None:
    shown = None if is_whole else _MAX_ROWS // 2
    for number, each in enumerate(report["programs"][:shown]):
        names = ", ".join(each["from_host"]) if is_whole else _first_and_count(each["from_host"] or [""])
        supplied = f"; the CPU supplies {names}" if names else ""
        say(f"engine: program {number}, {counted(each['tasks'], 'task')} from task {each['first_task']}{supplied}")
    _say_rest(len(report["programs"]) - len(report["programs"][:shown]), "programs")
    say(f"CPU:    {counted(len(report['host']), 'layer')}")
    equal: dict[tuple[str, ...], list[Report]] = {}
    for each in report["host"]:
        equal.setdefault((each["layer"] * is_whole, each["core_ml"], each["reason"]), []).append(each)
    rows = [
        (_first_and_count([x["layer"] for x in layers]), ", ".join(dict.fromkeys(x["op"] for x in layers)), *key[1:])
        for key, layers in equal.items()
    ]
    if rows:
        say_table(("layer", "op", "in Core ML", "why on the CPU"), rows[:shown])
    _say_rest(len(rows) - len(rows[:shown]), "causes")
    say()


def _say_tasks(tasks: Sequence[Report]) -> None:
    keys = [key for key in _TITLES if key in ("index", "summary") or any(task[key] for task in tasks)]
    say_table([_TITLES[key] for key in keys], ([task[key] for key in keys] for task in tasks), right=(0,))


def _say_layers(tasks: Sequence[Report]) -> None:
    layers: dict[tuple[str, str], list[int]] = {}
    for task in tasks:
        layers.setdefault((task["layer"], task["module"]), []).append(task["index"])
    rows = ((indexes[0], len(indexes), *names) for names, indexes in layers.items())
    say_table(("from task", "tasks", "layer", "module"), rows, right=(0, 1))


def _say_modules(tasks: Sequence[Report]) -> None:
    """Repeated blocks differ only in their numbers."""
    layers: dict[str, list[str]] = {}
    for task in tasks:
        layers.setdefault(re.sub(r"(?<![^\W_])\d+", "*", task["module"] or task["layer"]), []).append(task["layer"])
    rows = sorted(((len(each), len(set(each)), name) for name, each in layers.items()), key=lambda row: -row[0])
    say_table(("tasks", "layers", "module"), rows[:_MAX_ROWS], right=(0, 1))
    _say_rest(len(rows) - _MAX_ROWS, "modules")
