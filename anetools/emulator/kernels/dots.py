"""The convolution kernel for few positions, such as a matrix times a vector: lanes are terms.

It reads the fp16 weights as they are, since fetching them is most of the work. Adding terms out of order
is exact only without overflow, so it gives up where it cannot rule that out.
"""

import numba
import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.kernels.accumulator import IN_RANGE, INPUT, THRESHOLD, drop_threshold, read_out
from anetools.emulator.kernels.compiler import LANES, PAIR, dense, inline, kernel, source, target
from anetools.emulator.kernels.memory import aligned, lanes_between, load, read, save, write
from anetools.emulator.kernels.rounding import push_half_away, widen
from anetools.emulator.kernels.threads import QUEUE, batches, claim, share
from anetools.emulator.kernels.vectors import convert, magnitude, splat, sum_lanes, where
from anetools.emulator.kernels.windows import Geometry, Pair
from anetools.numerics.mac import GRID

MOST_POSITIONS = LANES // 6
"""Beyond this the general kernel is faster, idle lanes and all."""


def try_convolve(
    x: Array,
    out: Array,
    words: Array,
    bias: Array,
    scale: Array,
    floor: float,
    drops: bool,
    geometry: Geometry,
) -> bool:
    """Fill `out` from weights [G, O, terms], unless an accumulator might overflow. Tells whether it did."""
    groups, outputs, terms = words.shape
    positions = out.shape[2] * out.shape[3]
    padded = -(-terms // LANES) * LANES

    def work(queue: Array) -> bool:
        scratch = (
            np.zeros(padded, np.uint16),
            aligned((positions, 2, padded), np.float32),
            np.zeros((2, LANES)),
        )
        return bool(_convolve(queue, x, out, words, bias, scale, floor, drops, *geometry, *scratch))

    return all(share(work, groups * -(-outputs // LANES), 0.06 * out.size * (padded + 4 * LANES)))


@inline
def _gather(window: Array, words: Array, x: Array, top: int, left: int, size: Pair, drops: bool) -> None:
    """Fill window [2, terms] with the inputs of one position, times GRID, and their thresholds."""
    channels, height, width = x.shape
    for ky in range(size[0]):
        for kx in range(size[1]):
            inside = 0 <= top + ky < height and 0 <= left + kx < width
            for channel in range(channels):
                words[(channel * size[0] + ky) * size[1] + kx] = x[channel, top + ky, left + kx] if inside else 0
    for term in range(0, len(words), LANES):
        inputs = widen(load(words, term))
        save(window, (INPUT, term), inputs * GRID)
        save(window, (THRESHOLD, term), drop_threshold(inputs, drops) * (1 / GRID))


@inline
def _dot(window: Array, words: Array) -> tuple[float, float]:
    """The sum of the rounded products, which is valid only if the sum of their magnitudes is in range."""
    sums, reach = splat(np.int32(0)), splat(np.float32(0))
    for term in range(0, len(words), LANES):
        if term + LANES <= len(words):
            weights = widen(load(words, term))
        else:
            lanes = lanes_between(0, len(words) - term)
            weights = widen(read(words, term, words.itemsize, lanes, splat(np.uint16(0))))
        products = push_half_away(weights * load(window, (INPUT, term)))
        kept = magnitude(weights) >= load(window, (THRESHOLD, term))
        sums = sums + convert(where(kept, products, 0), np.int32)
        reach = reach + magnitude(products)
    return float(sum_lanes(sums)), float(sum_lanes(reach))


@kernel(
    *(
        QUEUE,
        source(4),
        target(4),
        source(3).copy(layout="C"),
        dense("float64", 2),
        dense("float64", 2),
        numba.float64,
        numba.boolean,
    ),
    *(PAIR, PAIR, PAIR, dense("uint16", 1), dense("float32", 3), dense("float64", 2)),
)
def _convolve(
    queue: Array,
    x: Array,
    out: Array,
    words: Array,
    bias: Array,
    scale: Array,
    floor: float,
    drops: bool,
    size: Pair,
    stride: Pair,
    padding: Pair,
    input_words: Array,
    windows: Array,
    results: Array,
) -> bool:
    outputs, height, width = out.shape[1:]
    totals, scales = results[0], results[1]
    gathered_group = -1
    for _ in batches(queue):
        for job in claim(queue):
            group, part = divmod(job, -(-outputs // LANES))
            first, count = part * LANES, min(LANES, outputs - part * LANES)
            for position in range(height * width):
                row, column = divmod(position, width)
                if group != gathered_group:
                    top, left = row * stride[0] - padding[0], column * stride[1] - padding[1]
                    _gather(windows[position], input_words, x[group], top, left, size, drops)
                for lane in range(count):
                    total, reach = _dot(windows[position], words[group, first + lane])
                    if reach + abs(bias[group, first + lane]) >= IN_RANGE:
                        return False
                    totals[lane], scales[lane] = total + bias[group, first + lane], scale[group, first + lane]
                stored = read_out(load(totals, 0), load(scales, 0), floor)
                write(out, (group, first, row, column), out.strides[1], lanes_between(0, count), stored)
            gathered_group = group
    return True
