"""Sparse weights: packets of a mask, then one value for each of its set bits.

Values are 4, 8 or 16 bits wide and nothing is aligned, so both directions work in nibbles when they must.
"""

import numpy as np

from anetools.arrays import Array


class BadPackets(ValueError):
    """Arguments: what was found, and what was expected."""


def to_nibbles(data: Array) -> Array:
    return np.stack([data & 15, data >> 4], axis=-1).reshape(-1)


def from_nibbles(nibbles: Array) -> Array:
    even = np.pad(nibbles, (0, len(nibbles) % 2))
    return np.asarray(even[0::2] | even[1::2] << 4, np.uint8)


def encode(values: Array, present: Array, value_bits: int, mask_bits: int) -> bytes:
    """Packets for a flat run of slots. Values are unsigned integers."""
    spare = -len(present) % mask_bits
    masks = np.packbits(np.pad(present, (0, spare)), bitorder="little")
    cells = values[present].astype("<u2" if value_bits == 16 else np.uint8).view(np.uint8)
    unit = min(value_bits, 8)
    if unit == 4:
        masks = to_nibbles(masks)
    counts = np.add.reduceat(present, np.arange(0, len(present), mask_bits), dtype=np.int64) * (value_bits // unit)
    packets = np.insert(cells, np.repeat(np.cumsum(counts) - counts, mask_bits // unit), masks)
    return (from_nibbles(packets) if unit == 4 else packets).tobytes()


def decode(data: Array, slots: int, value_bits: int, mask_bits: int) -> tuple[Array, Array]:
    """Which slots are present, with the spare ones of the last mask, and the values of those that are."""
    unit, count = min(value_bits, 8), -(-slots // mask_bits)
    cells = to_nibbles(data) if unit == 4 else data
    width = mask_bits // unit
    if count * width > len(cells):
        raise BadPackets(f"{len(data)} bytes of packets", f"at least {count} masks")

    # The length that a packet would have if it started at each cell; the chain through them is sequential.
    ones = np.bitwise_count(np.pad(cells, (0, width - 1)))
    set_bits = sum((ones[at : at + len(cells)] for at in range(1, width)), ones[: len(cells)])
    lengths, starts, at = (set_bits * (value_bits // unit) + width).tobytes(), [], 0
    try:
        for _ in range(count):
            starts.append(at)
            at += lengths[at]
    except IndexError:
        raise BadPackets(f"{len(starts) - 1} packets", f"{count}") from None
    if -(-at * unit // 8) != len(data):
        raise BadPackets(f"a sparse block of {len(data)} bytes", f"{-(-at * unit // 8)} for its {count} packets")

    is_mask = np.zeros(at, bool)
    is_mask[(np.array(starts)[:, None] + np.arange(width)).reshape(-1)] = True
    masks, values = cells[:at][is_mask], cells[:at][~is_mask]
    present = np.unpackbits(from_nibbles(masks) if unit == 4 else masks, bitorder="little").view(bool)
    return present, values.view("<u2") if value_bits == 16 else values
