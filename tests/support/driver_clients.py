"""Files for the Linux driver, and what its libraries make of them, written from their description."""

import struct
from functools import cache
from typing import NamedTuple

import anetools
from support.binary_cases import to_bytes
from support.common import ROOT

CLIENTS = ROOT / "tests" / "clients"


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


def _driver_file(make, *names):
    net = anetools.Builder()
    net.output("y", make(net, *(net.input(name, (3,)) for name in names)))
    return to_bytes(net.build(), "ane")


@cache
def difference_file():
    return _driver_file(lambda net, a, b: net.sub(a, b), "a", "b")


@cache
def two_step_file():
    """Two NE tasks, of which only the second writes the output."""
    return _driver_file(lambda net, x: net.activation(net.activation(x, "sigmoid"), "tanh"), "x")


def patched(data, offset, word):
    """With another word at an offset in the payload."""
    at = len(data) - header_of(data).size + offset
    return data[:at] + struct.pack("<I", word) + data[at + 4 :]


def hanging(data):
    """The first task with a tile height of 0, which hangs an M1."""
    return patched(data, 0x128 + 0x28, 0)
