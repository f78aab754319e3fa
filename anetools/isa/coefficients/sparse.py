"""Sparse weights: packets of a mask, then one value for each of its set bits.

Nothing is aligned, so both directions work in cells: the widest pieces that masks and values are both made of.
"""

from math import gcd

import numpy as np

from anetools.base.arrays import Array
from anetools.isa.coefficients import bit_strings


class BadPackets(ValueError):
    def __init__(self, found: str, expected: str) -> None:
        super().__init__(found, expected)
        self.found, self.expected = found, expected


def encode(values: Array, present: Array, value_bits: int, mask_bits: int) -> bytes:
    """Packets for a flat run of slots, with an unsigned integer for each that is present."""
    cell_bits = gcd(value_bits, 8)
    cells_in_value, cells_in_mask = value_bits // cell_bits, mask_bits // cell_bits
    spare_slots = -len(present) % mask_bits
    mask_cells = bit_strings.split(np.packbits(np.pad(present, (0, spare_slots)), bitorder="little"), cell_bits)

    if value_bits == 16:
        value_bytes = values.astype("<u2").view(np.uint8)
    else:
        value_bytes = bit_strings.join(values.astype(np.uint8), value_bits)
    value_cells = bit_strings.split(value_bytes, cell_bits)[: len(values) * cells_in_value]

    counts = np.add.reduceat(present, np.arange(0, len(present), mask_bits), dtype=np.int64) * cells_in_value
    starts = np.cumsum(counts) - counts
    cells = np.insert(value_cells, np.repeat(starts, cells_in_mask), mask_cells)
    return bit_strings.join(cells, cell_bits).tobytes()


def decode(data: Array, slots: int, value_bits: int, mask_bits: int) -> tuple[Array, Array]:
    """Which slots are present, with the spare ones of the last mask, and the values of those that are."""
    cell_bits, packets = gcd(value_bits, 8), -(-slots // mask_bits)
    cells_in_value, cells_in_mask = value_bits // cell_bits, mask_bits // cell_bits
    if packets * mask_bits > 8 * len(data):
        raise BadPackets(f"{len(data)} bytes of packets", f"at least {packets} masks")
    cells = bit_strings.split(data, cell_bits)
    starts, end = _packet_starts(cells, packets, cells_in_mask, cells_in_value)
    size = -(-end * cell_bits // 8)
    if size != len(data):
        raise BadPackets(f"a sparse block of {len(data)} bytes", f"{size} for its {packets} packets")

    is_mask = np.zeros(end, bool)
    is_mask[(np.array(starts)[:, None] + np.arange(cells_in_mask)).reshape(-1)] = True
    mask_cells, value_cells = cells[:end][is_mask], cells[:end][~is_mask]
    present = np.unpackbits(bit_strings.join(mask_cells, cell_bits), bitorder="little").view(bool)
    value_bytes = bit_strings.join(value_cells, cell_bits)
    if value_bits == 16:
        return present, value_bytes.view("<u2")
    return present, bit_strings.split(value_bytes, value_bits)[: len(value_cells) // cells_in_value]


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
