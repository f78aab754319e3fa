"""A task stream word by word, for those who read hex."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from anetools.base.errors import DamagedFile, printable
from anetools.formats.salvage import Salvaged
from anetools.formats.stream import write_stream
from anetools.formats.yaml.schema.shown_registers import register_values
from anetools.formats.yaml.spelling import texts
from anetools.program.model import Program
from anetools.program.task_places import Place
from anetools.runtime.task_view import TaskView
from anetools.specs import framing
from anetools.specs.fields import HEADER
from anetools.specs.generations import Generation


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
    values = {name: each for name, each in register_values(register, word).items() if everything or each is not False}
    return f"{register.path} {{{', '.join(f'{name}: {text}' for name, text in texts(values).items())}}}"


def _record(chip: Generation, word: int, addresses: Sequence[int]) -> str:
    text = f"record: {len(addresses)} {'word' if len(addresses) == 1 else 'words'} from {addresses[0]:#x}"
    if chip.traits.dense_records:
        return text
    if framing.is_relative(word):
        return f"{text}, relative to BAR {framing.BAR.get(word)}"
    return f"{text}, by a mask" if word & framing.MASKED else text
