"""`--set PATH=VALUE`: edits to a program's register-level YAML."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from anetools.arrays import Array
from anetools.errors import AneError, AneWarning
from anetools.listing.link import link, link_pins
from anetools.listing.model import Entry
from anetools.program import Program
from anetools.text import nodes, parser
from anetools.text.arrays import ArrayReader
from anetools.text.nodes import Node, split_path
from anetools.text.reader import read_listing
from anetools.text.registers import RegisterReader
from anetools.text.scalars import float_text
from anetools.text.writer import yaml_lines


def edited(program: Program, edits: Sequence[str], allowed: Sequence[Path] = ()) -> Program:
    """Coefficients are packed again to suit the new fields. Where that cannot be, the fields change alone."""
    changes = []
    for edit in edits:
        target, equals, value = edit.partition("=")
        if not equals or not value.strip():
            raise AneError(f"--set: found {edit!r}, expected PATH=VALUE")
        changes.append((split_path(target), parser.parse(value).root))
    arrays: dict[str, Array] = {}

    def keep(name: str, array: Array) -> str:
        arrays[f"memory.npz:{name}"] = array
        return f"memory.npz:{name}"

    root = parser.parse("\n".join(yaml_lines(program, keep))).root
    for path, value in changes:
        _put(root, path, value, arrays)
    try:
        return link(read_listing(parser.Document(root, "", {}), ArrayReader(Path(), allowed, arrays)))
    except AneError as error:
        if not program.tasks or not all(
            len(path) == 5 and path[0] == "tasks" and path[2] in program.chip.blocks for path, _ in changes
        ):
            raise
        result = _with_fields(program, changes)
        warnings.warn(f"{error}; the coefficient bytes are left as they were", AneWarning, stacklevel=2)
        return result


def _put(root: Any, path: nodes.Path, value: Any, arrays: dict[str, Array]) -> None:
    tree = root
    for depth, step in enumerate(path):
        is_last, node = depth == len(path) - 1, Node(tree, path[: depth + 1])
        if isinstance(tree, list):
            index = int(step) if isinstance(step, int) or step.isdigit() else len(tree)
            if not -len(tree) <= index < len(tree):
                node.fail(f"found {step!r}, expected an index under {len(tree)}")
            step = index
        elif not isinstance(tree, dict) or isinstance(step, int):
            node.fail(
                f"found {step!r}, expected a path that ends before it"
                if isinstance(tree, str)
                else f"found [{step}], expected a name"
            )
        else:
            step = step if step in tree or depth == 1 else step.lower()
            tree.setdefault(step, {})
        if is_last:
            tree[step] = value
        elif step == "coefficients" and isinstance(tree[step], str):  # a shared block: this task gets its own
            tree[step] = _copied(root["constants"][tree[step]])
            tree[step].pop("offset", None)
        elif isinstance(tree[step], str) and tree[step] in arrays:
            tree[step] = _as_lists(arrays[tree[step]])
        tree = tree[step]


def _copied(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _copied(value) for key, value in tree.items()}
    return [_copied(value) for value in tree] if isinstance(tree, list) else tree


def _as_lists(array: Array) -> Any:
    if array.ndim > 3 and array.shape[-2:] == (1, 1):
        array = array[..., 0, 0]
    if array.ndim > 1:
        return [_as_lists(row) for row in array]
    return (
        [float_text(bits).strip('"') for bits in array.view("u2").tolist()]
        if array.itemsize == 2
        else list(map(str, array))
    )


def _with_fields(program: Program, changes: Sequence[tuple[nodes.Path, Any]]) -> Program:
    tasks = list(program.tasks)
    reader = RegisterReader(program.chip)
    for path, value in changes:
        index, block = int(path[1]), str(path[2])
        task = reader.stated(Entry(tasks[index]), {block: Node({path[3]: {path[4]: value}}, path[:3])}).task
        tasks[index] = task._replace(pinned=link_pins(program.chip, task))
    return replace(program, tasks=tuple(tasks))
