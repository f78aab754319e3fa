"""Reading a program by path: `Program.get`, and a task's `fields`."""

from typing import Any

import numpy as np

from anetools.formats.yaml.paths import EVERY, indexes_of, key_of, resolved, shown_shape, split_path
from anetools.formats.yaml.schema.nodes import Folded, Path, ValueNode
from anetools.formats.yaml.schema.registers import may_refer
from anetools.formats.yaml.schema.scalars import Hex, Scalar
from anetools.formats.yaml.schema.shown_registers import UNKNOWN_BITS, RegisterLister, by_block, register_values
from anetools.formats.yaml.schema.tasks import NAME_KEYS
from anetools.formats.yaml.schema.whole import frame_values, part_values
from anetools.program.blocks import Reference
from anetools.program.model import Program
from anetools.program.task_places import linked_words

_FIELD_DEPTH = 5  # tasks[0].ne.mac_cfg.op_mode


def task_fields(program: Program, index: int) -> dict[str, Scalar]:
    return {
        f"{block}.{register}.{field}": _plain(value)
        for block, registers in _blocks(program, index).items()
        for register, fields in registers.items()
        for field, value in fields.items()
    }


def _blocks(program: Program, index: int, with_hidden: bool = False) -> dict[str, Any]:
    """A task's registers as the file stores them, derived fields included. An address may name a constant.

    `with_hidden` adds the registers that the task does not write, and `unknown_bits` of 0.
    """
    chip, task = program.chip, program.descriptors[index]
    words = linked_words(chip, task, index, program.places)
    if with_hidden:
        words = (dict.fromkeys(chip.defaults, 0) if chip.traits.writes_every_register else chip.defaults) | words
    blocks: dict[str, Any] = {}
    for block, addresses in by_block(chip, tuple(words)):
        for address in addresses:
            register = chip.register(address)
            values: dict[str, Any] = register_values(register, words[address])
            if with_hidden:
                values = {UNKNOWN_BITS: 0} | values
            for name in (name for name, field in register.fields.items() if may_refer(register, field)):
                values[name] = _Address(program, index, f"{register.path}.{name}", values[name])
            if address in task.bars:
                values["bar"] = task.bars[address]
            blocks.setdefault(block, {})[register.name] = values
    return blocks


class _Address:
    """An address field, held back because cutting the constants into blocks reads all of them."""

    def __init__(self, program: Program, index: int, path: str, number: int) -> None:
        self.program, self.index, self.path, self.number = program, index, path, number

    def value(self) -> Reference | int:
        return self.program.parts.entries[self.index].references.get(self.path, self.number)


def value_at(program: Program, path: str) -> Any:
    steps = split_path(path)
    if steps[0] not in ("tasks", "constants"):
        return _followed(ValueNode({"tasks": [], "constants": {}} | frame_values(program, everything=True)), steps)
    if steps[0] == "tasks" and len(steps) > 2 and program.chip.described:
        key = str(steps[2]).lower()
        if key in program.chip.blocks or key in NAME_KEYS:
            indexes = indexes_of(ValueNode(program.descriptors, steps[:1]), steps[1])
            found = [_in_task(program, index, steps) for index in indexes]
            return found if steps[1] == EVERY else found[0]
    values = part_values(program, program.parts, RegisterLister(program.chip))
    return _followed(ValueNode(values), steps, values["constants"])


def _in_task(program: Program, index: int, steps: Path) -> Any:
    """A field of a register that the task does not write has the value that the chip then holds."""
    task = program.descriptors[index]
    values = _blocks(program, index, with_hidden=len(steps) >= _FIELD_DEPTH)
    return _followed(ValueNode(values | {key: getattr(task, key) for key in NAME_KEYS}, ("tasks", index)), steps)


def _followed(node: ValueNode, path: Path, shared: Any = None) -> Any:
    depth = len(node.path)
    if depth == len(path):
        return _plain(node.value)
    node, step = resolved(node, shared), path[depth]
    if isinstance(node.value, np.ndarray):
        node = ValueNode(node.value.reshape(shown_shape(node.value.shape)), node.path)
    elif not isinstance(node.value, list):
        key = key_of(node, step, must_exist=True)
        return _followed(ValueNode(node.value[key], (*node.path, key)), path, shared)
    found = [_followed(ValueNode(node.value[at], (*node.path, at)), path, shared) for at in indexes_of(node, step)]
    return found if step == EVERY else found[0]


def _plain(value: Any) -> Any:
    """In Python's own types. An array is a copy, free for the caller to change."""
    if isinstance(value, Folded):
        return _plain(value.unfold())
    if isinstance(value, _Address):
        return _plain(value.value())
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, np.ndarray):
        return value.reshape(shown_shape(value.shape)).copy()
    if isinstance(value, Reference | str):
        return str(value)
    return int(value) if isinstance(value, Hex) else value
