"""The task stream: tasks laid out one after another, and found again by their links or sizes."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from construct import ConstructError

from anetools.base.errors import AneError, DamagedFile
from anetools.base.limits import enforce
from anetools.base.tensors import align
from anetools.formats.image import Image, stray_bytes
from anetools.isa.task import Task
from anetools.program import records
from anetools.program.container import Patch
from anetools.program.model import Program
from anetools.program.task_places import Place, following_offset, linked_words, place_tasks, stated_offsets, unlinked
from anetools.specs import framing
from anetools.specs.fields import HEADER
from anetools.specs.generations import Generation

_MAX_TASK_BYTES = 0x2000


class Stream(NamedTuple):
    data: bytes
    places: list[Place]
    records: list[tuple[int, ...]]  # each task's record words

    @property
    def end(self) -> int:
        """Of the tasks, which filler may follow."""
        return max((place.offset + place.size for place in self.places), default=len(self.data))


def _refuse_unaligned(chip: Generation, index: int, offset: int) -> None:
    step, first = (4, 0) if chip.traits.linked_tasks else (framing.SIZED_ALIGNMENT, len(framing.STREAM_PREFIX))
    if offset % step or offset < first:
        raise AneError(f"tasks[{index}].offset: found {offset:#x}, expected a multiple of {step:#x} from {first:#x} on")


def write_stream(program: Program) -> Stream:
    chip = program.chip
    places, record_words = place_tasks(chip, program.descriptors)
    image = Image()
    if program.descriptors:
        adapter = framing.DescriptorAdapter(chip)
        for index, task in enumerate(program.descriptors):
            _refuse_unaligned(chip, index, places[index].offset)
            words = linked_words(chip, task, index, places)
            descriptor = records.to_descriptor(chip, task, words, record_words[index])
            image.add(places[index].offset, adapter.build(descriptor), f"tasks[{index}]")
    for patch in program.filler:
        if any(patch.data):
            image.add(patch.offset, patch.data, "filler")
        image.extend_to(patch.offset + len(patch.data))
    if chip.described and not chip.traits.linked_tasks and all(patch.offset for patch in program.filler):
        image.add(0, framing.STREAM_PREFIX[:1], "the stream's prefix")
    return Stream(image.tobytes(), places, record_words)


def walk(
    chip: Generation, text: bytes, start: int = 0, first_size: int | None = None, base: int = 0
) -> Iterator[tuple[Place, Task]]:
    """The tasks in the order that they run, with their link fields as stored.

    `start` is the first task's offset, and `first_size` its size where tasks are linked. `base` is the
    stream's file offset, for errors.
    """
    adapter = framing.DescriptorAdapter(chip)
    seen: set[int] = set()

    def fetch(offset: int, size: int | None) -> tuple[Place, Task]:
        name = f"tasks[{len(seen)}]"
        seen.add(offset)
        enforce("tasks", len(seen), "tasks")
        if size is not None and offset + size > len(text):
            problem = f"found {max(len(text) - offset, 0):#x} bytes before the stream ends, expected {size:#x}"
            raise DamagedFile(base + offset, name, problem, size)
        reader = (
            adapter if size is not None else framing.DescriptorAdapter(chip, chip.address("tile_dma_dst.dma_cfg.en"))
        )
        try:
            descriptor = reader.parse(text[offset : offset + (_MAX_TASK_BYTES if size is None else size)])
        except ConstructError as error:
            raise DamagedFile(base + offset, name, str(error), size or _MAX_TASK_BYTES) from None
        words = len(descriptor.header) + sum(1 + len(values) for _, values in descriptor.records)
        return Place(offset, 4 * words), records.from_descriptor(chip, descriptor)

    if chip.traits.linked_tasks:
        offset, size = start, first_size
        while True:
            place, task = fetch(offset, size)
            yield place, task
            offset, size = task.get(chip, "header.next_pointer.offset"), task.get(chip, "header.size.next_size")
            if not offset:
                return
            if offset in seen or offset % 4 or offset >= len(text):
                found = "a loop back to" if offset in seen else "a broken link to"
                raise DamagedFile(
                    base + place.offset + chip.address("header.next_pointer.offset") - HEADER,
                    f"tasks[{len(seen) - 1}].header.next_pointer.offset",
                    f"found {found} {offset:#x}, expected a new task in the stream's {len(text):#x} bytes",
                )
    offset, size_field = following_offset(chip, start), chip.field("header.id.task_size")
    while offset + 4 <= len(text):
        size = size_field.get(int.from_bytes(text[offset : offset + 4], "little"))
        if size:
            yield fetch(offset, size)
        offset = align(offset + max(size, 1), framing.SIZED_ALIGNMENT)


def read_stream(
    chip: Generation, text: bytes, found: Sequence[tuple[Place, Task]], base: int = 0
) -> tuple[tuple[Task, ...], tuple[Patch, ...]]:
    """Walked tasks as free values, and the bytes of the stream that belong to none of them."""
    places = [place for place, _ in found]
    ordered = sorted(places)
    for before, after in pairwise(ordered):
        if before.offset + before.size > after.offset:
            name = f"tasks[{places.index(after)}]"
            raise DamagedFile(base + after.offset, name, f"overlaps tasks[{places.index(before)}]")
    tasks = stated_offsets(chip, [unlinked(chip, task, at, places) for at, (_, task) in enumerate(found)], places)
    if not chip.described:
        return (), (Patch(0, text),)
    if not tasks:
        raise DamagedFile(base, "task stream", "found no task, expected at least one")

    at = 0 if chip.traits.linked_tasks else len(framing.STREAM_PREFIX)
    filler = [] if text.startswith(framing.STREAM_PREFIX[:at]) else [Patch(0, text[:at])]
    for place in ordered:
        filler += stray_bytes(text, at, place.offset)
        at = place.offset + place.size
    if at < len(text):
        filler.append(Patch(at, text[at:]))
    return tasks, tuple(filler)


def stored_stream(chip: Generation, text: bytes, found: Sequence[tuple[Place, Task]]) -> Stream:
    """What `write_stream` would give for walked tasks, without building their bytes again."""
    return Stream(text, [place for place, _ in found], [records.record_words(chip, task) for _, task in found])
