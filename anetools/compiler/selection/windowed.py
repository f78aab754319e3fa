"""Sliding-window ops split into tasks: the geometry that convolution, pooling and upsampling share."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from math import prod

from anetools.base.limits import enforce
from anetools.base.tensors import ELEMENT_SIZES, align
from anetools.compiler.selection.movement import copy_slice
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Draft, Schedule, cores_for, pieces
from anetools.isa.coefficients.layout import Pair
from anetools.isa.operation import CHANNEL, COLUMN, ROW, Fill, Gather, Neural, NeuralMode, Planar, PlanarKind, Window
from anetools.specs.compiler import (
    COLUMN_UNIT,
    LINE_COLUMNS,
    MAX_CHANNELS,
    MAX_EXTENT,
    MAX_GROUPS,
    MAX_POOL_STRIDE,
    WINDOW_MARGIN,
)
from anetools.specs.generations import L2_SIZE

MAX_WINDOW = 31  # and the most padding: both are fields of 5 bits
MAX_STRIDE = 3  # and the most phases
_MAX_STAGING_BYTES = L2_SIZE * 7 // 8  # the rest holds the largest ring
_OVERLAP = 64  # positions: more than any padding, and an aligned column for every type


def max_reduction_length(columns: int, rows: int = 1, window: Window | None = None) -> int:
    """How many channels of an input one task can sum over: its smallest tile stages them all."""
    window = window or Window((rows, columns))
    strip = LINE_COLUMNS * window.stride[1] + (WINDOW_MARGIN if window.size[1] > 1 else 0)
    row_bytes = ELEMENT_SIZES["float16"] * min(align(columns, COLUMN_UNIT), strip)
    return min(_MAX_STAGING_BYTES // (row_bytes * min(rows, align(window.size[0], window.stride[0]))), MAX_CHANNELS)


def _spans(window: Window, axis: int, extent: int) -> list[tuple[int, int, int, int]]:
    """Along one axis, each task's first input and how many it has, then the same for its positions.

    A task cannot start at an unaligned column. So a later one starts early, with padding where the real inputs
    would be, and the one before it runs afterwards and overwrites those first positions.
    """
    positions, stride = window.positions[axis], window.stride[axis]
    if max(positions, extent) <= MAX_EXTENT:
        return [(0, extent, 0, positions)]
    step, spans = (MAX_EXTENT // stride // _OVERLAP - 2) * _OVERLAP, []
    enforce("tasks", positions // step, "tasks")
    for own in reversed(range(0, positions, step)):
        first = min(max(own - _OVERLAP, 0), (extent - 1) // stride // _OVERLAP * _OVERLAP)
        count = min(own + step, positions) - first
        spans.append((first * stride, min(extent - first * stride, count * stride + window.size[axis]), first, count))
    return spans


def window_tasks(window: Window, x: Region, y: Region) -> Iterator[tuple[Window, Region, Region]]:
    """Each task's window and its parts of two regions with a task's five axes."""
    for rows, columns in product(_spans(window, 0, x.shape[ROW]), _spans(window, 1, x.shape[COLUMN])):
        source, result = x, y
        for axis, (start, count, first, positions), phases in zip(
            (ROW, COLUMN), (rows, columns), window.phases, strict=True
        ):
            source, result = source.part(axis, start, count), result.part(axis, first * phases, positions * phases)
        yield window._replace(positions=(rows[3], columns[3])), source, result


@contextmanager
def within_stride(
    schedule: Schedule, window: Window, target: Region, largest: int = MAX_STRIDE
) -> Iterator[tuple[Window, Region]]:
    """A stride beyond the `largest` is taken in two steps: the largest that divides it, then a slice."""
    down, across = (next(s for s in range(largest, 0, -1) if stride % s == 0) for stride in window.stride)
    skips = window.stride[0] // down, window.stride[1] // across
    kept = [range(0, (count - 1) * skip + 1, skip) for count, skip in zip(window.positions, skips, strict=True)]
    window = window._replace(positions=(kept[0].stop, kept[1].stop), stride=(down, across))
    if all(len(each) == each.stop for each in kept):
        yield window, target
        return
    dense = Region.fresh((*target.shape[:2], *window.positions), target.dtype)
    yield window, dense
    copy_slice(schedule, dense, [*map(range, target.shape[:2]), *kept], target)


def each_channel(schedule: Schedule, window: Window, pool: Planar | None, x: Region, y: Region) -> None:
    """A window over each channel alone: pooling, or without it a copy that pads or upsamples."""
    for index in pieces(x.shape[:2], (MAX_GROUPS, MAX_CHANNELS)):
        regions = (region.tile(index).arranged((0, None, 1, 2, 3)) for region in (x, y))
        for part, source, result in window_tasks(window, *regions):
            channels = source.shape[CHANNEL]
            copy = Neural(NeuralMode.COPY, channels, 1, True, part, cores=cores_for(channels))
            engine = pool._replace(window=part) if pool else copy
            schedule.add(Draft(engine, source.shape, (source,), result))


def planar_pool(schedule: Schedule, engine: Planar, x: Region, window: Window, y: Region) -> None:
    with within_stride(schedule, window, y, MAX_POOL_STRIDE) as (window, result):
        # The input stops at the last element that a window uses.
        for axis, overhang in enumerate(window.overhang(window.size, (x.shape[2], x.shape[3])), 2):
            x = x.part(axis, 0, x.shape[axis] + min(overhang, 0))
        each_channel(schedule, window, engine, x, result)


def subsampled(schedule: Schedule, x: Region, window: Window) -> Region:
    """The elements under a window of 1 by 1. Rows are skipped by a view, and columns by a pool."""
    x, across = x.part(2, 0, window.positions[0], window.stride[0]), window.stride[1]
    if across == 1:
        return x
    kept, engine = Region.fresh((*x.shape[:2], *window.positions), x.dtype), Planar(PlanarKind.POOL, gather=Gather.MAX)
    planar_pool(schedule, engine, x, Window(window.positions, stride=(1, across), fill=Fill.NEGATIVE), kept)
    return kept


def padded(schedule: Schedule, x: Region, before: Pair, extent: Pair, fill: Fill) -> Region:
    """The input inside a border, at most 31 rows and columns of it before the input for each copy."""
    copies = max(before) // MAX_WINDOW
    enforce("tasks", copies, "tasks")
    enforce("memory", copies * prod((*x.shape[:2], *extent)) * ELEMENT_SIZES[x.dtype], "bytes of padded copies")
    while True:
        now = min(before[0], MAX_WINDOW), min(before[1], MAX_WINDOW)
        before = before[0] - now[0], before[1] - now[1]
        size = max(extent[0] - before[0], 1), max(extent[1] - before[1], 1)
        source, x = x, Region.fresh((*x.shape[:2], *size), x.dtype)
        each_channel(schedule, Window(size, padding=now, fill=fill), None, source, x)
        if before == (0, 0):
            return x


def upsample(schedule: Schedule, x: Region, factors: Pair, target: Region) -> None:
    """Nearest-neighbour, by 2 or 3 at a time."""
    while True:
        up, across = (next((f for f in (3, 2) if factor % f == 0), 1) for factor in factors)
        factors = factors[0] // up, factors[1] // across
        assert (up, across) != (1, 1) or factors == (1, 1)
        rows, columns = x.shape[2:]
        source = x
        x = target if factors == (1, 1) else Region.fresh((*x.shape[:2], rows * up, columns * across), x.dtype)
        each_channel(schedule, Window((rows, columns), phases=(up, across)), None, source, x)
        if factors == (1, 1):
            return
