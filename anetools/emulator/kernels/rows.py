"""The PE's formula on a piece of one row. All of the PE's kernels start from it."""

from functools import lru_cache

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.formula import Formula
from anetools.emulator.kernels.compiler import LANES, dense, inline, source
from anetools.emulator.kernels.memory import broadcast, lanes_between, load, prefetch, read, save
from anetools.emulator.kernels.rounding import round_float32, widen
from anetools.emulator.kernels.vectors import larger, magnitude, smaller, splat
from anetools.isa.modes import PlanarOp

PIECE = 512
"""The most columns that are formed at once."""

OPERANDS = (source(5), source(5), source(5), dense("float32", 1))
"""The types of what `arguments` gives."""

_ADD, _MUL, _MAX, _MIN, _SUM_SQR = range(5)
_CODES = {PlanarOp.ADD: _ADD, PlanarOp.MUL: _MUL, PlanarOp.MAX: _MAX, PlanarOp.MIN: _MIN, PlanarOp.SUM_SQR: _SUM_SQR}
_TENSORS, _IS_COPY, _OP, _FIRST, _SECOND, _SCALE, _ABSOLUTE, _LOW, _HIGH = range(9)
_COPY = Formula(PlanarOp.ADD, second=0.0)

# Where the scratch array has a piece of b, a piece of the gain, and then room for elements.
_B, _GAIN, ELEMENTS = 0, PIECE, 2 * PIECE


def arguments(formula: Formula, words: list[Array]) -> tuple[Array, ...]:
    """The tensors a, b and gain, of which a kernel reads only those that exist, and then the formula's settings."""
    a, b, gain = (*words, words[0], words[0])[:3]
    return a, b, gain, _settings(formula, len(words))


@lru_cache(maxsize=256)
def _settings(formula: Formula, tensors: int) -> Array:
    return np.array([tensors, formula == _COPY, _CODES[formula.op], *formula[1:]], np.float32)


def scratch(elements: int) -> Array:
    """Room to form so many elements. Its factors of 1 stay where an operand does not exist."""
    return np.ones(ELEMENTS + elements, np.float32)


@inline
def form(
    numbers: Array, at: int, tensors: tuple[Array, ...], settings: Array, first: tuple[int, ...], count: int
) -> None:
    """Put the elements of `count` columns, from the index `first`, in the scratch array. It fills whole vectors."""
    group, depth, channel, row, start = first
    for operand in range(int(settings[_TENSORS])):
        tensor, place = tensors[operand], (at, _B, _GAIN)[operand]
        if count > 0 and tensor.strides[4] == 0:  # a broadcast
            same = widen(broadcast(tensor, first))
            for column in range(0, count, LANES):
                save(numbers, place + column, same)
            continue
        for column in range(0, count, LANES):
            index, lanes = (group, depth, channel, row, start + column), lanes_between(0, count - column)
            prefetch(tensor, (group, depth, channel, row, start + column + 2 * PIECE))
            save(numbers, place + column, widen(read(tensor, index, tensor.strides[4], lanes, splat(np.uint16(0)))))
    if settings[_IS_COPY] != 0:
        return

    op, scale, is_absolute = int(settings[_OP]), broadcast(settings, _SCALE), settings[_ABSOLUTE] != 0
    first_factor, second_factor = broadcast(settings, _FIRST), broadcast(settings, _SECOND)
    low, high = broadcast(settings, _LOW), broadcast(settings, _HIGH)
    is_scaled = settings[_SCALE] != 1 or settings[_TENSORS] > 2
    for column in range(0, count, LANES):
        a = round_float32(load(numbers, at + column) * first_factor)
        b = load(numbers, _B + column) * second_factor
        if op == _MUL:
            values = a * b
        elif op == _MAX:
            values = larger(a, b)
        elif op == _MIN:
            values = smaller(a, b)
        else:
            values = a + b
        values = round_float32(values)
        if op == _SUM_SQR:
            values = round_float32(values * values)
        if is_scaled:
            values = round_float32(round_float32(values * scale) * load(numbers, _GAIN + column))
        if is_absolute:
            values = magnitude(values)
        save(numbers, at + column, smaller(larger(values, low), high))
