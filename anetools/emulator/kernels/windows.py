"""Gathering the inputs under a vector of output positions, straight from the strided tensor.

The lanes are consecutive positions of the flattened output image, so they fall into runs, one for each
output row. A run is a row of `runs`: the output row, the column that lane 0 would have, the run's lanes,
and then for each kernel column the lanes whose input is not left or right of the image.
"""

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.kernels.accumulator import INPUT, THRESHOLD, drop_threshold
from anetools.emulator.kernels.compiler import LANES, inline
from anetools.emulator.kernels.memory import lanes_between, prefetch, read, save
from anetools.emulator.kernels.rounding import widen
from anetools.emulator.kernels.vectors import largest_lane, magnitude, splat, where

Pair = tuple[int, int]
Geometry = tuple[Pair, Pair, Pair]
"""The size, the stride and the padding of a window."""

RUN_ROW, RUN_COLUMN, RUN_LANES, INSIDE = range(4)

CHUNK = 16
"""How many terms share one norm."""

_CHANNELS_AHEAD = 12  # channels lie too far apart for the CPU to foresee the next


@inline
def lanes_inside(column: int, stride: int, width: int) -> int:
    """The lanes for which `column + lane * stride` is within the width."""
    first = (stride - 1 - column) // stride if column < 0 else 0
    stop = (width - column + stride - 1) // stride if column + LANES * stride > width else LANES
    return int(lanes_between(first, stop))


@inline
def find_runs(runs: Array, position: int, out_size: Pair, width: int, stride: int, left: int) -> int:
    """Describe the runs of the vector that starts at a position, and count them."""
    height, out_width = out_size
    row, column = divmod(position, out_width)
    count = 0
    while row < height and column > -LANES:
        lanes = lanes_between(-column, out_width - column)
        runs[count, RUN_ROW], runs[count, RUN_COLUMN], runs[count, RUN_LANES] = row, column, lanes
        for kx in range(runs.shape[1] - INSIDE):
            runs[count, INSIDE + kx] = lanes & lanes_inside(column * stride + kx - left, stride, width)
        row, column, count = row + 1, column - out_width, count + 1
    return count


@inline
def fill_panel(
    panel: Array,
    guards: Array,
    norms: Array,
    x: Array,
    runs: Array,
    first: int,
    count: int,
    size: Pair,
    stride: Pair,
    padding: Pair,
    drops: bool,
) -> None:
    """Gather `count` terms of x [U, H, W] from the `first`, their guards, and each chunk's largest Euclidean norm."""
    channel, tap = divmod(first, size[0] * size[1])
    ky, kx = divmod(tap, size[1])
    step = x.strides[2] * stride[1]
    for start in range(0, count, CHUNK):
        squares = splat(np.float32(0))
        for term in range(start, min(start + CHUNK, count)):
            words = splat(np.uint16(0))
            for run in range(len(runs)):
                row = runs[run, RUN_ROW] * stride[0] + ky - padding[0]
                if 0 <= row < x.shape[1]:
                    column = runs[run, RUN_COLUMN] * stride[1] + kx - padding[1]
                    prefetch(x, (channel + _CHANNELS_AHEAD, row, column + LANES // 2))
                    words = read(x, (channel, row, column), step, runs[run, INSIDE + kx], words)
            inputs = widen(words)
            thresholds = drop_threshold(inputs, drops)
            save(panel, (INPUT, term, 0), inputs)
            save(panel, (THRESHOLD, term, 0), thresholds)
            guards[term] = largest_lane(where(magnitude(inputs) > 0, thresholds, 0))
            squares = squares + inputs * inputs
            kx += 1
            if kx == size[1]:
                ky, kx = ky + 1, 0
                if ky == size[0]:
                    channel, ky = channel + 1, 0
        norms[start // CHUNK] = np.sqrt(largest_lane(squares))
