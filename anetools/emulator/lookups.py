"""NE work that depends on one fp16 value, done once for all 65,536 of them and then looked up."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.replay.moves import look_up
from anetools.emulator.replay.records import MASKED_INFINITY, MINUS_INFINITY, PLUS_INFINITY
from anetools.emulator.replay.tape import Tape
from anetools.isa import strided
from anetools.numerics import lut_unit
from anetools.numerics.fp16 import INFINITY_WORD, SIGN_BIT, every_fp16
from anetools.numerics.lut import Lut
from anetools.numerics.masks import MASK_LEVEL
from anetools.numerics.precision import EXACT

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
    entries: Array  # for each input its result, and above that the flags of any overflow
    first_overflow: int  # the word of the least magnitude that becomes infinite on the way

    def fill(self, x: Array, out: Array, compiled: bool) -> None:
        if compiled:
            tape = Tape()
            look_up(tape, self.entries, x, out)
            tape.run_now()
            return
        words = self.entries.astype(np.uint16)
        for tile in strided.tiles(x.shape, _TILE):
            words.take(x[tile].view(np.uint16), out=out[tile].view(np.uint16), mode="wrap")

    def may_overflow(self, x: Array) -> bool:
        """Whether any value is large enough to become infinite ahead of the table."""
        return self.first_overflow < INFINITY_WORD and reaches(x, self.first_overflow)


def reaches(x: Array, word: int) -> bool:
    """Whether any fp16 has the magnitude of this word or more. Words of one sign are in the order of their size."""
    return bool(x.view(np.int16).max() >= word or x.view(np.uint16).max() >= SIGN_BIT | word)


@lru_cache(maxsize=64)
def lookup(stage: Stage, table: Lut | None) -> Lookup:
    x = every_fp16()
    staged, overflowed = (
        _staged(stage, EXACT.widen(x)) if stage != Stage() or not table else (x, np.zeros(len(x), bool))
    )
    y = staged
    if table:
        pieces = (lut_unit.evaluate(table, EXACT.widen(each), EXACT) for each in staged.reshape(-1, _PIECE))
        y = np.concatenate([EXACT.store(each, "float16") for each in pieces])
    words, entries = x.view(np.uint16), y.view(np.uint16).astype(np.int32)
    is_finite, is_mask = np.isfinite(x), words >= np.float16(MASK_LEVEL).view(np.uint16)
    for values, is_infinite in (staged, overflowed), (y, np.isinf(y)):
        at = np.flatnonzero(is_infinite & is_finite)
        flags = np.where(values[at] < 0, np.where(is_mask[at], MASKED_INFINITY, MINUS_INFINITY), PLUS_INFINITY)
        entries[at] |= (flags << 16).astype(np.int32)
    return Lookup(entries, int(np.min(words[overflowed] & (SIGN_BIT - 1), initial=INFINITY_WORD)))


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
