"""Pooling. The PE takes windows of up to 5 by 5; larger ones are built from tasks that Apple's programs show."""

from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.compiler.selection import reduction, windowed
from anetools.compiler.selection.convolution import convolve
from anetools.compiler.selection.filters import Filter, chip_number
from anetools.compiler.selection.pointwise import combine
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Schedule, constant_region
from anetools.isa.operation import Fill, Gather, Planar, PlanarKind, PlanarOp, Second, Window
from anetools.specs.compiler import MAX_POOL

FILLS = {"max": Fill.NEGATIVE, "min": Fill.POSITIVE, "average": Fill.ZERO, "sum": Fill.ZERO}
"""The functions, each with what lies outside the input."""

_MAX_PLAIN_MEAN = 8  # terms; more have weights under 1, so that means up to 4096 stay within the accumulator


def pool(schedule: Schedule, x: Region, function: str, window: Window, count_padding: bool, y: Region) -> None:
    is_large = max(window.size) > MAX_POOL
    is_global = window.size == x.shape[2:] and window.positions == (1, 1) and window.padding == (0, 0)
    is_awkward = any(stride % 3 == 0 for stride in window.stride)
    if is_global and is_large:
        reduction.reduce(schedule, x, "mean" if function == "average" else function, (2, 3), y)
    elif function in ("max", "min"):
        engine = Planar(PlanarKind.POOL, gather=Gather(function))
        while is_large and max(window.size) > MAX_POOL:
            x, window = _first_step(schedule, engine, x, window)
        windowed.planar_pool(schedule, engine, x, window, y)
    elif is_large or is_awkward:
        if function == "average" and min(window.size) > 1:
            x, window = _means_along_rows(schedule, x, window, count_padding)
        _neural_pool(schedule, x, function, window, count_padding, y)
    elif function == "sum":
        engine = Planar(PlanarKind.POOL, gather=Gather.PADDED_AVG, pre_scale=float(prod(window.size)))
        windowed.planar_pool(schedule, engine, x, window, y)
    else:
        engine = Planar(PlanarKind.POOL, gather=Gather.PADDED_AVG if count_padding else Gather.AVG)
        windowed.planar_pool(schedule, engine, x, window, y)


def _first_step(schedule: Schedule, engine: Planar, x: Region, window: Window) -> tuple[Region, Window]:
    """A large max or min pool is two smaller ones. Gives the first one's result, and the second."""
    steps = []
    for axis in (0, 1):
        size = MAX_POOL if window.size[axis] > MAX_POOL else 1
        padding = min(window.padding[axis], size - 1)
        size_left, padding_left = window.size[axis] - size + 1, window.padding[axis] - padding
        needed = (window.positions[axis] - 1) * window.stride[axis] + size_left - padding_left
        steps.append((min(needed, x.shape[2 + axis] + padding), size, padding, size_left, padding_left))
    positions, sizes, paddings, sizes_left, paddings_left = zip(*steps, strict=True)
    extremes = Region.fresh((*x.shape[:2], *positions), x.dtype)
    windowed.planar_pool(schedule, engine, x, Window(positions, sizes, padding=paddings, fill=window.fill), extremes)
    return extremes, window._replace(size=sizes_left, padding=paddings_left)


def _means_along_rows(schedule: Schedule, x: Region, window: Window, count_padding: bool) -> tuple[Region, Window]:
    """The means, and the remaining pool. Two short sums have far more room in the accumulator than one long one."""
    (rows, columns), (high, wide) = window.positions, window.size
    (down, across), (top, left) = window.stride, window.padding
    means = Region.fresh((*x.shape[:3], columns))
    along_rows = Window((x.shape[2], columns), (1, wide), (1, across), (0, left))
    _neural_pool(schedule, x, "average", along_rows, count_padding, means)
    return means, Window((rows, columns), (high, 1), (down, 1), (top, 0))


def _neural_pool(schedule: Schedule, x: Region, function: str, window: Window, count_padding: bool, y: Region) -> None:
    """A sum or a mean, as a depthwise convolution."""
    channels, terms, extent = x.shape[1], prod(window.size), (x.shape[2], x.shape[3])
    weight, scale = 1.0, 1.0
    if function == "average":
        weight = 1 / (1 << ((terms - 1) // _MAX_PLAIN_MEAN).bit_length())
        scale = chip_number("scale", 1 / (terms * weight))
    f = Filter(np.full((channels, 1, 1, 1, *window.size), weight, np.float16), scale=scale, sparse=False)
    if function == "sum" or count_padding or not window.leaves(window.size, extent):
        convolve(schedule, x, f, window, channels, y)
        return
    means = Region.fresh(y.shape)
    convolve(schedule, x, f, window, channels, means)
    factors = terms / np.outer(_inside(window, 0, extent[0]), _inside(window, 1, extent[1]))
    engine = Planar(PlanarKind.ELEMENTWISE, PlanarOp.MUL, Second.SRC2)
    combine(schedule, engine, [means, constant_region(factors.astype(np.float16))], y)


def _inside(window: Window, axis: int, extent: int) -> Array:
    """For each position along an axis, how many of its taps lie inside the input."""
    starts = np.arange(window.positions[axis]) * window.stride[axis] - window.padding[axis]
    return np.minimum(starts + window.size[axis], extent) - np.maximum(starts, 0)
