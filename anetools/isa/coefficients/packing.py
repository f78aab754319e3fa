"""Coefficients in logical order to the cores' streams, and back.

This is the fast path for the layout of `specs/stream_schema.py`, to which a test holds it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError, Fault, Refused
from anetools.base.limits import enforce
from anetools.base.tensors import Bytes, align
from anetools.isa.coefficients.compression import (
    BadPackets,
    Palette,
    decode_sparse,
    encode_sparse,
    pack_bits,
    unpack_bits,
)
from anetools.isa.coefficients.layout import Layout
from anetools.numerics.lut import Lut, parse_table, table_bytes
from anetools.specs.coefficients import LANE_ARRAYS, STREAM_ALIGNMENT, TABLE_SIZE, SparseLength

ARRAYS = ("palette", *LANE_ARRAYS, "weights")
OPTIONAL_ARRAYS = ("padding", "indexes")
"""These change no value. They are there only where the same bytes could not be made without them."""


class Coefficients(NamedTuple):
    """Weights are [out, in, rows, columns], as values even under a palette.

    Upsampling adds two axes for the phases after `out`, and taps that a stride adds appear unless all are zero.
    """

    table: Lut | None = None
    palette: Array | None = None  # [entry], or [core, entry] where the cores' palettes differ
    scale: Array | None = None
    bias: Array | None = None
    weights: Array | None = None
    core_tables: tuple[Lut, ...] = ()  # only where the cores' tables differ
    zero_point: Array | None = None  # shaped like the bias: a weight stands for scale * (weight - zero point)
    padding: Array | None = None  # [core, group, 64]: what follows each group's blocks, unless all of it is zero
    indexes: Array | None = None  # of dense weights, where some are not the first of a palette's equal entries

    def arrays(self) -> dict[str, Array]:
        arrays = {name: getattr(self, name) for name in ARRAYS + OPTIONAL_ARRAYS}
        return {name: array for name, array in arrays.items() if array is not None}

    def present(self) -> dict[str, Lut | Array]:
        return {"table": self.table, **self.arrays()} if self.table else {**self.arrays()}

    @property
    def tables(self) -> tuple[Lut, ...]:
        if self.core_tables:
            return self.core_tables
        return (self.table,) if self.table else ()


def needed_arrays(layout: Layout) -> list[str]:
    """The fields of Coefficients that a layout stores, in the order of a stream."""
    head = {"table": layout.table, "palette": layout.palette_bits}
    names = [name for name, is_stored in head.items() if is_stored] + list(layout.lane_arrays)
    return [*names, "weights"] if layout.weights else names


def bits_of(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def have_zero(rows: Array) -> Array:
    """For each palette, or other row of numbers, whether it holds +0, which is what a mask gives."""
    return np.asarray(~bits_of(rows).all(-1))


def min_stream_size(layout: Layout, core: int) -> int:
    """A stream's length for dense weights, without a palette. Sparse ones take at least this."""
    lane_bytes = sum(LANE_ARRAYS[name] for name in layout.lane_arrays)
    size = 0
    for block in layout.blocks[core] if layout.has_blocks else ():
        lanes = layout.lanes(block)
        size += lanes * lane_bytes
        size += lanes * layout.reduction_length // 8 if layout.sparse_slots else layout.dense_size(lanes)
    return layout.table_size + layout.groups * align(size, STREAM_ALIGNMENT)


def _stream_order(layout: Layout, weights: Array) -> Array:
    """A view of [group, lane, in, rows, columns] with each group as [in, taps by stride phase, lane]."""
    (rows, columns), (down, across) = layout.taps, layout.stride
    split = weights.reshape(layout.groups, -1, layout.fan_in, rows // down, down, columns // across, across)
    return split.transpose(0, 2, 4, 6, 3, 5, 1)


def pack(layout: Layout, coefficients: Coefficients) -> Iterator[bytes]:
    """One stream for each core that has channels; for the aligned layout, just the table."""
    table = table_bytes(coefficients.table) if layout.table and coefficients.table else b""
    if layout.aligned:
        yield table
        return
    per_lane = [getattr(coefficients, name).reshape(layout.groups, -1) for name in layout.lane_arrays]
    weights = None if coefficients.weights is None else _stream_order(layout, _all_taps(layout, coefficients.weights))
    stated = None if coefficients.indexes is None else _stream_order(layout, coefficients.indexes)
    for core in range(len(layout.blocks)):
        parts, palette = [table], None
        if coefficients.palette is not None:
            palette = Palette(coefficients.palette[core] if coefficients.palette.ndim > 1 else coefficients.palette)
            parts.append(_padded(palette.entries.tobytes()))
        for group in range(layout.groups if layout.has_blocks else 0):
            blocks = []
            for lanes in layout.lane_slices(core):
                blocks += [each[group, lanes].tobytes() for each in per_lane]
                if weights is not None:
                    indexes = None if stated is None else stated[group, ..., lanes]
                    blocks.append(_pack_weights(layout, weights[group, ..., lanes], palette, indexes))
            padding = b"" if coefficients.padding is None else coefficients.padding[core, group].tobytes()
            parts.append(_padded(b"".join(blocks), padding))
        yield b"".join(parts)


def _all_taps(layout: Layout, weights: Array) -> Array:
    """The weights' bits, with zeros for any taps that a stride adds."""
    bits = bits_of(weights)
    if bits.shape[-2:] == layout.taps:
        return bits
    added = [(0, taps - size) for taps, size in zip(layout.taps, bits.shape[-2:], strict=True)]
    return np.pad(bits, [(0, 0)] * (bits.ndim - 2) + added)


def _padded(data: bytes, padding: bytes = b"") -> bytes:
    size = -len(data) % STREAM_ALIGNMENT
    return data + padding[:size].ljust(size, b"\0")


def _pack_weights(layout: Layout, block: Array, palette: Palette | None, stated: Array | None) -> bytes:
    if not layout.sparse_slots and palette is None:
        return np.ascontiguousarray(block).tobytes()
    block = block.reshape(layout.reduction_length, -1)
    if layout.sparse_slots:
        block = np.pad(block, [(0, 0), (0, -block.shape[1] % layout.sparse_slots)])
    values = block.reshape(-1)
    if palette and not layout.sparse_slots:
        return pack_bits(palette.indexes_of(values, stated), layout.palette_bits).tobytes()
    present = values != 0
    values = values[present]
    if palette:
        values = palette.indexes_of(values)
    packets = encode_sparse(values, present, layout.value_bits, layout.mask_bits)
    if len(packets) >> 8 * SparseLength.sizeof():
        raise AneError(f"weights: found a sparse block of {len(packets)} bytes, expected under 16 MiB")
    return len(packets).to_bytes(SparseLength.sizeof(), "little") + packets


def unpack(layout: Layout, streams: Sequence[Bytes]) -> Coefficients:
    """The reverse of `pack`. A stream that does not fit the layout is refused."""
    for core, stream in enumerate(streams):
        # Before anything is allocated: a few bytes must not be able to ask for gigabytes.
        minimum = layout.table_size if layout.aligned else min_stream_size(layout, core)
        if len(stream) < minimum:
            at_least = "at least " if layout.sparse_slots or layout.palette_bits else ""
            raise _misfit(core * layout.spread, f"{len(stream):#x} bytes", f"{at_least}{minimum:#x} for its layout")
    tables = tuple(parse_table(bytes(stream[:TABLE_SIZE])) for stream in streams) if layout.table else ()
    result = Coefficients(tables[0] if tables else None, core_tables=tables if len(set(tables)) > 1 else ())
    if layout.aligned:
        return result

    reader = _StreamReader(layout)
    palettes = [reader.read(core, np.frombuffer(stream, np.uint8)) for core, stream in enumerate(streams)]
    return result._replace(
        palette=_one_or_each([palette for palette in palettes if palette is not None]),
        scale=reader.per_lane.get("scale"),
        bias=reader.per_lane.get("bias"),
        zero_point=reader.per_lane.get("zero_point"),
        weights=None if reader.weights is None else _without_empty_taps(layout, reader.weights),
        padding=reader.padding(),
        indexes=reader.indexes if reader.needs_indexes else None,
    )


def packs_again(layout: Layout, streams: Sequence[Bytes]) -> bool:
    """Whether unpacking streams and packing them again gives the same bytes. Unpacking may refuse them."""
    if layout.weights and not (layout.table or layout.aligned or layout.palette_bits or layout.sparse_slots):
        # Plain weights keep every bit, as does their padding, so only a length can be wrong.
        enforce("array_size", 2 * layout.weight_count, "bytes of weights")
        return list(map(len, streams)) == [min_stream_size(layout, core) for core in range(len(layout.blocks))]
    pairs = zip(pack(layout, unpack(layout, streams)), streams, strict=True)
    return all(len(new) == len(old) and new.startswith(old) for new, old in pairs)


def _one_or_each(palettes: list[Array]) -> Array | None:
    if not palettes:
        return None
    are_equal = len({palette.tobytes() for palette in palettes}) == 1
    return palettes[0] if are_equal else np.stack(palettes)


def _without_empty_taps(layout: Layout, weights: Array) -> Array:
    rows, columns = layout.size
    bits = bits_of(weights)
    if layout.taps == layout.size or bits[..., rows:, :].any() or bits[..., columns:].any():
        return weights
    return np.ascontiguousarray(weights[..., :rows, :columns])


def _misfit(core: int, found: str, expected: str, rule: str = "stream-length") -> Refused:
    return Refused(Fault(rule, f"kernel_dma_src.coeff_size_{core}.size", found, expected))


class _StreamReader:
    """Fills the logical arrays from one stream after another."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.dtype = layout, np.dtype(layout.weights)
        self.per_lane = {name: np.empty(layout.lane_shape, layout.dtype(name)) for name in layout.lane_arrays}
        self.weights = None
        if layout.weights:
            enforce("array_size", 2 * layout.weight_count, "bytes of weights")
            self.weights = np.empty(layout.weight_shape(layout.taps), layout.weights)
        self.indexes, self.needs_indexes = None, False
        if layout.palette_bits and not layout.sparse_slots:
            self.indexes = np.empty(layout.weight_shape(layout.taps), np.uint8)
        self._padding: dict[tuple[int, int], bytes] = {}  # by core and group, where it is not zero

    def read(self, core: int, data: Array) -> Array | None:
        """Returns the stream's palette."""
        self.core, self.data, self.at = core, data, self.layout.table_size
        self.stream = core * self.layout.spread  # the number of its registers
        if not self.layout.palette_bits:
            self._read_groups(None)
            return None
        palette = Palette(self._take(self.dtype.itemsize << self.layout.palette_bits).view(self.dtype).copy())
        end, padded = self.at, align(self.at, STREAM_ALIGNMENT)
        # Whether a short palette is padded is not known, so the stream decides.
        if end < padded and not data[end:padded].any():
            try:
                self.at = padded
                self._read_groups(palette)
                return palette.entries
            except Refused:
                self.at = end
        self._read_groups(palette)
        return palette.entries

    def padding(self) -> Array | None:
        if not self._padding:
            return None
        padding = np.zeros(self.layout.shapes("padding")[0], np.uint8)
        for (core, group), data in self._padding.items():
            padding[core, group, : len(data)] = np.frombuffer(data, np.uint8)
        return padding

    def _take(self, size: int) -> Array:
        self.at += size
        if self.at > len(self.data):
            raise _misfit(self.stream, f"{len(self.data):#x} bytes", f"at least {self.at:#x} for its layout")
        return self.data[self.at - size : self.at]

    def _read_groups(self, palette: Palette | None) -> None:
        layout = self.layout
        per_lane = [each.reshape(layout.groups, -1) for each in self.per_lane.values()]
        weights = None if self.weights is None else _stream_order(layout, self.weights)
        for group in range(layout.groups if layout.has_blocks else 0):
            for lanes in layout.lane_slices(self.core):
                count = lanes.stop - lanes.start
                for each in per_lane:
                    each[group, lanes] = self._take(count * each.itemsize).view(each.dtype)
                if weights is not None:
                    block = weights[group, ..., lanes]
                    block[...] = self._block_weights(group, lanes, palette).reshape(block.shape)
            self._read_padding(group)
        if self.at != len(self.data):
            raise _misfit(self.stream, f"{len(self.data):#x} bytes", f"{self.at:#x} for its layout")

    def _read_padding(self, group: int) -> None:
        start, self.at = self.at, align(self.at, STREAM_ALIGNMENT)
        padding = self.data[start : self.at].tobytes()
        if any(padding):
            self._padding[self.core, group] = padding
        else:  # an earlier attempt at this stream may have found some
            self._padding.pop((self.core, group), None)

    def _block_weights(self, group: int, lanes: slice, palette: Palette | None) -> Array:
        layout, count = self.layout, lanes.stop - lanes.start
        if layout.sparse_slots:
            return self._sparse_weights(count, palette)
        data = self._take(layout.dense_size(count))
        if palette is None or self.indexes is None:
            return data.view(self.dtype)
        indexes = unpack_bits(data, layout.palette_bits)[: count * layout.reduction_length]
        block = _stream_order(layout, self.indexes)[group, ..., lanes]
        block[...] = indexes.reshape(block.shape)
        self.needs_indexes |= palette.has_repeat(indexes)
        return np.asarray(palette.entries[indexes])

    def _sparse_weights(self, lanes: int, palette: Palette | None) -> Array:
        layout = self.layout
        slots = align(lanes, layout.sparse_slots)
        length = int.from_bytes(self._take(SparseLength.sizeof()).tobytes(), "little")
        data = self._take(length)
        try:
            present, values = decode_sparse(data, layout.reduction_length * slots, layout.value_bits, layout.mask_bits)
        except BadPackets as error:
            raise _misfit(self.stream, error.found, error.expected, "sparse-block") from None
        filled = present[: layout.reduction_length * slots].reshape(-1, slots)[:, :lanes]
        if np.count_nonzero(filled) != len(values):
            raise _misfit(self.stream, "a mask bit for a spare slot", f"bits for {lanes} lanes only", "sparse-block")
        weights = np.zeros(filled.shape, layout.weights)
        weights[filled] = values.view(self.dtype) if palette is None else palette.entries[values]
        return weights


def padding_fault(coefficients: Coefficients) -> Fault | None:
    """The cores never read the padding, so this is no reason to refuse a task."""
    if coefficients.padding is None:
        return None
    core, group, at = np.argwhere(coefficients.padding)[0]
    where = f"group {group} of core {core}" if coefficients.padding.shape[1] > 1 else f"core {core}"
    found = f"{np.count_nonzero(coefficients.padding)} non-zero bytes in the padding, "
    found += f"the first at byte {at} after the blocks of {where}"
    if coefficients.weights is not None and not coefficients.weights.any():
        found += ", while every weight is 0"
    expected = "zeros: no core reads these bytes, so the weights may have been written too late in the stream"
    return Fault("stray-coefficients", "coefficients.padding", found, expected)
