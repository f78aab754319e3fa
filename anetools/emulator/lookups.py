"""NE work that depends on one fp16 value, done once for all 65,536 of them and then looked up."""

from functools import lru_cache
from types import ModuleType
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.isa import strided
from anetools.numerics import table_unit
from anetools.numerics.fp16 import INFINITY_WORD, SIGN_BIT, every_fp16
from anetools.numerics.precision import EXACT
from anetools.numerics.table import Table

WORTH_A_LOOKUP = 1 << 13
"""Elements from which a lookup is made. It is kept, and most serve several tasks and runs."""

_TILE = 1 << 15  # NumPy turns a tile's words into 64-bit indexes, which should stay in cache
_PIECE = 1 << 13  # the same for the float64 temporaries behind a lookup


class Stage(NamedTuple):
    """What the NE does to a value ahead of its table."""

    accumulates: bool = False  # it passes through the accumulator, with a weight of 1
    bias: float = 0.0
    scale: float = 1.0
    relu: bool = False


class Lookup(NamedTuple):
    words: Array  # the result for each input
    first_overflow: int  # the word of the least magnitude that becomes infinite on the way

    def fill(self, x: Array, out: Array, kernels: ModuleType | None) -> None:
        if kernels:
            kernels.look_up(self.words, x, out)
            return
        for tile in strided.tiles(x.shape, _TILE):
            self.words.take(x[tile].view(np.uint16), out=out[tile].view(np.uint16), mode="wrap")

    def may_overflow(self, x: Array) -> bool:
        """Whether any value is large enough to become infinite ahead of the table."""
        return self.first_overflow < INFINITY_WORD and reaches(x, self.first_overflow)


def reaches(x: Array, word: int) -> bool:
    """Whether any fp16 has the magnitude of this word or more. Words of one sign are in the order of their size."""
    return bool(x.view(np.int16).max() >= word or x.view(np.uint16).max() >= SIGN_BIT | word)


@lru_cache(maxsize=64)
def lookup(stage: Stage, table: Table | None) -> Lookup:
    x, first_overflow = every_fp16(), INFINITY_WORD
    if stage != Stage() or not table:
        staged, overflowed = _staged(stage, EXACT.widen(x))
        first_overflow = int(np.min(x[overflowed].view(np.uint16) & (SIGN_BIT - 1), initial=INFINITY_WORD))
        x = staged
    if table:
        for piece in x.reshape(-1, _PIECE):
            piece[:] = EXACT.store(table_unit.evaluate(table, EXACT.widen(piece), EXACT), "float16")
    return Lookup(x.view(np.uint16), first_overflow)


def _staged(stage: Stage, x: Array) -> tuple[Array, Array]:
    """Numbers as the table gets them, and which of them overflowed."""
    overflowed = np.zeros(x.shape, bool)
    if stage.accumulates:
        (z,), (overflowed,) = EXACT.accumulate(x[None], np.ones((1, 1)), np.full(1, stage.bias), True)
    else:
        z = EXACT.round_11_bits(x + stage.bias)
    scaled = z * stage.scale
    stored = EXACT.store(np.maximum(scaled, 0) if stage.relu else scaled, "float16")
    return stored, overflowed | np.isinf(stored)
