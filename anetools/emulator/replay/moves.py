"""Recording copies and look-ups, and cutting tensors of one shape into tiles for them."""

import struct
from collections.abc import Sequence
from ctypes import addressof, create_string_buffer
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.replay.records import AXES, LookUp, Move, Narrow, Tensor, Tiling
from anetools.emulator.replay.tape import Tape, address, kernel
from anetools.isa.operation import Shape

Pair = tuple[int, int]

_TILE = 8192  # elements
_TRANSPOSED_COLUMNS = 64  # each is on its own cache line of the input, and all should stay cached
_WORD = 2


def by_axis(values: Sequence[int], fill: int) -> Any:
    return (fill,) * (AXES - len(values)) + tuple(values)


def tiled(out: Array, *inputs: Array) -> tuple[Tiling, list[Tensor], int]:
    """All the tensors with long rows in the output's order, and the number of jobs."""
    tensors = (out, *inputs)
    if any(tensor.shape != out.shape for tensor in inputs):
        raise ValueError(f"shapes differ: {[tensor.shape for tensor in tensors]}")
    tiling, strides, jobs = _tiled(out.shape, tuple(tensor.strides for tensor in tensors))
    return tiling, list(map(Tensor, tensors, strides)), jobs


@lru_cache(maxsize=1024)
def _tiled(shape: Shape, strides: tuple[Shape, ...]) -> tuple[Tiling, list[Any], int]:
    # Join the neighbouring axes that every tensor steps through evenly.
    axes: list[tuple[int, list[int]]] = []
    for axis in sorted((axis for axis, extent in enumerate(shape) if extent > 1), key=lambda axis: -strides[0][axis]):
        extent, steps = shape[axis], [each[axis] // _WORD for each in strides]
        if axes and axes[-1][1] == [step * extent for step in steps]:
            extent *= axes.pop()[0]
        axes.append((extent, steps))
    axes = [(1, [1] * len(strides))] * (AXES - len(axes)) + axes

    # Where the first input is read across its rows, a tile's rows follow its narrowest stride.
    across = [axis for axis, (extent, steps) in enumerate(axes) if extent > 1 and 0 < steps[1] < axes[-1][1][1]]
    if across:
        axes.insert(-1, axes.pop(min(across, key=lambda axis: axes[axis][1][1])))
    *planes, height, width = extents = [extent for extent, _ in axes]
    columns = min(width, _TRANSPOSED_COLUMNS if across else _TILE)
    tiling = Tiling(by_axis(extents, 1), _TILE // columns, columns)
    jobs = prod(planes) * -(-height // tiling.rows) * -(-width // columns)
    return tiling, list(zip(*(steps for _, steps in axes), strict=True)), jobs


def vectors_in(tiling: Tiling) -> int:
    """Roughly how many a kernel handles. Each takes a few nanoseconds."""
    return prod(tiling.shape[:-1]) * -(-tiling.shape[-1] // 32)


def move(tape: Tape, x: Array, out: Array, is_computed: bool = False) -> None:
    tiling, (to, origin), jobs = tiled(out, x)
    is_direct = to.strides[-1] == 1 and origin.strides[-1] <= 2
    tape.add(Move(tiling, to, origin, is_computed), jobs, 1.5 * vectors_in(tiling) if is_direct else 0.2 * out.size)


def dense(tape: Tape, x: Array) -> Array:
    """The same elements in order, with no gaps."""
    if x.flags.c_contiguous:
        return x
    copy = tape.temporary(x.shape)
    move(tape, x, copy)
    return copy


def padded(tape: Tape, x: Array, padding: Pair, size: Pair, fill: float = 0.0) -> Array:
    """[..., rows, columns] from the top left corner of its padding on, cut or filled to a size."""
    (top, left), (rows, columns) = padding, size
    inside = x[..., : max(rows - top, 0), : max(columns - left, 0)]
    if inside.shape[-2:] == size:
        return inside
    whole = tape.temporary((*x.shape[:-2], *size))
    move(tape, np.broadcast_to(np.array(fill, np.float16), whole.shape), whole)
    if inside.size:
        move(tape, inside, whole[..., top : top + inside.shape[-2], left : left + inside.shape[-1]])
    return whole


def look_up(tape: Tape, table: Array, x: Array, out: Array) -> None:
    """`out` may be `x` itself. The table has an int32 for each word, as `LookUp` says."""
    if table.shape != (1 << 16,) or table.dtype != np.int32:
        raise ValueError(f"a table has 65536 int32, not {table.shape} {table.dtype}")
    tiling, tensors, jobs = tiled(out, x)
    tape.add(LookUp(tiling, tensors[0], tensors[1], table), jobs, 0.25 * out.size)


def narrowed(x: Array) -> Array | None:
    """float32 numbers in fp16, by the CPU's own instruction. None if it has none, or a result is not finite."""
    x, out = np.ascontiguousarray(x, np.float32), np.empty(x.shape, np.float16)
    record = create_string_buffer(struct.pack("qq", *Narrow(address(out), address(x))))
    return None if kernel(Narrow)(addressof(record), 0, x.size, 0) else out
