"""Convolutions in the NE."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import prod

import numpy as np

from anetools.base.limits import enforce
from anetools.base.tensors import ELEMENT_SIZES, ROW_ALIGNMENT
from anetools.compiler.selection import wide_kernels, windowed
from anetools.compiler.selection.filters import Filter, on_chip
from anetools.compiler.selection.kernels import Kernels, KernelSlice, largest
from anetools.compiler.selection.movement import copy_slice, written
from anetools.compiler.selection.pointwise import activate, combine, finishing
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Draft, Schedule, extents, pieces
from anetools.graph.activations import Activation
from anetools.isa.coefficients.layout import Pair
from anetools.isa.coefficients.packing import have_zero
from anetools.isa.operation import Planar, PlanarKind, Second, Window
from anetools.isa.tiling import is_small_source
from anetools.specs.compiler import MAX_CHANNELS, MAX_EXTENT, MAX_GROUPS, MAX_LANES
from anetools.specs.generations import CORES, Feature

MAX_BATCH = 16  # up to here each image takes a task, as in Apple's programs


def convolve(
    schedule: Schedule, x: Region, f: Filter, window: Window, groups: int, y: Region, batch_as_depth: bool = False
) -> None:
    """Regions are [batch, channel, row, column]. The result's rows may run along its channels."""
    if MAX_BATCH < x.shape[0] <= MAX_CHANNELS and not batch_as_depth:
        x, f, window, groups, y = _without_batch(x, f, window, groups, y)
    f = on_chip(f, schedule.chip, x.dtype)
    has_masks = schedule.chip.traits.quirks.sparse_under_stride
    skips_inputs = window.size == (1, 1) != window.stride and not window.leaves((1, 1), (x.shape[2], x.shape[3]))
    if skips_inputs and not has_masks:
        # Under the stride, each of those would have a stored weight of 0.
        x, window = windowed.subsampled(schedule, x, window), window._replace(stride=(1, 1))
    if wide_kernels.needs_blocks(window):
        x, f, window = wide_kernels.in_blocks(schedule, x, f, window)
    with (
        finishing(schedule, f.activation, y) as result,
        windowed.within_stride(schedule, window, result) as (window, result),
    ):
        wants_sparse = window.stride != (1, 1) and has_masks
        if wide_kernels.needs_column_pairs(window):
            f, window = wide_kernels.in_column_pairs(f, window)
        f = _with_mask(f, window, wants_sparse)
        with _with_all_phases(schedule, window, groups, result) as whole:
            _convolve(schedule, x, f, window, groups, whole, batch_as_depth)


def convolve_phases(schedule: Schedule, x: Region, f: Filter, padding: Pair, groups: int, y: Region) -> None:
    """A transposed convolution."""
    _, up, across, _, high, wide = f.weights.shape
    positions = -(-y.shape[2] // up), -(-y.shape[3] // across)
    convolve(schedule, x, f, Window(positions, (high, wide), (1, 1), padding, (up, across)), groups, y)


def add_partial_sums(
    schedule: Schedule,
    terms: int,
    maximum: int,
    part: Callable[[slice, Region], None],
    activation: Activation | None,
    y: Region,
) -> None:
    """A reduction longer than the `maximum` of one task. Each partial sum is rounded to fp16 before they are added."""
    total = None
    for (inputs,) in pieces((terms,), (maximum,)):
        addend = Region.fresh(y.shape)
        part(inputs, addend)
        if total is None:
            total = addend
        else:
            so_far, total = total, Region.fresh(y.shape)
            combine(schedule, Planar(PlanarKind.ELEMENTWISE, second=Second.SRC2), [so_far, addend], total)
    assert total
    activate(schedule, total, activation, y)


def _without_batch(
    x: Region, f: Filter, window: Window, groups: int, y: Region
) -> tuple[Region, Filter, Window, int, Region]:
    """The same sums, with the batch as the rows where a window keeps to one, or as more channels of a depthwise one."""
    batch, channels, rows, _ = x.shape
    is_by_row = (window.size[0], window.stride[0], window.phases[0], window.positions[0]) == (1, 1, 1, rows)
    if is_by_row and rows < batch:
        x, y = (region.arranged((2, 1, 0, 3)) for region in (x, y))
        return x, f, window._replace(positions=(batch, window.positions[1])), groups, y
    if groups == channels == len(f.weights) and y.column != 1:
        source, result = (region.merged(0, 2) for region in (x, y))
        if source and result:
            every = np.tile(np.arange(channels), batch)
            return source.widened(4), f.outputs(every), window, len(every), result.widened(4)
    return x, f, window, groups, y


def _with_mask(f: Filter, window: Window, by_default: bool) -> Filter:
    """The filter, with the choice made whether it is sparse."""
    if f.zero_point is not None:
        return f._replace(sparse=False)
    insists = bool(f.sparse)
    if f.palettes is not None and (lacks_zero := ~have_zero(f.palettes)).any():  # only a mask can give zeros
        adds_taps = any(size % stride for size, stride in zip(window.size, window.stride, strict=True))
        insists = insists or adds_taps or bool((lacks_zero & have_zero(f.weights.reshape(len(f.weights), -1))).any())
    return f._replace(sparse=insists or (by_default and f.sparse is None), insists_on_mask=insists)


@contextmanager
def _with_all_phases(schedule: Schedule, window: Window, groups: int, y: Region) -> Iterator[Region]:
    """Every position gives all its phases, so any beyond the result are cut off by a copy.

    That copy also transposes what a task cannot: phases, and groups that would start inside a line of DMA.
    """
    rows, columns = (count * phases for count, phases in zip(window.positions, window.phases, strict=True))
    shape = (*y.shape[:2], rows, columns)
    is_plain = window.phases == (1, 1) and groups in (1, y.shape[1])
    if shape == y.shape and (is_plain or y.column != 1):
        yield y
        return
    whole = Region.fresh(shape, y.dtype)
    yield whole
    copy_slice(schedule, whole, [range(extent) for extent in y.shape], y)


def _convolve(
    schedule: Schedule, x: Region, f: Filter, window: Window, groups: int, y: Region, batch_as_depth: bool
) -> None:
    fan_in, outputs = x.shape[1] // groups, len(f.weights) // groups
    max_inputs = windowed.max_reduction_length(x.shape[3], x.shape[2], window)
    # A transposed piece has to start on a line of DMA.
    unit = ROW_ALIGNMENT // ELEMENT_SIZES[y.dtype] if y.column == 1 else 1
    # One output for each group is the hardware's unicast, which spreads the groups over the cores.
    unicast = outputs == 1 < groups and fan_in * min(unit, groups) < max_inputs
    kernels = Kernels(schedule.chip, f, window, unicast, _takes_winograd(schedule, x, f, window, groups))
    minimum = min(groups if unicast else outputs, unit)
    max_reduction_length = largest(min(fan_in, max_inputs), lambda terms: kernels.fits(KernelSlice(1, minimum, terms)))
    if max_reduction_length < fan_in:
        _convolve_in_partial_sums(schedule, x, f, window, groups, y, max_reduction_length)
        return
    whole = KernelSlice(1, groups, fan_in) if unicast else KernelSlice(groups, outputs, fan_in)
    max_outputs = max_inputs // fan_in if unicast else MAX_EXTENT
    if y.column == 1:
        max_outputs = min(max_outputs, MAX_EXTENT)
    piece = _largest_slice(kernels, whole, max_outputs, unit)
    in_depth = batch_as_depth and y.column != 1 and Feature.NE_DEPTH in schedule.chip.traits.features
    slices = list(kernels.slices(whole, piece))
    is_aligned = all(output.start % unit == 0 for _, output in slices)
    with written(schedule, y, is_aligned) as result:
        _add_tasks(schedule, kernels, whole, slices[::-1], x, result, MAX_EXTENT if in_depth else 1)


def _takes_winograd(schedule: Schedule, x: Region, f: Filter, window: Window, groups: int) -> bool:
    is_dense = groups == 1 and not f.sparse and f.palettes is None and f.weight_type == x.dtype == "float16"
    is_3x3 = window.size == (3, 3) and window.stride == window.phases == (1, 1)
    return is_dense and is_3x3 and not is_small_source(window.positions) and schedule.chip.traits.quirks.winograd


def _largest_slice(kernels: Kernels, whole: KernelSlice, max_outputs: int, unit: int) -> KernelSlice:
    """Whole groups if one fits, and else an equal number of channels for every core."""
    if whole.outputs <= max_outputs and kernels.fits(whole._replace(groups=1)):
        maximum = min(whole.groups, MAX_GROUPS)
        return whole._replace(groups=largest(maximum, lambda count: kernels.fits(whole._replace(groups=count))))

    def max_by(step: int) -> int:
        steps = min(whole.outputs, max_outputs) // step
        return steps and step * largest(steps, lambda count: kernels.fits(KernelSlice(1, count * step, whole.fan_in)))

    # Apple gives each core an even number.
    outputs = max_by(max(2 * CORES, unit)) or max_by(max(CORES, unit)) or max_by(unit) or min(whole.outputs, unit)
    if not kernels.chip.traits.quirks.uneven_pieces and outputs > unit:  # no program shows those, so keep rounds whole
        outputs -= outputs % min(1 << (outputs.bit_length() - 1), CORES * MAX_LANES)
    return KernelSlice(1, outputs, whole.fan_in)


def _add_tasks(
    schedule: Schedule,
    kernels: Kernels,
    whole: KernelSlice,
    slices: list[tuple[slice, ...]],
    x: Region,
    y: Region,
    depth: int,
) -> None:
    """The highest channels come first, as in Apple's programs."""
    batches = list(pieces(x.shape[:1], (depth,)))
    planes = prod(-(-extent // MAX_EXTENT) for extent in x.shape[2:])
    enforce("tasks", len(batches) * len(slices) * planes, "tasks")
    x, y = (region.split(1, region.shape[1] // whole.groups).arranged((1, 0, 2, 3, 4)) for region in (x, y))
    tasks = []
    for group, output in slices:
        first = group.start * whole.outputs + output.start
        groups, outputs = extents((group, output))
        engine, coefficients = kernels.task(first, KernelSlice(groups, outputs, whole.fan_in))
        assert engine.kernel
        tasks.append((group, output, engine, schedule.pack(engine.kernel.layout, coefficients)))
    for (batch,) in batches:
        for number, (group, output, engine, constant) in enumerate(tasks):
            inputs = slice(0, whole.fan_in)
            if kernels.unicast:
                inputs = slice(output.start * whole.fan_in, output.stop * whole.fan_in)
            tiles = x.tile((group, batch, inputs)), y.tile((group, batch, output))
            for part, source, result in windowed.window_tasks(kernels.window, *tiles):
                draft = Draft(engine._replace(window=part), source.shape, (source,), result, constant)
                schedule.add(replace(draft, input_relu=kernels.f.input_relu, continues=number > 0))


def _convolve_in_partial_sums(
    schedule: Schedule, x: Region, f: Filter, window: Window, groups: int, y: Region, max_reduction_length: int
) -> None:
    fan_in, outputs = x.shape[1] // groups, len(f.weights) // groups

    def part(inputs: slice, result: Region) -> None:
        piece = f._replace(weights=f.weights[:, :, :, inputs], bias=None if inputs.start else f.bias, activation=None)
        for group in range(groups):
            source = x.part(1, group * fan_in + inputs.start, inputs.stop - inputs.start)
            first = group * outputs
            own = piece.outputs(slice(first, first + outputs))
            _convolve(schedule, source, own, window, 1, result.part(1, first, outputs), False)

    # The factor ahead of a LUT is already in the filter's scale, and the caller applies the one after it.
    activation = f.activation and replace(f.activation, _before=1.0, _after=1.0)
    add_partial_sums(schedule, fan_in, max_reduction_length, part, activation, y)
