"""Pooling in the PE."""

from math import prod

from anetools.coefficients.layout import Pair
from anetools.compiler.selection import reduction, windowed
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Schedule
from anetools.compiler.selection.windowed import LARGEST_WINDOW
from anetools.compiler.values import Ints
from anetools.errors import AneError
from anetools.isa.operation import Planar, Window

FILLS = {"max": "negative", "min": "positive", "average": "zero", "sum": "zero"}
"""The functions, each with what lies outside the input."""


def window_for(function: str, extent: Pair, size: Pair, stride: Pair, padding: Ints | str) -> Window:
    rows, columns = windowed.sides(padding, extent, size, stride)
    if max(rows) >= size[0] or max(columns) >= size[1]:
        raise AneError(f"padding: found {padding}, expected less than the size, so that every window meets the input")
    window = windowed.window_over(extent, size, stride, padding, FILLS[function])
    is_global = size == extent and not any((*rows, *columns))
    if max(size) > LARGEST_WINDOW and not is_global:
        raise AneError(f"size: found {list(size)}, expected at most {LARGEST_WINDOW}, or the whole input unpadded")
    return window


def pool(schedule: Schedule, x: Region, function: str, window: Window, count_padding: bool, y: Region) -> None:
    if max(window.size) > LARGEST_WINDOW:
        reduction.reduce(schedule, x, "mean" if function == "average" else function, (2, 3), y)
        return
    if function != "average":
        engine = Planar("pool", gather=function)
    elif count_padding:
        engine = Planar("pool", final_scale=1 / prod(window.size))
    else:
        engine = Planar("pool", gather="avg")
    with windowed.within_stride(schedule, window, y) as (window, result):
        windowed.each_channel(schedule, window, engine, x, result)
