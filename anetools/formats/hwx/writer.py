"""Program to .hwx: the one layout pass."""

import struct
from collections.abc import Mapping, Sequence
from itertools import pairwise

from anetools.base.errors import AneError, DamagedFile
from anetools.base.tensors import Tensor
from anetools.formats.hwx import commands
from anetools.formats.hwx import procedures as hwx_procedures
from anetools.formats.hwx import relocations as hwx_relocations
from anetools.formats.hwx import segments as hwx_segments
from anetools.formats.hwx import symbols as hwx_symbols
from anetools.formats.hwx.commands import Body
from anetools.formats.hwx.layers import has_layers, layer_note, layer_strings
from anetools.formats.hwx.segments import PlannedSection, PlannedSegment
from anetools.formats.image import Image
from anetools.formats.rules import Rules, Symbol, build
from anetools.formats.stream import Stream
from anetools.program.container import ident_of, style_of
from anetools.program.model import Program
from anetools.specs import hwx
from anetools.specs.generations import CONSTANTS_BAR, TEXT_BAR

Windows = Sequence[tuple[Tensor, bytes]]
"""Each tensor with its symbol name, in the order of their segments."""


def lay_out(program: Program, stream: Stream, rules: Rules) -> Image:
    try:
        return _lay_out(program, stream, rules)
    except struct.error as error:
        raise AneError(f"container: a symbol or relocation does not fit its table: {error}") from None


def _lay_out(program: Program, stream: Stream, rules: Rules) -> Image:
    style = style_of(program.chip, program.container)
    planned = {segment.key: segment for segment in hwx_segments.plan_segments(program, style, stream.data)}
    windows = [(t, commands.symbol_name(t, style, rules)) for t in hwx_segments.window_order(program, style)]
    order = _command_order(program, list(planned), windows, style, rules)
    segments = [planned[key] for key in order if key in planned]
    hwx_segments.assign_addresses(segments, rules)
    sections = [section for segment in segments for section in segment.sections]
    by_bar = {section.bar: section for section in sections if section.bar is not None}

    # Segments and the symtab command hold file offsets, which depend on the sizes of all commands: zeros stand in.
    bodies = _describing_commands(program, stream, windows, sections, style, rules)
    bodies |= {s.key: Body(hwx.SEGMENT, bytes(s.command_size - commands.BODY_OFFSET)) for s in segments}
    bodies["symtab"] = Body(hwx.SYMTAB, bytes(hwx.Symtab.sizeof()))
    built = {key: commands.command(key, bodies[key], rules) for key in order}
    _refuse_shared_addresses(segments, built)
    header = rules.settle("header", **hwx.USUAL_HEADER, sizeofcmds=sum(map(len, built.values())))

    image, end = Image(), hwx.Header.sizeof() + header["sizeofcmds"]
    if "symtab" in built:
        by_rule = hwx_symbols.rule_symbols(program, windows, by_bar, style, rules)
        symbols = rules.symbols(by_rule, {section.key: (section.number, section.address) for section in sections})
        layers = layer_strings(program.descriptors) if style.for_linux else b""
        built["symtab"], end = _add_symbols(image, symbols, layers, end, rules)

    if relocated := rules.table("relocated"):
        in_text = hwx_relocations.by_register(program, stream, relocated)
    else:
        in_text = hwx_relocations.by_rule(program, stream, by_bar[CONSTANTS_BAR].number)
    for section in sections:
        section.relocations = rules.relocations(section.key, in_text if section.bar == TEXT_BAR else ())
    image.extend_to(hwx_segments.assign_offsets(segments, rules, end))
    for segment in segments:
        body = Body(hwx.SEGMENT, hwx_segments.segment_body(segment))
        built[segment.key] = commands.command(segment.key, body, rules)
    for section in sections:
        relocations = b"".join(hwx.RELOCATION.pack(*each) for each in section.relocations)
        image.add(section.fields["reloff"], relocations, f"the relocations of {section.key}")
        if not isinstance(section.content, int):
            image.add(section.fields["offset"], section.content, section.key)
    image.constants_at = {bar: by_bar[bar].fields["offset"] for bar in program.constants if bar in by_bar}

    header |= {"magic": hwx.MAGIC, "cpusubtype": program.chip.traits.cpusubtype, "ncmds": len(built)}
    image.add(0, build(hwx.Header, "header", header) + b"".join(built.values()), "the load commands")
    return image


def _command_order(
    program: Program, segments: Sequence[str], windows: Windows, style: hwx.Style, rules: Rules
) -> list[str]:
    bindings = sorted(windows, key=lambda window: (window[0].is_output, window[1]))
    keys = [
        *segments,
        *(f"name {tensor.bar}" for tensor, _ in windows),
        "program",
        *(f"binding {tensor.bar}" for tensor, _ in bindings),
        "ident",
        *(f"command {index}" for index in range(len(program.container.commands))),
        *(["layers"] if has_layers(program.descriptors) and not style.for_linux else []),
        "symtab",
    ]
    order = rules.arrange(keys)
    if len(set(keys)) < len(keys) or set(segments) - {"guard", *order}:
        raise AneError("container: found a segment that is omitted or named twice, expected each one once")
    return order


def _describing_commands(
    program: Program,
    stream: Stream,
    windows: Windows,
    sections: Sequence[PlannedSection],
    style: hwx.Style,
    rules: Rules,
) -> dict[str, Body]:
    """Every command that holds no file offset."""
    container = program.container
    addresses = {section.bar: section.address for section in sections if section.bar is not None}
    procedure = rules.settle("program", procedure=container.procedure.encode())["procedure"]
    foreign = hwx_procedures.rebased(container.commands, sections, rules)
    bodies = {f"command {index}": Body(*each) for index, each in enumerate(foreign)}
    bodies["program"] = commands.descriptor(program, stream, addresses, procedure, style, rules)
    bodies["ident"] = Body(hwx.IDENT, ident_of(program.chip, container) + b"\0")
    bodies["layers"] = layer_note(program.descriptors)
    for tensor, name in windows:
        bodies[f"name {tensor.bar}"] = commands.window(tensor, name, addresses[tensor.bar], style, rules)
        bodies[f"binding {tensor.bar}"] = commands.binding(tensor, name, procedure, style, rules)
    return bodies


def _refuse_shared_addresses(segments: Sequence[PlannedSegment], built: Mapping[str, bytes]) -> None:
    """Two BARs would alias. A stated address does that when the section before it grows."""
    buffers = [(s, segment) for segment in segments for s in segment.sections if s.bar is not None and s.fields["size"]]
    for (before, _), (after, segment) in pairwise(sorted(buffers, key=lambda each: each[0].address)):
        end = before.address + before.fields["size"]
        if after.address < end:
            earlier = list(built.values())[: list(built).index(segment.key)]
            problem = f"found the address {after.address:#x}, which overlaps {before.key}; expected {end:#x} or more"
            raise DamagedFile(hwx.Header.sizeof() + sum(map(len, earlier)), after.key, problem)


def _add_symbols(image: Image, symbols: Sequence[Symbol], layers: bytes, start: int, rules: Rules) -> tuple[bytes, int]:
    """Returns the symtab command, and the end of the tables."""
    entries, strings = hwx_symbols.symbol_tables(symbols)
    strings += layers
    table = rules.settle("symtab", symoff=start, string_padding=0) | {"nsyms": len(symbols)}
    table |= rules.settle(
        "symtab", stroff=table["symoff"] + len(entries), strsize=len(strings) + table["string_padding"]
    )
    command = commands.command("symtab", Body(hwx.SYMTAB, build(hwx.Symtab, "symtab", table)), rules)
    image.add(table["symoff"], entries, "the symbols")
    image.add(table["stroff"], strings[: table["strsize"]], "the string table")
    return command, max(start, table["stroff"] + table["strsize"])
