"""Compressed weights: numbers of 1 to 8 bits, palettes, and sparse packets.

A packet is a mask, then one value for each of its set bits. Nothing is aligned, so packets are coded in cells: the
widest pieces that masks and values are both made of.
"""

from functools import cached_property
from math import gcd

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError


def unpack_bits(data: Array, bits: int) -> Array:
    """As many whole numbers as these bytes hold."""
    if bits == 8:
        return data
    if 8 % bits == 0:
        return np.stack([(data >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)], axis=1).reshape(-1)
    count = 8 * len(data) // bits
    digits = np.unpackbits(data, count=count * bits, bitorder="little").reshape(count, bits)
    return np.packbits(digits, axis=1, bitorder="little").reshape(-1)


def pack_bits(numbers: Array, bits: int) -> Array:
    """The bytes of these uint8 numbers. Zeros fill the last byte."""
    if bits == 8:
        return numbers
    if bits == 4 and not len(numbers) % 2:  # the usual palette
        return np.asarray(numbers[::2] | numbers[1::2] << 4)
    digits = np.unpackbits(numbers[:, None], axis=1, count=bits, bitorder="little")
    return np.packbits(digits.reshape(-1), bitorder="little")


class Palette:
    """Entries are compared by their bits, so that 0 and -0 differ and a NaN equals itself."""

    def __init__(self, entries: Array) -> None:
        self.entries = entries
        self._bits = entries.view(f"u{entries.itemsize}")

    @cached_property
    def _first_index(self) -> Array:
        """For each pattern of bits, the first entry that has it, or -1."""
        first = np.full(1 << (8 * self.entries.itemsize), -1, np.int16)
        values, indexes = np.unique(self._bits, return_index=True)
        first[values] = indexes
        return first

    def indexes_of(self, weights: Array, stated: Array | None = None) -> Array:
        """For a flat run of weights, as bits. A stated index holds wherever its entry is the weight."""
        indexes = self._first_index[weights]
        if (indexes < 0).any():
            missing = weights[indexes < 0].view(self.entries.dtype)[0]
            raise AneError(f"weights: found {missing}, expected only values that the palette holds")
        if stated is not None:
            stated = np.minimum(stated.reshape(-1), len(self.entries) - 1)
            indexes = np.where(self._bits[stated] == weights, stated, indexes)
        return np.asarray(indexes, np.uint8)

    def has_repeat(self, indexes: Array) -> bool:
        """Whether any of these selects an entry that an earlier one equals."""
        is_repeat = self._first_index[self._bits] != np.arange(len(self.entries))
        return bool(is_repeat.any() and is_repeat[indexes].any())


class BadPackets(ValueError):
    def __init__(self, found: str, expected: str) -> None:
        super().__init__(found, expected)
        self.found, self.expected = found, expected


def encode_sparse(values: Array, present: Array, value_bits: int, mask_bits: int) -> bytes:
    """Packets for a flat run of slots, with an unsigned integer for each that is present."""
    cell_bits = gcd(value_bits, 8)
    cells_in_value, cells_in_mask = value_bits // cell_bits, mask_bits // cell_bits
    spare_slots = -len(present) % mask_bits
    mask_cells = unpack_bits(np.packbits(np.pad(present, (0, spare_slots)), bitorder="little"), cell_bits)

    if value_bits == 16:
        value_bytes = values.astype("<u2").view(np.uint8)
    else:
        value_bytes = pack_bits(values.astype(np.uint8), value_bits)
    value_cells = unpack_bits(value_bytes, cell_bits)[: len(values) * cells_in_value]

    counts = np.add.reduceat(present, np.arange(0, len(present), mask_bits), dtype=np.int64) * cells_in_value
    starts = np.cumsum(counts) - counts
    cells = np.insert(value_cells, np.repeat(starts, cells_in_mask), mask_cells)
    return pack_bits(cells, cell_bits).tobytes()


def decode_sparse(data: Array, slots: int, value_bits: int, mask_bits: int) -> tuple[Array, Array]:
    """Which slots are present, with the spare ones of the last mask, and the values of those that are."""
    cell_bits, packets = gcd(value_bits, 8), -(-slots // mask_bits)
    cells_in_value, cells_in_mask = value_bits // cell_bits, mask_bits // cell_bits
    if packets * mask_bits > 8 * len(data):
        raise BadPackets(f"{len(data)} bytes of packets", f"at least {packets} masks")
    cells = unpack_bits(data, cell_bits)
    starts, end = _packet_starts(cells, packets, cells_in_mask, cells_in_value)
    size = -(-end * cell_bits // 8)
    if size != len(data):
        raise BadPackets(f"a sparse block of {len(data)} bytes", f"{size} for its {packets} packets")

    is_mask = np.zeros(end, bool)
    is_mask[(np.array(starts)[:, None] + np.arange(cells_in_mask)).reshape(-1)] = True
    mask_cells, value_cells = cells[:end][is_mask], cells[:end][~is_mask]
    present = np.unpackbits(pack_bits(mask_cells, cell_bits), bitorder="little").view(bool)
    value_bytes = pack_bits(value_cells, cell_bits)
    if value_bits == 16:
        return present, value_bytes.view("<u2")
    return present, unpack_bits(value_bytes, value_bits)[: len(value_cells) // cells_in_value]


def _packet_starts(cells: Array, packets: int, cells_in_mask: int, cells_in_value: int) -> tuple[list[int], int]:
    """The cell at which each packet starts, and the cell after the last packet."""
    # Only the walk is sequential, so first work out the length of a packet that starts at each cell.
    ones = np.bitwise_count(np.pad(cells, (0, cells_in_mask - 1)))
    set_bits = ones[: len(cells)]
    for later in range(1, cells_in_mask):
        set_bits = set_bits + ones[later : later + len(cells)]
    lengths = (set_bits * cells_in_value + cells_in_mask).tobytes()
    starts, at = [], 0
    try:
        for _ in range(packets):
            starts.append(at)
            at += lengths[at]
    except IndexError:
        raise BadPackets(f"{len(starts) - 1} packets", f"{packets}") from None
    return starts, at
