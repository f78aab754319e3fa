"""Give each constant block its offset, and each task the fields that find it."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from anetools.base.errors import AneError
from anetools.base.limits import enforce
from anetools.base.tensors import Bytes, Tensor, align
from anetools.isa.task import Task
from anetools.program.blocks import Constant, Entry, Relocatable
from anetools.program.container import Patch
from anetools.program.stream_fields import base_path, bits, stream_bits
from anetools.specs.coefficients import STREAM_ALIGNMENT
from anetools.specs.fields import HEADER
from anetools.specs.generations import CONSTANTS_BAR, Generation
from anetools.specs.hwx import PAGE

EMPTY_CONSTANTS = bytes(PAGE)
"""What the compiler gives a program without coefficients."""


class Cursor:
    """The rule for one section: a used block follows the one before it, and an unused one follows them all."""

    def __init__(self) -> None:
        self.end = self.highest = 0

    def next_offset(self, is_used: bool) -> int:
        return align(self.end if is_used else self.highest, STREAM_ALIGNMENT)

    def advance(self, offset: int, constant: Constant) -> None:
        self.end = offset + constant.size
        self.highest = max(self.highest, self.end)


def place(relocatable: Relocatable) -> dict[Constant, int]:
    """Each block's offset. A block moves from its stated offset if earlier ones now overlap it.

    Unused data with a stated offset never moves: a task that we cannot decode may read it.
    """
    wanted: dict[Constant, int] = {}
    cursors: dict[int, Cursor] = {}
    unused = set(relocatable.unused)
    for constant in relocatable.blocks():
        cursor = cursors.setdefault(constant.bar, Cursor())
        wanted[constant] = cursor.next_offset(constant not in unused) if constant.offset is None else constant.offset
        cursor.advance(wanted[constant], constant)
    offsets: dict[Constant, int] = {}
    ends: dict[int, int] = {}
    fixed = {constant for constant in unused if constant.offset is not None and not constant.is_zero}
    # At each step, the fixed blocks that still lie ahead in each section, nearest last.
    ahead: dict[int, list[Constant]] = {bar: [] for bar in cursors}
    ordered = sorted(wanted, key=wanted.__getitem__)
    for constant in filter(fixed.__contains__, reversed(ordered)):
        ahead[constant.bar].append(constant)
    for constant in (each for each in ordered if each not in fixed):
        end, obstacles = ends.get(constant.bar, 0), ahead[constant.bar]
        offset = wanted[constant] if wanted[constant] >= end else align(end, STREAM_ALIGNMENT)
        while obstacles and wanted[obstacles[-1]] < offset + constant.size:
            passed = obstacles.pop()
            if (passed_end := wanted[passed] + passed.size) > offset:
                offset = align(passed_end, STREAM_ALIGNMENT)
        offsets[constant], ends[constant.bar] = offset, offset + constant.size
    for before, after in pairwise(sorted(fixed, key=lambda each: (each.bar, wanted[each]))):
        if before.bar == after.bar and wanted[before] + before.size > wanted[after]:
            raise AneError(f"constants: found that {after.name!r} overlaps {before.name!r}, expected room for each")
    return offsets | {constant: wanted[constant] for constant in ordered if constant in fixed}


def _section(constants: Sequence[tuple[Constant, int]]) -> Bytes:
    size = max(offset + constant.size for constant, offset in constants)
    enforce("file_size", size, "bytes of constants")
    section = np.zeros(size, np.uint8).data
    for constant, offset in constants:
        for at, data in constant.pieces:
            section[offset + at : offset + at + len(data)] = data
        # The same bytes, now held once: large weights are then never in memory twice.
        stored = section[offset:].toreadonly()
        constant.pieces = tuple(Patch(at, stored[at : at + len(data)]) for at, data in constant.pieces)
    return section.toreadonly()


def linked_task(chip: Generation, entry: Entry, offsets: dict[Constant, int]) -> Task:
    task = entry.task
    if not (entry.coefficients or entry.references or task.pinned):
        return task
    words, bars = dict(task.words), dict(task.bars)
    for path, (constant, delta) in entry.references.items():
        address, mask, value = bits(chip, path, offsets[constant] + delta)
        words[address] = words[address] & ~mask | value
    if entry.coefficients and (layout := entry.layout):
        defaults, pinned, always = chip.defaults, task.pinned, chip.traits.writes_every_register
        for address, mask, value in stream_bits(chip, task, layout, entry.coefficients, offsets[entry.coefficients]):
            word = words.get(address, defaults[address])
            if not pinned.get(address, 0) & mask and (always or word & mask != value):
                words[address] = word & ~mask | value
        if not chip.traits.bars_in_header:
            low = chip.address(base_path(layout))
            for address in (low, low + 4):
                words.setdefault(address, 0)
                bars.setdefault(address, bars.get(low, entry.coefficients.bar))
    return task._replace(words=words, bars=bars, pinned=link_pins(chip, task))


def task_at_origin(chip: Generation, entry: Entry) -> Task:
    """With every block at offset 0, since where a block lies is no part of what a task does."""
    references = {path: each._replace(delta=max(each.delta, 0)) for path, each in entry.references.items()}
    return linked_task(chip, entry._replace(references=references), defaultdict(int))


def link_pins(chip: Generation, task: Task) -> dict[int, int]:
    """The masks of the link fields that the user stated, which a Program keeps."""
    kernel_bases = chip.address("header.kernel_bases.kbase0") if chip.traits.bars_in_header else None
    return {address: mask for address, mask in task.pinned.items() if address >= HEADER and address != kernel_bases}


def link(
    chip: Generation, form: str, tensors: Sequence[Tensor], relocatable: Relocatable
) -> tuple[tuple[Task, ...], dict[int, Bytes]]:
    """The tasks with their addresses filled in, and the constant sections by BAR."""
    offsets = place(relocatable)
    by_bar: dict[int, list[tuple[Constant, int]]] = {}
    for constant, offset in offsets.items():
        by_bar.setdefault(constant.bar, []).append((constant, offset))
    for tensor in tensors:
        if tensor.bar in by_bar:
            raise AneError(f"constants: found a block on BAR {tensor.bar}, expected a BAR that no tensor has")
    sections = {CONSTANTS_BAR: b"" if form == "raw" else EMPTY_CONSTANTS} | {
        bar: _section(constants) for bar, constants in by_bar.items()
    }
    tasks = []
    for index, entry in enumerate(relocatable.entries):
        try:
            tasks.append(linked_task(chip, entry, offsets))
        except AneError as error:
            raise AneError(f"tasks[{index}].{error}") from None
    return tuple(tasks), sections
