"""Program to .hwx: the one layout pass."""

import struct

from anetools.binary import hwx_commands as commands
from anetools.binary import hwx_segments, hwx_symbols
from anetools.binary.hwx_commands import Body
from anetools.binary.ident import ident_of, style_of
from anetools.binary.image import Image
from anetools.binary.rules import Rules, build
from anetools.binary.stream import Stream
from anetools.errors import AneError
from anetools.program import Program
from anetools.specs import hwx
from anetools.specs.generations import CONSTANTS_BAR, TEXT_BAR


def lay_out(program: Program, stream: Stream, rules: Rules) -> Image:
    try:
        return _lay_out(program, stream, rules)
    except struct.error as error:
        raise AneError(f"container: a symbol or relocation does not fit its table: {error}") from None


def _lay_out(program: Program, stream: Stream, rules: Rules) -> Image:
    container, style = program.container, style_of(program.chip, program.container)
    planned = {segment.key: segment for segment in hwx_segments.plan_segments(program, style, stream.data)}
    windows = [(t, commands.symbol_name(t, style, rules)) for t in hwx_segments.window_order(program, style)]
    bindings = sorted(windows, key=lambda window: (window[0].is_output, window[1]))
    foreign = {f"command {index}": Body(*each) for index, each in enumerate(container.commands)}
    keys = [*planned, *(f"name {tensor.bar}" for tensor, _ in windows), "program"]
    keys += [*(f"binding {tensor.bar}" for tensor, _ in bindings), "ident", *foreign, "symtab"]
    order = rules.arrange(keys)
    if len(set(keys)) < len(keys) or planned.keys() - {"guard", *order}:
        raise AneError("container: found a segment that is omitted or named twice, expected each one once")

    segments = [planned[key] for key in order if key in planned]
    hwx_segments.assign_addresses(segments, rules)
    sections = [section for segment in segments for section in segment.sections]
    by_bar = {section.bar: section for section in sections if section.bar is not None}
    addresses = {bar: section.address for bar, section in by_bar.items()}

    procedure = rules.settle("program", procedure=container.procedure.encode())["procedure"]
    bodies = foreign | {
        "program": commands.descriptor(program, stream, addresses, procedure, style, rules),
        "ident": Body(hwx.IDENT, ident_of(program.chip, container) + b"\0"),
    }
    for tensor, name in windows:
        bodies[f"name {tensor.bar}"] = commands.window(tensor, name, addresses[tensor.bar], style, rules)
        bodies[f"binding {tensor.bar}"] = commands.binding(tensor, name, procedure, style, rules)

    # Segments and the symtab command hold file offsets, which depend only on their own sizes.
    bodies |= {s.key: Body(hwx.SEGMENT, bytes(s.command_size - commands.BODY_OFFSET)) for s in segments}
    bodies["symtab"] = Body(hwx.SYMTAB, bytes(hwx.Symtab.sizeof()))
    built = {key: commands.command(key, bodies[key], rules) for key in order}
    header = {"cputype": 0x80, "filetype": 2, "flags": 0x200000, "reserved": 0}
    header = rules.settle("header", **header, sizeofcmds=sum(map(len, built.values())))

    image, end = Image(), hwx.Header.sizeof() + header["sizeofcmds"]
    if "symtab" in built:
        by_rule = hwx_symbols.rule_symbols(program, windows, by_bar, style, rules)
        symbols = rules.symbols(by_rule, {section.key: (section.number, section.address) for section in sections})
        entries, strings = hwx_symbols.symbol_tables(symbols)
        table = rules.settle("symtab", symoff=end) | {"nsyms": len(symbols)}
        table |= rules.settle("symtab", stroff=table["symoff"] + len(entries), strsize=len(strings))
        built["symtab"] = commands.command("symtab", Body(hwx.SYMTAB, build(hwx.Symtab, "symtab", table)), rules)
        image.add(table["symoff"], entries, "the symbols")
        image.add(table["stroff"], strings[: table["strsize"]], "the string table")
        end = max(end, table["stroff"] + table["strsize"])

    for section in sections:
        is_text = section.bar == TEXT_BAR
        rule = hwx_symbols.text_relocations(program, stream, by_bar[CONSTANTS_BAR]) if is_text else ()
        section.relocations = rules.relocations(section.key, rule)
    image.extend_to(hwx_segments.assign_offsets(segments, rules, end))
    for segment in segments:
        body = Body(hwx.SEGMENT, hwx_segments.segment_body(segment))
        built[segment.key] = commands.command(segment.key, body, rules)
    for section in sections:
        relocations = b"".join(hwx.RELOCATION.pack(*each) for each in section.relocations)
        image.add(section.fields["reloff"], relocations, f"the relocations of {section.key}")
        if not isinstance(section.content, int):
            image.add(section.fields["offset"], section.content, section.key)

    header |= {"magic": hwx.MAGIC, "cpusubtype": program.chip.traits.cpusubtype, "ncmds": len(built)}
    image.add(0, build(hwx.Header, "header", header) + b"".join(built.values()), "the load commands")
    return image
