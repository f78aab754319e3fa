"""Kernels that compute each element from the elements at the same index."""

import numba
import numpy as np

from anetools.arrays import Array
from anetools.emulator.kernels.compiler import LANES, PAIR, inline, kernel, source, target
from anetools.emulator.kernels.memory import lanes_between, read, write
from anetools.emulator.kernels.rounding import store_float32, store_float64, widen
from anetools.emulator.kernels.threads import QUEUE, batches, claim, share
from anetools.emulator.kernels.tiling import arrange, locate
from anetools.emulator.kernels.vectors import Vector, convert, larger, smaller, splat

_OPERATIONS = ("add", "mul", "max", "min")
_ADD, _MUL, _MAX, _MIN = range(4)


def combine(
    operation: str,
    a: Array,
    b: Array,
    out: Array,
    *,
    a_factor: float,
    b_factor: float,
    scale: float,
    relu: bool,
) -> None:
    """out = store(operation(a * a_factor, b * b_factor) * scale), with max(., 0) if `relu`."""
    tensors, tile, jobs = arrange(out, a, b)
    formula = (
        _OPERATIONS.index(operation),
        float(a_factor),
        float(b_factor),
        float(scale),
        0.0 if relu else -np.inf,
    )
    vectors = out.size / max(1, min(LANES, tile[1]))
    share(lambda queue: _combine(queue, *tensors, tile, *formula), jobs, 8 * vectors)


@inline
def _apply(operation: int, a: Vector, b: Vector) -> Vector:
    if operation == _ADD:
        return a + b
    if operation == _MUL:
        return a * b
    return larger(a, b) if operation == _MAX else smaller(a, b)


@kernel(QUEUE, target(4), source(4), source(4), PAIR, numba.int64, *[numba.float64] * 4)
def _combine(
    queue: Array,
    out: Array,
    a: Array,
    b: Array,
    tile: tuple[int, int],
    operation: int,
    a_factor: float,
    b_factor: float,
    scale: float,
    floor: float,
) -> None:
    # float32 holds any product of two fp16 numbers. It rounds a sum only if one term is too small to
    # bring the other to a tie, so the stored result is the same.
    float32_suffices = abs(a_factor) == abs(b_factor) == abs(scale) == 1
    zeros = splat(np.uint16(0))
    for _ in batches(queue):
        for job in claim(queue):
            batch, plane, rows, start, stop = locate(job, out.shape, tile)
            for row in rows:
                for column in range(start, stop, LANES):
                    index, lanes = (batch, plane, row, column), lanes_between(0, stop - column)
                    left = widen(read(a, index, a.strides[3], lanes, zeros))
                    right = widen(read(b, index, b.strides[3], lanes, zeros))
                    if float32_suffices:
                        result = _apply(operation, left * a_factor, right * b_factor)
                        words = store_float32(larger(result * scale, floor))
                    else:
                        wide_left, wide_right = convert(left, np.float64), convert(right, np.float64)
                        wide_result = _apply(operation, wide_left * a_factor, wide_right * b_factor)
                        words = store_float64(larger(wide_result * scale, floor))
                    write(out, index, out.strides[3], lanes, words)


def look_up(table: Array, x: Array, out: Array) -> None:
    """Set the bits of each element of `out` to the table's entry for the bits of x's."""
    if table.shape != (1 << 16,):
        raise ValueError(f"a table has 65536 entries, not {table.shape}")
    table = np.ascontiguousarray(table)
    tensors, tile, jobs = arrange(out, x)
    share(lambda queue: _look_up(queue, table, *tensors, tile), jobs, 0.3 * out.size)


@kernel(QUEUE, source(1).copy(layout="C"), target(4), source(4), PAIR)
def _look_up(queue: Array, table: Array, out: Array, x: Array, tile: tuple[int, int]) -> None:
    for _ in batches(queue):
        for job in claim(queue):
            batch, plane, rows, start, stop = locate(job, out.shape, tile)
            for row in rows:
                inputs, outputs = x[batch, plane, row], out[batch, plane, row]
                # An unsigned index spares numba the test for a negative one.
                for column in range(np.uint64(start), np.uint64(stop)):
                    outputs[column] = table[inputs[column]]
