"""Whether a whole program can run: the rules that the emulator and `check` share."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from math import prod

import numpy as np

from anetools._limits import enforce
from anetools.operation import packing
from anetools.operation.buffers import buffers_of, is_addressable
from anetools.operation.dataflow import Dataflow
from anetools.operation.faults import Fault, Refused
from anetools.operation.grades import rules_of
from anetools.operation.model import CHAIN, COLUMN, ROW, Kernel, Neural, Operation, View
from anetools.operation.neural import KERNEL_BAR, KERNEL_BASE, NONLINEAR, TABLE_BASE
from anetools.operation.packing import Coefficients
from anetools.operation.ports import PORTS, RESULT, RESULT_TYPE, SOURCE_TYPE
from anetools.operation.strided import matrix_blocks
from anetools.operation.table import table_fault
from anetools.program import Bytes, Program, align
from anetools.specs.coefficients import STREAM_ALIGNMENT, TABLE_SIZE

_ELEMENT_WORK = 32  # an element outside the MAC costs about as much as this many multiply-adds
_BLOCK_WORK = 1 << 20  # and a block of runtime weights, which Python handles, as this many


def work_of(operation: Operation) -> int:
    engine, results = operation.engine, prod(operation.result.shape)
    taps = prod(engine.window.size) if engine.window and not operation.multiply_adds else 1
    return operation.multiply_adds + _ELEMENT_WORK * (prod(operation.shape) + results * taps)


def _working_memory(operation: Operation) -> int:
    """A bound on the bytes of a task's padded input and its result, each with one copy."""
    rows, columns = operation.extent
    if window := operation.engine.window:
        below, right = window.overhang(window.size, operation.extent)
        rows, columns = rows + window.padding[0] + max(below, 0), columns + window.padding[1] + max(right, 0)
    return 4 * (prod(operation.shape[:ROW]) * rows * columns + prod(operation.result.shape))


def read_coefficients(kernel: Kernel, memory: dict[int, Bytes]) -> Coefficients:
    """Unpack what kernel DMA would load from these buffers, and refuse a table that is not understood."""
    if kernel.layout.aligned:
        spans = [(*kernel.table_at, TABLE_SIZE)] if kernel.table_at else []
    else:
        spans = [(kernel.space, offset, size) for _, offset, size in kernel.streams]
    coefficients = packing.unpack(kernel.layout, [memoryview(memory[bar])[at : at + size] for bar, at, size in spans])
    for table in coefficients.tables:
        if fault := table_fault(table):
            raise Refused(fault)
    return coefficients


class Examination:
    """Iterate over `faults()` to examine a program. `found` gets each task's constant coefficients on the way."""

    def __init__(
        self,
        program: Program,
        decoded: Sequence[Operation | Fault],
        found: Callable[[int, Operation, Coefficients], object],
    ) -> None:
        self.chip, self.program, self.decoded, self.found = program.chip, program, decoded, found
        self.buffers = buffers_of(program)
        self.rules: dict[int, frozenset[str]] = {}  # by task
        # Tasks that share coefficients are usually neighbours.
        self._read = lru_cache(maxsize=1)(partial(read_coefficients, memory=dict(program.constants)))
        self.memory = 0

    def faults(self) -> Iterator[Fault]:
        is_sound = True
        for fault in self._static_faults():
            is_sound &= fault.rule in ("read-only-write", "unknown-bits", "dma-disabled")
            yield fault
        if not is_sound:
            return
        operations = [each for each in self.decoded if isinstance(each, Operation)]
        self.memory = sum(buffer.size for buffer in self.buffers.values() if buffer.kind != "constants")
        self.memory += max(map(_working_memory, operations), default=0)
        enforce("memory", self.memory, "bytes of buffers and working memory")
        enforce("work", sum(map(work_of, operations)), "work")
        flow = Dataflow(self.chip, self.buffers)
        for index, operation in enumerate(operations):
            for port, view in operation.ports[1:]:
                if (port == "result" or view in (s.kept for s in operation.sources)) and _overlaps_itself(view):
                    axis = next(at for at in reversed(range(COLUMN)) if view.rows[at] > 1)
                    found = "strides " + ", ".join(
                        f"{s:#x}" for s, n in zip(view.strides, view.rows, strict=True) if n > 1
                    )
                    expected = f"strides that keep rows of {view.row_bytes:#x} bytes apart"
                    yield Fault(
                        "overlapping-write", self.chip.path(PORTS[port].strides(view)[axis]), found, expected, index
                    )
            flow.step(index, operation)
        yield from flow.output_faults()

    def _static_faults(self) -> Iterator[Fault]:
        for tensor in self.program.tensors:
            if not is_addressable(tensor):
                path = f"{'outputs' if tensor.is_output else 'inputs'}.{tensor.name}"
                found = f"{tensor.dtype} {list(tensor.shape)} with strides {list(tensor.strides)}"
                yield Fault("tensor-layout", path, found, "float16, int8 or uint8 in contiguous rows inside its buffer")
        for index, operation in enumerate(self.decoded):
            if isinstance(operation, Fault):
                yield operation
            else:
                yield from (fault._replace(task=index) for fault in self._task_faults(index, operation))

    def _task_faults(self, index: int, operation: Operation) -> Iterator[Fault]:
        yield from operation.faults
        yield from self._chain_faults(index, operation)
        for name, view in operation.ports:
            if view.space != CHAIN:
                port = PORTS[name]
                yield from self._bounds(view.space, view.base, view.end, port.bar(self.chip), port.base(view), name)
        target = self.buffers.get(operation.result.space)
        if target and target.kind in ("input", "constants"):
            found = f"BAR {operation.result.space}, which holds {target.name}"
            yield Fault("read-only-write", RESULT.bar(self.chip), found, "the BAR of an output or of scratch")
        coefficients = None
        if isinstance(operation.engine, Neural) and (kernel := operation.kernel):
            if faults := list(self._kernel_faults(kernel)):
                yield faults[0]
                return
            try:
                if (kernel.table_at[0] if kernel.table_at else kernel.space) in self.program.constants:
                    coefficients = self._read(kernel)
                    self.found(index, operation, coefficients)
            except Refused as refusal:
                yield refusal.fault
        self.rules[index] = rules_of(self.chip, operation, coefficients)

    def _bounds(self, space: int, start: int, end: int, bar_field: str, field: str, port: str) -> Iterator[Fault]:
        buffer = self.buffers.get(space)
        if buffer is None:
            mapped = ", ".join(str(bar) for bar in sorted(self.buffers) if bar >= 0)
            yield Fault("unmapped-bar", bar_field, f"BAR {space}", f"one with a buffer: {mapped}")
        elif end > buffer.size:
            found = (
                f"a {'write' if port == 'result' else 'read'} of {end - start} bytes at {start}, which ends at {end}"
            )
            yield Fault(
                "out-of-bounds", self.chip.path(field), found, f"at most the {buffer.size} bytes of {buffer.name}"
            )

    def _chain_faults(self, index: int, operation: Operation) -> Iterator[Fault]:
        before = self.decoded[index - 1] if index else None
        after = self.decoded[index + 1] if index + 1 < len(self.decoded) else None
        source, path = operation.sources[0].view, self.chip.path(SOURCE_TYPE)
        if source.space == CHAIN and not isinstance(before, Fault):
            if before is None or before.result.space != CHAIN:
                yield Fault("broken-chain", path, "chained (3)", "a task just before it with a chained result")
            elif before.result != source:
                found, expected = (f"{view.dtype} {list(view.shape)}" for view in (source, before.result))
                yield Fault("broken-chain", path, f"a chained source of {found}", expected)
        is_taken = isinstance(after, Fault) or (after and after.sources[0].view.space == CHAIN)
        if operation.result.space == CHAIN and not is_taken:
            yield Fault("broken-chain", RESULT_TYPE, "chained (3)", "a task just after it with a chained source")

    def _kernel_faults(self, kernel: Kernel) -> Iterator[Fault]:
        layout, linked = kernel.layout, self.chip.traits.linked
        if layout.table and not (kernel.table_at if layout.aligned else kernel.streams):
            yield Fault(
                "missing-table", NONLINEAR, "lut (2) with 0 bytes of table", f"a stream with a table of {TABLE_SIZE}"
            )
        if kernel.table_at:
            (bar, at), register = kernel.table_at, self.chip.fields[TABLE_BASE][0]
            yield from self._bounds(bar, at, at + TABLE_SIZE, f"{register.path}.bar", TABLE_BASE, "table")
        if layout.aligned and not layout.has_blocks:
            return
        if kernel.reuse and kernel.space not in self.program.constants:
            expected = "0 unless an earlier task loaded constant coefficients"
            yield Fault("missing-stream", "ne.kernel_cfg.use_prev_kernel", "1", expected)
        for core in sorted(set(range(len(layout.blocks))) ^ {stream.core for stream in kernel.streams}):
            path = f"kernel_dma_src.coeff_dma_cfg_{core}.en"
            yield Fault(
                "missing-stream",
                path,
                f"{len(kernel.streams)} streams",
                f"{len(layout.blocks)}, one for each core with channels",
            )
        bar_field = KERNEL_BAR if linked else f"{self.chip.fields[KERNEL_BASE][0].path}.bar"
        for core, offset, size in kernel.streams[: len(layout.blocks)]:
            exact = align(2 * layout.block_size * layout.fan_in, STREAM_ALIGNMENT) if layout.aligned else None
            exact = exact or (packing.least_size(layout, core) if layout.is_matrix else size)
            if size != exact:
                yield Fault(
                    "stream-length",
                    f"kernel_dma_src.coeff_size_{core}.size",
                    f"{size:#x} bytes",
                    f"{exact:#x} for its layout",
                )
            if not layout.aligned:
                yield from self._bounds(
                    kernel.space, offset, offset + size, bar_field, f"kernel_dma_src.coeff_base_{core}.addr", "kernel"
                )
        if layout.aligned:
            enforce("work", layout.groups * layout.outputs * _BLOCK_WORK // layout.block_size, "work")
            for _, _, view in matrix_blocks(kernel):
                yield from self._bounds(view.space, view.base, view.end, bar_field, KERNEL_BASE, "kernel")


def _overlaps_itself(view: View) -> bool:
    """Whether two of its rows share bytes, so that what is stored would depend on the order."""
    axes = sorted((stride, extent) for stride, extent in zip(view.strides, view.rows, strict=True) if extent > 1)
    span = view.row_bytes
    for stride, extent in axes if view.space != CHAIN else ():
        if stride < span:
            if prod(view.rows) * view.row_bytes > view.end - view.base:
                return True
            starts = sum(np.ix_(*(np.arange(n) * step for step, n in axes)), np.zeros((), np.int64))
            return bool((np.diff(np.sort(starts, axis=None)) < view.row_bytes).any())
        span += stride * (extent - 1)
    return False
