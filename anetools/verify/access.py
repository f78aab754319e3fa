"""Whether a task's DMAs stay inside their buffers, and its streams match its layout."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from math import prod

import numpy as np

from anetools.base.errors import Fault
from anetools.base.limits import enforce
from anetools.base.tensors import align
from anetools.isa.coefficients import packing
from anetools.isa.coefficients.layout import Layout
from anetools.isa.kernel_dma import KERNEL_BAR, KERNEL_BASE, TABLE_BASE
from anetools.isa.neural import NONLINEAR
from anetools.isa.operation import CHAIN, COLUMN, Kernel, Operation, View
from anetools.program.buffers import Buffer
from anetools.specs.coefficients import STREAM_ALIGNMENT, TABLE_SIZE
from anetools.specs.generations import L2_SIZE, Generation
from anetools.specs.ports import PORTS, RESULT
from anetools.verify.addressing import weight_span
from anetools.verify.workload import BLOCK_WORK


class Access:
    def __init__(self, chip: Generation, buffers: Mapping[int, Buffer]) -> None:
        self.chip, self.buffers = chip, buffers

    def port_faults(self, operation: Operation) -> Iterator[Fault]:
        for name, view in operation.ports:
            if view.space == CHAIN or _wraps_once(view):
                continue
            port, verb = PORTS[name], "write" if name == "result" else "read"
            yield from self._bounds(view.space, view.base, view.end, port.bar(self.chip), port.base(view.in_dram), verb)
        target = self.buffers.get(operation.result.space)
        if target and target.kind in ("input", "constants"):
            found = f"BAR {operation.result.space}, which holds {target.name}"
            yield Fault("read-only-write", RESULT.bar(self.chip), found, "the BAR of an output or of scratch")

    def overlap_faults(self, operation: Operation) -> Iterator[Fault]:
        """Only for views that lie inside their buffers, since it may list every row."""
        kept = [(port, source.kept) for port, source in zip(PORTS.values(), operation.sources, strict=False)]
        for port, view in (*kept, (RESULT, operation.result)):
            if view and view.space != CHAIN and _overlaps_itself(view):
                axes = [axis for axis in range(COLUMN) if view.rows[axis] > 1]
                found = "strides " + ", ".join(hex(view.strides[axis]) for axis in axes)
                expected = f"strides that keep rows of {view.row_bytes:#x} bytes apart"
                yield Fault("overlapping-write", self.chip.path(port.strides(view.in_dram)[axes[-1]]), found, expected)

    def kernel_faults(self, kernel: Kernel) -> Iterator[Fault]:
        layout = kernel.layout
        if layout.table and not (kernel.table_at if layout.aligned else kernel.streams):
            expected = f"a stream with a table of {TABLE_SIZE}"
            yield Fault("missing-table", NONLINEAR, "lut (2) with 0 bytes of table", expected)
        if kernel.table_at:
            bar, at = kernel.table_at
            yield from self._bounds(bar, at, at + TABLE_SIZE, self.chip.beside(TABLE_BASE, "bar"), TABLE_BASE)
        if layout.has_blocks or not layout.aligned:
            yield from self._missing_streams(kernel)
            yield from self._aligned_faults(kernel) if layout.aligned else self._packed_faults(kernel)

    def _missing_streams(self, kernel: Kernel) -> Iterator[Fault]:
        buffer, cores = self.buffers.get(kernel.space), len(kernel.layout.blocks)
        if kernel.reuse and not (buffer and buffer.kind == "constants"):
            expected = "0 unless an earlier task loaded constant coefficients"
            yield Fault("missing-stream", "ne.kernel_cfg.use_prev_kernel", "1", expected)
        found, expected = f"{len(kernel.streams)} streams", f"{cores}, one for each core with channels"
        for core in sorted(set(range(cores)) - {stream.core for stream in kernel.streams}):
            yield Fault(
                "missing-stream", f"kernel_dma_src.coeff_dma_cfg_{core * kernel.layout.spread}.en", found, expected
            )

    def _packed_faults(self, kernel: Kernel) -> Iterator[Fault]:
        bar_field = KERNEL_BAR if self.chip.traits.bars_in_header else self.chip.beside(KERNEL_BASE, "bar")
        buffer = self.buffers.get(kernel.space)
        # Any other length is checked as its stream is unpacked.
        lengths = _matrix_lengths(kernel.layout) if kernel.layout.is_matrix else None
        for core, offset, size in (*kernel.streams, *kernel.copies):
            if lengths and size != lengths[core]:
                yield _length_fault(core * kernel.layout.spread, size, lengths[core])
            if buffer is None or offset + size > buffer.size:
                field = f"kernel_dma_src.coeff_base_{core * kernel.layout.spread}.addr"
                yield from self._bounds(kernel.space, offset, offset + size, bar_field, field)

    def _aligned_faults(self, kernel: Kernel) -> Iterator[Fault]:
        layout = kernel.layout
        length = align(2 * layout.block_size * layout.fan_in, STREAM_ALIGNMENT)
        yield from (
            _length_fault(core * layout.spread, size, length) for core, _, size in kernel.streams if size != length
        )
        enforce("work", layout.groups * layout.outputs * BLOCK_WORK // layout.block_size, "work")
        if kernel.streams:
            yield from self._bounds(
                kernel.space, *weight_span(kernel), self.chip.beside(KERNEL_BASE, "bar"), KERNEL_BASE
            )

    def _bounds(
        self, space: int, start: int, end: int, bar_field: str, field: str, verb: str = "read"
    ) -> Iterator[Fault]:
        buffer = self.buffers.get(space)
        if buffer is None:
            mapped = ", ".join(str(bar) for bar in sorted(self.buffers) if bar >= 0)
            yield Fault("unmapped-bar", bar_field, f"BAR {space}", f"one with a buffer: {mapped}")
        elif end > buffer.size:
            found = f"a {verb} of {end - start} bytes at {start}, which ends at {end}"
            expected = f"at most the {buffer.size} bytes of {buffer.name}"
            yield Fault("out-of-bounds", self.chip.path(field), found, expected)


def _wraps_once(view: View) -> bool:
    """L2's addresses wrap, so a view may pass its end, as long as it stops short of its own start."""
    return view.wraps and view.base < L2_SIZE and view.end - view.base <= L2_SIZE


@lru_cache(maxsize=64)
def _matrix_lengths(layout: Layout) -> list[int]:
    """Of each core's stream. A product of two tensors is many tasks with one layout."""
    return [packing.min_stream_size(layout, core) for core in range(len(layout.blocks))]


def _length_fault(core: int, size: int, expected: int) -> Fault:
    field = f"kernel_dma_src.coeff_size_{core}.size"
    return Fault("stream-length", field, f"{size:#x} bytes", f"{expected:#x} for its layout")


def _overlaps_itself(view: View) -> bool:
    """Whether two of its rows share bytes, so that what is stored would depend on the order."""
    axes = sorted((stride, extent) for stride, extent in zip(view.strides, view.rows, strict=True) if extent > 1)
    span = view.row_bytes
    for stride, extent in axes:
        if stride < span:
            if prod(view.rows) * view.row_bytes > view.end - view.base:
                return True
            starts = sum(np.ix_(*(np.arange(n) * step for step, n in axes)), np.zeros((), np.int64))
            return bool((np.diff(np.sort(starts, axis=None)) < view.row_bytes).any())
        span += stride * (extent - 1)
    return False
