"""Cut the constant sections into blocks, by what the tasks read."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from anetools.base.errors import AneError, Fault, Refused
from anetools.base.tensors import Bytes, align
from anetools.isa.coefficients import packing
from anetools.isa.coefficients.layout import Layout
from anetools.isa.kernel_dma import KERNEL_BASE, TABLE_BASE, decode_kernel
from anetools.isa.neural import decode_layout
from anetools.isa.operation import Kernel, Operation
from anetools.isa.registers import Registers
from anetools.isa.strided import matrix_blocks
from anetools.isa.task import Task
from anetools.program.blocks import Constant, Entry, Reference, Relocatable, are_apart, stored_layout
from anetools.program.container import Patch
from anetools.program.link import EMPTY_CONSTANTS, Cursor
from anetools.program.stream_fields import derivable, stream_bits
from anetools.specs.coefficients import STREAM_ALIGNMENT, TABLE_SIZE
from anetools.specs.generations import CONSTANTS_BAR, Generation
from anetools.specs.ports import PORTS


@dataclass
class _Span:
    """Bytes that tasks read in one way."""

    start: int
    end: int
    fields: list[tuple[int, str]] = field(default_factory=list)  # each task and address field that points here
    packed: Constant | None = None
    owners: list[tuple[int, Layout]] = field(default_factory=list)
    dtype: str = "uint8"


class Linked(NamedTuple):
    """A program's tasks, and the sections that they point into."""

    chip: Generation
    form: str
    descriptors: Sequence[Task]
    decoded: Sequence[Operation | Fault]
    constants: Mapping[int, Bytes]


def unlink(program: Linked, chosen: Container[int] | None) -> Relocatable:
    chip, decoded = program.chip, program.decoded
    spans: dict[int, dict[object, _Span]] = {bar: {} for bar in program.constants}
    for index, operation in enumerate(decoded):
        _note_reads(program, index, operation, spans)

    owned: dict[int, tuple[Constant, Layout]] = {}
    references: dict[int, dict[str, Reference]] = {}
    offsets: dict[Constant, int] = {}
    unused: list[Constant] = []
    for bar, section in program.constants.items():
        placed: list[tuple[int, Constant]] = []
        for cluster in _clusters(list(spans[bar].values())):
            start, end, constant = cluster[0].start, max(span.end for span in cluster), cluster[0].packed
            is_unread = chosen is not None and not any(index in chosen for index, _ in cluster[0].owners)
            if constant and len(cluster) == 1 and (is_unread or _packs_again(constant, section[start:end])):
                owned |= {index: (constant, layout) for index, layout in cluster[0].owners}
                constant.name = "shared" if len(cluster[0].owners) > 1 else None
            else:
                constant = _plain(bar, section[start:end], "data", cluster[0].dtype)
                for index, path in (each for span in cluster for each in span.fields):
                    delta = program.descriptors[index].get(chip, path) - start
                    references.setdefault(index, {})[chip.path(path)] = Reference(constant, delta)
            placed.append((start, constant))
        leftovers = list(_leftovers(program, bar, placed))
        unused += (constant for _, constant in leftovers)
        offsets |= {constant: offset for offset, constant in (*placed, *leftovers)}

    entries = tuple(
        _entry(chip, task, owned.get(index), references.get(index, {}), offsets)
        for index, task in enumerate(program.descriptors)
    )
    relocatable = Relocatable(entries, tuple(unused))
    _name_and_pin(relocatable, offsets)
    if any(isinstance(operation, Fault) for operation in decoded):  # such a task may read what seems unused
        for constant in unused:
            constant.offset = constant.offset if constant.is_zero else offsets[constant]
    return relocatable


def _kernel(chip: Generation, task: Task, operation: Operation | Fault) -> Kernel | None:
    """A task that is refused for some other field still shows its coefficients."""
    if isinstance(operation, Operation):
        return operation.kernel
    registers = Registers(chip, task)
    try:
        layout = decode_layout(registers)
        return layout and decode_kernel(registers, layout)
    except Refused:
        return None


def _note_reads(
    program: Linked, index: int, operation: Operation | Fault, spans: dict[int, dict[object, _Span]]
) -> None:
    def note(bar: int, start: int, end: int, paths: Sequence[str], key: object = None) -> _Span | None:
        size = len(program.constants.get(bar, b""))
        if start >= min(end, size):
            return None
        span = spans[bar].setdefault(key or (start, end), _Span(start, min(align(end, STREAM_ALIGNMENT), size)))
        span.fields += ((index, path) for path in paths)
        return span

    for port, view in operation.ports if isinstance(operation, Operation) else ():
        if view.space in spans and (span := note(view.space, view.base, view.end, [PORTS[port].dma_base])):
            span.dtype = view.dtype
    kernel = _kernel(program.chip, program.descriptors[index], operation)
    if not kernel or kernel.reuse:
        return
    layout, bar = kernel.layout, kernel.space
    reads = [(offset, size) for _, offset, size in kernel.streams]
    paths = [f"kernel_dma_src.coeff_base_{stream.core}.addr" for stream in kernel.streams]
    paths = paths if program.chip.traits.bars_in_header else [KERNEL_BASE]
    if layout.aligned:
        if reads and layout.is_matrix and bar in spans and layout.groups * layout.outputs < 1 << 20:
            note(bar, min(reads)[0], max(view.end for _, _, view in matrix_blocks(kernel)), paths)
        bar, at = kernel.table_at or (0, 0)
        reads, paths = [(at, TABLE_SIZE)], [TABLE_BASE]
    if not reads or bar not in spans:
        return
    loads = reads if layout.aligned else reads + [(offset, size) for _, offset, size in kernel.copies]
    start, end = min(loads)[0], max(offset + size for offset, size in loads)
    is_whole = layout.aligned or len(reads) == len(loads) == len(layout.blocks)
    if program.chip.traits.writes_every_register and program.descriptors[index].records:
        # The linker would write the registers that these records leave out.
        is_whole &= derivable(program.chip).keys() <= program.descriptors[index].words.keys()
    stored = stored_layout(layout, None if len(set(reads)) == 1 else ())
    reads = reads[:1] if stored.aligned else reads
    if span := note(bar, start, end, paths, (stored, *reads)):
        if not span.owners and is_whole:
            span.packed = _packed(bar, program.constants[bar], stored, reads, start, end)
        span.packed = span.packed if is_whole else None
        span.owners.append((index, layout))


def _packed(
    bar: int, section: Bytes, layout: Layout, reads: Sequence[tuple[int, int]], start: int, end: int
) -> Constant | None:
    """These streams as a block of coefficients, if they lie as the packer would lay them."""
    if end > len(section) or any((offset | size) % STREAM_ALIGNMENT for offset, size in reads):
        return None
    view = memoryview(section)
    pieces = tuple(Patch(offset - start, view[offset : offset + size]) for offset, size in reads)
    return Constant(bar, pieces, end - start, layout) if are_apart(pieces) else None


def _packs_again(constant: Constant, span: Bytes) -> bool:
    """Whether unpacking a block and packing it again gives every byte of its span."""
    assert constant.layout
    streams = [piece.data for piece in constant.pieces]
    if constant.stream_offsets is not None:
        distinct = dict(constant.pieces).values()
        if sum(map(_nonzero_bytes, distinct)) != _nonzero_bytes(span):
            return False
    try:
        return packing.packs_again(constant.layout, streams)
    except AneError:
        return False


def _nonzero_bytes(data: Bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8)))


def _clusters(spans: list[_Span]) -> Iterator[list[_Span]]:
    """The spans in order, with those that overlap together."""
    cluster: list[_Span] = []
    end = 0
    for span in sorted(spans, key=lambda span: span.start):
        if cluster and span.start >= end:
            yield cluster
            cluster = []
        cluster.append(span)
        end = max(end, span.end)
    if cluster:
        yield cluster


def _plain(bar: int, data: Bytes, name: str, dtype: str = "uint8") -> Constant:
    pieces = (Patch(0, data),) if np.frombuffer(data, np.uint8).any() else ()
    return Constant(bar, pieces, len(data), dtype=dtype, name=name)


def _leftovers(program: Linked, bar: int, placed: list[tuple[int, Constant]]) -> Iterator[tuple[int, Constant]]:
    """The bytes that nothing refers to. Zeros between blocks need no block of their own."""
    section, end = memoryview(program.constants[bar]), 0
    if not placed and bar == CONSTANTS_BAR and section == (b"" if program.form == "raw" else EMPTY_CONSTANTS):
        return
    for offset, constant in placed:
        if offset > end and (gap := _plain(bar, section[end:offset], "unused")).pieces:
            yield end, gap
        end = offset + constant.size
    if end < len(section) or not placed:
        yield end, _plain(bar, section[end:], "unused")


def _entry(
    chip: Generation,
    task: Task,
    owned: tuple[Constant, Layout] | None,
    references: dict[str, Reference],
    offsets: dict[Constant, int],
) -> Entry:
    if not owned and not references:
        return Entry(task)
    words, pinned, defaults = dict(task.words), dict(task.pinned), chip.defaults
    for path in references:
        words[chip.address(path)] &= ~chip.field(path).mask
    if owned:
        constant, layout = owned
        if not chip.traits.bars_in_header and not layout.aligned and task.get(chip, KERNEL_BASE) != offsets[constant]:
            pinned[chip.address(KERNEL_BASE)] = chip.field(KERNEL_BASE).mask
        for address, mask, value in stream_bits(
            chip, task._replace(pinned=pinned), layout, constant, offsets[constant]
        ):
            if words.get(address, defaults[address]) & mask != value:
                pinned[address] = pinned.get(address, 0) | mask
            elif address in words:
                words[address] = words[address] & ~mask | defaults[address] & mask
    entry = Entry(task._replace(words=words, pinned=pinned), references=references)
    return entry._replace(coefficients=owned[0], layout=owned[1]) if owned else entry


def _name_and_pin(relocatable: Relocatable, offsets: dict[Constant, int]) -> None:
    """Number the named blocks, and state the offset of each block that the rule would put elsewhere."""
    unused, counts = set(relocatable.unused), dict[str, int]()
    cursors = {constant.bar: Cursor() for constant in offsets}
    for constant in relocatable.blocks():
        cursor = cursors[constant.bar]
        if offsets[constant] != cursor.next_offset(constant not in unused):
            constant.offset = offsets[constant]
        cursor.advance(offsets[constant], constant)
        if constant.name:
            counts[constant.name] = counts.get(constant.name, -1) + 1
            constant.name += str(counts[constant.name])
