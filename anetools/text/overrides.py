"""`set:` on an op: register fields that replace what the assembler chose."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from anetools.coefficients.packing import Coefficients, needed_arrays
from anetools.compiler.selection.schedule import Draft
from anetools.errors import AneError
from anetools.isa.neural import decode_layout
from anetools.isa.registers import Registers
from anetools.program.blocks import Entry, packed
from anetools.specs.generations import Generation
from anetools.text.nodes import Node, Path, split_path
from anetools.text.registers import RegisterReader


def _settings(node: Node, path: Path = ()) -> Iterator[tuple[Path, Node]]:
    """Keys may be nested, dotted or both."""
    if not isinstance(node.value, dict) and path:
        yield path, node
        return
    for key, each in node.entries().items():
        with each.blamed():
            steps = split_path(key)
        yield from _settings(each, (*path, *steps))


def _task_of(path: Path, count: int, node: Node) -> tuple[int, Path]:
    """Which of an op's tasks a path means, and the rest of it. The index may be left off for the only one."""
    path = path[1:] if path[0] == "tasks" else path
    if path and re.fullmatch(r"-?[0-9]{1,9}", str(path[0])):
        if -count <= int(path[0]) < count:
            return int(path[0]) % count, path[1:]
    elif count == 1:
        return 0, path
    if not count:
        node.fail("found a value that no task makes, expected the result of an op")
    node.fail(f"this op is {count} tasks: expected a path that starts with tasks[0] to tasks[{count - 1}]")


def override(steps: Sequence[Draft], node: Node, registers: RegisterReader) -> None:
    """`steps` are the op's own tasks, which a path's `tasks[k]` counts."""
    trees: dict[int, dict[str, Any]] = {}
    for path, each in _settings(node):
        index, path = _task_of(path, len(steps), each)
        if len(path) != 3:
            each.fail(f"found a path of {len(path)} names, expected block.register.field")
        block, register, field = map(str, path)
        trees.setdefault(index, {}).setdefault(block, {}).setdefault(register, {})[field] = each.value
    for index, tree in trees.items():
        steps[index].edits += (partial(_applied, Node(tree, node.path), registers),)


def _applied(node: Node, registers: RegisterReader, entry: Entry) -> Entry:
    return _repacked(registers.chip, registers.stated(entry, node.fields(registers.blocks)))


def _repacked(chip: Generation, entry: Entry) -> Entry:
    """Follow a change of layout where the op's coefficients allow it. Else they stay, for `check` to judge."""
    if not entry.coefficients:
        return entry
    try:
        layout = decode_layout(Registers(chip, entry.task))
        if layout is None:
            return entry._replace(coefficients=None, layout=None)
        if layout == entry.layout:
            return entry
        contents: dict[str, Any] = dict(entry.coefficients.contents())
        coefficients = Coefficients(**{name: contents[name] for name in needed_arrays(layout)})
        if coefficients.weights is not None and coefficients.weights.dtype != layout.weights:
            return entry
        if all(array.shape in layout.shapes(name) for name, array in coefficients.arrays().items()):
            return entry._replace(coefficients=packed(entry.coefficients.bar, layout, coefficients), layout=layout)
    except (AneError, KeyError):
        pass
    return entry
