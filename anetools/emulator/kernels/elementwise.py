"""Kernels that compute each element from the elements at the same index."""

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.formula import Formula
from anetools.emulator.kernels import rows
from anetools.emulator.kernels.compiler import LANES, PAIR, dense, kernel, source, target
from anetools.emulator.kernels.memory import lanes_between, load, write
from anetools.emulator.kernels.rounding import store_float32
from anetools.emulator.kernels.rows import ELEMENTS, PIECE, form
from anetools.emulator.kernels.threads import QUEUE, batches, claim, share
from anetools.emulator.kernels.tiling import arrange, locate

_SAME_WORDS = np.arange(1 << 16, dtype=np.uint16)


def combine(formula: Formula, operands: list[Array], out: Array) -> None:
    """Store a formula's elements. All tensors have five axes and one shape."""
    whole = next((each for each in operands if not _is_broadcast(each)), out)
    if _narrowest_axis(whole) != _narrowest_axis(out):
        # Vectors cannot read across rows, so work in the operands' order and transpose only the results.
        results = np.empty_like(whole)
        _combine_in_order(formula, operands, results)
        look_up(_SAME_WORDS, results, out)
    else:
        _combine_in_order(formula, operands, out)


def _combine_in_order(formula: Formula, operands: list[Array], out: Array) -> None:
    (out_words, *words), tile, jobs = arrange(out, *operands)
    arguments = rows.arguments(formula, words)
    vectors = out.size / max(1, min(LANES, tile[1]))
    share(lambda queue: _combine(queue, out_words, tile, *arguments, rows.scratch(PIECE)), jobs, 8 * vectors)


def _is_broadcast(tensor: Array) -> bool:
    return any(extent > 1 and not stride for extent, stride in zip(tensor.shape, tensor.strides, strict=True))


def _narrowest_axis(tensor: Array) -> int:
    return min(range(tensor.ndim), key=lambda axis: (tensor.shape[axis] == 1, tensor.strides[axis]))


@kernel(QUEUE, target(5), PAIR, *rows.OPERANDS, dense("float32", 1))
def _combine(
    queue: Array, out: Array, tile: tuple[int, int], a: Array, b: Array, gain: Array, settings: Array, numbers: Array
) -> None:
    at = np.int64(ELEMENTS)  # for a literal, numba would compile `form` a second time
    for _ in batches(queue):
        for job in claim(queue):
            group, depth, channel, tile_rows, left, right = locate(job, out.shape, tile)
            for row in tile_rows:
                for start in range(left, right, PIECE):
                    count = min(PIECE, right - start)
                    form(numbers, at, (a, b, gain), settings, (group, depth, channel, row, start), count)
                    for column in range(0, count, LANES):
                        index, lanes = (group, depth, channel, row, start + column), lanes_between(0, count - column)
                        write(out, index, out.strides[4], lanes, store_float32(load(numbers, at + column)))


def look_up(table: Array, x: Array, out: Array) -> None:
    """Set the bits of each element of `out` to the table's entry for the bits of x's. Both have five axes."""
    if table.shape != (1 << 16,):
        raise ValueError(f"a table has 65536 entries, not {table.shape}")
    table = np.ascontiguousarray(table)
    tensors, tile, jobs = arrange(out, x)
    share(lambda queue: _look_up(queue, table, *tensors, tile), jobs, 0.3 * out.size)


@kernel(QUEUE, source(1).copy(layout="C"), target(5), source(5), PAIR)
def _look_up(queue: Array, table: Array, out: Array, x: Array, tile: tuple[int, int]) -> None:
    for _ in batches(queue):
        for job in claim(queue):
            group, depth, channel, tile_rows, left, right = locate(job, out.shape, tile)
            for row in tile_rows:
                inputs, outputs = x[group, depth, channel, row], out[group, depth, channel, row]
                # An unsigned index spares numba the test for a negative one.
                for column in range(np.uint64(left), np.uint64(right)):
                    outputs[column] = table[inputs[column]]
