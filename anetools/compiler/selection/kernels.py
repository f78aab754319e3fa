"""One task's slice of a filter: how its weights are laid out, and how much of it fits the cores."""

from bisect import bisect_left
from collections.abc import Callable
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.base.tensors import ELEMENT_SIZES, align
from anetools.compiler.selection.filters import Filter
from anetools.compiler.selection.schedule import cores_for
from anetools.isa.coefficients.layout import Layout
from anetools.isa.coefficients.packing import Coefficients, bits_of
from anetools.isa.modes import NeuralMode, Nonlinear
from anetools.isa.neural import a_mask_spans_channels
from anetools.isa.operation import Kernel, Neural, Window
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


class Kernels(NamedTuple):
    """Convolution weights and geometry, before they are split across tasks."""

    chip: Generation
    f: Filter
    window: Window
    unicast: bool
    winograd: bool

    def layout(self, piece: KernelSlice) -> Layout:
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
            palette_bits=0 if f.palette is None else (len(f.palette) - 1).bit_length(),
            sparse_slots=sparse_slots(is_small) if f.sparse else 0,
            mask_bits=self.chip.traits.sparse_mask_bits,
            table=bool(f.activation and f.activation._table),
            scale=not isinstance(f.scale, float),
            bias=f.bias is not None,
            zero_point=f.zero_point is not None,
        )

    def fits(self, piece: KernelSlice) -> bool:
        """Whether the longest stream fits kernel memory or, where it is only streamed, the limit on weights."""
        is_streamed = prod(self.window.positions) <= MAX_STREAMED_POSITIONS
        limit = MAX_WEIGHT_BYTES // CORES - SLOW_STREAM_MARGIN if is_streamed else KERNEL_MEMORY
        layout = self.layout(piece)
        stored = self._stored(layout)
        return _longest_stream(stored, prod(self.f.weights.shape[4:])) <= limit

    def _stored(self, layout: Layout) -> Layout:
        """From H14 on, masks that span input channels are unknown, so such weights are dense."""
        is_later = Feature.ALIGNED_LAYOUT in self.chip.traits.features
        if layout.sparse_slots and is_later and a_mask_spans_channels(layout):
            keeps_palette = self.f.palette is not None and has_zero(self.f.palette)
            return layout._replace(sparse_slots=0, palette_bits=layout.palette_bits if keeps_palette else 0)
        return layout

    def task(self, first: int, piece: KernelSlice) -> tuple[Neural, Coefficients]:
        """The engine and the coefficients of the slice that starts at this output channel."""
        f = self.f.outputs(slice(first, first + piece.groups * piece.outputs))
        layout = self._stored(self.layout(piece))
        table = f.activation._table if f.activation else None
        engine = Neural(
            mode=NeuralMode.CONV,
            outputs=piece.outputs,
            fan_in=piece.fan_in,
            unicast=self.unicast,
            window=self.window,
            kernel=Kernel(layout),
            bias_shift=f.bias_shift,
            scale=f.scale if isinstance(f.scale, float) else 1.0,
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
            palette=f.palette if layout.palette_bits else None,
            scale=by_lane(f.scale),
            bias=by_lane(f.bias),
            weights=_codes(f, layout),
            zero_point=by_lane(f.zero_point),
        )
        return engine, coefficients


def has_zero(values: Array) -> bool:
    return not bits_of(values).all()


def largest(most: int, fits: Callable[[int], bool]) -> int:
    """The largest count up to `most` that fits, or 0."""
    return most if fits(most) else bisect_left(range(1, most), True, key=lambda count: not fits(count))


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


def _longest_stream(layout: Layout, taps: int) -> int:
    """An upper bound, in bytes. `taps` of each input channel may be other than zero."""
    assert layout.weights
    element = ELEMENT_SIZES[layout.weights]
    by_lane = 2 * layout.scale + 2 * layout.bias + layout.zero_point
    group = 0
    for block in layout.blocks[0]:
        lanes = layout.lanes(block)
        if layout.sparse_slots:
            masks = align(align(lanes, layout.sparse_slots) * layout.terms, layout.mask_bits)
            values = lanes * layout.fan_in * taps * (layout.palette_bits or 8 * element)
            group += SparseLength.sizeof() + -(-(masks + values) // 8)
        else:
            group += layout.dense_size(lanes)
        group += lanes * by_lane
    palette = align(element << layout.palette_bits, STREAM_ALIGNMENT) if layout.palette_bits else 0
    return TABLE_SIZE * layout.table + palette + layout.groups * align(group, STREAM_ALIGNMENT)
