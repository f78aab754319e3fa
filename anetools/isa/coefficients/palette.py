"""One core's palette: weights to their indexes."""

from functools import cached_property

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError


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
