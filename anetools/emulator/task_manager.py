"""The task manager: given the first descriptor and a count, it follows the links through the task stream."""

from collections.abc import Iterator
from itertools import islice

from anetools.binary.links import link_values
from anetools.binary.stream import Stream, walk, write_stream
from anetools.errors import AneError
from anetools.operation.faults import Fault, Refused
from anetools.program import Program, Task

_LINKS = {
    "offset": "header.next_pointer.offset",
    "next_size": "header.size.next_size",
    "task_size": "header.id.task_size",
}


def _stated(program: Program, name: str, rule: int) -> int:
    value = program.container.program_overrides.get(name, rule)
    return value if isinstance(value, int) else rule


def require_described(program: Program) -> None:
    if not program.chip.described:
        found = f"{program.generation} (cpusubtype {program.chip.traits.cpusubtype})"
        raise Refused(Fault("unknown-generation", "generation", found, "h13 to h18, whose registers are known"))


def link_faults(program: Program, stream: Stream) -> Iterator[Fault]:
    """Where the task manager would not run exactly the program's tasks."""
    chip = program.chip
    for index, task in enumerate(program.tasks):
        rule = link_values(chip, task, index, stream.places) if task.pinned else {}
        for name, path in _LINKS.items() if rule else ():
            is_stated = path in chip.fields and task.pinned.get(chip.address(path), 0) & chip.field(path).mask
            is_idle = name == "next_size" and index == len(program.tasks) - 1
            if is_stated and not is_idle and task.get(chip, path) != rule[name]:
                yield Fault("broken-link", path, hex(task.get(chip, path)), hex(rule[name]), index)
    count = _stated(program, "task_count", len(program.tasks))
    if count != len(program.tasks):
        rule_name = "task-count" if count < len(program.tasks) else "broken-link"
        expected = f"{len(program.tasks)}, the tasks that the links reach"
        yield Fault(rule_name, "container.overrides.program.task_count", str(count), expected)
    for name in ("entry", "first_task_size", "text_words"):
        if _stated(program, name, -1) >= 0 and not (name == "text_words" and program.filler):
            yield Fault(
                "broken-link",
                f"container.overrides.program.{name}",
                hex(_stated(program, name, 0)),
                "that of the tasks",
            )


def fetch_tasks(program: Program) -> list[Task]:
    """The tasks that run, read from the assembled bytes. As on a device, a low count skips the rest."""
    require_described(program)
    stream = write_stream(program)
    for fault in link_faults(program, stream):
        if fault.rule != "task-count":
            raise Refused(fault)
    if not stream.places:
        raise AneError("tasks: found none, expected at least one")
    count = _stated(program, "task_count", len(program.tasks))
    return [task for _, task in islice(walk(program.chip, stream.data, *stream.places[0]), count)]
