"""One chip's Operations as drafts in the forms that another has."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from anetools.base.errors import AneError
from anetools.base.tensors import ELEMENT_SIZES
from anetools.compiler.placement.operations import layout_on, output_channels
from anetools.compiler.retarget.buffers import Access, Buffers, interleave_of
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Draft, Schedule, cores_for
from anetools.isa import strided
from anetools.isa.coefficients.layout import Layout
from anetools.isa.coefficients.packing import Coefficients, have_zero
from anetools.isa.neural import mask_spans_channels
from anetools.isa.operation import (
    CHANNEL,
    COLUMN,
    DEPTH,
    GROUP,
    ROW,
    Kernel,
    Neural,
    NeuralMode,
    Operation,
    Planar,
    PlanarKind,
    View,
    Window,
)
from anetools.program.model import Program
from anetools.specs.compiler import KERNEL_MEMORY, MAX_PATCH, MAX_STREAMED_POSITIONS, MAX_WEIGHT_BYTES
from anetools.specs.generations import CORES, Feature, Generation
from anetools.verify.validity import read_coefficients


class Redrafting:
    def __init__(self, program: Program, operations: Sequence[Operation], chip: Generation) -> None:
        self.program, self.chip, self.features = program, chip, chip.traits.features
        self.buffers, self.schedule = Buffers(program, operations), Schedule(chip)
        for index, (task, operation) in enumerate(zip(program.descriptors, operations, strict=True)):
            origin = f"{program.generation}'s tasks[{index}]"
            self.schedule.origin, self.schedule.layer, self.schedule.module = origin, task.layer, task.module
            try:
                for draft in self._drafts(index, operation):
                    self.schedule.add(draft)
            except AneError as error:
                raise AneError(f"{origin}: {error}") from None

    def _drafts(self, index: int, operation: Operation) -> Iterator[Draft]:
        sources = []
        for source in operation.sources:
            region = self.buffers.region(Access(index, source.view))
            if source.kept and self.buffers.needs_copy(index, source.kept):
                kept = self.buffers.region(Access(index, source.kept, True))
                yield from self._by_depth(_copy(region, kept))
                region = kept
            sources.append(_as_seen(region, source.transposed))
        result = _as_seen(self.buffers.region(Access(index, operation.result, True)), operation.transposed)
        engine, kernel = operation.engine, operation.kernel
        draft = Draft(engine, operation.shape, tuple(sources), result)
        draft.rectified = tuple(source.relu for source in operation.sources)
        if isinstance(engine, Planar):
            yield self._planar(draft, engine)
            return
        # Spare cores would idle. Winograd's form gives the same convolution, with other rounding.
        cores = engine.cores if operation.transposed else min(engine.cores, cores_for(engine.outputs))
        draft.engine = engine._replace(cores=cores, winograd=engine.winograd and self.chip.traits.quirks.winograd)
        for piece in self._by_depth(draft):
            if kernel is None:
                yield piece
            elif kernel.streams and kernel.space not in self.program.constants:
                yield from self._with_runtime_weights(index, piece, kernel)
            else:
                layout = kernel.layout._replace(cores=cores, spread=1)
                yield from self._with_constants(piece, layout, self._coefficients(kernel))

    def _by_depth(self, draft: Draft) -> Iterator[Draft]:
        if Feature.NE_DEPTH in self.features:
            yield draft
        else:
            yield from (_part(draft, DEPTH, at, 1) for at in range(draft.shape[DEPTH]))

    def _planar(self, draft: Draft, engine: Planar) -> Draft:
        """A sum keeps its patch, which decides its bits, if the chip has that one."""
        widest = self.chip.traits.quirks.widest_pair_patch if len(draft.sources) > 1 else MAX_PATCH
        keeps_patch = engine.patch_width <= widest
        if engine.kind == PlanarKind.REDUCE and draft.shape[DEPTH] > 1 and Feature.REDUCE_DEPTH not in self.features:
            draft, keeps_patch = _with_depth_as_rows(draft), False
        return draft if keeps_patch else replace(draft, engine=engine._replace(patch_width=0, patch_height=0))

    def _packed(self, kernel: Kernel) -> Coefficients:
        """In the aligned layout, that is only the table."""
        if kernel.table_at and kernel.table_at[0] not in self.program.constants:
            raise AneError("table: found one that is no constant, expected a constant")
        coefficients = read_coefficients(kernel, dict(self.program.constants))
        if coefficients.core_tables:
            raise AneError("table: found that the cores' tables differ, expected one for all")
        return coefficients

    def _coefficients(self, kernel: Kernel) -> Coefficients:
        layout, coefficients = kernel.layout, self._packed(kernel)
        if layout.aligned and layout.has_blocks:
            weights = np.empty((layout.groups, layout.outputs, layout.fan_in), np.float16)
            data = np.frombuffer(self.program.constants[kernel.space], np.uint8)
            for group, channels, view in strided.matrix_blocks(kernel):
                weights[group, channels] = strided.load(data, view, "float16")[0, 0, 0].T
            return coefficients._replace(weights=weights.reshape(layout.weight_shape((1, 1))))
        return coefficients._replace(padding=None, indexes=None)

    def _with_constants(self, draft: Draft, layout: Layout, coefficients: Coefficients) -> Iterator[Draft]:
        """Where the new packing outgrows kernel memory, the task is cut in two."""
        assert isinstance(draft.engine, Neural)
        engine, stored, values = draft.engine, *self._stored(layout, coefficients)
        constant = self.schedule.pack(stored, values)
        is_streamed = prod(engine.window.positions) <= MAX_STREAMED_POSITIONS
        limit = MAX_WEIGHT_BYTES // CORES if is_streamed else KERNEL_MEMORY
        if max(len(piece.data) for piece in constant.pieces) <= limit or layout.groups * layout.outputs == 1:
            yield replace(draft, engine=engine._replace(kernel=Kernel(stored)), coefficients=constant)
            return
        if coefficients.palette is not None and coefficients.palette.ndim > 1:  # the cores get other channels
            layout, coefficients = layout._replace(palette_bits=0), coefficients._replace(palette=None)
        total = layout.groups if layout.groups > 1 else layout.outputs
        half = 1 << (total - 1).bit_length() - 1
        for first, count in ((0, half), (half, total - half)):
            if layout.groups > 1:
                piece, own = _part(draft, GROUP, first, count), layout._replace(groups=count)
                channels = slice(first * layout.outputs, (first + count) * layout.outputs)
            else:
                piece, channels = _outputs(draft, first, count), slice(first, first + count)
                cores = cores_for(count)
                block_size = min(layout.block_size, 1 << (-(-count // cores) - 1).bit_length())
                own = layout._replace(outputs=count, cores=cores, block_size=block_size)
            arrays = {name: array[channels] for name, array in coefficients.arrays().items() if name != "palette"}
            yield from self._with_constants(piece, own, coefficients._replace(**arrays))  # type: ignore[arg-type]

    def _stored(self, layout: Layout, coefficients: Coefficients) -> tuple[Layout, Coefficients]:
        """From H14 on, masks that span input channels are unknown, so such weights become dense."""
        layout = layout._replace(aligned=False, block_size=layout.block_size if layout.has_blocks else 1)
        layout = layout_on(self.chip, layout)
        if not (layout.sparse_slots and Feature.ALIGNED_LAYOUT in self.features and mask_spans_channels(layout)):
            return layout, coefficients
        if coefficients.palette is not None and have_zero(coefficients.palette).all():
            return layout._replace(sparse_slots=0), coefficients
        return layout._replace(sparse_slots=0, palette_bits=0), coefficients._replace(palette=None)

    def _with_runtime_weights(self, index: int, draft: Draft, kernel: Kernel) -> Iterator[Draft]:
        """A tensor's bytes cannot be repacked, so tasks are cut until the chip's layout finds each block in place."""
        layout, is_aligned = kernel.layout, Feature.ALIGNED_LAYOUT in self.features
        if not layout.is_matrix or (layout.table and not is_aligned):
            raise AneError(f"coefficients: found a tensor that is no plain matrix, expected one on {self.chip.name}")
        draft.coefficients = self.schedule.pack(layout, self._packed(kernel)) if layout.table else None
        by_group: dict[int, list[_Block]] = {}
        for group, channels, view in sorted(strided.matrix_blocks(kernel), key=lambda block: block[1].start):
            by_group.setdefault(group, []).append(_Block(channels.start, channels.stop, view))
        if is_aligned and (layout.aligned or layout.groups == 1):
            yield from self._products(index, draft, kernel, by_group[0])
            return
        kernel = kernel._replace(layout=layout._replace(groups=1))
        for group in range(draft.shape[GROUP]):
            yield from self._products(index, _part(draft, GROUP, group, 1), kernel, by_group[group % layout.groups])

    def _products(self, index: int, draft: Draft, kernel: Kernel, blocks: list["_Block"]) -> Iterator[Draft]:
        """H13 has no short last block, so it computes a whole one, and a copy leaves the spare channels out.

        The copy also serves a result that cannot be written in pieces.
        """
        assert isinstance(draft.engine, Neural)
        layout, is_aligned, result = kernel.layout, Feature.ALIGNED_LAYOUT in self.features, draft.result
        if not is_aligned and not draft.engine.unicast:
            blocks = [*blocks[:-1], blocks[-1]._replace(stop=blocks[-1].start + blocks[-1].lanes)]
        runs = list(_runs(blocks, is_aligned))
        can_be_cut = all(
            not run[0].start % interleave_of(result) and (not draft.is_transposed or result.is_aligned(run[0].start))
            for run in runs
        )
        if blocks[-1].stop > layout.outputs or not can_be_cut:
            shape = (*result.shape[:CHANNEL], blocks[-1].stop, *result.shape[ROW:])
            draft = replace(draft, result=Region.fresh(shape, result.dtype))
        for first, *others in runs:
            count = (others or [first])[-1].stop - first.start
            if first.lanes.bit_count() > 1 or (count % first.lanes and not is_aligned):
                found = f"{count} rows of a tensor in blocks of {first.lanes}"
                raise AneError(f"coefficients: found {found}, expected whole blocks of 2^n on {self.chip.name}")
            piece, cores = _outputs(draft, first.start, count), cores_for(len(others) + 1)
            assert isinstance(piece.engine, Neural)
            own = layout._replace(outputs=count, cores=cores, block_size=first.lanes, aligned=is_aligned, spread=1)
            step = others[0].view.base - first.view.base if others else 0
            shape = (layout.groups, 1, 1, len(others) + 1, first.lanes * layout.fan_in)
            rows = View(kernel.space, first.view.base, shape, (kernel.group_stride, 0, 0, step))
            engine = piece.engine._replace(cores=cores, kernel=Kernel(own))
            yield replace(piece, engine=engine, weights=self.buffers.region(Access(index, rows)))
        if draft.result is not result:
            yield _copy(draft.result.part(CHANNEL, 0, layout.outputs), result)


class _Block(NamedTuple):
    """The output channels that a core takes in a round, and their weights as [in, out]."""

    start: int
    stop: int
    view: View

    @property
    def lanes(self) -> int:
        """The channels that it has room for."""
        return self.view.strides[ROW] // ELEMENT_SIZES[self.view.dtype]


def _runs(blocks: list[_Block], is_aligned: bool) -> Iterator[list[_Block]]:
    """The blocks that one task takes: evenly spaced and of one width. On H13 that is a round of 2^n cores."""
    while blocks:
        count = 1
        for before, block in pairwise(blocks if is_aligned else blocks[:CORES]):
            is_even = 0 <= block.view.base - before.view.base == blocks[1].view.base - blocks[0].view.base
            if block.lanes != before.lanes or not is_even:
                break
            count += 1
        if not is_aligned and blocks[0].lanes > 1:
            count = 1 << count.bit_length() - 1
        yield blocks[:count]
        blocks = blocks[count:]


def _as_seen(stored: Region, is_transposed: bool) -> Region:
    return stored.arranged((GROUP, DEPTH, COLUMN, ROW, CHANNEL)) if is_transposed else stored


def _copy(source: Region, result: Region) -> Draft:
    _, _, channels, rows, columns = source.shape
    engine = Neural(NeuralMode.COPY, channels, 1, True, Window((rows, columns)), cores=cores_for(channels))
    return Draft(engine, source.shape, (source,), result)


def _part(draft: Draft, axis: int, first: int, count: int) -> Draft:
    """Some of an NE task's groups or depth slices."""
    shape = (*draft.shape[:axis], count, *draft.shape[axis + 1 :])
    sources = tuple(each.part(axis, first, count) for each in draft.sources)
    return replace(draft, shape=shape, sources=sources, result=draft.result.part(axis, first, count))


def _outputs(draft: Draft, first: int, count: int) -> Draft:
    if any(first % interleave_of(each) for each in (*draft.sources, draft.result)):
        raise AneError(f"found interleaved channels, expected ones that can be cut into two tasks at channel {first}")
    return output_channels(draft, first, count)


def _with_depth_as_rows(draft: Draft) -> Draft:
    groups, depth, channels, rows, columns = draft.shape
    for axes in ((DEPTH, ROW), (ROW, DEPTH)):
        merged = (each.arranged((GROUP, None, CHANNEL, *axes, COLUMN)).merged(ROW, ROW + 2) for each in draft.sources)
        sources = tuple(each for each in merged if each and each.shape[ROW] in (1, depth * rows))
        if len(sources) == len(draft.sources):
            return replace(draft, shape=(groups, 1, channels, depth * rows, columns), sources=sources)
    raise AneError("found a reduction over depth, expected one whose slices can be taken as rows")
