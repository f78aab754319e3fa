"""The relocations of __text: which register values a loader is told about."""

from collections.abc import Iterator, Mapping

from anetools.formats.rules import Fields, Relocations
from anetools.formats.stream import Stream
from anetools.isa.kernel_dma import constant_streams
from anetools.program import records
from anetools.program.model import Program
from anetools.specs import hwx
from anetools.specs.generations import core_registers


def by_rule(program: Program, stream: Stream, constants_section: int) -> Relocations:
    """One for the base word of each core that reads __const. Only H13's rule is known."""
    chip, info = program.chip, hwx.RELOCATION_INFO + constants_section
    if not chip.traits.bars_in_header:
        return ()
    relocations: list[tuple[int, int]] = []
    for task, place, words in zip(program.descriptors, stream.places, stream.records, strict=True):
        end, from_end = place.offset + place.size, records.distances_from_end(words, True)
        bases = (core_registers(chip)[each.core].base for each in constant_streams(chip, task))
        relocations += [(end - from_end[base], info) for base in bases if base in from_end]
    return tuple(relocations)


def by_register(program: Program, stream: Stream, infos: Mapping[str, int]) -> Relocations:
    """One for each value of the named registers. Unlike a list of offsets, this stays true when tasks move."""
    return tuple((offset, infos[name]) for offset, name in _values(program, stream) if name in infos)


def registers_of(program: Program, stream: Stream, relocations: Relocations) -> Fields:
    """The reverse of `by_register`: empty where no choice of registers gives these relocations."""
    if program.chip.traits.bars_in_header or not relocations:
        return {}
    info_at = dict(relocations)
    infos = {name: info_at[offset] for offset, name in _values(program, stream) if offset in info_at}
    return infos if by_register(program, stream, infos) == relocations else {}


def _values(program: Program, stream: Stream) -> Iterator[tuple[int, str]]:
    """The offset of each register's last value in each task, with the register's path and any BAR."""
    chip = program.chip
    for task, place, words in zip(program.descriptors, stream.places, stream.records, strict=True):
        for address, distance in reversed(records.distances_from_end(words, chip.traits.dense_records).items()):
            suffix = f".bar{task.bars[address]}" if address in task.bars else ""
            yield place.offset + place.size - distance, chip.register(address).path + suffix
