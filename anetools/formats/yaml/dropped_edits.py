"""Refuse an edit that would have no effect, such as an offset that the assembler has to move."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from anetools import formats as containers
from anetools.base.arrays import Array
from anetools.formats.yaml.schema.nodes import LEFT_OUT, Note, Path, ValueNode
from anetools.formats.yaml.schema.program import KEYS
from anetools.isa.coefficients.packing import bits_of
from anetools.program.blocks import Constant, Relocatable
from anetools.program.container import Container
from anetools.program.link import place
from anetools.program.model import Program
from anetools.program.records import keeps_overwritten, keeps_records

Change = tuple[Path, Any]


def refuse_dropped(
    stated: list[Change], notes: list[Note], values: Any, result: Program, relocatable: Relocatable
) -> None:
    """`values` is the tree after all edits, and `notes`, `result` and `relocatable` what reading it gave."""
    offsets = cache(partial(place, relocatable))
    left_out = {path: problem.removeprefix(LEFT_OUT) for path, problem in notes if problem.startswith(LEFT_OUT)}
    for path in dict.fromkeys(leaf for target, value in stated for leaf in _leaves(target, value)):
        node = _node_at(ValueNode(values), path)
        causes = (left_out[path[:depth]] for depth in range(len(path) + 1) if path[:depth] in left_out)
        if node and (cause := next(causes, None) or _why_dropped(node, result, relocatable, offsets)):
            node.fail(f"the edit would be lost, since {cause}")


def _leaves(path: Path, value: Any) -> Iterator[Path]:
    """Down to an array or a single value."""
    if isinstance(value, dict) and value:
        for key, each in value.items():
            yield from _leaves((*path, key if path == ("constants",) else key.lower()), each)
    elif isinstance(value, list) and path == ("tasks",):
        for at, each in enumerate(value):
            yield from _leaves((*path, at), each)
    else:
        yield path


def _node_at(node: ValueNode, path: Path) -> ValueNode | None:
    """None where a later edit has replaced it."""
    for step in path:
        if isinstance(node.value, dict):
            found = [each for key, each in node.value.items() if step in (key, key.lower())]
        else:
            found = node.value[step : step + 1] if isinstance(node.value, list) and isinstance(step, int) else []
        if not found:
            return None
        node = ValueNode(found[0], (*node.path, step))
    return node


def _why_dropped(
    node: ValueNode, result: Program, relocatable: Relocatable, offsets: Callable[[], dict[Constant, int]]
) -> str:
    block: Constant | None
    match node.path:
        case ("tasks", int(at), "offset") if (found := result.places[at].offset) != node.integer():
            return f"the task cannot lie there: it would overlap another or not be found, and moves to {found:#x}"
        case ("tasks", int(at), "records") if not keeps_records(result.chip, result.descriptors[at]):
            return "these records do not write the task's registers"
        case ("tasks", int(at), "overwritten") if not keeps_overwritten(result.chip, result.descriptors[at]):
            return "the task's records do not write that many registers twice"
        case ("tasks", _, "zeroed") if not result.chip.traits.writes_every_register:
            return f"{result.generation} writes only the registers that are stated"
        case ("container", "order" | "omitted" | "relocations" as key, *_) if node.value and result.form == "hwx":
            without = replace(result, container=result.container._replace(**{key: getattr(Container(), key)}))
            is_idle = containers.write(result).chunks() == containers.write(without).chunks()
            return "it changes nothing in this file" if is_idle else ""
        case ("tasks", int(at), "coefficients", "offset" | "indexes"):
            block = relocatable.entries[at].coefficients
        case ("constants", name, "offset" | "indexes"):
            block = next((each for each in relocatable.blocks() if each.name == name), None)
        case (key, *_) if key == "ane" or key not in KEYS:
            return "it is a key of the text, and no part of the program"
        case _:
            return ""
    if block and node.path[-1] == "offset" and (found := offsets()[block]) != block.offset:
        return f"the block cannot lie there: it would overlap another, and moves to {found:#x}"
    if block and isinstance(node.value, np.ndarray) and not _indexes_give_weights(node.value, block):
        return "that entry of the palette is not the weight; set `weights`"
    return ""


def _indexes_give_weights(indexes: Array, block: Constant) -> bool:
    palettes, weights = (np.asarray(block.contents().get(name, ())) for name in ("palette", "weights"))
    if weights.size != indexes.size or not palettes.size:
        return True
    entries = np.atleast_2d(palettes).take(indexes.astype(int).ravel(), axis=1, mode="clip")
    return bool((bits_of(entries) == bits_of(weights).ravel()).any(axis=0).all())
