"""Cutting 4-D tensors of one shape into jobs, for kernels that treat every element alike."""

import numpy as np

from anetools.arrays import Array
from anetools.emulator.kernels.compiler import inline

_TILE_ELEMENTS = 8192
_TRANSPOSING_COLUMNS = 64  # each is on its own cache line of the input, and all should stay cached


def arrange(out: Array, *inputs: Array) -> tuple[list[Array], tuple[int, int], int]:
    """Word views of all the tensors with long rows in the output's order, a tile's size, and the jobs."""
    tensors = [tensor.view(np.uint16) for tensor in (out, *inputs)]
    if any(tensor.shape != out.shape for tensor in inputs):
        raise ValueError(f"shapes differ: {[tensor.shape for tensor in tensors]}")
    order = sorted(range(4), key=lambda axis: (out.shape[axis] > 1, -out.strides[axis]))
    tensors = _merge_axes([tensor.transpose(order) for tensor in tensors])

    shape, strides = tensors[1].shape, tensors[1].strides
    across = [axis for axis in range(3) if shape[axis] > 1 and 0 < strides[axis] < strides[3]]
    if across:
        tensors = [tensor.swapaxes(min(across, key=strides.__getitem__), 2) for tensor in tensors]
    batch, depth, height, width = tensors[0].shape
    columns = max(1, min(width, _TRANSPOSING_COLUMNS if across else _TILE_ELEMENTS))
    rows = _TILE_ELEMENTS // columns
    return tensors, (rows, columns), batch * depth * -(-height // rows) * -(-width // columns)


def _merge_axes(tensors: list[Array]) -> list[Array]:
    """Join the neighbouring axes that every tensor steps through evenly, so that no reshape copies."""
    shape = tensors[0].shape
    merged = [shape[0]]
    for axis in range(1, 4):
        if merged[-1] == 1 or all(t.strides[axis - 1] == t.strides[axis] * shape[axis] for t in tensors):
            merged[-1] *= shape[axis]
        else:
            merged.append(shape[axis])
    return [tensor.reshape([1] * (4 - len(merged)) + merged) for tensor in tensors]


@inline
def locate(job: int, shape: tuple[int, ...], tile: tuple[int, int]) -> tuple[int, int, range, int, int]:
    """A job's indices on the first two axes, its rows, and the start and stop of its columns."""
    rest, across = divmod(job, -(-shape[3] // tile[1]))
    rest, down = divmod(rest, -(-shape[2] // tile[0]))
    batch, plane = divmod(rest, shape[1])
    top, left = down * tile[0], across * tile[1]
    return batch, plane, range(top, min(top + tile[0], shape[2])), left, min(left + tile[1], shape[3])
