"""One task's slice of a filter: how its weights are laid out, and how much of it fits the cores."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.base.tensors import ELEMENT_SIZES, align
from anetools.compiler.selection.filters import Filter
from anetools.compiler.selection.pointwise import register_value
from anetools.compiler.selection.schedule import cores_for, pieces
from anetools.isa.coefficients.layout import Layout
from anetools.isa.coefficients.packing import Coefficients, bits_of, have_zero
from anetools.isa.neural import mask_spans_channels
from anetools.isa.operation import Kernel, Neural, NeuralMode, Nonlinear, Window
from anetools.isa.tiling import is_small_source
from anetools.specs.coefficients import STREAM_ALIGNMENT, TABLE_SIZE, SparseLength, sparse_slots
from anetools.specs.compiler import (
    KERNEL_MEMORY,
    MAX_LANES,
    MAX_STREAMED_POSITIONS,
    MAX_WEIGHT_BYTES,
    SLOW_STREAM_MARGIN,
)
from anetools.specs.generations import CORES, Feature, Generation

_MIN_EVEN_BLOCK = 4


class KernelSlice(NamedTuple):
    """The groups, the output channels of each, and the input channels of each output that one task takes."""

    groups: int
    outputs: int
    fan_in: int


@dataclass(frozen=True)
class Kernels:
    """A convolution's weights and geometry, before they are split across tasks."""

    chip: Generation
    f: Filter
    window: Window
    unicast: bool
    winograd: bool

    @cached_property
    def _palette_numbers(self) -> Array | None:
        """For each output, a number that grows wherever the palette changes. None if it never does."""
        if self.f.palettes is None or len(self.f.palettes) == 1:
            return None
        bits = bits_of(self.f.palettes)
        return np.cumsum(np.r_[False, (bits[1:] != bits[:-1]).any(1)])

    @cached_property
    def _max_values(self) -> int:
        """The most weights that a mask leaves of one lane."""
        return int(np.count_nonzero(bits_of(self.f.weights), axis=(3, 4, 5)).max())

    def layout(self, piece: KernelSlice) -> Layout:
        """From H14 on, masks that span input channels are unknown.

        Fewer cores, each with more channels, may avoid those. If not, the weights are dense.
        """
        layout = self._over_all_cores(piece)
        if not self._has_unknown_masks(layout):
            return layout
        block = layout.mask_bits // gcd(layout.mask_bits, prod(layout.taps) * prod(layout.phases))
        numbers = self._palette_numbers
        if (
            self.f.insists_on_mask
            and not self.unicast
            and (numbers is None or not (np.bincount(numbers) % block).any())
        ):
            cores = cores_for(max(piece.outputs // block, 1))
            narrow = layout._replace(cores=cores, block_size=block)
            if not self._has_unknown_masks(narrow) and self._fits(narrow):
                return narrow
        keeps_palette = self.f.palettes is not None and have_zero(self.f.palettes).all()
        return layout._replace(sparse_slots=0, palette_bits=layout.palette_bits if keeps_palette else 0)

    def _has_unknown_masks(self, layout: Layout) -> bool:
        is_later = Feature.ALIGNED_LAYOUT in self.chip.traits.features
        return bool(layout.sparse_slots and is_later and mask_spans_channels(layout))

    def _over_all_cores(self, piece: KernelSlice) -> Layout:
        f, window, cores = self.f, self.window, cores_for(piece.outputs)
        is_small = is_small_source(window.positions)
        lanes = MAX_LANES * (2 if is_small else 1) >> (prod(window.phases) - 1).bit_length()  # one for each phase
        return Layout(
            groups=piece.groups,
            outputs=piece.outputs,
            fan_in=piece.fan_in,
            cores=cores,
            block_size=1 if self.unicast else _block_size(piece.outputs, cores, lanes),
            size=window.size,
            stride=window.stride,
            phases=window.phases,
            weights=f.weight_type,
            palette_bits=0 if f.palettes is None else (f.palettes.shape[1] - 1).bit_length(),
            sparse_slots=sparse_slots(is_small) if f.sparse else 0,
            mask_bits=self.chip.traits.sparse_mask_bits,
            table=bool(f.activation and f.activation._lut),
            scale=not isinstance(f.scale, float),
            bias=f.bias is not None,
            zero_point=f.zero_point is not None,
        )

    def fits(self, piece: KernelSlice) -> bool:
        """Whether the longest stream fits kernel memory or, where it is only streamed, the limit on weights."""
        return self._fits(self.layout(piece))

    def _fits(self, layout: Layout) -> bool:
        is_streamed = prod(self.window.positions) <= MAX_STREAMED_POSITIONS
        limit = MAX_WEIGHT_BYTES // CORES - SLOW_STREAM_MARGIN if is_streamed else KERNEL_MEMORY
        values = layout.fan_in * prod(self.f.weights.shape[4:])
        if layout.sparse_slots and self.f.insists_on_mask:
            values = min(values, self._max_values)
        return _longest_stream(layout, values) <= limit

    def slices(self, whole: KernelSlice, maximum: KernelSlice) -> Iterator[tuple[slice, ...]]:
        """Each task's groups and outputs. A core has one palette, so a task ends where it would need two."""
        loses_masks = self.f.insists_on_mask and Feature.ALIGNED_LAYOUT in self.chip.traits.features
        if self._palette_numbers is None and not (loses_masks and whole.groups == 1):
            yield from pieces(whole[:2], maximum[:2])
            return
        for group in range(whole.groups):
            start = 0
            while start < whole.outputs:
                rest = KernelSlice(1, min(whole.outputs - start, maximum.outputs), whole.fan_in)
                count = self._outputs_from(group * whole.outputs + start, rest)
                yield slice(group, group + 1), slice(start, start + count)
                start += count

    def _outputs_from(self, first: int, maximum: KernelSlice) -> int:
        """As many as keep their compressed form in one task: all, whole rounds, or one block for each core."""
        numbers, round_size = self._palette_numbers, CORES * MAX_LANES
        same = maximum.outputs if numbers is None else int(np.searchsorted(numbers, numbers[first], "right")) - first
        counts = {maximum.outputs, same, same - same % round_size, *range(CORES, 2 * round_size + 1, CORES)}
        dense = []
        for count in sorted((each for each in counts if 0 < each <= maximum.outputs), reverse=True):
            layout = self.layout(maximum._replace(outputs=count))
            ends = ((first + own[0].first, first + own[-1].first + own[-1].channels - 1) for own in layout.blocks)
            if (numbers is None or all(numbers[a] == numbers[b] for a, b in ends)) and self._fits(layout):
                if layout.sparse_slots or not self.f.insists_on_mask:
                    return count
                dense.append(count)
        return dense[0] if dense else 1

    def task(self, first: int, piece: KernelSlice) -> tuple[Neural, Coefficients]:
        """The engine and the coefficients of the piece that starts at this output channel."""
        f = self.f.outputs(slice(first, first + piece.groups * piece.outputs))
        layout = self.layout(piece)
        table = f.activation._lut if f.activation else None
        engine = Neural(
            mode=NeuralMode.CONV,
            outputs=piece.outputs,
            fan_in=piece.fan_in,
            unicast=self.unicast,
            window=self.window,
            kernel=Kernel(layout),
            bias_shift=f.bias_shift,
            scale=register_value(f.scale) if isinstance(f.scale, float) else 1.0,
            right_shift=f.right_shift,
            activation=Nonlinear.LUT if table else Nonlinear.RELU if f.activation else Nonlinear.NONE,
            cores=layout.cores,
            winograd=self.winograd,
            binary_point=f.binary_point,
        )

        def by_lane(values: Array | float | None) -> Array | None:
            return values.repeat(prod(layout.phases)) if isinstance(values, np.ndarray) else None

        coefficients = Coefficients(
            table=table,
            palette=_core_palettes(f.palettes, layout) if f.palettes is not None and layout.palette_bits else None,
            scale=by_lane(f.scale),
            bias=by_lane(f.bias),
            weights=_codes(f, layout),
            zero_point=by_lane(f.zero_point),
        )
        return engine, coefficients


def _core_palettes(palettes: Array, layout: Layout) -> Array:
    return np.asarray(palettes[0 if len(palettes) == 1 else [blocks[0].first for blocks in layout.blocks]])


def largest(maximum: int, fits: Callable[[int], bool]) -> int:
    """The largest count up to `maximum` that fits, or 0."""
    return maximum if fits(maximum) else bisect_left(range(1, maximum), True, key=lambda count: not fits(count))


def _block_size(outputs: int, cores: int, lanes: int) -> int:
    """The channels that a core takes in a round. Rounds of one size are the better attested, where there are such."""
    by_core = -(-outputs // cores)
    if by_core <= lanes:
        return 1 << (by_core - 1).bit_length()
    even = gcd(by_core, lanes)
    return even if outputs % cores == 0 and even >= _MIN_EVEN_BLOCK else lanes


def _codes(f: Filter, layout: Layout) -> Array:
    """The weights as they are stored. The taps that a stride adds are real, so they too hold the zero point."""
    size = f.weights.shape[4:]
    if f.zero_point is None and size == layout.size:
        return f.weights
    extra = [(0, taps - extent) for taps, extent in zip(layout.taps, size, strict=True)]
    weights = np.pad(f.weights, [(0, 0)] * 4 + extra)
    if f.zero_point is None:
        return weights
    return np.asarray(weights + f.zero_point.reshape(-1, 1, 1, 1, 1, 1)).astype(f.zero_point.dtype)


def _longest_stream(layout: Layout, nonzero: int) -> int:
    """An upper bound, in bytes. So many weights of each lane may be other than zero."""
    assert layout.weights
    element = ELEMENT_SIZES[layout.weights]
    by_lane = 2 * layout.scale + 2 * layout.bias + layout.zero_point
    group = 0
    for block in layout.blocks[0]:
        lanes = layout.lanes(block)
        if layout.sparse_slots:
            masks = align(align(lanes, layout.sparse_slots) * layout.reduction_length, layout.mask_bits)
            values = lanes * nonzero * (layout.palette_bits or 8 * element)
            group += SparseLength.sizeof() + -(-(masks + values) // 8)
        else:
            group += layout.dense_size(lanes)
        group += lanes * by_lane
    palette = align(element << layout.palette_bits, STREAM_ALIGNMENT) if layout.palette_bits else 0
    return TABLE_SIZE * layout.table + palette + layout.groups * align(group, STREAM_ALIGNMENT)
