"""Views and windows as NumPy arrays that copy nothing."""

from collections.abc import Iterator
from itertools import product
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from anetools.base.arrays import Array
from anetools.base.tensors import ELEMENT_SIZES, align
from anetools.isa.coefficients.layout import Pair
from anetools.isa.operation import CHANNEL, Kernel, View, Window
from anetools.specs.coefficients import STREAM_ALIGNMENT


def _lanes(buffer: Array, view: View, dtype: str, scale: int) -> Iterator[tuple[slice, Array]]:
    """The channels that lie at each position of the interleave. NumPy checks each against the buffer's bounds."""
    element, step = ELEMENT_SIZES[view.dtype], view.interleave
    strides = [stride * scale for stride in (*view.strides, element * step)]
    for lane in range(min(step, view.shape[CHANNEL])):
        channels = len(range(lane, view.shape[CHANNEL], step))
        shape = (*view.shape[:CHANNEL], channels, *view.shape[CHANNEL + 1 :])
        offset = (view.base + lane * element) * scale
        yield slice(lane, None, step), np.ndarray(shape, dtype, buffer.data, offset, strides)


def load(buffer: Array, view: View, dtype: str, scale: int = 1) -> Array:
    """A view's elements; a copy only under interleave. `scale` widens every address, for a wider type."""
    lanes = list(_lanes(buffer, view, dtype, scale))
    if view.interleave == 1:
        return lanes[0][1]
    gathered = np.empty(view.shape, dtype)
    for channels, lane in lanes:
        gathered[:, :, channels] = lane
    return gathered


def store(buffer: Array, view: View, values: Array, scale: int = 1) -> None:
    for channels, lane in _lanes(buffer, view, values.dtype.name, scale):
        lane[...] = values[:, :, channels] if values.ndim else values


def padded(planes: Array, window: Window, taps: Pair, fill: float | None) -> Array:
    """[..., rows, columns] with all that the windows read around it. Without a fill, the edges repeat."""
    overhang = window.overhang(taps, (planes.shape[-2], planes.shape[-1]))
    widths = [(0, 0)] * (planes.ndim - 2) + [(window.padding[axis], max(overhang[axis], 0)) for axis in (0, 1)]
    if all(width == (0, 0) for width in widths):
        return planes
    return np.pad(planes, widths, "edge") if fill is None else np.pad(planes, widths, constant_values=fill)


def windows(planes: Array, window: Window, taps: Pair, fill: float | None) -> Array:
    """[..., rows, columns] as [..., output row, output column, tap row, tap column]."""
    (rows, columns), (down, across) = window.positions, window.stride
    every = sliding_window_view(padded(planes, window, taps, fill), taps, axis=(-2, -1))
    return np.asarray(every[..., : rows * down : down, : columns * across : across, :, :])


def tiles(shape: tuple[int, ...], budget: int) -> Iterator[tuple[slice, ...]]:
    """Indexes that cover a shape in pieces of at most `budget` elements, to bound working memory."""
    steps = [max(min(extent, budget // prod(shape[axis + 1 :])), 1) for axis, extent in enumerate(shape)]
    starts = (range(0, extent, step) for extent, step in zip(shape, steps, strict=True))
    for corner in product(*starts):
        yield tuple(slice(start, start + step) for start, step in zip(corner, steps, strict=True))


def matrix_blocks(kernel: Kernel) -> Iterator[tuple[int, slice, View]]:
    """For a layout of plain matrices: each block's group, its output channels, and its weights as [in, out]."""
    layout = kernel.layout
    for core, start, _ in kernel.streams:
        at = start
        for group in range(layout.groups):
            for round_number, (first, count) in enumerate(layout.blocks[core]):
                if layout.aligned:
                    at = start + group * kernel.group_stride + round_number * kernel.round_stride
                row = 2 * (layout.block_size if layout.aligned else count)
                weights = View(kernel.space, at, shape=(1, 1, 1, layout.fan_in, count), strides=(0, 0, 0, row))
                yield group, slice(first, first + count), weights
                at += row * layout.fan_in
            at = align(at, STREAM_ALIGNMENT)
