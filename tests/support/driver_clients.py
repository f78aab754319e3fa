"""What clients of the Linux driver do, written from its description and sharing no code with anetools."""

import struct
from typing import NamedTuple


class Header(NamedTuple):
    size: int
    td_size: int
    td_count: int
    tsk_size: int
    krn_size: int
    src_count: int
    dst_count: int
    tiles: tuple
    nchw: list


def header_of(data):
    nchw = [struct.unpack_from("<6Q", data, 0xA8 + 48 * slot) for slot in range(32)]
    return Header(*struct.unpack_from("<QIIQQII", data), struct.unpack_from("<32I", data, 0x28), nchw)


def omarchy_inputs(data):
    """The slots that omarchy's libane takes for an H13 file's inputs, in order."""
    header = header_of(data)
    by_position = list(range(4 + header.dst_count, 4 + header.dst_count + header.src_count))
    read, written, offset, size = set(), set(), 0, header.td_size
    for _ in range(header.td_count):
        words = struct.unpack_from(f"<{size // 4}I", data, 0x1000 + offset)
        at, registers = 11 if words[9] & 3 == 3 else 10, {}
        while at < len(words):
            count = (words[at] >> 26) + 1
            if at + count >= len(words):
                return by_position
            registers |= {(words[at] & 0x3FFFFFF) + 4 * n: words[at + 1 + n] for n in range(count)}
            at += count + 1
        for address, shift, named in ((0x13800, 0, read), (0x13804, 6, read), (0x17800, 12, written)):
            if registers.get(address, 0x8880) != 0x8880:
                named.add(words[8] >> shift & 31)
        offset, size = words[7], 4 * ((words[1] >> 16 & 0x1FF) + 1)
    allocated = [slot for slot in range(4, 32) if header.tiles[slot] and slot not in written]
    return [slot for slot in allocated if slot in read] + [slot for slot in allocated if slot not in read]
