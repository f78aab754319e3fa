"""Convolutions and matrix products in the NE."""

from collections.abc import Callable
from math import prod

import numpy as np

from anetools.arrays import Array
from anetools.lowering import windowed
from anetools.lowering.activations import Activation
from anetools.lowering.filters import Filter
from anetools.lowering.graph import MOST_CHANNELS, MOST_GROUPS, MOST_PIXELS, Graph, Step, cores_for, extents, pieces
from anetools.lowering.movement import copied, copy_slice
from anetools.lowering.pointwise import activate, combine, finishing
from anetools.lowering.region import Region
from anetools.lowering.windowed import LARGEST_WINDOW
from anetools.operation.layout import Layout
from anetools.operation.model import Kernel, Neural, Planar, Window
from anetools.operation.packing import Coefficients
from anetools.specs.generations import CORES

_MOST_WEIGHT_BYTES = 16_000_000  # that the compiler streams in one task
_MOST_LANES = 32
_KERNEL_BLOCK = 12  # taps; a multiple of every stride, within the compiler's widest kernel


def convolve(
    graph: Graph, x: Region, f: Filter, window: Window, groups: int, y: Region, batch_as_depth: bool = False
) -> None:
    """Regions are [batch, channel, row, column]. The result's rows may run along its channels."""
    fan_in = x.shape[1] // groups
    if max(*window.size, *window.padding) > LARGEST_WINDOW:
        x, f, window = _within_window(graph, x, f, window, groups)
        convolve(graph, x, f, window, groups, y, batch_as_depth)
    elif fan_in > MOST_CHANNELS:

        def part(inputs: slice, result: Region) -> None:
            partial = f._replace(
                weights=f.weights[:, :, :, inputs], bias=None if inputs.start else f.bias, activation=None
            )
            for group, each in enumerate(np.split(np.arange(len(f.weights)), groups)):
                source = x.part(1, group * fan_in + inputs.start, inputs.stop - inputs.start)
                convolve(
                    graph,
                    source,
                    _channels(partial, slice(each[0], each[-1] + 1)),
                    window,
                    1,
                    result.part(1, int(each[0]), len(each)),
                )

        _sum_of_parts(
            graph, fan_in, part, f.activation and Activation(f.activation._table, 1.0, f.activation._after), y
        )
    else:
        with (
            finishing(graph, f.activation, y) as result,
            windowed.within_stride(graph, window, result) as (window, result),
        ):
            _convolve(graph, x, f, window, groups, result, batch_as_depth)


def _sum_of_parts(
    graph: Graph, terms: int, part: Callable[[slice, Region], None], activation: Activation | None, y: Region
) -> None:
    """More terms than one task has channels. Each part's sum is rounded to fp16 before they are added."""
    total = None
    for (inputs,) in pieces((terms,), (MOST_CHANNELS,)):
        result = Region.fresh(y.shape)
        part(inputs, result)
        if total:
            combine(graph, Planar("elementwise", second="src2"), [total, result], result := Region.fresh(y.shape))
        total = result
    assert total
    activate(graph, total, activation, y)


def _within_window(graph: Graph, x: Region, f: Filter, window: Window, groups: int) -> tuple[Region, Filter, Window]:
    """A kernel beyond the fields' size is cut into blocks, each of which gets a shifted input as more channels."""
    high, wide = (size if size <= LARGEST_WINDOW else _KERNEL_BLOCK for size in window.size)
    down, across = -(-window.size[0] // high), -(-window.size[1] // wide)
    rows, columns = ((n - 1) * s + k for n, s, k in zip(window.positions, window.stride, (high, wide), strict=True))
    x = windowed.padded(
        graph, x, window.padding, (rows + (down - 1) * high, columns + (across - 1) * wide), window.fill
    )
    stacked = Region.fresh((x.shape[0], x.shape[1] * down * across, rows, columns), x.dtype)
    for block, (row, column) in enumerate(np.ndindex(down, across)):
        ranges = [
            *map(range, x.shape[:2]),
            range(row * high, row * high + rows),
            range(column * wide, column * wide + columns),
        ]
        copy_slice(graph, x, ranges, stacked.part(1, block, x.shape[1], down * across))
    extra = [(0, down * high - window.size[0]), (0, across * wide - window.size[1])]
    blocks = (
        np.pad(f.weights, [(0, 0)] * 4 + extra).reshape(*f.weights.shape[:4], down, high, across, wide).swapaxes(5, 6)
    )
    weights = blocks.reshape(*f.weights.shape[:3], -1, high, wide)
    return stacked, f._replace(weights=weights), window._replace(size=(high, wide), padding=(0, 0))


def _channels(f: Filter, index: slice | Array) -> Filter:
    scale = f.scale if isinstance(f.scale, float) else f.scale[index]
    return f._replace(weights=f.weights[index], bias=None if f.bias is None else f.bias[index], scale=scale)


def _convolve(graph: Graph, x: Region, f: Filter, window: Window, groups: int, y: Region, batch_as_depth: bool) -> None:
    fan_in, outputs = x.shape[1] // groups, len(f.weights) // groups
    # One output for each group is the hardware's unicast, which spreads the groups over the cores.
    unicast = outputs == 1 < groups and fan_in < MOST_CHANNELS
    groups, outputs = (1, groups) if unicast else (groups, outputs)
    most = min(max(_MOST_WEIGHT_BYTES // f.weights[0].nbytes, 1), MOST_CHANNELS // fan_in if unicast else MOST_PIXELS)
    most -= most % min(1 << most.bit_length() - 1, CORES * _MOST_LANES)  # whole rounds, and aligned as columns
    most = max(most, 64) if y.column == 1 else most
    x, y = (region.split(1, region.shape[1] // groups).arranged((1, 0, 2, 3, 4)) for region in (x, y))
    for group, output in pieces((groups, outputs), (min(max(most // outputs, 1), MOST_GROUPS), most)):
        count, channels = extents((group, output))
        first = group.start * outputs + output.start
        engine, coefficients = _engine(_channels(f, slice(first, first + count * channels)), window, count, unicast)
        assert engine.kernel
        constant = graph.pack(engine.kernel.layout, coefficients)
        inputs = slice(output.start * fan_in, output.stop * fan_in) if unicast else slice(0, fan_in)
        for (batch,) in pieces(x.shape[1:2], (MOST_PIXELS if batch_as_depth else 1,)):
            for part, source, result in windowed.window_tasks(
                window, x.tile((group, batch, inputs)), y.tile((group, batch, output))
            ):
                graph.add(
                    Step(
                        engine._replace(window=part), source.shape, (source,), result, constant, input_relu=f.input_relu
                    )
                )


def _engine(f: Filter, window: Window, groups: int, unicast: bool) -> tuple[Neural, Coefficients]:
    outputs, fan_in, phases = len(f.weights) // groups, f.weights.shape[3], prod(window.phases)
    cores, table = cores_for(outputs), f.activation._table if f.activation else None
    block = (
        1 if unicast else min(1 << (-(-outputs // cores) - 1).bit_length(), _MOST_LANES >> (phases - 1).bit_length())
    )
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
        2 * (window.stride != (1, 1) if f.sparse is None else f.sparse),
        table=table is not None,
        scale=not isinstance(f.scale, float),
        bias=f.bias is not None,
    )
    if (
        f.palette is not None
        and not layout.sparse_slots
        and layout.taps != layout.size
        and f.palette.view(np.uint8)[: f.palette.itemsize].any()
    ):
        layout = layout._replace(sparse_slots=2)  # the taps that a stride adds are zeros, which this palette lacks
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


def linear(graph: Graph, x: Region, f: Filter, y: Region) -> None:
    """The MAC sums over channels, so the rows are transposed on the way in and again on the way out."""
    x, y = (region.arranged((None, 1, None, 0)) for region in (copied(graph, x.rows(), 0), y.rows()))
    if f.activation and f.activation._after != 1:  # the PE, which applies that factor, needs plain rows
        convolve(
            graph, x, f._replace(activation=None), Window((1, x.shape[3])), 1, sums := Region.fresh(y.shape, column=1)
        )
        rows = (region.arranged((0, 2, 3, 1)) for region in (sums, y))
        activate(graph, next(rows), f.activation, next(rows))
    else:
        convolve(graph, x, f, Window((1, x.shape[3])), 1, y)


def matmul(graph: Graph, a: Region, b: Region, y: Region) -> None:
    """Kernel DMA reads the rows of `a` as weights, one row a core, as Apple's compiler has it on H13."""
    terms = a.shape[3]
    if terms > MOST_CHANNELS:

        def part(inputs: slice, result: Region) -> None:
            count = inputs.stop - inputs.start
            matmul(graph, a.part(3, inputs.start, count), b.part(2, inputs.start, count), result)

        _sum_of_parts(graph, terms, part, None, y)
        return
    a.buffer.needs_dram = True
    for *batch, rows, columns in pieces(y.shape, (1, 1, CORES, MOST_PIXELS)):
        count, width = extents((rows, columns))
        layout = Layout(1, count, terms, cores_for(count), 1, weights="float16")
        engine = Neural("conv", count, terms, False, Window((1, width)), Kernel(layout), cores=layout.cores)
        source, result = (
            r.arranged((None, None, 2, None, 3))
            for r in (b.tile((*batch, slice(0, terms), columns)), y.tile((*batch, rows, columns)))
        )
        weights = a.tile((*batch, rows)).arranged((None, None, None, 2, 3))
        graph.add(Step(engine, source.shape, (source,), result, weights=weights))
