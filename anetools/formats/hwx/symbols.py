"""The symbols of an .hwx file."""

from collections.abc import Iterator, Mapping, Sequence

from anetools.base.tensors import Tensor
from anetools.formats.hwx.segments import PlannedSection
from anetools.formats.rules import Rules, Symbol
from anetools.isa.kernel_dma import core_streams
from anetools.isa.task import Task
from anetools.program.model import Program
from anetools.specs import hwx
from anetools.specs.generations import Generation

CATALOG = [f"{name}:t{hwx.TYPE_NUMBERS[name]}={definition}".encode() for name, definition in hwx.TYPES.items()]
_COEFFICIENT_DESC = 2


def coefficient_symbols(chip: Generation, task: Task, homes: Mapping[int, tuple[int, int]]) -> Iterator[Symbol]:
    """`homes` gives the section number and the address of each BAR. Files confirm this only for H13's __const."""
    if task.symbol is None:
        return
    bar, streams = core_streams(chip, task)
    if bar is None or bar not in homes:
        return
    section, address = homes[bar]
    before, per_core, after = task.symbol.encode().partition(b"{core}")
    for stream in streams if per_core else streams[:1]:
        name = b"%b%d%b" % (before, stream.core, after) if per_core else before
        yield Symbol(name, hwx.DEFINED_SYMBOL, section, _COEFFICIENT_DESC, address + stream.offset)


def rule_symbols(
    program: Program,
    windows: Sequence[tuple[Tensor, bytes]],
    sections: Mapping[int, PlannedSection],
    style: hwx.Style,
    rules: Rules,
) -> list[Symbol]:
    """`windows` holds each tensor with its symbol name, and `sections` goes by BAR."""
    homes = {bar: (section.number, section.address) for bar, section in sections.items() if bar in program.constants}
    symbols = [each for task in program.descriptors for each in coefficient_symbols(program.chip, task, homes)]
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
