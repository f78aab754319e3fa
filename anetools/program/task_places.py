"""Where each task lies in the stream, and the header fields that follow from that."""

from bisect import bisect, insort
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from anetools.base.errors import AneError
from anetools.base.tensors import align
from anetools.isa.task import Task
from anetools.program import records
from anetools.specs import framing
from anetools.specs.fields import LINK, Field
from anetools.specs.generations import Generation


class Place(NamedTuple):
    """Where a task lies in the stream, in bytes."""

    offset: int
    size: int


def following_offset(chip: Generation, end: int) -> int:
    """The first place that a task can have after `end`."""
    if chip.traits.linked_tasks:
        return align(end, framing.LINKED_ALIGNMENT)
    return align(max(end, len(framing.STREAM_PREFIX)), framing.SIZED_ALIGNMENT)


def _offset_by_rule(chip: Generation, end: int, size: int) -> int:
    """A task that would cross a page boundary moves up to it."""
    offset = following_offset(chip, end)
    boundary = align(offset, framing.TASK_PAGE)
    return boundary if offset + size > boundary else offset


def place_tasks(
    chip: Generation, tasks: Sequence[Task], across_pages: bool = False
) -> tuple[list[Place], list[tuple[int, ...]]]:
    """Each task's place and record words. A task moves from its stated offset if earlier ones now overlap it."""
    places: list[Place] = []
    ordered: list[Place] = []
    words, end = [], 0
    for task in tasks:
        words.append(records.record_words(chip, task))
        header = chip.header_words + task.get(chip, "header.flags.tde")
        size = 4 * (header + len(words[-1]) + len(records.written(words[-1], chip.traits.dense_records)))
        if task.offset is not None and _is_free(chip, Place(task.offset, size), ordered):
            place = Place(task.offset, size)
        else:
            place = Place(following_offset(chip, end) if across_pages else _offset_by_rule(chip, end, size), size)
        places.append(place)
        insort(ordered, place)
        end = max(end, place.offset + size)
    return places, words


def _is_free(chip: Generation, place: Place, taken: Sequence[Place]) -> bool:
    """Whether the next task can be found at this place. `taken` is sorted."""
    at = bisect(taken, place)
    if at and taken[at - 1].offset + taken[at - 1].size > place.offset:
        return False
    if at < len(taken):  # only links lead backwards, and a link to 0 ends the program
        return chip.traits.linked_tasks and place.offset > 0 and place.offset + place.size <= taken[at].offset
    return True


def stated_offsets(chip: Generation, tasks: Sequence[Task], places: Sequence[Place]) -> tuple[Task, ...]:
    """The reverse of `place_tasks`: each task that the rule would put elsewhere states its offset."""
    result, end = [], 0
    for task, (offset, size) in zip(tasks, places, strict=True):
        is_stated = task.offset is not None or offset != _offset_by_rule(chip, end, size)
        result.append(task._replace(offset=offset) if is_stated else task)
        end = max(end, offset + size)
    return tuple(result)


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
