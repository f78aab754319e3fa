"""The symbols and relocations of an .hwx file."""

from collections.abc import Iterator, Mapping, Sequence

from anetools.binary import records
from anetools.binary.hwx_segments import Section
from anetools.binary.rules import Relocations, Rules, Symbol
from anetools.binary.stream import Stream
from anetools.program import Program, Task, Tensor
from anetools.specs import hwx
from anetools.specs.generations import CONSTANTS_BAR, Generation, core_registers

CATALOG = [f"{name}:t{hwx.TYPE_NUMBERS[name]}={definition}".encode() for name, definition in hwx.TYPES.items()]
_COEFFICIENT_DESC = 2


def constant_streams(chip: Generation, task: Task) -> list[tuple[int, int]]:
    """The cores that read __const, each with the address of its base register. Only H13's rule is known."""
    if not chip.traits.linked or task.get(chip, "header.kernel_bases.kbase0") != CONSTANTS_BAR:
        return []
    words, enable = task.words, chip.field("kernel_dma_src.coeff_dma_cfg_0.en").mask
    cores = enumerate(core_registers(chip))
    return [(core, at.base) for core, at in cores if words.get(at.config, 0) & enable and at.base in words]


def coefficient_symbols(chip: Generation, task: Task, section: int, address: int) -> Iterator[Symbol]:
    if task.symbol is None:
        return
    before, per_core, after = task.symbol.encode().partition(b"{core}")
    for core, base in constant_streams(chip, task)[: None if per_core else 1]:
        name = b"%b%d%b" % (before, core, after) if per_core else before
        yield Symbol(name, hwx.DEFINED_SYMBOL, section, _COEFFICIENT_DESC, address + task.words[base])


def text_relocations(program: Program, stream: Stream, constants: Section) -> Relocations:
    """One for the base word of each core that reads __const."""
    chip, info = program.chip, hwx.RELOCATION_INFO + constants.number
    relocations: list[tuple[int, int]] = []
    for task, place, words in zip(program.tasks, stream.places, stream.records, strict=True):
        if cores := constant_streams(chip, task):
            end, from_end = place.offset + place.size, records.distances_from_end(words)
            relocations += [(end - from_end[base], info) for _, base in cores]
    return tuple(relocations)


def rule_symbols(
    program: Program,
    windows: Sequence[tuple[Tensor, bytes]],
    sections: Mapping[int, Section],
    style: hwx.Style,
    rules: Rules,
) -> list[Symbol]:
    """`windows` holds each tensor with its symbol name, and `sections` goes by BAR."""
    number, address = sections[CONSTANTS_BAR].number, sections[CONSTANTS_BAR].address
    symbols = [each for task in program.tasks for each in coefficient_symbols(program.chip, task, number, address)]
    settled = rules.settle("symtab", catalog=style.catalog, input_desc=style.input_desc)
    for tensor, name in windows:
        section, desc = sections[tensor.bar], 0 if tensor.is_output else settled["input_desc"]
        symbols.append(Symbol(name, hwx.DEFINED_SYMBOL, section.number, desc, section.address))
    symbols += [Symbol(name, hwx.TYPE_SYMBOL, 0, 0, 0) for name in CATALOG[: settled["catalog"]]]
    type_number = settled["catalog"] + 1
    for tensor, name in windows:
        type_number = rules.settle(f"binding {tensor.bar}", shape_type=type_number)["shape_type"]
        axes = enumerate(zip(tensor.shape, tensor.strides, "nchw", strict=True), type_number + 1)
        shape = "".join(f"ar1;0;{extent};{n}=s{stride}{letter}:" for n, (extent, stride, letter) in axes)
        text = f":t{type_number}={shape}{hwx.TYPE_NUMBERS.get(tensor.dtype, 0)}"
        symbols.append(Symbol(name + text.encode(), hwx.SHAPE_SYMBOL, 0, type_number & 31, 0))
        type_number += 5
    return symbols


def symbol_tables(symbols: Sequence[Symbol]) -> tuple[bytes, bytes]:
    """The symbol table and the string table."""
    entries, strings, at = [], [b""], 1
    for name, kind, section, desc, value in symbols:
        entries.append(hwx.SYMBOL.pack(at if name else 0, kind, section, desc, value))
        if name:
            strings.append(name)
            at += len(name) + 1
    return b"".join(entries), b"\0".join([*strings, b""])
