"""The task manager: from the first descriptor it follows the links, until it has as many tasks as it was asked for."""

from itertools import islice
from typing import NamedTuple

from anetools.base.errors import AneError, DamagedFile, Fault, Refused
from anetools.base.limits import enforce
from anetools.emulator.address_space import AddressSpace
from anetools.formats.stream import walk
from anetools.isa.task import Task
from anetools.program.model import Program
from anetools.program.task_places import Place, unlinked
from anetools.specs import framing
from anetools.specs.generations import Generation
from anetools.specs.hwx import PAGE
from anetools.verify.links import link_faults, require_described, stated_value

_NEXT_OFFSET, _NEXT_SIZE = "header.next_pointer.offset", "header.size.next_size"


def task_count(program: Program) -> int:
    """How many of a program's tasks run. As on a device, a low count skips the rest."""
    require_described(program)
    if not program.descriptors:
        raise AneError("tasks: found none, expected at least one")
    return stated_value(program, "task_count", len(program.descriptors))


def broken_links(program: Program) -> list[Fault]:
    """Where the task manager would reach something else than the program's tasks."""
    return [fault for fault in link_faults(program) if fault.rule != "task-count"]


class Fetched(NamedTuple):
    tasks: tuple[Task, ...]
    count_fault: Fault | None
    spans: list[tuple[int, int]]  # the address and the size of the bytes that hold them


def fetch_tasks(
    chip: Generation, dram: AddressSpace, stream: int | None, first: int, count: int, size: int | None
) -> Fetched:
    """The tasks that run, and what is wrong with the count. Links are offsets from the address `stream`."""
    enforce("tasks", count, "tasks")
    try:
        if chip.traits.linked_tasks:
            found, has_more = _follow_links(chip, dram, stream, first, count, size)
        else:
            found, has_more = _follow_sizes(chip, dram, first, count), False
    except DamagedFile as error:
        raise Refused(Fault("broken-link", "first", f"no whole task ({error})", "a descriptor")) from None
    places = [place for place, _ in found]
    tasks = tuple(unlinked(chip, task, index, places) for index, (_, task) in enumerate(found))
    ends = [offset + size for offset, size in places]
    spans = (
        [(first, places[0].size), (stream or 0, max(ends[1:], default=0))]
        if chip.traits.linked_tasks
        else [(first, max(ends, default=0))]
    )
    expected = None
    if has_more:
        expected = f"more: tasks[{count - 1}] links to one that is skipped"
    elif len(tasks) < count:
        expected = f"{len(tasks)}, the tasks that the links reach"
    return Fetched(tasks, Fault("task-count", "count", str(count), expected) if expected else None, spans)


def _follow_links(
    chip: Generation, dram: AddressSpace, stream: int | None, first: int, count: int, size: int | None
) -> tuple[list[tuple[Place, Task]], bool]:
    """The tasks, and whether the last one links to another."""
    found = [_linked_task(chip, dram, first, size)]
    while True:
        index, (_, last) = len(found) - 1, found[-1]
        offset = last.get(chip, _NEXT_OFFSET)
        if not offset or len(found) == count:
            return found, bool(offset)
        if stream is None:
            raise Refused(Fault("unmapped-bar", _NEXT_OFFSET, "a link into BAR 0", "a buffer there", index))
        try:
            place, task = _linked_task(chip, dram, stream + offset, last.get(chip, _NEXT_SIZE))
        except DamagedFile:
            expected = f"the offset of a task that is as long as {_NEXT_SIZE} says"
            raise Refused(Fault("broken-link", _NEXT_OFFSET, hex(offset), expected, index)) from None
        found.append((place._replace(offset=offset), task))


def _linked_task(chip: Generation, dram: AddressSpace, address: int, size: int | None) -> tuple[Place, Task]:
    return next(walk(chip, dram.read(address, PAGE).tobytes(), 0, size))


def _follow_sizes(chip: Generation, dram: AddressSpace, first: int, count: int) -> list[tuple[Place, Task]]:
    """Tasks without links lie one after another, in one buffer."""
    buffer = dram.holding(first)
    assert buffer
    text = bytes(len(framing.STREAM_PREFIX)) + dram.read(first, min(buffer.end - first, count * PAGE)).tobytes()
    return list(islice(walk(chip, text), count))
