"""Paths such as `tasks[0].ne.mac_cfg.op_mode`, and reading by them: `Program.get`, and a task's `fields`."""

import re
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from anetools.base.errors import AneError, one_of
from anetools.formats.yaml.schema.nodes import Hex, Lazy, Path, Scalar, ValueNode
from anetools.formats.yaml.schema.program import NAME_KEYS, frame_values, task_and_constant_values
from anetools.formats.yaml.schema.registers import may_refer
from anetools.formats.yaml.schema.shown_registers import UNKNOWN_BITS, RegisterLister, by_block, register_values
from anetools.program.blocks import Reference
from anetools.program.model import Program
from anetools.program.task_places import linked_words

_FIELD_DEPTH = 5  # tasks[0].ne.mac_cfg.op_mode
EVERY = "*"
_STEP = re.compile(r'\[(?P<index>-?\d{1,9})\]|\["(?P<quoted>[^"]*)"\]|\[(?P<every>\*)\]|\.?(?P<name>[^.\[\]]+)')
_NAMED_BY_USERS = (("inputs",), ("outputs",), ("constants",))


def split_path(path: str) -> Path:
    """Its steps. The first is always one of our keys, so its letter case does not count."""
    matches = list(_STEP.finditer(path.strip())) if isinstance(path, str) else []
    if not matches or "".join(match[0] for match in matches) != path.strip():
        raise AneError(f"found the path {path!r}, expected one like tasks[0].ne.mac_cfg.op_mode")
    first, *rest = (int(match["index"]) if match["index"] else match[match.lastgroup or 0] for match in matches)
    return (first.lower() if isinstance(first, str) else first, *rest)


def shown_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The weights of a 1x1 kernel are a matrix."""
    return shape[:-2] if len(shape) > 3 and shape[-2:] == (1, 1) else shape


def resolved(node: ValueNode, shared: Any) -> ValueNode:
    """The node with lazy values expanded. A shared block's name resolves to the task's own copy of it."""
    is_name = node.path[-1:] == ("coefficients",) and isinstance(node.value, str)
    if not (is_name and isinstance(shared, dict) and node.value in shared):
        return node.expanded()
    block = ValueNode(shared[node.value], node.path).expanded().entries()
    return ValueNode({key: each.value for key, each in block.items() if key != "offset"}, node.path)


def indexes_of(node: ValueNode, step: str | int, allow_all: bool = True) -> Sequence[int]:
    """What a step names in a list or an array. A negative index counts from the end."""
    if isinstance(node.value, np.ndarray) and not node.value.ndim:
        _refuse_step(node, step)
    length = len(node.value)
    if step == EVERY and allow_all:
        return range(length)
    return [ValueNode(step, (*node.path, step)).integer(-length, length - 1) % length]


def key_of(node: ValueNode, step: str | int, must_exist: bool) -> str:
    """What a step names in a mapping."""
    if not isinstance(node.value, dict):
        _refuse_step(node, step)
    inner = ValueNode(None, (*node.path, step))
    if isinstance(step, int):
        inner.fail(f"found an index, expected one of: {', '.join(node.value) or '(none here)'}")
    key = step if node.path in _NAMED_BY_USERS or step in node.value else step.lower()
    if must_exist and key not in node.value:
        inner.fail(one_of(key, node.value))
    return key


def _refuse_step(node: ValueNode, step: str | int) -> NoReturn:
    ValueNode(None, (*node.path, step)).fail("found a step into one value, expected the path to end before it")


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
        return self.program.relocatable.entries[self.index].references.get(self.path, self.number)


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
    values = task_and_constant_values(program, program.relocatable, RegisterLister(program.chip))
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
    if isinstance(value, Lazy):
        return _plain(value.expand())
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
