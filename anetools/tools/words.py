"""A program word by word, for those who read hex."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import construct as cs
import numpy as np

from anetools import formats as containers
from anetools.base.errors import DamagedFile, Refused, printable
from anetools.formats.salvage import Salvaged
from anetools.formats.stream import write_stream
from anetools.formats.yaml.schema.nodes import Hex, field_value
from anetools.formats.yaml.schema.shown_registers import UNKNOWN_BITS
from anetools.formats.yaml.spelling import float_text, scalar_text
from anetools.isa.coefficients.layout import Layout
from anetools.isa.kernel_dma import decode_kernel
from anetools.isa.neural import decode_layout
from anetools.isa.registers import Registers
from anetools.program.blocks import ONE_TABLE
from anetools.program.model import Program
from anetools.program.task_places import Place
from anetools.runtime.task_view import TaskView
from anetools.specs import framing
from anetools.specs.coefficients import CONTROL_SPARE, INDEX_MODE, SYMMETRY, TABLE_SIZE, ActivationTable
from anetools.specs.fields import HEADER, Register
from anetools.specs.generations import Generation
from anetools.specs.register_schema import parse_word
from anetools.specs.stream_schema import StreamFormat, stream_schema

_CONTROL = Register("control", 0, INDEX_MODE, SYMMETRY, CONTROL_SPARE)


class Word(NamedTuple):
    offset: int  # in its task
    value: int
    meaning: str


def program_lines(program: Program, chosen: range, everything: bool = False) -> Iterator[str]:
    """`everything` adds the flags that are clear."""
    stream = write_stream(program)
    if not program.chip.described:
        yield from _unknown_lines(program.chip, stream.data)
    for index in chosen:
        task = TaskView(program, index)
        layer = f" ({task.layer})" if task.layer else ""
        yield _title(index, stream.places[index]) + printable(f": {task.summary}{layer}")
        yield from map(_line, _task_words(program.chip, stream.data, stream.places[index], everything))
    yield from _coefficient_lines(program, chosen)


def salvaged_lines(found: Salvaged, damage: DamagedFile, chosen: range, everything: bool = False) -> Iterator[str]:
    """As far as the words go, and then where the damage starts."""
    if not found.chip.described:
        yield from _unknown_lines(found.chip, found.stream)
    for index in chosen:
        place = found.places[index]
        yield _title(index, place) + f", at {found.start + place.offset:#x} in the file"
        yield from map(_line, _task_words(found.chip, found.stream, place, everything))
    if chosen.stop == len(found.places):
        yield from _end_of_data(found)
    yield printable(f"# error: {damage}")


def _end_of_data(found: Salvaged) -> Iterator[str]:
    last = found.places[-1] if found.places else Place(0, 0)
    end = found.start + len(found.stream)
    into_task = len(found.stream) - last.offset
    if into_task < last.size:
        yield f"# the damage starts here: the data ends at {into_task:#x} in the task, {end:#x} in the file"
    elif found.is_cut:
        yield f"# the damage starts here: the file ends at {end:#x}"


def _title(index: int, place: Place) -> str:
    return f"# task {index}, at {place.offset:#x} in the task stream"


def _line(word: Word) -> str:
    return f"{word.offset:#05x}  {word.value:#010x}  {word.meaning}".rstrip()


def _values(data: bytes) -> Sequence[int]:
    return struct.unpack_from(f"<{len(data) // 4}I", data)


def _unknown_lines(chip: Generation, stream: bytes) -> Iterator[str]:
    yield f"# The registers of {chip.name} are unknown, so this is the whole task stream."
    for at, value in enumerate(_values(stream)):
        yield _line(Word(4 * at, value, ""))


def _task_words(chip: Generation, stream: bytes, place: Place, everything: bool) -> Iterator[Word]:
    values = _values(stream[place.offset : place.offset + place.size])
    flags_at = (chip.address("header.flags.tde") - HEADER) // 4
    is_extended = flags_at < len(values) and framing.is_extended(chip, values[flags_at])
    pending = list(framing.header_addresses(chip, is_extended))  # the registers that the next words write
    is_lost = False
    for at, value in enumerate(values):
        if is_lost:
            meaning = ""
        elif pending:
            meaning = _fields(chip, pending.pop(0), value, everything)
        else:
            pending = list(framing.targets(value, chip.traits.dense_records))
            meaning = _record(chip, value, pending)
            is_lost = 4 * (at + 1 + len(pending)) > place.size
            if is_lost:
                meaning += f"  # the damage starts here: the task has room for {place.size // 4 - at - 1}"
        yield Word(4 * at, value, meaning)


def _fields(chip: Generation, address: int, word: int, everything: bool) -> str:
    register = chip.register(address)
    return f"{register.path} {_field_list(register, word, everything)}"


def _field_list(register: Register, word: int, everything: bool) -> str:
    values = {name: field_value(register.fields[name], number) for name, number in parse_word(register, word).items()}
    if word & register.unclaimed or not register.fields:
        values[UNKNOWN_BITS] = Hex(word & register.unclaimed)
    shown = (f"{name}: {scalar_text(each)}" for name, each in values.items() if everything or each is not False)
    return f"{{{', '.join(shown)}}}"


def _record(chip: Generation, word: int, addresses: Sequence[int]) -> str:
    text = f"record: {len(addresses)} {'word' if len(addresses) == 1 else 'words'} from {addresses[0]:#x}"
    if chip.traits.dense_records:
        return text
    if framing.is_relative(word):
        return f"{text}, relative to BAR {framing.BAR.get(word)}"
    return f"{text}, by a mask" if word & framing.MASKED else text


class _Stream(NamedTuple):
    bar: int
    offset: int
    size: int
    layout: Layout
    core: int


def _coefficient_lines(program: Program, chosen: range) -> Iterator[str]:
    """Offsets are those of the file, or for YAML and models of the file that `ane asm` writes."""
    starts, listed = containers.write(program).constants_at, dict[_Stream, str]()
    for index in chosen:
        for stream in _streams(program, index):
            if stream.bar not in starts:  # a tensor that serves as weights
                continue
            start, name = starts[stream.bar] + stream.offset, f"task {index}, core {stream.core}"
            title = f"# coefficients of {name}: {stream.size:#x} bytes at {start:#x} in the file"
            same = stream if stream.layout.has_blocks else stream._replace(core=0)
            if (first := listed.setdefault(same, name)) != name:
                yield f"{title}, as for {first}"
                continue
            try:
                data = program.constants[stream.bar][stream.offset : stream.offset + stream.size]
                parsed = stream_schema(_stream_format(stream.layout, stream.core), with_weights=False).parse(data)
            except cs.ConstructError:
                yield f"{title}, which do not fit the task's registers"
                continue
            yield title
            yield from (f"{start + at:#07x}  {text}" for at, text in _stream_words(parsed, stream.layout, stream.core))


def _streams(program: Program, index: int) -> list[_Stream]:
    """Only the kernel's registers are decoded, so a task that could not run is still listed."""
    registers = Registers(program.chip, program.descriptors[index])
    try:
        layout = decode_layout(registers)
        kernel = decode_kernel(registers, layout) if layout else None
    except Refused:
        return []
    if kernel and kernel.table_at:
        return [_Stream(*kernel.table_at, TABLE_SIZE, ONE_TABLE, 0)]
    if not kernel or kernel.layout.aligned:
        return []
    return [_Stream(kernel.space, offset, size, kernel.layout, core) for core, offset, size in kernel.streams]


def _stream_format(layout: Layout, core: int) -> StreamFormat:
    return StreamFormat(
        groups=layout.groups if layout.has_blocks else 0,
        lanes=list(map(layout.lanes, layout.blocks[core])),
        terms=layout.reduction_length,
        weight_bits=8 * np.dtype(layout.weights).itemsize if layout.weights else 0,
        lane_arrays=layout.lane_arrays,
        table=layout.table,
        palette_bits=layout.palette_bits,
        sparse_slots=layout.sparse_slots,
        mask_bits=layout.mask_bits,
    )


def _stream_words(parsed: Any, layout: Layout, core: int) -> Iterator[tuple[int, str]]:
    """Each with its offset in the stream. A block's weights get one line."""
    if layout.table:
        yield from _table_words(parsed.table)
    if layout.palette_bits:
        yield from _array_words("palette", parsed.palette.offset1, parsed.palette.value, layout.dtype("palette"))
    lanes_a_group = layout.outputs * layout.phases[0] * layout.phases[1]
    for group, blocks in enumerate(parsed.groups):
        for block, lanes, (first, count) in zip(blocks, layout.lane_slices(core), layout.blocks[core], strict=True):
            for name in layout.lane_arrays:
                part, lane = block[name], group * lanes_a_group + lanes.start
                yield from _array_words(name, part.offset1, part.value, layout.dtype(name), lane)
            if part := block.get("weights") or block.get("packets"):
                channel, kind = group * layout.outputs + first, "sparse" if layout.sparse_slots else "dense"
                yield part.offset1, f"...     weights[{channel}:{channel + count}]: {part.length:#x} bytes, {kind}"


def _table_words(table: Any) -> Iterator[tuple[int, str]]:
    at = table.offset1
    for member in ActivationTable.subcons:
        name, value = f"table.{member.name}", table.value[member.name]
        if member.name == "entries":
            yield from _array_words(name, at, value, "float16")
        elif member.name == "control":
            yield at, f"{value:#06x}  {name} {_field_list(_CONTROL, value, everything=True)}"
        elif member.name == "padding":
            yield at, f"...     {name}: {value.hex() if any(value) else f'{len(value):#x} zero bytes'}"
        else:
            yield at, f"{value & 0xFFFF:#06x}  {name}: {value if member.name == 'index_scale' else float_text(value)}"
        at += member.sizeof()


def _array_words(name: str, at: int, numbers: Sequence[int], dtype: str, first: int = 0) -> Iterator[tuple[int, str]]:
    size = np.dtype(dtype).itemsize
    for index, bits in enumerate(numbers):
        value = float_text(bits) if dtype == "float16" else np.uint8(bits).view(dtype)
        yield at + index * size, f"{f'{bits:#0{2 + 2 * size}x}':6}  {name}[{first + index}]: {value}"
