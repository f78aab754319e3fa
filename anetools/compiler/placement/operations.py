"""A Draft as an Operation, once its buffers have addresses."""

from collections.abc import Callable

from anetools.base.tensors import ROW_ALIGNMENT, align
from anetools.compiler.selection.region import Location, Storage
from anetools.compiler.selection.schedule import Draft
from anetools.isa.coefficients.layout import Layout
from anetools.isa.operation import CHANNEL, GROUP, ROW, CoreStream, Kernel, Neural, Operation, Source, View
from anetools.specs.coefficients import STREAM_ALIGNMENT
from anetools.specs.generations import SCRATCH_BAR, Feature, Generation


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
    """A layout in the generation's own form: a table without weights takes the aligned one, where there is one."""
    is_aligned = layout.aligned or (Feature.ALIGNED_LAYOUT in chip.traits.features and not layout.has_blocks)
    return layout._replace(aligned=is_aligned, mask_bits=chip.traits.sparse_mask_bits)


def _with_runtime_streams(kernel: Kernel, blocks: View) -> Kernel:
    """`blocks` has one row for each block of weights. They are dealt to the cores in turn."""
    layout, step = kernel.layout, blocks.strides[ROW]
    size = align(layout.dense_size(layout.block_size), STREAM_ALIGNMENT)
    streams = tuple(CoreStream(core, blocks.base + core * step, size) for core in range(len(layout.blocks)))
    kernel = kernel._replace(space=blocks.space, streams=streams)
    if layout.aligned:
        return kernel._replace(group_stride=blocks.strides[GROUP], round_stride=layout.cores * step)
    return kernel
