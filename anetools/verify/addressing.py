"""The elements that DMA reaches in a buffer: a view, which in L2 may wrap, or a tensor that serves as weights.

`scale` widens every address, for a buffer that keeps a wider type in place of each element.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.isa import strided
from anetools.isa.operation import COLUMN, ROW, Kernel, View

_HALFWORD = 2


def load(buffer: Array, view: View, dtype: str, scale: int = 1) -> Array:
    """A copy where the view wraps or is interleaved, and otherwise the elements themselves."""
    if view.wraps:
        return strided.load(np.roll(buffer, -view.base * scale), view._replace(base=0), dtype, scale)
    return strided.load(buffer, view, dtype, scale)


def store(buffer: Array, view: View, values: Array, scale: int = 1) -> None:
    if view.wraps:
        unrolled = np.roll(buffer, -view.base * scale)
        strided.store(unrolled, view._replace(base=0), values, scale)
        buffer[:] = np.roll(unrolled, view.base * scale)
    else:
        strided.store(buffer, view, values, scale)


class WeightRows(NamedTuple):
    """Output channels whose weights lie equally far apart. Distances are in halfwords."""

    channels: Array  # counted through all groups
    starts: Array
    step: int
    last_start: int


@lru_cache(maxsize=4096)
def weight_rows(kernel: Kernel) -> tuple[WeightRows, ...]:
    """Where each channel of a layout of plain matrices lies, so that one gather fetches many blocks."""
    by_step: dict[int, tuple[list[int], list[int]]] = {}
    for group, outputs, block in strided.matrix_blocks(kernel):
        channels, starts = by_step.setdefault(block.strides[ROW] // _HALFWORD, ([], []))
        channel, start = group * kernel.layout.outputs + outputs.start, block.base // _HALFWORD
        channels += range(channel, channel + block.shape[COLUMN])
        starts += range(start, start + block.shape[COLUMN])
    return tuple(
        WeightRows(np.array(channels), np.array(starts), step, max(starts))
        for step, (channels, starts) in by_step.items()
    )


def weight_span(kernel: Kernel) -> tuple[int, int]:
    """The offset of the first weight, and the offset after the last."""
    rows = weight_rows(kernel)
    first = min((int(each.starts.min()) for each in rows), default=0)
    end = max((each.last_start + each.step * (kernel.layout.fan_in - 1) + 1 for each in rows), default=0)
    return first * _HALFWORD, end * _HALFWORD


def load_weights(buffer: Array, kernel: Kernel, dtype: str) -> Array:
    """A copy, as [channel, input channel]. The buffer has one element of `dtype` for each halfword."""
    layout, size = kernel.layout, np.dtype(dtype).itemsize
    weights = np.empty((layout.groups * layout.outputs, layout.fan_in), dtype)
    for rows in weight_rows(kernel):
        from_each_start = np.ndarray((rows.last_start + 1, layout.fan_in), dtype, buffer, 0, (size, rows.step * size))
        weights[rows.channels] = from_each_start[rows.starts]
    return weights
