"""Listing to YAML, line by line: PyYAML's emitter is about 40 times slower."""

import struct
from collections.abc import Iterator, Sequence

from anetools.containers.links import linked_words
from anetools.containers.stream import place_tasks
from anetools.errors import printable
from anetools.faults import Fault
from anetools.isa.operation import Operation
from anetools.isa.summary import summarise
from anetools.isa.task import Task
from anetools.program.blocks import Entry, Listing
from anetools.program.buffers import names_of
from anetools.program.digest import digested
from anetools.program.model import Program
from anetools.program.stream_fields import derived_mask, home_bar
from anetools.program.unlink import unlink
from anetools.specs.generations import CONSTANTS_BAR, Generation
from anetools.text.arrays import Sidecar
from anetools.text.coefficients import coefficient_lines, data_text
from anetools.text.container import container_lines
from anetools.text.registers import RegisterWriter
from anetools.text.scalars import field_text, key, quote
from anetools.text.tensors import tensor_lines

FORMAT_VERSION = 1


def yaml_lines(
    program: Program, sidecar: Sidecar | None = None, everything: bool = False, digest: bool = False
) -> Iterator[str]:
    """Without a sidecar the text is self-contained. `everything` adds the fields that are at their defaults."""
    decoded = program.decoded
    listing = unlink(program, decoded)
    listing = digested(listing) if digest else listing
    yield f"ane: {FORMAT_VERSION}"
    yield from ["digest: true"] * digest
    yield f"generation: {program.generation}"
    yield f"format: {program.form}"
    yield from tensor_lines("inputs", program.inputs)
    yield from tensor_lines("outputs", program.outputs)
    yield from [f"scratch: {program.scratch:#x}"] * bool(program.scratch)
    yield "tasks:"
    if program.chip.described:
        yield from _task_lines(program, listing, decoded, sidecar, everything)
    else:
        yield from _word_lines(program)
    named = [constant for constant in listing.constants() if constant.name]
    yield from ["constants:"] * bool(named)
    for constant in named:
        if constant.layout:
            yield key(constant.name or "", "  ")
            yield from coefficient_lines(constant, f"constants.{constant.name}", CONSTANTS_BAR, "    ", sidecar)
        else:
            yield f"{key(constant.name or '', '  ')} {data_text(constant, sidecar)}"
    yield from container_lines(listing.frame, sidecar)


def usual_bar(chip: Generation, entry: Entry) -> int:
    return CONSTANTS_BAR if entry.layout is None else home_bar(chip, entry.task, entry.layout)


def _task_lines(
    program: Program, listing: Listing, decoded: Sequence[Operation | Fault], sidecar: Sidecar | None, everything: bool
) -> Iterator[str]:
    chip, names = program.chip, names_of(program)
    registers = RegisterWriter(chip, everything)
    places = place_tasks(chip, program.descriptors)[0] if everything else []
    for index, (entry, operation) in enumerate(zip(listing.entries, decoded, strict=True)):
        yield f"  # {index}: {printable(summarise(operation, names))}"
        yield "  - " + ("\n    ".join(registers.task_lines(entry)) or "{}")
        constant = entry.coefficients
        if constant and constant.name:
            yield f"    coefficients: {quote(constant.name)}"
        elif constant:
            yield "    coefficients:"
            yield from coefficient_lines(constant, f"tasks.{index}", usual_bar(chip, entry), "      ", sidecar)
        if everything:
            yield from _derived_comments(
                chip,
                entry,
                program.descriptors[index]._replace(
                    words=linked_words(chip, program.descriptors[index], index, places)
                ),
            )


def _derived_comments(chip: Generation, entry: Entry, assembled: Task) -> Iterator[str]:
    """Stating these would pin them, and an edit would then leave them stale."""
    for address, word in assembled.words.items():
        mask = derived_mask(chip, address, entry.coefficients is not None) & ~entry.task.pinned.get(address, 0)
        register = chip.register(address)
        if fields := [f"{f.name}: {field_text(f, f.get(word))}" for f in register.fields.values() if f.mask & mask]:
            yield f"    # derived {register.path}: {{{', '.join(fields)}}}"


def _word_lines(program: Program) -> Iterator[str]:
    data = b"".join(patch.data for patch in program.filler)
    words = [f"{word:#010x}" for (word,) in struct.iter_unpack("<I", data[: len(data) & -4])]
    yield f"  # The registers of {program.generation} are unknown, so this is the whole task stream."
    yield "  - words: [" + ",\n            ".join(", ".join(words[at : at + 8]) for at in range(0, len(words), 8)) + "]"
    yield from [f'    bytes: "{data[len(data) & -4 :].hex()}"'] * bool(len(data) % 4)
