"""The tasks' layer names, which our own files keep in a note: a load command that other readers pass over."""

import json
from collections.abc import Sequence
from itertools import groupby

from anetools.base.tensors import align
from anetools.formats.hwx.commands import BODY_OFFSET, Body
from anetools.formats.hwx.macho import Command
from anetools.isa.task import Task
from anetools.specs import hwx

_TEXT_OFFSET = BODY_OFFSET + hwx.Note.sizeof()


def has_layers(tasks: Sequence[Task]) -> bool:
    return any(task.layer or task.module for task in tasks)


def layer_note(tasks: Sequence[Task]) -> Body:
    """JSON: for each run of tasks, their number, their layer and their module."""
    runs = [[len(list(run)), *names] for names, run in groupby(tasks, lambda task: (task.layer, task.module))]
    text = json.dumps(runs, separators=(",", ":")).encode()
    head = hwx.Note.build({"owner": hwx.LAYERS_OWNER, "offset": _TEXT_OFFSET, "size": len(text)})
    return Body(hwx.NOTE, head + text.ljust(align(len(text), 8), b"\0"))


def with_layers(tasks: Sequence[Task], command: Command) -> tuple[Task, ...] | None:
    """None for any command but the note that these tasks would be written with."""
    if command.cmd != hwx.NOTE or not command.data.startswith(hwx.LAYERS_OWNER, BODY_OFFSET):
        return None
    named: list[Task] = []
    try:
        for count, layer, module in json.loads(command.data[_TEXT_OFFSET:].rstrip(b"\0")):
            run = tasks[len(named) : len(named) + count]
            named += (task._replace(layer=str(layer), module=str(module)) for task in run)
            f"{layer}{module}".encode()  # JSON can spell half a surrogate pair, which YAML cannot
    except (ValueError, TypeError, RecursionError):
        return None
    is_ours = len(named) == len(tasks) and has_layers(named) and layer_note(named).data == command.data[BODY_OFFSET:]
    return tuple(named) if is_ours else None
