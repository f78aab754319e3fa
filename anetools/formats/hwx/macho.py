"""The structures of an .hwx file, each checked against the file's bounds. Their meaning is read elsewhere."""

from typing import NamedTuple

from construct import Struct

from anetools.base.errors import DamagedFile
from anetools.base.limits import enforce
from anetools.base.tensors import Bytes
from anetools.formats.hwx.commands import BODY_OFFSET
from anetools.formats.rules import Fields, Relocations, Symbol, decode
from anetools.specs import hwx

_MAX_STRUCTURES = 20_000  # load commands, and sections; a procedure has a few for each tensor


class Command(NamedTuple):
    offset: int
    cmd: int
    data: bytes  # the whole command

    def fields(self, schema: Struct, at: int = BODY_OFFSET) -> Fields | None:
        """None where the command is too short."""
        if at + schema.sizeof() > len(self.data):
            return None
        return parse(schema, self.data, at, "") | {"cmd": self.cmd, "cmdsize": len(self.data)}

    def string(self, at: int, after: int) -> bytes | None:
        """None unless it starts at `after` or later and ends inside the command."""
        end = self.data.find(0, at)
        return self.data[at:end] if at >= after and end >= 0 else None


class Section(NamedTuple):
    fields: Fields
    content: Bytes | int
    relocations: Relocations
    number: int  # from 1, across all segments

    @property
    def name(self) -> str:
        return _name(self.fields["sectname"])


class Segment(NamedTuple):
    fields: Fields
    sections: list[Section]

    @property
    def name(self) -> str:
        return _name(self.fields["segname"])


def _name(padded: bytes) -> str:
    return decode(padded.rstrip(b"\0"))


def take(data: bytes, offset: int, size: int, structure: str) -> memoryview:
    if offset + size > len(data):
        found = max(len(data) - offset, 0)
        raise DamagedFile(offset, structure, f"found {found:#x} bytes before the file ends, expected {size:#x}")
    return memoryview(data)[offset : offset + size]


def parse(schema: Struct, data: bytes, offset: int, structure: str) -> Fields:
    parsed = schema.parse(bytes(take(data, offset, schema.sizeof(), structure)))
    return {name: value for name, value in parsed.items() if name != "_io"}


def read_commands(data: bytes, header: Fields) -> list[Command]:
    at = hwx.Header.sizeof()
    end = at + len(take(data, at, header["sizeofcmds"], "load commands"))
    if header["ncmds"] > _MAX_STRUCTURES:
        raise DamagedFile(0x10, "header.ncmds", f"found {header['ncmds']}, expected at most {_MAX_STRUCTURES}")
    commands = []
    for index in range(header["ncmds"]):
        head = parse(hwx.Command, data, at, f"load command {index}")
        if not BODY_OFFSET <= head["cmdsize"] <= end - at:
            problem = f"found a size of {head['cmdsize']:#x}, expected 0x8 to {max(end - at, 0):#x}"
            raise DamagedFile(at, f"load command {index}", problem)
        commands.append(Command(at, head["cmd"], data[at : at + head["cmdsize"]]))
        at += head["cmdsize"]
    return commands


def read_segments(data: bytes, commands: list[Command]) -> dict[int, Segment]:
    """The segments, by the offsets of their commands."""
    segments, sections, relocation_bytes = {}, 0, 0
    for command in commands:
        if command.cmd != hwx.SEGMENT:
            continue
        fields = command.fields(hwx.Segment) or {"nsects": 0}
        first = BODY_OFFSET + hwx.Segment.sizeof()
        needed = first + fields["nsects"] * hwx.Section.sizeof()
        first_number, sections = sections + 1, sections + fields["nsects"]
        if needed > len(command.data) or sections > _MAX_STRUCTURES:
            problem = f"found {fields['nsects']} sections in {len(command.data):#x} bytes, expected {needed:#x} bytes"
            raise DamagedFile(command.offset, "segment command", problem)
        segment = segments[command.offset] = Segment(fields, [])
        for number, at in enumerate(range(first, needed, hwx.Section.sizeof()), first_number):
            found = parse(hwx.Section, command.data, at, "")
            name = f"section {segment.name},{_name(found['sectname'])}"
            content = take(data, found["offset"], found["size"], name) if found["offset"] else found["size"]
            size = found["nreloc"] * hwx.RELOCATION.size
            table = take(data, found["reloff"], size, f"relocations of {name}") if size else b""
            relocation_bytes += size
            if relocation_bytes > len(data):
                raise DamagedFile(found["reloff"], f"relocations of {name}", "overlap those of another section")
            segment.sections.append(Section(found, content, tuple(hwx.RELOCATION.iter_unpack(table)), number))
        if fields["filesize"]:
            take(data, fields["fileoff"], fields["filesize"], f"segment {segment.name}")
    return segments


def read_symbols(data: bytes, table: Fields) -> list[Symbol]:
    entries = take(data, table["symoff"], table["nsyms"] * hwx.SYMBOL.size, "symbols")
    strings = bytes(take(data, table["stroff"], table["strsize"], "string table"))
    enforce("tasks", table["nsyms"] // 32, "symbols, counted as 32 to a task")
    symbols, total = list[Symbol](), 0
    for start, *fields in hwx.SYMBOL.iter_unpack(entries):
        end = strings.find(0, start) if start else 0
        total += end - start
        if end < 0 or total > 4 * len(data):
            problem = f"found a name at {start:#x}, expected one of its own in the table's {len(strings):#x} bytes"
            raise DamagedFile(table["symoff"] + len(symbols) * hwx.SYMBOL.size, f"symbol {len(symbols)}", problem)
        symbols.append(Symbol(strings[start:end], *fields))
    return symbols
