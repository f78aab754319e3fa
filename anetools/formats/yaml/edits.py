"""Edits by path: the one mechanism behind `Program.set`, `--set`, an op's `set:` and `Builder.set`.

The program becomes a lazy tree. An edit expands only the nodes on its path, and only those are packed again.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path as FilePath
from typing import Any

import numpy as np

from anetools.base.arrays import Array, squeezed
from anetools.base.errors import AneError, warn
from anetools.formats.losses import require_edits_kept
from anetools.formats.yaml import parser
from anetools.formats.yaml.dropped_edits import Change, refuse_dropped
from anetools.formats.yaml.lookup import indexes_of, key_of, resolved, shown_shape, split_path
from anetools.formats.yaml.schema.arrays import ArrayReader
from anetools.formats.yaml.schema.coefficients import ConstantReader
from anetools.formats.yaml.schema.nodes import Path, ValueNode, collected_warnings
from anetools.formats.yaml.schema.program import (
    ProgramReader,
    TaskReader,
    frame_values,
    task_and_constant_values,
    task_values,
    top_level,
)
from anetools.formats.yaml.schema.registers import RegisterReader
from anetools.formats.yaml.schema.shown_registers import RegisterLister
from anetools.program.blocks import Entry
from anetools.program.link import link_pins
from anetools.program.model import Program
from anetools.specs.generations import Generation

_MAX_DEPTH = 32


def changes_of(edits: Mapping[str, object]) -> list[Change]:
    """A caller's paths and values, copied so that nothing of the caller's is kept."""
    if not isinstance(edits, Mapping):
        raise AneError(f"edits: found {type(edits).__name__}, expected a mapping from paths to values")
    return [(steps := split_path(path), _copied(ValueNode(value, steps))) for path, value in edits.items()]


def read_change(edit: str) -> Change:
    """`--set PATH=VALUE`, where the value is YAML."""
    path, _, value = edit.partition("=")
    if not value.strip():
        raise AneError(f"--set: found {edit!r}, expected PATH=VALUE")
    try:
        return split_path(path), parser.parse(value.encode(errors="surrogateescape")).root
    except AneError as error:
        raise AneError(f"--set {path}: {str(error).removeprefix('line 1: ')}") from None


def _copied(node: ValueNode) -> Any:
    value = node.value
    if len(node.path) > _MAX_DEPTH:
        node.fail(f"found more than {_MAX_DEPTH} levels of nesting")
    if isinstance(value, Mapping):
        return {str(key): _copied(ValueNode(each, (*node.path, str(key)))) for key, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return np.array(value) if value.ndim else _copied(ValueNode(value.item(), node.path))
    if isinstance(value, list | tuple | range):
        rows = (each.tolist() if isinstance(each, np.ndarray) else each for each in value)
        return [_copied(ValueNode(each, (*node.path, at))) for at, each in enumerate(rows)]
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, str) and value.encode(errors="replace").decode() != value:
        node.fail("found half a surrogate pair, expected text that UTF-8 can hold")
    if not isinstance(value, str | int | float):
        node.fail(f"found {type(value).__name__}, expected a number, a name, an array, a list or a mapping")
    return value


def edited(program: Program, changes: Sequence[Change], allowed: Iterable[FilePath] = ()) -> Program:
    """Coefficients are packed again to suit the new fields. Where that cannot be, the fields change alone."""
    values = frame_values(program) | task_and_constant_values(
        program, program.relocatable, RegisterLister(program.chip)
    )
    stated: list[Change] = []
    with closing(ArrayReader(FilePath(), allowed)) as arrays:
        for path, value in changes:
            edit = _Edit(path, value, arrays, values.get("constants"))
            values = edit.applied(ValueNode(values))
            stated += [(target, value) for target in edit.targets]
        if values["generation"] != program.generation:  # the same names may stand for other bits
            values["tasks"] = [each.expanded().value for each in ValueNode(values["tasks"], ("tasks",)).items()]
        try:
            with collected_warnings() as notes:
                reader = ProgramReader(top_level(ValueNode(values)), arrays)
                result = reader.program()
        except AneError as error:
            if not all(path[0] == "tasks" and _is_field(program.chip, path[2:]) for path, _ in changes):
                raise
            result = _with_fields_alone(program, changes)
            warn(f"{error}; the coefficient bytes are left as they were")
        else:
            refuse_dropped(stated, notes, values, result, reader.relocatable)
            for note in notes:
                ValueNode(None, note[0]).warn(note[1])
    result.require_arrays()
    require_edits_kept(program, result)
    if len(result.descriptors) == len(program.descriptors):
        pairs = zip(result.descriptors, program.descriptors, strict=True)
        result = replace(result, descriptors=tuple(new._replace(origin=old.origin) for new, old in pairs))
    return replace(result, graph=program.graph, is_edited=True)


def with_fields(chip: Generation, entry: Entry, edits: Mapping[str, object]) -> Entry:
    """One task that is not linked yet, edited by paths such as `ne.mac_cfg.op_mode`.

    Its coefficients follow a change of layout where they can. Else they stay, for `check` to judge.
    """
    changes = changes_of(edits)
    values = task_values(RegisterLister(chip), entry)
    with closing(ArrayReader(FilePath())) as arrays:
        for path, value in changes:
            values = _Edit(path, value, arrays).applied(ValueNode(values))
        try:
            with collected_warnings():  # the op chose the coefficients that are left out, not the user
                result = TaskReader(chip, ConstantReader({}, arrays)).read(ValueNode(values))
        except AneError:
            if not all(_is_field(chip, path) for path, _ in changes):
                raise
            result = entry
            for path, value in changes:
                result = _with_field(RegisterReader(chip), result, ValueNode(value, path))
    return result._replace(task=result.task._replace(origin=entry.task.origin))


class _Edit:
    """One change. Whatever lies on its path is copied, since other tasks may share it."""

    def __init__(self, path: Path, value: Any, arrays: ArrayReader, shared: Any = None) -> None:
        self.path, self.value, self.arrays, self.shared = path, value, arrays, shared
        self.targets: list[Path] = []  # with each index resolved; for an element, its array

    def applied(self, node: ValueNode) -> Any:
        """What replaces `node`, which stands for the first steps of the path."""
        depth = len(node.path)
        if depth == len(self.path):
            self.targets.append(node.path)
            return self.value
        own = resolved(node, self.shared)
        if isinstance(own.value, np.ndarray):
            self.targets.append(node.path)
            return self._with_elements(own)
        if isinstance(own.value, list):
            items = list(own.value)
            for index in indexes_of(own, self.path[depth]):
                items[index] = self.applied(ValueNode(items[index], (*node.path, index)))
            return items
        # A mapping at its defaults is left out of the values, but a tensor or a list is not.
        following = self.path[depth + 1 : depth + 2]
        must_exist = any(isinstance(step, int) or node.path in (("inputs",), ("outputs",)) for step in following)
        key = key_of(own, self.path[depth], must_exist)
        mapping = own.value | {key: self.applied(ValueNode(own.value.get(key, {}), (*node.path, key)))}
        if key == "bar" or depth + 2 != len(self.path) or str(self.path[-1]).lower() != "bar":
            return mapping
        return _with_high_half(own.value, mapping, key)

    def _with_elements(self, node: ValueNode) -> Array:
        """A copy with one element or one row changed. Whether integers fit is judged once all edits are made."""
        is_float = node.value.dtype == np.float16
        result: Array = node.value.astype(np.float16 if is_float else np.float64, order="C")
        part = result.reshape(shown_shape(result.shape))
        for depth in range(len(node.path), len(self.path)):
            [index] = indexes_of(ValueNode(part, self.path[:depth]), self.path[depth], allow_all=False)
            part = part[index, ...]
        change = ValueNode(self.value, self.path)
        values = self.arrays.read(change, "float16" if is_float else None)
        if squeezed(values.shape) != squeezed(part.shape):
            change.fail(f"found shape {list(values.shape)}, expected {list(part.shape)}")
        part[...] = values.reshape(part.shape)
        return result


def _with_high_half(before: dict[str, Any], after: dict[str, Any], register: str) -> dict[str, Any]:
    """A block in which a new BAR for a `_lo` register is its `_hi` register's too, if the two had the same."""
    high = f"{register.removesuffix('_lo')}_hi"
    low_fields, high_fields = before.get(register), before.get(high)
    if not (isinstance(low_fields, dict) and isinstance(high_fields, dict)):
        return after
    if "bar" not in high_fields or high_fields["bar"] != low_fields.get("bar"):
        return after
    return after | {high: high_fields | {"bar": after[register]["bar"]}}


def _is_field(chip: Generation, path: Path) -> bool:
    return len(path) == 3 and str(path[0]).lower() in chip.blocks


def _with_field(reader: RegisterReader, entry: Entry, change: ValueNode) -> Entry:
    *task, block, register, field = change.path
    block = str(block).lower()
    return reader.stated(entry, {block: ValueNode({str(register): {str(field): change.value}}, (*task, block))})


def _with_fields_alone(program: Program, changes: Sequence[Change]) -> Program:
    tasks, reader = list(program.descriptors), RegisterReader(program.chip)
    for path, value in changes:
        for index in indexes_of(ValueNode(tasks, path[:1]), path[1]):
            task = _with_field(reader, Entry(tasks[index]), ValueNode(value, ("tasks", index, *path[2:]))).task
            tasks[index] = task._replace(pinned=link_pins(program.chip, task))
    return replace(program, descriptors=tuple(tasks))
