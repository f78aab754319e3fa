"""The tasks' layer names, which our own files keep where other readers pass over them.

That is a note, or for the Linux driver, which limits notes, two strings that end the string table.
"""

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


def _text(tasks: Sequence[Task]) -> bytes:
    """JSON: for each run of tasks, their number, their layer and their module."""
    runs = [[len(list(run)), *names] for names, run in groupby(tasks, lambda task: (task.layer, task.module))]
    return json.dumps(runs, separators=(",", ":")).encode()


def layer_note(tasks: Sequence[Task]) -> Body:
    text = _text(tasks)
    head = hwx.Note.build({"owner": hwx.LAYERS_OWNER, "offset": _TEXT_OFFSET, "size": len(text)})
    return Body(hwx.NOTE, head + text.ljust(align(len(text), 8), b"\0"))


def layer_strings(tasks: Sequence[Task]) -> bytes:
    return hwx.LAYERS_OWNER + _text(tasks) + b"\0" if has_layers(tasks) else b""


def named_by_note(tasks: Sequence[Task], command: Command) -> tuple[Task, ...] | None:
    """None for any command but the note that these tasks would be written with."""
    if command.cmd != hwx.NOTE or not command.data.startswith(hwx.LAYERS_OWNER, BODY_OFFSET):
        return None
    named = _named(tasks, command.data[_TEXT_OFFSET:])
    return named if named and layer_note(named).data == command.data[BODY_OFFSET:] else None


def named_by_strings(tasks: Sequence[Task], strings: bytes) -> tuple[Task, ...] | None:
    named = _named(tasks, strings.rpartition(hwx.LAYERS_OWNER)[2])
    return named if named and strings.endswith(layer_strings(named)) else None


def _named(tasks: Sequence[Task], text: bytes) -> tuple[Task, ...] | None:
    named: list[Task] = []
    try:
        for count, layer, module in json.loads(text.rstrip(b"\0")):
            run = tasks[len(named) : len(named) + count]
            named += (task._replace(layer=str(layer), module=str(module)) for task in run)
            f"{layer}{module}".encode()  # JSON can spell half a surrogate pair, which YAML cannot
    except (ValueError, TypeError, RecursionError):
        return None
    return tuple(named) if len(named) == len(tasks) and has_layers(named) else None
