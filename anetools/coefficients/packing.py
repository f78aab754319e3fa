"""Coefficients in logical order to the cores' streams, and back."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from anetools._limits import enforce
from anetools.arrays import Array
from anetools.coefficients import sparse
from anetools.coefficients.layout import Layout
from anetools.coefficients.table import Table, parse_table, table_bytes
from anetools.errors import AneError
from anetools.faults import Fault, Refused
from anetools.specs.coefficients import STREAM_ALIGNMENT, TABLE_SIZE, SparseLength
from anetools.tensors import Bytes, align

ARRAYS = ("palette", "scale", "bias", "weights")


class Coefficients(NamedTuple):
    """Weights are [out, in, rows, columns], as values even under a palette.

    Upsampling adds two axes for the phases after `out`, and taps that a stride adds appear unless all are zero.
    """

    table: Table | None = None
    palette: Array | None = None
    scale: Array | None = None
    bias: Array | None = None
    weights: Array | None = None
    core_tables: tuple[Table, ...] = ()  # only where the cores' tables differ
    zero_point: Array | None = None  # shaped like the bias: a weight stands for scale * (weight - zero point)
    core_palettes: Array | None = None  # [core, entry], in place of `palette` where the cores' palettes differ

    def arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in ARRAYS if getattr(self, name) is not None}

    def present(self) -> dict[str, Table | Array]:
        return {"table": self.table, **self.arrays()} if self.table else {**self.arrays()}

    @property
    def tables(self) -> tuple[Table, ...]:
        return self.core_tables or ((self.table,) if self.table else ())


def needed_arrays(layout: Layout) -> list[str]:
    """The fields of Coefficients that a layout stores."""
    flags = (layout.table, layout.palette_bits, layout.scale, layout.bias, layout.weights)
    return [name for name, flag in zip(("table", *ARRAYS), flags, strict=True) if flag]


def bits_of(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def _stream_order(layout: Layout, weights: Array) -> Array:
    """A view of [group, lane, in, rows, columns] with each group as [in, taps by stride phase, lane]."""
    (rows, columns), (down, across) = layout.taps, layout.stride
    split = weights.reshape(layout.groups, -1, layout.fan_in, rows // down, down, columns // across, across)
    return split.transpose(0, 2, 4, 6, 3, 5, 1)


def pack(layout: Layout, coefficients: Coefficients) -> Iterator[bytes]:
    """One stream for each core that has channels; for the aligned layout, just the table."""
    head = table_bytes(coefficients.table) if layout.table and coefficients.table else b""
    if layout.aligned or not layout.has_blocks:
        yield from [head] * (1 if layout.aligned else len(layout.blocks))
        return
    per_lane = [each for each in (coefficients.scale, coefficients.bias) if each is not None]
    per_lane = [each.reshape(layout.groups, -1) for each in per_lane]
    weights = codes = None
    if coefficients.weights is not None:
        weights = bits_of(coefficients.weights)
        if weights.shape[-2:] != layout.taps:
            extra = [(0, layout.taps[axis] - weights.shape[axis - 2]) for axis in (0, 1)]
            weights = np.pad(weights, [(0, 0)] * (weights.ndim - 2) + extra)
        weights = _stream_order(layout, weights)
    if coefficients.palette is not None:
        head += _padded(coefficients.palette.tobytes())
        codes = np.full(1 << 16, -1, np.int16)
        codes[bits_of(coefficients.palette)[::-1]] = np.arange(len(coefficients.palette))[::-1]

    phases = prod(layout.phases)
    for blocks in layout.blocks:
        parts = [head]
        for group in range(layout.groups):
            run = []
            for first, count in blocks:
                lanes = slice(first * phases, (first + count) * phases)
                run += [each[group, lanes].tobytes() for each in per_lane]
                if weights is not None:
                    run.append(_pack_weights(layout, weights[group, ..., lanes], codes))
            parts.append(_padded(b"".join(run)))
        yield b"".join(parts)


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % STREAM_ALIGNMENT)


def _pack_weights(layout: Layout, block: Array, codes: Array | None) -> bytes:
    if not layout.sparse_slots and codes is None:
        return np.ascontiguousarray(block).tobytes()
    block = block.reshape(layout.terms, -1)
    if layout.sparse_slots:
        block = np.pad(block, [(0, 0), (0, -block.shape[1] % layout.sparse_slots)])
    values = block.reshape(-1)
    present = values != 0 if layout.sparse_slots else np.ones(len(values), bool)
    if codes is not None:
        missing = (codes[values] < 0) & present
        if missing.any():
            value = values[missing][:1].view(layout.weights)[0]
            raise AneError(f"weights: found {value}, expected only values that the palette holds")
        values = codes[values].astype(np.uint8)
    if not layout.sparse_slots:
        return (sparse.from_nibbles(values) if layout.palette_bits == 4 else values).tobytes()
    packets = sparse.encode(values, present, layout.palette_bits or 8 * block.itemsize, layout.mask_bits)
    if len(packets) >> 8 * SparseLength.sizeof():
        raise AneError(f"weights: found a sparse block of {len(packets)} bytes, expected under 16 MiB")
    return len(packets).to_bytes(SparseLength.sizeof(), "little") + packets


def least_size(layout: Layout, core: int) -> int:
    """A stream's length for dense weights, without a palette's padding. Sparse ones take at least this."""
    size = 0
    for block in layout.blocks[core] if layout.has_blocks else ():
        lanes = layout.lanes(block)
        size += 2 * lanes * (layout.scale + layout.bias)
        size += lanes * layout.terms // 8 if layout.sparse_slots else layout.dense_size(lanes)
    return TABLE_SIZE * layout.table + layout.groups * align(size, STREAM_ALIGNMENT)


def unpack(layout: Layout, streams: Sequence[Bytes]) -> Coefficients:
    """The reverse of `pack`. A stream that does not fit the layout is refused."""
    for core, stream in enumerate(() if layout.aligned else streams):
        # Before anything is allocated: a few bytes must not be able to ask for gigabytes.
        least = least_size(layout, core)
        if len(stream) < least:
            at_least = "at least " if layout.sparse_slots or layout.palette_bits else ""
            raise _misfit(core, f"{len(stream):#x} bytes", f"{at_least}{least:#x} for its layout")
    tables = tuple(parse_table(bytes(stream[:TABLE_SIZE])) for stream in streams) if layout.table else ()
    result = Coefficients(tables[0] if tables else None, core_tables=tables if len(set(tables)) > 1 else ())
    if layout.aligned:
        return result

    scale, bias = (np.empty(layout.lane_shape, np.float16) if on else None for on in (layout.scale, layout.bias))
    weights = palette = None
    if layout.weights:
        enforce("array_size", 2 * prod(layout.weight_shape(layout.taps)), "bytes of weights")
        weights = np.empty(layout.weight_shape(layout.taps), layout.weights)
    reader = _StreamReader(layout, [each for each in (scale, bias) if each is not None], weights)
    for core, stream in enumerate(streams):
        found = reader.read(core, np.frombuffer(stream, np.uint8))
        palette = found if palette is None else palette
    if weights is not None and layout.taps != layout.size:
        rows, columns = layout.size
        if not (bits_of(weights)[..., rows:, :].any() or bits_of(weights)[..., columns:].any()):
            weights = np.ascontiguousarray(weights[..., :rows, :columns])
    return result._replace(palette=palette, scale=scale, bias=bias, weights=weights)


def _misfit(core: int, found: str, expected: str, rule: str = "stream-length") -> Refused:
    return Refused(Fault(rule, f"kernel_dma_src.coeff_size_{core}.size", found, expected))


class _StreamReader:
    """Fills the logical arrays from one stream after another."""

    def __init__(self, layout: Layout, per_lane: list[Array], weights: Array | None) -> None:
        self.layout, self.dtype = layout, np.dtype(layout.weights)
        self.per_lane = [each.reshape(layout.groups, -1) for each in per_lane]
        self.weights = None if weights is None else _stream_order(layout, weights)

    def read(self, core: int, data: Array) -> Array | None:
        """Returns the stream's palette."""
        layout = self.layout
        self.core, self.data, self.at = core, data, TABLE_SIZE * layout.table
        if not layout.palette_bits:
            self._read_groups(None)
            return None
        palette = self._take(self.dtype.itemsize << layout.palette_bits).view(self.dtype).copy()
        end, padded = self.at, align(self.at, STREAM_ALIGNMENT)
        # Whether a short palette is padded is not known, so the stream decides.
        if end < padded and not data[end:padded].any():
            try:
                self.at = padded
                self._read_groups(palette)
                return palette
            except Refused:
                self.at = end
        self._read_groups(palette)
        return palette

    def _take(self, size: int) -> Array:
        self.at += size
        if self.at > len(self.data):
            raise _misfit(self.core, f"{len(self.data):#x} bytes", f"at least {self.at:#x} for its layout")
        return self.data[self.at - size : self.at]

    def _read_groups(self, palette: Array | None) -> None:
        layout, phases = self.layout, prod(self.layout.phases)
        for group in range(layout.groups if layout.has_blocks else 0):
            for first, count in layout.blocks[self.core]:
                lanes = slice(first * phases, (first + count) * phases)
                for each in self.per_lane:
                    each[group, lanes] = self._take(2 * count * phases).view(np.float16)
                if self.weights is not None:
                    block = self.weights[group, ..., lanes]
                    block[...] = self._block_weights(count * phases, palette).reshape(block.shape)
            self.at = align(self.at, STREAM_ALIGNMENT)
        if self.at != len(self.data):
            raise _misfit(self.core, f"{len(self.data):#x} bytes", f"{self.at:#x} for its layout")

    def _block_weights(self, lanes: int, palette: Array | None) -> Array:
        layout = self.layout
        if not layout.sparse_slots:
            data = self._take(layout.dense_size(lanes))
            if palette is None:
                return data.view(self.dtype)
            return np.asarray(
                palette[(sparse.to_nibbles(data) if layout.palette_bits == 4 else data)[: lanes * layout.terms]]
            )
        slots = align(lanes, layout.sparse_slots)
        data = self._take(int.from_bytes(self._take(SparseLength.sizeof()).tobytes(), "little"))
        bits = layout.palette_bits or 8 * self.dtype.itemsize
        try:
            present, values = sparse.decode(data, layout.terms * slots, bits, layout.mask_bits)
        except sparse.BadPackets as error:
            raise _misfit(self.core, error.args[0], error.args[1], rule="sparse-block") from None
        filled = present[: layout.terms * slots].reshape(-1, slots)[:, :lanes]
        if np.count_nonzero(filled) != len(values):
            raise _misfit(self.core, "a mask bit for a spare slot", f"bits for {lanes} lanes only", "sparse-block")
        weights = np.zeros(filled.shape, layout.weights)
        weights[filled] = values.view(self.dtype) if palette is None else palette[values]
        return weights
