"""The tasks' layer names, which our own files keep after their last segment, where no load command points."""

import json
from collections.abc import Sequence
from dataclasses import replace

from anetools.errors import DamagedFile
from anetools.isa.task import Task
from anetools.program.model import Program
from anetools.specs import hwx


def layer_table(tasks: Sequence[Task]) -> bytes:
    """Nothing, unless a task has a layer."""
    if not any(task.layer or task.module for task in tasks):
        return b""
    text = json.dumps([[task.layer, task.module] for task in tasks], separators=(",", ":")).encode()
    return hwx.LayerTable.build({"size": len(text)}) + text


def with_layers(program: Program, file_size: int) -> Program:
    """Take the table from the start of the trailer. One that would not be written back as it is stays there."""
    trailer, start = program.container.trailer, hwx.LayerTable.sizeof()
    if trailer[: len(hwx.LAYERS_MAGIC)] != hwx.LAYERS_MAGIC:
        return program
    end = start + (hwx.LayerTable.parse(bytes(trailer[:start]))["size"] if len(trailer) >= start else 0)
    if end > len(trailer):
        problem = f"found {len(trailer):#x} bytes before the file ends, expected {end:#x}"
        raise DamagedFile(file_size - len(trailer), "layer names", problem)
    try:
        pairs = zip(program.descriptors, json.loads(bytes(trailer[start:end])), strict=True)
        tasks = tuple(task._replace(layer=str(layer), module=str(module)) for task, (layer, module) in pairs)
    except (ValueError, TypeError, RecursionError):
        return program
    if layer_table(tasks) != trailer[:end]:
        return program
    return replace(program, descriptors=tasks, container=program.container._replace(trailer=trailer[end:]))
