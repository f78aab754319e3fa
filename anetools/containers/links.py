"""The header fields that follow from a task's place in the stream."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from anetools.errors import AneError
from anetools.isa.task import Task
from anetools.specs.fields import LINK, Field
from anetools.specs.generations import Generation


class Place(NamedTuple):
    """Where a task lies in the stream, in bytes."""

    offset: int
    size: int


@cache
def link_fields(chip: Generation) -> tuple[tuple[int, Field], ...]:
    header = chip.blocks["header"].registers.values()
    return tuple((r.address, field) for r in header for field in r.fields.values() if field.role is LINK)


def link_values(chip: Generation, task: Task, index: int, places: Sequence[Place]) -> dict[str, int]:
    """What the rules give each link field, by its name."""
    is_last = index == len(places) - 1
    cores = 0
    if task.get(chip, "common.cfg.task_type") == 0:
        cores = 1 + task.get(chip, "common.cfg.active_ne")
        for spread in ("common.ne_cfg.fat_tile_en", "common.ne_cfg.wu_stack_log2"):
            cores += task.get(chip, spread) if spread in chip.fields else 0
    following = Place(0, 4) if is_last else places[index + 1]  # a size of one word is stored as 0
    return {
        "tid": index & 0xFFFF,
        "ene": cores & 7,
        "lnid": index > 0,
        "eon": is_last,
        "tbe": not is_last,
        "next_size": following.size,
        "offset": following.offset,
        "task_size": places[index].size,
        "last_task": is_last,
    }


def linked_words(chip: Generation, task: Task, index: int, places: Sequence[Place]) -> dict[int, int]:
    """A task's words with every link field that it does not state filled in."""
    words, values = dict(task.words), link_values(chip, task, index, places)
    for address, field in link_fields(chip):
        if not task.pinned.get(address, 0) & field.mask:
            try:
                words[address] = field.put(words.get(address, 0), int(values[field.name]))
            except ValueError as error:
                raise AneError(f"tasks[{index}].{chip.register(address).path}.{field.name}: {error}") from None
    return words


def unlinked(chip: Generation, task: Task, index: int, places: Sequence[Place]) -> Task:
    """The reverse: link fields that follow their rule are cleared, and the others are pinned."""
    words, values = dict(task.words), link_values(chip, task, index, places)
    pinned: dict[int, int] = {}
    for address, field in link_fields(chip):
        if field.get(words[address]) == values[field.name]:
            words[address] &= ~field.mask
        else:
            pinned[address] = pinned.get(address, 0) | field.mask
    return task._replace(words=words, pinned=pinned)
