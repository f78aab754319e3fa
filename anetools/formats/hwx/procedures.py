"""A file's other procedures. Their commands are kept as bytes, but the addresses in them follow their sections."""

import struct
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from anetools.base.errors import AneError
from anetools.formats.hwx.segments import PlannedSection
from anetools.formats.rules import Fields, Rules
from anetools.program.container import ForeignCommand
from anetools.specs import hwx

_U32, _U64 = struct.Struct("<I"), struct.Struct("<Q")
_WINDOW_ADDRESS, _DESCRIPTOR_ADDRESSES = 8, range(8, 8 + 8 * 257, 8)  # in the body; the BAR table, then the entry


class _Quote(NamedTuple):
    """An address in a command's body."""

    offset: int
    codec: struct.Struct
    address: int


def _quotes(command: ForeignCommand) -> Iterator[_Quote]:
    cmd, data = command
    if cmd in hwx.WINDOWS:
        slots = [(_WINDOW_ADDRESS, _U32 if cmd == hwx.WINDOW_32 else _U64)]
    elif cmd == hwx.THREAD and int.from_bytes(data[:4], "little") in hwx.PROGRAMS:
        slots = [(offset, _U64) for offset in _DESCRIPTOR_ADDRESSES]
    else:
        return
    for offset, codec in slots:
        if offset + codec.size <= len(data) and (address := codec.unpack_from(data, offset)[0]):
            yield _Quote(offset, codec, address)


def note_quoted_sections(commands: Iterable[ForeignCommand], sections: Iterable[Fields]) -> None:
    """Give each section that these commands point into the address and the size that they know it by."""
    addresses = sorted({quote.address for command in commands for quote in _quotes(command)})
    for fields in sections:
        at = bisect_right(addresses, fields["addr"] - 1)
        if at < len(addresses) and addresses[at] < fields["addr"] + fields["size"]:
            fields |= {"quoted_addr": fields["addr"], "quoted_size": fields["size"]}


def rebased(
    commands: Sequence[ForeignCommand], sections: Sequence[PlannedSection], rules: Rules
) -> list[ForeignCommand]:
    """The commands with each address moved as far as its section has."""
    moves = {}
    for section in sections:
        address, size = rules.settle(section.key, quoted_addr=0, quoted_size=0).values()
        if size and size != section.fields["size"] and not isinstance(section.content, int):
            raise AneError(
                f"{section.key}: found {section.fields['size']:#x} bytes, expected {size:#x}: another procedure uses "
                "this section, and the offsets in its tasks cannot be updated; change quoted_size to accept that"
            )
        if size and address != section.address:
            moves[range(address, address + size)] = section.address - address
    return [_moved(command, moves) if moves else command for command in commands]


def _moved(command: ForeignCommand, moves: Mapping[range, int]) -> ForeignCommand:
    data = bytearray(command.data)
    for offset, codec, address in _quotes(command):
        shift = next((shift for old, shift in moves.items() if address in old), 0)
        codec.pack_into(data, offset, address + shift)
    return command._replace(data=bytes(data))
