"""`--set PATH=VALUE`: edits to a program's register-level YAML."""

from collections.abc import Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from anetools.arrays import Array, squeezed
from anetools.errors import AneError, one_of, warn
from anetools.program.blocks import Entry
from anetools.program.link import link, link_pins
from anetools.program.model import Program
from anetools.text import nodes, parser
from anetools.text.arrays import ArrayReader, shown_shape
from anetools.text.nodes import Node, split_path
from anetools.text.reader import read_listing
from anetools.text.registers import RegisterReader
from anetools.text.writer import yaml_lines

_Change = tuple[nodes.Path, Any]


def edited(program: Program, edits: Sequence[str], allowed: Sequence[Path] = ()) -> Program:
    """Coefficients are packed again to suit the new fields. Where that cannot be, the fields change alone."""
    changes = list(map(_change, edits))
    tree = _Tree(program, allowed)
    for path, value in changes:
        tree.put(path, value)
    try:
        return link(read_listing(parser.Document(tree.root, "", {}), tree.reader()))
    except AneError as error:
        if not all(_is_register_field(program, path) for path, _ in changes):
            raise
        result = _with_fields(program, changes)
        warn(f"{error}; the coefficient bytes are left as they were")
        return result


def _change(edit: str) -> _Change:
    target, _, value = edit.partition("=")
    if not value.strip():
        raise AneError(f"--set: found {edit!r}, expected PATH=VALUE")
    try:
        first, *rest = split_path(target)
        return (str(first).lower(), *rest), parser.parse(value).root
    except AneError as error:
        raise AneError(f"--set {target}: {str(error).removeprefix('line 1: ')}") from None


def _index(node: Node, length: int) -> int:
    """The last step of the node's path, which counts from the end where it is negative."""
    return Node(str(node.path[-1]), node.path).integer(-length, length - 1)


class _Tree:
    """A program as parsed YAML. Its large arrays stay arrays, under names like a sidecar's."""

    def __init__(self, program: Program, allowed: Sequence[Path]) -> None:
        self.arrays: dict[str, Array] = {}
        self.allowed = allowed
        self.root = parser.parse("\n".join(yaml_lines(program, lambda _, array: self._keep(array)))).root

    def reader(self) -> ArrayReader:
        return ArrayReader(Path(), self.allowed, self.arrays)

    def _keep(self, array: Array) -> str:
        name = f"memory.npz:{len(self.arrays)}"
        self.arrays[name] = array
        return name

    def put(self, path: nodes.Path, value: Any) -> None:
        tree = self.root
        for depth in range(1, len(path)):
            node = Node(tree, path[:depth])
            key = _key(node)
            # A mapping at its defaults is left out of the text, but a tensor or a list is not.
            must_exist = isinstance(path[depth], int) or path[: depth - 1] in (("inputs",), ("outputs",))
            if must_exist and isinstance(tree, dict) and key not in tree:
                node.fail(one_of(str(key), tree))
            inner = tree.setdefault(key, {}) if isinstance(tree, dict) else tree[key]
            if isinstance(inner, str) and inner in self.arrays:
                tree[key] = self._keep(self._with_elements(self.arrays[inner], Node(value, path), depth))
                return
            if key == "coefficients" and isinstance(inner, str) and inner in self.root.get("constants", ()):
                tree[key] = deepcopy(self.root["constants"][inner])  # the other tasks keep the shared block
                tree[key].pop("offset", None)
            tree = tree[key]
        tree[_key(Node(tree, path))] = value

    def _with_elements(self, array: Array, change: Node, depth: int) -> Array:
        """A copy with one element or one row changed. The path's steps from `depth` on are indices."""
        result = array.copy()
        part = result.reshape(shown_shape(array.shape))
        for end in range(depth + 1, len(change.path) + 1):
            step = Node(None, change.path[:end])
            if not part.ndim:
                step.fail("found a step into one value, expected the path to end before it")
            part = part[_index(step, len(part)), ...]
        with closing(self.reader()) as reader:
            values = reader.read(change, array.dtype.name)
        if squeezed(values.shape) != squeezed(part.shape):
            change.fail(f"found shape {list(values.shape)}, expected {list(part.shape)}")
        part[...] = values.reshape(part.shape)
        return result


def _key(node: Node) -> str | int:
    """What the last step of the node's path names in its value."""
    step = node.path[-1]
    if isinstance(node.value, list):
        return _index(node, len(node.value))
    if not isinstance(node.value, dict):
        node.fail("found a step into one value, expected the path to end before it")
    if isinstance(step, int):
        node.fail(f"found an index, expected one of: {', '.join(node.value) or '(none here)'}")
    is_users_name = len(node.path) == 2 and node.path[0] != "container"
    return step if is_users_name or step in node.value else step.lower()


def _is_register_field(program: Program, path: nodes.Path) -> bool:
    is_in_task = len(path) == 5 and path[0] == "tasks" and bool(program.descriptors)
    return is_in_task and str(path[2]).lower() in program.chip.blocks


def _with_fields(program: Program, changes: Sequence[_Change]) -> Program:
    tasks = list(program.descriptors)
    reader = RegisterReader(program.chip)
    for path, value in changes:
        index, block = _index(Node(None, path[:2]), len(tasks)), str(path[2]).lower()
        task = reader.stated(Entry(tasks[index]), {block: Node({str(path[3]): {str(path[4]): value}}, path[:3])}).task
        tasks[index] = task._replace(pinned=link_pins(program.chip, task))
    return replace(program, descriptors=tuple(tasks))
