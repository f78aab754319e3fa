"""Numbers of 1 to 8 bits end to end, filling each byte from its lowest bit."""

import numpy as np

from anetools.base.arrays import Array


def split(data: Array, bits: int) -> Array:
    """As many whole numbers as these bytes hold."""
    if bits == 8:
        return data
    if 8 % bits == 0:
        return np.stack([(data >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)], axis=1).reshape(-1)
    count = 8 * len(data) // bits
    digits = np.unpackbits(data, count=count * bits, bitorder="little").reshape(count, bits)
    return np.packbits(digits, axis=1, bitorder="little").reshape(-1)


def join(numbers: Array, bits: int) -> Array:
    """The bytes of these uint8 numbers. Zeros fill the last byte."""
    if bits == 8:
        return numbers
    if bits == 4 and not len(numbers) % 2:  # the usual palette
        return np.asarray(numbers[::2] | numbers[1::2] << 4)
    digits = np.unpackbits(numbers[:, None], axis=1, count=bits, bitorder="little")
    return np.packbits(digits.reshape(-1), bitorder="little")
