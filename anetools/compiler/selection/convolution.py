"""Convolutions in the NE."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from operator import gt

import numpy as np

from anetools._limits import enforce
from anetools.coefficients.layout import Layout, Pair
from anetools.coefficients.packing import Coefficients, bits_of
from anetools.compiler.activations import Activation
from anetools.compiler.selection import windowed
from anetools.compiler.selection.filters import Filter
from anetools.compiler.selection.movement import copy_slice
from anetools.compiler.selection.pointwise import activate, combine, finishing
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Draft, Schedule, cores_for, extents, pieces
from anetools.compiler.selection.windowed import LARGEST_WINDOW
from anetools.isa.operation import Kernel, Neural, Planar, Window
from anetools.specs.compiler import MOST_CHANNELS, MOST_GROUPS, MOST_PIXELS, TALLEST_KERNEL, WIDEST_KERNEL
from anetools.specs.generations import CORES
from anetools.tensors import ROW_ALIGNMENT

_MOST_WEIGHT_BYTES = 16_000_000  # that the compiler streams in one task
_MOST_LANES = 32
_LARGEST_KERNEL = (TALLEST_KERNEL, WIDEST_KERNEL)
_KERNEL_BLOCK = 12  # taps; a multiple of every stride, within the compiler's widest kernel


def convolve(
    schedule: Schedule, x: Region, f: Filter, window: Window, groups: int, y: Region, batch_as_depth: bool = False
) -> None:
    """Regions are [batch, channel, row, column]. The result's rows may run along its channels."""
    if any(map(gt, window.size, _LARGEST_KERNEL)) or max(window.padding) > LARGEST_WINDOW:
        x, f, window = _within_window(schedule, x, f, window)
    if x.shape[1] // groups > MOST_CHANNELS:
        _convolve_in_parts(schedule, x, f, window, groups, y)
        return
    with (
        finishing(schedule, f.activation, y) as result,
        windowed.within_stride(schedule, window, result) as (window, result),
    ):
        _convolve(schedule, x, f, window, groups, result, batch_as_depth)


def convolve_phases(schedule: Schedule, x: Region, f: Filter, padding: Pair, groups: int, y: Region) -> None:
    """A transposed convolution. Every position gives all its phases, so any beyond the result are cut off."""
    _, up, across, _, high, wide = f.weights.shape
    rows, columns = -(-y.shape[2] // up), -(-y.shape[3] // across)
    shape = (*y.shape[:2], rows * up, columns * across)
    result = y if shape == y.shape else Region.fresh(shape, y.dtype)
    convolve(schedule, x, f, Window((rows, columns), (high, wide), (1, 1), padding, (up, across)), groups, result)
    if result is not y:
        copy_slice(schedule, result, [range(extent) for extent in y.shape], y)


def _convolve_in_parts(schedule: Schedule, x: Region, f: Filter, window: Window, groups: int, y: Region) -> None:
    fan_in, outputs = x.shape[1] // groups, len(f.weights) // groups

    def part(inputs: slice, result: Region) -> None:
        share = f._replace(weights=f.weights[:, :, :, inputs], bias=None if inputs.start else f.bias, activation=None)
        for group in range(groups):
            source = x.part(1, group * fan_in + inputs.start, inputs.stop - inputs.start)
            first = group * outputs
            convolve(schedule, source, share.outputs(first, outputs), window, 1, result.part(1, first, outputs))

    # The factor ahead of a table is already in the filter's scale.
    sum_of_parts(schedule, fan_in, MOST_CHANNELS, part, f.activation and replace(f.activation, _before=1.0), y)


def sum_of_parts(
    schedule: Schedule,
    terms: int,
    most: int,
    part: Callable[[slice, Region], None],
    activation: Activation | None,
    y: Region,
) -> None:
    """More terms than one task has channels. Each part's sum is rounded to fp16 before they are added."""
    total = None
    for (inputs,) in pieces((terms,), (most,)):
        addend = Region.fresh(y.shape)
        part(inputs, addend)
        if total is None:
            total = addend
        else:
            so_far, total = total, Region.fresh(y.shape)
            combine(schedule, Planar("elementwise", second="src2"), [so_far, addend], total)
    assert total
    activate(schedule, total, activation, y)


def _within_window(schedule: Schedule, x: Region, f: Filter, window: Window) -> tuple[Region, Filter, Window]:
    """A kernel beyond the compiler's size is cut into blocks, each of which gets a shifted input as more channels."""
    high, wide = (
        size if size <= most else _KERNEL_BLOCK for size, most in zip(window.size, _LARGEST_KERNEL, strict=True)
    )
    down, across = -(-window.size[0] // high), -(-window.size[1] // wide)
    enforce("tasks", down * across, "tasks")
    rows, columns = ((n - 1) * s + k for n, s, k in zip(window.positions, window.stride, (high, wide), strict=True))
    x = windowed.padded(
        schedule, x, window.padding, (rows + (down - 1) * high, columns + (across - 1) * wide), window.fill
    )
    stacked = Region.fresh((x.shape[0], x.shape[1] * down * across, rows, columns), x.dtype)
    for block, (row, column) in enumerate(np.ndindex(down, across)):
        ranges = [
            *map(range, x.shape[:2]),
            range(row * high, row * high + rows),
            range(column * wide, column * wide + columns),
        ]
        copy_slice(schedule, x, ranges, stacked.part(1, block, x.shape[1], down * across))
    extra = [(0, down * high - window.size[0]), (0, across * wide - window.size[1])]
    blocks = (
        np.pad(f.weights, [(0, 0)] * 4 + extra).reshape(*f.weights.shape[:4], down, high, across, wide).swapaxes(5, 6)
    )
    weights = blocks.reshape(*f.weights.shape[:3], -1, high, wide)
    return stacked, f._replace(weights=weights), window._replace(size=(high, wide), padding=(0, 0))


def _most_outputs(f: Filter, fan_in: int, unicast: bool, y: Region) -> int:
    """How many output channels one task takes: whole rounds of the cores, and whole rows where they are columns."""
    most = min(max(_MOST_WEIGHT_BYTES // f.weights[0].nbytes, 1), MOST_CHANNELS // fan_in if unicast else MOST_PIXELS)
    most -= most % min(1 << (most.bit_length() - 1), CORES * _MOST_LANES)
    return max(most, ROW_ALIGNMENT) if y.column == 1 else most


def _convolve(
    schedule: Schedule, x: Region, f: Filter, window: Window, groups: int, y: Region, batch_as_depth: bool
) -> None:
    fan_in, outputs = x.shape[1] // groups, len(f.weights) // groups
    # One output for each group is the hardware's unicast, which spreads the groups over the cores.
    unicast = outputs == 1 < groups and fan_in < MOST_CHANNELS
    groups, outputs = (1, groups) if unicast else (groups, outputs)
    most = _most_outputs(f, fan_in, unicast, y)
    batches = list(pieces(x.shape[:1], (MOST_PIXELS if batch_as_depth else 1,)))
    enforce("tasks", len(batches) * prod(-(-extent // MOST_PIXELS) for extent in x.shape[2:]), "tasks")
    x, y = (region.split(1, region.shape[1] // groups).arranged((1, 0, 2, 3, 4)) for region in (x, y))
    for group, output in pieces((groups, outputs), (min(max(most // outputs, 1), MOST_GROUPS), most)):
        count, channels = extents((group, output))
        first = group.start * outputs + output.start
        engine, coefficients = _engine(f.outputs(first, count * channels), window, count, unicast)
        assert engine.kernel
        constant = schedule.pack(engine.kernel.layout, coefficients)
        inputs = slice(output.start * fan_in, output.stop * fan_in) if unicast else slice(0, fan_in)
        for (batch,) in batches:
            tiles = x.tile((group, batch, inputs)), y.tile((group, batch, output))
            for part, source, result in windowed.window_tasks(window, *tiles):
                task = engine._replace(window=part)
                schedule.add(Draft(task, source.shape, (source,), result, constant, input_relu=f.input_relu))


def _engine(f: Filter, window: Window, groups: int, unicast: bool) -> tuple[Neural, Coefficients]:
    outputs, fan_in, phases = len(f.weights) // groups, f.weights.shape[3], prod(window.phases)
    cores, table = cores_for(outputs), f.activation._table if f.activation else None
    lanes = _MOST_LANES >> (phases - 1).bit_length()  # each phase of a channel takes one
    block = 1 if unicast else min(1 << (-(-outputs // cores) - 1).bit_length(), lanes)
    is_sparse = window.stride != (1, 1) if f.sparse is None else f.sparse
    layout = Layout(
        groups,
        outputs,
        fan_in,
        cores,
        block,
        window.size,
        window.stride,
        window.phases,
        f.weights.dtype.name,
        0 if f.palette is None else (len(f.palette) - 1).bit_length(),
        2 if is_sparse else 0,
        table=table is not None,
        scale=not isinstance(f.scale, float),
        bias=f.bias is not None,
    )
    lacks_zero = f.palette is not None and bits_of(f.palette).all()
    if lacks_zero and (layout.taps != layout.size or not bits_of(f.weights).all()):  # a stride adds taps of zero
        layout = layout._replace(sparse_slots=2)
    scale, bias = (None if isinstance(each, float | None) else each.repeat(phases) for each in (f.scale, f.bias))
    engine = Neural(
        "conv",
        outputs,
        fan_in,
        unicast,
        window,
        Kernel(layout),
        bias_shift=f.bias_shift,
        scale=f.scale if isinstance(f.scale, float) else 1.0,
        right_shift=f.right_shift,
        activation="lut" if table else "relu" if f.activation else "none",
        cores=cores,
    )
    return engine, Coefficients(table, f.palette, scale, bias, f.weights)
