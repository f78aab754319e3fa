"""Paths such as `tasks[0].ne.mac_cfg.op_mode`, and what each step of one names."""

import re
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from anetools.base.errors import AneError, one_of
from anetools.formats.yaml.schema.nodes import Path, ValueNode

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
    """What a step into this node meets. The name of a shared block stands for the task's own copy of it."""
    is_name = node.path[-1:] == ("coefficients",) and isinstance(node.value, str)
    if not (is_name and isinstance(shared, dict) and node.value in shared):
        return node.unfolded()
    block = ValueNode(shared[node.value], node.path).unfolded().entries()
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
