"""Cutting tensors of one shape, with five axes, into jobs, for kernels that treat every element alike."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.kernels.compiler import inline
from anetools.isa.operation import COLUMN, ROW, Shape

_AXES = 5
_TILE_ELEMENTS = 8192
_TRANSPOSING_COLUMNS = 64  # each is on its own cache line of the input, and all should stay cached
_ALIASING_STRIDE, _ALIASING_COLUMNS = 2048, 8  # lines so far apart compete for the few ways of one cache set


class _Plan(NamedTuple):
    order: list[int]  # of the axes, from the output's widest stride to its narrowest
    merged: list[int]  # the shape after that
    row_axis: int  # which of those axes a tile's rows follow
    tile: tuple[int, int]
    jobs: int


def arrange(out: Array, *inputs: Array) -> tuple[list[Array], tuple[int, int], int]:
    """Word views of all the tensors with long rows in the output's order, a tile's size, and the jobs."""
    tensors = (out, *inputs)
    if any(tensor.shape != out.shape for tensor in inputs):
        raise ValueError(f"shapes differ: {[tensor.shape for tensor in tensors]}")
    plan = _plan(out.shape, tuple(tensor.strides for tensor in tensors))
    views = [tensor.view(np.uint16).transpose(plan.order).reshape(plan.merged) for tensor in tensors]
    return [view.swapaxes(plan.row_axis, ROW) for view in views], plan.tile, plan.jobs


@lru_cache(maxsize=1024)
def _plan(shape: Shape, strides: tuple[Shape, ...]) -> _Plan:
    """`strides` has those of the output, and then those of each input."""
    order = sorted(range(_AXES), key=lambda axis: (shape[axis] > 1, -strides[0][axis]))

    # Join the neighbouring axes that every tensor steps through evenly, so that no reshape copies.
    extents: list[int] = []
    steps: list[list[int]] = []
    for axis in (axis for axis in order if shape[axis] > 1):
        step = [each[axis] for each in strides]
        if steps and steps[-1] == [each * shape[axis] for each in step]:
            extents[-1], steps[-1] = extents[-1] * shape[axis], step
        else:
            extents, steps = [*extents, shape[axis]], [*steps, step]
    unused = _AXES - len(extents)
    merged, input_strides = [1] * unused + extents, [0] * unused + [step[1] for step in steps]

    # Where the first input is read across its rows, a tile's rows follow its narrowest stride.
    across = [axis for axis in range(COLUMN) if 0 < input_strides[axis] < input_strides[COLUMN]]
    row_axis = min(across, key=input_strides.__getitem__, default=ROW)
    columns = min(merged[COLUMN], _TILE_ELEMENTS)
    if across:
        columns = min(columns, _TRANSPOSING_COLUMNS if input_strides[COLUMN] % _ALIASING_STRIDE else _ALIASING_COLUMNS)
    rows = _TILE_ELEMENTS // columns
    planes = prod(merged[:COLUMN]) // merged[row_axis]
    jobs = planes * -(-merged[row_axis] // rows) * -(-merged[COLUMN] // columns)
    return _Plan(order, merged, row_axis, (rows, columns), jobs)


@inline
def locate(job: int, shape: Shape, tile: tuple[int, int]) -> tuple[int, int, int, range, int, int]:
    """A job's indices on the first three axes, its rows, and the start and stop of its columns."""
    rest, across = divmod(job, -(-shape[4] // tile[1]))
    rest, down = divmod(rest, -(-shape[3] // tile[0]))
    rest, channel = divmod(rest, shape[2])
    group, depth = divmod(rest, shape[1])
    top, left = down * tile[0], across * tile[1]
    return group, depth, channel, range(top, min(top + tile[0], shape[3])), left, min(left + tile[1], shape[4])
