"""A Draft as Operations: with addresses, and cut by channel where its smallest tile would not fit in L2."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from anetools.base.errors import AneError
from anetools.base.tensors import ROW_ALIGNMENT, align
from anetools.compiler.placement.tiles import wanted_staging_bytes
from anetools.compiler.selection.region import Location, Region, Storage
from anetools.compiler.selection.schedule import Draft, cores_for
from anetools.isa.coefficients.layout import Layout
from anetools.isa.operation import CHANNEL, GROUP, ROW, CoreStream, Kernel, Neural, Operation, Source, View
from anetools.specs.coefficients import STREAM_ALIGNMENT
from anetools.specs.compiler import LINE_COLUMNS
from anetools.specs.generations import L2_SIZE, SCRATCH_BAR, Feature, Generation

_CUT_UNIT = 2 * LINE_COLUMNS  # channels: a transposed piece then starts on a line of DMA, whatever its type


def operation_of(chip: Generation, draft: Draft, locate: Callable[[Storage], Location]) -> Operation:
    engine = draft.engine
    if isinstance(engine, Neural) and engine.kernel:
        kernel = engine.kernel._replace(layout=layout_on(chip, engine.kernel.layout))
        if draft.weights:
            kernel = _with_runtime_streams(kernel, draft.weights.view(locate(draft.weights.buffer)))
        engine = engine._replace(kernel=kernel)
    sources = tuple(
        Source(stored.view(locate(stored.buffer)), relu=draft.input_relu or relu, transposed=seen.column == CHANNEL)
        for seen, stored, relu in zip(draft.sources, draft.stored_sources, draft.rectified, strict=False)
    )
    return Operation(draft.shape, sources, engine, draft.stored.view(locate(draft.result.buffer)), draft.is_transposed)


def staged_throughout(chip: Generation, draft: Draft) -> Operation:
    """The task if all its buffers were in DRAM, which is when it stages the most."""
    return operation_of(chip, draft, lambda buffer: Location(SCRATCH_BAR, 0, buffer.pitch(ROW_ALIGNMENT)))


def layout_on(chip: Generation, layout: Layout) -> Layout:
    """A layout in the generation's own form: a LUT without weights takes the aligned one, where there is one."""
    is_aligned = layout.aligned or (Feature.ALIGNED_LAYOUT in chip.traits.features and not layout.has_blocks)
    return layout._replace(aligned=is_aligned, mask_bits=chip.traits.sparse_mask_bits)


def _with_runtime_streams(kernel: Kernel, blocks: View) -> Kernel:
    """`blocks` has one row for each block of weights. They go to the cores round-robin."""
    layout, step = kernel.layout, blocks.strides[ROW]
    size = align(layout.dense_size(layout.block_size), STREAM_ALIGNMENT)
    streams = tuple(CoreStream(core, blocks.base + core * step, size) for core in range(len(layout.blocks)))
    kernel = kernel._replace(space=blocks.space, streams=streams)
    if layout.aligned:
        return kernel._replace(group_stride=blocks.strides[GROUP], round_stride=layout.cores * step)
    return kernel


def fitting_pieces(chip: Generation, draft: Draft) -> Iterator[tuple[Draft, int]]:
    """Each piece, with the L2 that it needs for staging."""
    operation = staged_throughout(chip, draft)
    staging_bytes = wanted_staging_bytes(chip, operation)
    if staging_bytes <= L2_SIZE:
        yield draft, staging_bytes
        return
    engine, outputs = draft.engine, draft.result.shape[CHANNEL]
    is_separable = not isinstance(engine, Neural) or (
        engine.unicast and not (engine.kernel and engine.kernel.layout.has_blocks)
    )
    half = align(outputs // 2, _CUT_UNIT * max(view.interleave for _, view in operation.ports))
    if not is_separable or not 0 < half < outputs:
        raise AneError(
            f"{draft.origin}: found a tile of {staging_bytes} bytes, expected one that fits the {L2_SIZE} of L2"
        )
    yield from fitting_pieces(chip, output_channels(draft, 0, half))
    yield from fitting_pieces(chip, output_channels(draft, half, outputs - half))


def output_channels(draft: Draft, first: int, count: int) -> Draft:
    """The task for some of the output channels."""
    engine, fan_in = draft.engine, 1
    if isinstance(engine, Neural):
        fan_in, kernel, cores = engine.fan_in, engine.kernel, cores_for(count)
        if kernel:
            kernel = kernel._replace(layout=kernel.layout._replace(outputs=count, cores=cores))
        engine = engine._replace(outputs=count, cores=cores, kernel=kernel)
        if not engine.unicast:  # every output reads all the input
            return replace(draft, engine=engine, result=_part(draft.result, first, count))
    sources = tuple(_part(region, first * fan_in, count * fan_in) for region in draft.sources)
    shape = (*draft.shape[:CHANNEL], count * fan_in, *draft.shape[CHANNEL + 1 :])
    result = _part(draft.result, first, count)
    return replace(draft, engine=engine, shape=shape, sources=sources, result=result)


def _part(region: Region, first: int, count: int) -> Region:
    if region.shape[CHANNEL] == 1:
        return region  # it is broadcast
    tensor = region.buffer.tensor
    # The channel step of an interleaved tensor spans several channels.
    return region.part(CHANNEL, first // tensor.interleave if tensor else first, count)
