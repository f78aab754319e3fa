"""Builds .hwx files of kinds that no sample shows, from the format's description and without the product's writer."""

import struct
from dataclasses import dataclass, field

from support.macho import PAGE, align, linked_tasks, sized_tasks, writes

CATALOG = b"""void:t1=1 int8:t2=r2;0;127 uint8:t3=r1;0;255 int16:t4=r1;-32768;32767 float16:t5=r1;2;0 float:t6=r1;4;0
raw10:t7=r1;-512;511 lut:t8= uint4:t9=r1;0;15 uint6:t10=r1;0;63 uint1:t11=r1;0,1 uint2:t12=r1;0;3
packed10:t13=r1;-512;511 y10:t14=r1;-512;511 uint16:t15=r1;0;65535 e4m3:t16=r1;1;0
int32:t17=r1;-2147483648;2147483647 uint32:t18=r1;0;4294967295 int64:t19=r1;-9223372036854775808;9223372036854775807
uint64:t20=r1;0;18446744073709551615 raw12:t21=r1;-512;511 y12:t22=r1;-512;511 int4:t23=r1;-8;7""".split()


@dataclass(eq=False)
class Section:
    name: bytes
    content: bytes | int
    log2: int = 6
    flags: int = 0x26
    relocations: list = field(default_factory=list)
    address: int = 0

    @property
    def size(self):
        return self.content if isinstance(self.content, int) else len(self.content)


@dataclass(eq=False)
class Window:
    name: bytes
    bar: int
    is_output: bool
    shape: tuple = (1, 1, 1, 77)

    def __post_init__(self):
        _, channels, height, width = self.shape
        row = align(2 * width, 64)
        self.strides = (channels * height * row, height * row, row, 2)
        name, flags = (b"__data", 0x23) if self.is_output else (b"__const", 0x21)
        self.section = Section(name, self.shape[0] * self.strides[0], 14, flags)


@dataclass
class Procedure:
    text: bytes
    const: bytes
    windows: list
    name: bytes = b"net"
    kernels: dict = field(default_factory=dict)  # bytes by BAR
    entry: int = 0


def _command(cmd, body):
    size = align(8 + len(body), 8)
    return (struct.pack("<II", cmd, size) + body).ljust(size, b"\0")


def _thread(flavor, words, fields, strings):
    """`fields` holds (offset in the command, format, values...)."""
    state = bytearray(16 + 4 * words)
    for offset, code, *values in [(8, "II", flavor, words), *fields]:
        struct.pack_into("<" + code, state, offset, *values)
    return _command(4, bytes(state[8:]) + b"\0".join([*strings, b""]))


def _binding(window, procedure, version):
    words, (symbol, tensor) = 0x1E if version < 5 else 0x34A, _names(window, version)
    first, used = 16 + 4 * words, window.strides[0]
    second = first + len(procedure) + 1
    if window.is_output and version < 7:
        used = sum((n - 1) * stride for n, stride in zip(window.shape, window.strides, strict=True)) + 2
    fields = [
        (0x10, "6I", 3, 1 + window.is_output, first, 0, second, 5),
        (0x28, "5I", *window.shape, 1),
        (0x50, "5QIIQ", *window.strides, window.strides[0], 1, second + len(tensor) + 1, used),
    ]
    return _thread(3, words, fields, [procedure, tensor, symbol])


def _names(window, version):
    tensor = window.name + b"@output" * window.is_output
    return tensor if version < 5 else window.name, tensor


def _descriptor(procedure, tasks, bars, version, subtype):
    log, debug = (sum(words[at].bit_count() for _, words in tasks) for at in (2, 4))
    cycles = max((words[1] & 0xFFFF for _, words in tasks), default=0)
    arguments = [(7, 8, 0x461C4000)] * (subtype >= 7) + [(9, 8, cycles)]
    fields = [(0x10 + (8 if subtype <= 4 else 16) * bar, "Q", section.address) for bar, section in bars.items()]
    fields.append((0x810, "Q", bars[0].address + procedure.entry))
    at = 0x860 if subtype <= 4 else 0x870
    end = at + 8 + 16 * len(arguments) if version >= 7 else at
    if version >= 7:
        fields += [(at, "Q", len(arguments)), *((at + 8 + 16 * n, "IIQ", *each) for n, each in enumerate(arguments))]
    if subtype <= 4:
        fields += (0x818, "4I", 156, len(tasks), 0, 0xFFFF), (0x83C, "I", end), (0x850, "2Q", debug, log)
    else:
        fields += (
            (0x820, "2I", 4, len(procedure.text) // 4),
            (0x830, "7I", len(tasks), 0, *[2**32 - 1] * 2, 0, 0xFFFF, end),
        )
        fields.append((0x860, "2Q", debug + len(tasks) * (subtype == 5), log))
    return _thread(1 if subtype <= 4 else 4, (end - 16) // 4, fields, [procedure.name])


def _streams(tasks, subtype):
    """For each enabled core of H13 or H14: the core, its BAR, its offset there, and the place of a word to relocate."""
    for offset, words in tasks:
        found = {address: (offset + 4 * at, value, bar) for at, address, value, bar in writes(words, subtype)[1]}
        for core in range(16):
            if subtype == 4 and found[0x1F808 + 4 * core][1] & 1:
                place, base, _ = found[0x1F848 + 4 * core]
                yield core, words[9] & 31, base, place
            elif subtype == 5 and found.get(H14_CONFIG + 4 * core, (0, 0))[1] & 1:
                place, origin, bar = found[H14_ORIGIN]
                yield core, bar, origin + found.get(H14_CONFIG + 64 + 4 * core, (0, 0))[1], place


H14_ORIGIN, H14_CONFIG = 0x1908, 0x1918


def _shape_string(name, number, shape, strides, element=5):
    axes = zip(shape, strides, b"nchw", strict=True)
    text = b"".join(b"ar1;0;%d;%d=s%d%c:" % (n, number + 1 + at, s, c) for at, (n, s, c) in enumerate(axes))
    return b"%b:t%d=%b%d" % (name, number, text, element)


def build(*procedures, version=4, subtype=4, debug=None, commands=(), segments=(), symbols=(), string_padding=0):
    """`segments` holds (name, protection, flags, sections), and `symbols` (name, type, section, offset in it)."""
    layout = [(b"__DEBUG", 0, 4, [Section(b"__debug_info", debug, 2, 0x32)])] if debug else []
    parts, windows = [], []
    for procedure in procedures:
        bars = {0: Section(b"__text", procedure.text, 14, 0x28), 1: Section(b"__const", procedure.const)}
        own = sorted(procedure.windows, key=lambda w: w.name if version >= 7 else (w.is_output, w.bar))
        text = [(b"__TEXT", 5, 4, [bars[0], bars[1]])]
        buffers = [(b"__FVMLIB", 1 + each.is_output, 6, [each.section]) for each in own]
        layout += buffers + text if version >= 9 else text + buffers
        for number, (bar, data) in enumerate(procedure.kernels.items()):
            bars[bar] = Section(b"__kern_%d" % number, data)
            layout.append((b"__KERN_%d" % number, 1, 4, [bars[bar]]))
        bars |= {each.bar: each.section for each in own}
        walked = linked_tasks(procedure.text, procedure.entry, 157) if subtype == 4 else sized_tasks(procedure.text)
        parts.append((procedure, bars, list(walked) if subtype in (4, 5, 6, 7, 9, 10) else []))
        windows += own
    layout += segments
    numbers, address = {}, 0x30000000
    for *_, sections in layout:
        for section in sections:
            section.address, numbers[section] = align(address, 1 << section.log2), len(numbers) + 1
            address = section.address + section.size
        address = align(address, PAGE)

    table = []
    for _, bars, tasks in parts:
        for core, bar, offset, place in _streams(tasks, subtype):
            table.append((b"K%b_ne_%d" % (b"5E" * 32, core), 0x0F, numbers[bars[bar]], 2, bars[bar].address + offset))
            if bar == 1 and (place, 0x05000000 + numbers[bars[1]]) not in bars[0].relocations:
                bars[0].relocations.append((place, 0x05000000 + numbers[bars[1]]))
    for each in windows:
        desc = 0 if each.is_output or version >= 9 else 2
        table.append((_names(each, version)[0], 0x0F, numbers[each.section], desc, each.section.address))
    table += [(b"", 0x0E, 1, 4, 0x30000000)] if debug else []
    catalog = CATALOG[: 10 if version < 5 else 15 if version < 9 else 23]
    table += [(each, 0x80, 0, 0, 0) for each in catalog]
    shapes = [(b"l2_%d" % n, 0x80, (1,) * 4, (1,) * 4, 0, 0x10000000 + 64 * n) for n in range(3 if debug else 0)]
    for each in windows:
        shapes += [(each.name + b"/src", 0x80, each.shape, each.strides, 5, 0)] * bool(debug and each.is_output)
        shapes.append((_names(each, version)[0], 0x20, each.shape, each.strides, 5, 0))
    for index, (name, kind, shape, strides, element, value) in enumerate(shapes):
        number = len(catalog) + 1 + 5 * index
        table.append((_shape_string(name, number, shape, strides, element), kind, 0, number & 31, value))
    table += [(name, kind, numbers[section], 0, section.address + offset) for name, kind, section, offset in symbols]

    middle, (cmd, code) = [], (0x06, "<III") if version < 7 else (0x40, "<IIQ")
    for each in windows:
        head = struct.pack(code, 8 + struct.calcsize(code), 0, each.section.address)
        middle.append(_command(cmd, head + _names(each, version)[0] + b"\0"))
    for procedure, bars, tasks in parts:
        middle.append(_descriptor(procedure, tasks, bars, version, subtype))
        ordered = sorted(procedure.windows, key=lambda each: (each.is_output, each.name))
        middle += [_binding(each, procedure.name, version) for each in ordered]
    middle.append(_command(8, b"ANEC v1\nzin_ane_compiler v%d.1.0\n\t-t h13 \n\0" % version))
    return _file(subtype, layout, middle + [_command(*each) for each in commands], table, string_padding)


def _file(subtype, layout, middle, symbols, string_padding):
    entries, strings = b"", b"\0"
    for name, *fields in symbols:
        entries += struct.pack("<IBBHQ", len(strings) if name else 0, *fields)
        strings += name + b"\0" if name else b""
    strings += bytes(string_padding)
    start = 32 + 72 + sum(72 + 80 * len(sections) for *_, sections in layout) + sum(map(len, middle)) + 24
    symtab = _command(2, struct.pack("<4I", start, len(symbols), start + len(entries), len(strings)))
    data, tables = bytearray(start) + entries + strings, {}
    for section in (each for *_, sections in layout for each in sections if each.relocations):
        data += bytes(-len(data) % 8)
        tables[section] = len(data)
        data += b"".join(struct.pack("<II", *each) for each in section.relocations)
    heads = [_command(0x19, struct.pack("<16s4Q4I", b"__PAGEZERO", 0, PAGE, 0, 0, 0, 0, 0, 4))]
    for name, protection, flags, sections in layout:
        data += bytes(-len(data) % PAGE)
        base, is_stored = sections[0].address, not isinstance(sections[0].content, int)
        size, offset = align(sections[-1].address + sections[-1].size - base, PAGE), len(data) * is_stored
        flags *= not sections[0].relocations
        body = struct.pack(
            "<16s4Q4I", name, base, size, offset, size * is_stored, *[protection] * 2, len(sections), flags
        )
        data += bytes(size * is_stored)
        for each in sections:
            place, count = (offset + each.address - base) * is_stored, len(each.relocations)
            numbers = (place, each.log2, tables.get(each, 0), count, each.flags | 0x100 * bool(count))
            body += struct.pack("<16s16s2Q5I12x", each.name, name, each.address, each.size, *numbers)
            if is_stored:
                data[place : place + each.size] = each.content
        heads.append(_command(0x19, body))
    listed = [*heads, *middle, symtab]
    data[:start] = struct.pack("<8I", 0xBEEFFACE, 0x80, subtype, 2, len(listed), start - 32, 0x200000, 0) + b"".join(
        listed
    )
    return bytes(data)
