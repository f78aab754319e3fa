"""`set:` on an op: register fields that replace what the assembler chose."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from anetools.errors import AneError
from anetools.listing.model import Entry, packed
from anetools.lowering.graph import Step
from anetools.lowering.values import Tensors, Value
from anetools.operation.neural import decode_layout
from anetools.operation.packing import Coefficients, needed_arrays
from anetools.operation.registers import Registers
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


def override(builder: Tensors, value: Value, node: Node, registers: RegisterReader) -> None:
    """Where the op is several tasks, each path starts with `tasks[k]`, which counts the op's own."""
    steps = [step for at in builder._steps_of.get(value, ()) if isinstance(step := builder._graph.steps[at], Step)]
    trees: dict[int, dict[str, Any]] = {}
    for path, each in _settings(node):
        path, index = path[path[0] == "tasks" :], 0
        if path and str(path[0]).lstrip("-").isdecimal() and len(str(path[0])) < 10:
            index, path = int(path[0]), path[1:]
        elif len(steps) != 1:
            index = len(steps)
        if not -len(steps) <= index < len(steps):
            each.fail(
                f"this op is {len(steps)} tasks: expected a path that starts with tasks[0] to tasks[{len(steps) - 1}]"
            )
        if len(path) != 3:
            each.fail(f"found a path of {len(path)} names, expected block.register.field")
        block, register, field = map(str, path)
        trees.setdefault(index % len(steps), {}).setdefault(block, {}).setdefault(register, {})[field] = each.value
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
