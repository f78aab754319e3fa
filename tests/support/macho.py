"""A small reader and validator of .hwx files that shares no code with the product."""

import struct
from itertools import pairwise
from types import SimpleNamespace

PAGE = 0x4000


def align(value, multiple):
    return (value + multiple - 1) // multiple * multiple


def u32(data, at):
    return struct.unpack_from("<I", data, at)[0]


def u64(data, at):
    return struct.unpack_from("<Q", data, at)[0]


def string(data, at):
    return data[at : data.index(0, at)]


def writes(words, subtype):
    """A task's header length, and each write as (word index, address, value, BAR or None)."""
    if subtype == 4:
        at = 10 + (words[6] >> 24 & 1)
    else:
        at = 8 if subtype < 7 else 9
        at += words[at - 1] >> 1 & 1
    header, found = at, []
    while at < len(words):
        record, first, bar = words[at], 4 * (words[at] & 0x7FFF), None
        if subtype == 4:
            addresses = [(record & 0x3FFFFFF) + 4 * n for n in range((record >> 26) + 1)]
        elif record >> 31:
            addresses = [first] + [first + 4 + 4 * k for k in range(16) if record >> 15 + k & 1]
        else:
            addresses = [first + 4 * n for n in range((record >> 15 & 63) + 1)]
            bar = record >> 23 & 63 if record >> 29 == 1 else None
        found += [(at + n, address, words[at + n], bar) for n, address in enumerate(addresses, 1)]
        at += 1 + len(addresses)
    assert at == len(words)
    return header, found


def linked_tasks(text, offset, size):
    """H13 tasks as (offset, words)."""
    while True:
        words = struct.unpack_from(f"<{size}I", text, offset)
        yield offset, words
        offset, size = words[7], (words[1] >> 16 & 0x1FF) + 1
        if not offset:
            return


def sized_tasks(text):
    offset = 16
    while offset < len(text):
        size = u32(text, offset) >> 16 & 0x7FF
        if size:
            yield offset, struct.unpack_from(f"<{size}I", text, offset)
        offset = align(offset + max(4 * size, 1), 16)


class Hwx:
    def __init__(self, data):
        self.data = data
        magic, _, self.subtype, _, count, size, _, _ = struct.unpack_from("<8I", data)
        assert magic == 0xBEEFFACE
        self.commands, self.segments, self.sections, self.symbols = [], [], [], []
        self.windows, self.bindings, self.programs = {}, {}, []
        self.extents, at = [(0, 32 + size)], 32
        for _ in range(count):
            cmd, length = struct.unpack_from("<II", data, at)
            assert length % 8 == 0
            self.commands.append((cmd, data[at : at + length]))
            self._read(cmd, data[at : at + length])
            at += length
        assert at == 32 + size
        self.bars = self.programs[0].bars
        self.text, self.const = self.section_at(self.bars[0]), self.section_at(self.bars[1])
        self.tasks = self.tasks_of(self.programs[0])

    def _read(self, cmd, body):
        if cmd == 0x19:
            self._segment(body)
        elif cmd in (0x06, 0x40):
            self.windows[string(body, u32(body, 8))] = (u32 if cmd == 0x06 else u64)(body, 16)
        elif cmd == 0x04 and u32(body, 8) == 3:
            shape, strides = struct.unpack_from("<4I", body, 0x28), struct.unpack_from("<4Q", body, 0x50)
            binding = SimpleNamespace(shape=shape, strides=strides, is_output=u32(body, 0x14) == 2)
            binding.tensor = string(body, u32(body, 0x20))
            self.bindings[string(body, u32(body, 0x7C))] = binding
        elif cmd == 0x04 and u32(body, 8) in (1, 4):
            linked, bars = u32(body, 8) == 1, struct.unpack_from("<256Q", body, 0x10)
            program = SimpleNamespace(bars=bars if linked else bars[::2], entry=u64(body, 0x810))
            program.words, program.count = (u32(body, at) for at in ((0x818, 0x81C) if linked else (0x824, 0x830)))
            self.programs.append(program)
        elif cmd == 0x02:
            start, count, strings, size = struct.unpack_from("<4I", body, 8)
            self.extents += (start, start + 16 * count), (strings, strings + size)
            for name, *fields in struct.iter_unpack("<IBBHQ", self.data[start : start + 16 * count]):
                self.symbols.append((string(self.data[strings : strings + size], name), *fields))

    def _segment(self, body):
        address, size, offset, stored = struct.unpack_from("<4Q", body, 0x18)
        assert address % PAGE == size % PAGE == offset % PAGE == 0
        self.segments.append((address, address + size))
        self.extents.append((offset, offset + stored))
        for at in range(0x48, 0x48 + 80 * u32(body, 0x40), 80):
            start, length, place, log2, table, count = struct.unpack_from("<2Q4I", body, at + 0x20)
            assert address <= start and start + length <= address + size and start % (1 << log2) == 0
            assert place == (offset + start - address if stored else 0)
            section = SimpleNamespace(name=body[at : at + 16].rstrip(b"\0"), address=start, size=length, offset=place)
            section.data = self.data[place : place + length] if place else None
            section.relocations = list(struct.iter_unpack("<II", self.data[table : table + 8 * count]))
            self.extents.append((table, table + 8 * count))
            self.sections.append(section)

    def section_at(self, address):
        (section,) = (each for each in self.sections if each.address == address)
        return section

    def tasks_of(self, program):
        text = self.section_at(program.bars[0])
        if self.subtype == 4:
            return list(linked_tasks(text.data, program.entry - text.address, program.words + 1))
        assert program.entry == text.address and 4 * program.words <= text.size
        return list(sized_tasks(text.data[: 4 * program.words]))

    def bar_of(self, name):
        return self.bars.index(self.windows[name])


def valid(data):
    """The parsed file, once everything in it that refers to something else has been checked."""
    file = Hwx(data)
    for extents in (file.extents, file.segments):
        assert all(a[1] <= b[0] for a, b in pairwise(sorted(each for each in extents if each[0] < each[1])))
    assert max(end for _, end in file.extents) == len(data)
    assert file.windows.keys() == file.bindings.keys()
    for program in file.programs:
        assert len(file.tasks_of(program)) == program.count
        assert {each for each in program.bars if each} <= {section.address for section in file.sections}
    for name, address in file.windows.items():
        binding = file.bindings[name]
        assert any(address in program.bars for program in file.programs)
        assert file.section_at(address).size == binding.shape[0] * binding.strides[0]
    for name, kind, number, _, value in file.symbols:
        if kind in (0x0E, 0x0F):
            section = file.sections[number - 1]
            assert section.address <= value < section.address + section.size
            assert value == file.windows.get(name, value)
    for name in (each for each, address in file.windows.items() if address in file.bars):
        assert name in [symbol[0] for symbol in file.symbols]
        assert any(symbol[0].startswith(name + b":t") for symbol in file.symbols)
    assert [words[0] & 0xFFFF for _, words in file.tasks] == list(range(len(file.tasks)))
    if file.subtype == 4:
        _check_h13_tasks(file)
    for _, words in file.tasks:
        writes(words, file.subtype)
    return file


def _check_h13_tasks(file):
    relocations, info = [], 0x05000001 + file.sections.index(file.const)
    for index, (offset, words) in enumerate(file.tasks):
        assert words[0] >> 24 & 3 == (index > 0) | (index == len(file.tasks) - 1) << 1
        found = {address: (at, value) for at, address, value, _ in writes(words, 4)[1]}
        for core in range(16):
            if words[9] & 0x3F == 0x21 and found[0x1F808 + 4 * core][1] & 1:
                (at, base), (_, size) = found[0x1F848 + 4 * core], found[0x1F888 + 4 * core]
                assert base + size <= file.const.size
                relocations.append((offset + 4 * at, info))
    assert file.text.relocations == relocations
