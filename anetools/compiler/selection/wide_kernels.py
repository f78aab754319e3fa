"""Kernels beyond what a task takes, rewritten as ones that it does."""

import numpy as np

from anetools.base.limits import enforce
from anetools.compiler.selection import windowed
from anetools.compiler.selection.filters import Filter
from anetools.compiler.selection.movement import copy_slice
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Schedule
from anetools.isa.operation import Window
from anetools.specs.compiler import MAX_KERNEL_HEIGHT, MAX_KERNEL_WIDTH, MAX_UNSTRIDED_WIDTH

_BLOCK, _NARROW_BLOCK = 12, 6  # taps: multiples of every stride


def _widest(window: Window) -> int:
    """A kernel with phases of its own cannot take those of `in_column_pairs`."""
    return MAX_KERNEL_WIDTH if window.phases == (1, 1) else MAX_UNSTRIDED_WIDTH


def needs_blocks(window: Window) -> bool:
    is_large = window.size[0] > MAX_KERNEL_HEIGHT or window.size[1] > _widest(window)
    return is_large or max(window.padding) > windowed.MAX_WINDOW


def in_blocks(schedule: Schedule, x: Region, f: Filter, window: Window) -> tuple[Region, Filter, Window]:
    """The kernel is cut into blocks, each of which gets a shifted input as more channels."""
    high, wide = window.size
    if high > MAX_KERNEL_HEIGHT:
        high = _BLOCK
    if wide > _widest(window):
        wide = _BLOCK if _widest(window) >= _BLOCK else _NARROW_BLOCK
    down, across = -(-window.size[0] // high), -(-window.size[1] // wide)
    rows, columns = ((n - 1) * s + k for n, s, k in zip(window.positions, window.stride, (high, wide), strict=True))
    extent = rows + (down - 1) * high, columns + (across - 1) * wide
    extra = [(0, down * high - window.size[0]), (0, across * wide - window.size[1])]
    blocks = np.pad(f.weights, [(0, 0)] * 4 + extra).reshape(*f.weights.shape[:4], down, high, across, wide)
    blocks = blocks.swapaxes(5, 6)
    is_used = np.asarray(blocks.any((0, 1, 2, 3, 6, 7)))  # a dilation leaves most blocks empty
    is_used[0, 0] = True
    corners = (np.argwhere(is_used) * (high, wide)).tolist()
    enforce("tasks", len(corners), "tasks")

    x = windowed.padded(schedule, x, window.padding, extent, window.fill)
    stacked = Region.fresh((x.shape[0], x.shape[1] * len(corners), rows, columns), x.dtype)
    for block, (top, left) in enumerate(corners):
        shifted = range(top, top + rows), range(left, left + columns)
        copy_slice(schedule, x, [*map(range, x.shape[:2]), *shifted], stacked.part(1, block, x.shape[1], len(corners)))
    weights = blocks[:, :, :, :, is_used].reshape(*f.weights.shape[:3], -1, high, wide)
    return stacked, f._replace(weights=weights), window._replace(size=(high, wide), padding=(0, 0))


def needs_column_pairs(window: Window) -> bool:
    return window.stride[1] == 1 and window.size[1] > MAX_UNSTRIDED_WIDTH


def in_column_pairs(f: Filter, window: Window) -> tuple[Filter, Window]:
    """Apple's form: a stride of 2 with two phases, the second of which has the kernel one tap later.

    A stride of 2 extends an odd kernel by one tap, which is the room for that.
    """
    high, wide = window.size
    odd = wide | 1
    phases = [np.pad(f.weights, [(0, 0)] * 5 + [(late, odd + 1 - wide - late)]) for late in (0, 1)]
    rows, columns = window.positions
    window = window._replace(
        positions=(rows, -(-columns // 2)), size=(high, odd), stride=(window.stride[0], 2), phases=(1, 2)
    )
    return f._replace(weights=np.concatenate(phases, axis=2)), window
