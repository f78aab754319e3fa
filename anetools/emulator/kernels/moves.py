"""Kernels that move words: copies in any layout, look-ups, and the conversion of a caller's inputs."""

from collections.abc import Callable
from typing import Any

from anetools.emulator.kernels.compiler import kernel, least, reader, traced
from anetools.emulator.kernels.rounding import MAGNITUDE, is_infinite
from anetools.emulator.kernels.vectors import (
    CONVERTS_FP16,
    HALF,
    HAS_LANE_MASKS,
    WORD,
    Pointer,
    Vector,
    as_vector,
    branch,
    joined,
    repeat,
    smaller,
    splat,
    switch,
    where,
)
from anetools.emulator.replay.records import PLUS_INFINITY, UNSURE, LookUp, Move, Narrow
from anetools.numerics.fp16 import INFINITY_WORD, SIGN_BIT

LANES = 32 if HAS_LANE_MASKS else 16

_SQUARE = 8  # the side of what is transposed at once
_LOOK_UPS = 16  # in one turn of the loop
_AHEAD = 1024  # words

_read_move, _read_look_up, _read_narrow = reader(Move), reader(LookUp), reader(Narrow)


def find_tile(tiling: Any, job: Vector) -> tuple[Vector, Vector, tuple[Vector, ...]]:
    """A job's numbers of rows and columns, and the index of its first element."""
    corner: list[Vector] = []
    for extent, step in zip(tiling.shape[::-1], (tiling.columns, tiling.rows, 1, 1, 1, 1), strict=True):
        tiles = (extent + step - 1) // step
        corner, job = [job % tiles * step, *corner], job // tiles
    rows, columns = tiling.shape[-2] - corner[-2], tiling.shape[-1] - corner[-1]
    return smaller(rows, tiling.rows), smaller(columns, tiling.columns), tuple(corner)


def element_at(tensor: Any, index: tuple[Any, ...]) -> Pointer:
    pointer: Pointer = tensor.first
    for at, stride in zip(index, tensor.strides, strict=True):
        pointer += stride * at
    return pointer


@traced
def _tile(call: Any, job: Vector) -> tuple[Any, ...]:
    rows, columns, corner = find_tile(call.tiling, job)
    return rows, columns, element_at(call.out, corner), element_at(call.x, corner)


def _moved(words: Vector, is_computed: Vector) -> Vector:
    largest, negative_zero = where(is_computed > 0, INFINITY_WORD, MAGNITUDE), where(is_computed > 0, SIGN_BIT, 0)
    return where((words & MAGNITUDE) > largest, INFINITY_WORD, where(words.equals(negative_zero), 0, words))


@traced
def _move_run(out: Pointer, x: Pointer, step: Vector, count: Vector, is_computed: Vector) -> None:
    ways = {
        1: lambda: x.load_first(count, LANES),
        2: lambda: x.load_first(count * 2 - 1, 2 * LANES)[::2],
        0: lambda: splat(x[0], WORD, LANES),
    }
    out.save_first(count, _moved(switch(step, ways), is_computed))


@traced
def _transpose(out: Pointer, out_down: Vector, x: Pointer, x_across: Vector, is_computed: Vector) -> None:
    square = _moved(joined([(x + x_across * column).load(_SQUARE) for column in range(_SQUARE)]), is_computed)
    square = square.pick(column * _SQUARE + row for row in range(_SQUARE) for column in range(_SQUARE))
    for row in range(_SQUARE):
        (out + out_down * row).save(square[row * _SQUARE : (row + 1) * _SQUARE])


@traced
def _move_words(
    out: Pointer, out_across: Vector, x: Pointer, x_across: Vector, count: Vector, is_computed: Vector
) -> None:
    def move_all(moved: Callable[[Vector], Vector]) -> None:
        def one(column: Vector) -> list[Vector]:
            (out + out_across * column).save(moved(x[x_across * column]))
            return [column + 1]

        repeat(lambda column: column < count, one, as_vector(0))

    branch(
        is_computed > 0, lambda: move_all(lambda word: _moved(word, is_computed)), lambda: move_all(lambda word: word)
    )


@kernel(Move)
def move(record: int, first: int, stop: int, _: int) -> int:
    call = _read_move(record)
    out_down, out_across, x_down, x_across = (
        call.out.strides[4],
        call.out.strides[5],
        call.x.strides[4],
        call.x.strides[5],
    )
    for job in range(first, stop):
        rows, columns, out, x = _tile(call, job)
        if out_across == 1 and x_across <= 2:
            for row in range(rows):
                for column in range(0, columns, LANES):
                    source = x + (row * x_down + column * x_across)
                    _move_run(out + (row * out_down + column), source, x_across, columns - column, call.is_computed)
        elif out_across == 1 and x_down == 1 and rows >= _SQUARE and columns >= _SQUARE:
            for top in range(0, rows, _SQUARE):
                for left in range(0, columns, _SQUARE):
                    row, column = least(top, rows - _SQUARE), least(left, columns - _SQUARE)  # the last ones overlap
                    source = x + (row + column * x_across)
                    _transpose(out + (row * out_down + column), out_down, source, x_across, call.is_computed)
        else:
            for row in range(rows):
                _move_words(out + row * out_down, out_across, x + row * x_down, x_across, columns, call.is_computed)
    return 0


def _look_up_word(out: Pointer, x: Pointer, table: Pointer) -> Vector:
    entry = table[x[0].to(table.element, signed=False)]
    out.save(entry.to(WORD))
    return entry


@traced
def _look_up_run(out: Pointer, x: Pointer, table: Pointer) -> Vector:
    (x + _AHEAD).prefetch()
    (out + _AHEAD).prefetch()
    entries = _look_up_word(out, x, table)
    for column in range(1, _LOOK_UPS):
        entries |= _look_up_word(out + column, x + column, table)
    return entries


_look_up_one = traced(_look_up_word)


@kernel(LookUp)
def look_up(record: int, first: int, stop: int, _: int) -> int:
    call, entries = _read_look_up(record), 0
    out_across, x_across = call.out.strides[5], call.x.strides[5]
    for job in range(first, stop):
        rows, columns, out, x = _tile(call, job)
        in_runs = columns & -_LOOK_UPS if out_across == 1 and x_across == 1 else 0
        for _ in range(rows):
            for column in range(0, in_runs, _LOOK_UPS):
                entries |= _look_up_run(out + column, x + column, call.table)
            for column in range(in_runs, columns):
                entries |= _look_up_one(out + column * out_across, x + column * x_across, call.table)
            out, x = out + call.out.strides[4], x + call.x.strides[4]
    return entries >> 16


@traced
def _narrow_run(out: Pointer, x: Pointer, count: Vector) -> Vector:
    if not CONVERTS_FP16:
        return as_vector(UNSURE)
    words = x.load_first(count, LANES).to(HALF).view(WORD)
    out.save_first(count, words)
    return where(is_infinite(words).any(), PLUS_INFINITY, 0)


@kernel(Narrow)
def narrow(record: int, first: int, stop: int, _: int) -> int:
    call, flags = _read_narrow(record), 0
    for at in range(first, stop, LANES):
        flags |= _narrow_run(call.out + at, call.x + at, stop - at)
    return flags
