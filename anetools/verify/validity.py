"""Whether a whole program can run: the rules that the emulator and `check` share."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

from anetools._limits import enforce
from anetools.coefficients import packing
from anetools.coefficients.packing import Coefficients
from anetools.coefficients.table import table_fault
from anetools.faults import Fault, Refused
from anetools.isa.operation import CHAIN, Kernel, Operation
from anetools.program.buffers import buffers_of, is_addressable
from anetools.program.model import Program
from anetools.specs.coefficients import TABLE_SIZE
from anetools.specs.ports import RESULT_TYPE, SOURCE_TYPE
from anetools.tensors import Bytes, tensor_path
from anetools.verify.access import Access
from anetools.verify.dataflow import Dataflow
from anetools.verify.grades import rules_of
from anetools.verify.workload import work_of, working_memory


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
        self.access = Access(self.chip, self.buffers)
        self.rules: dict[int, frozenset[str]] = {}  # by task
        # Tasks that share coefficients are usually neighbours.
        self._read = lru_cache(maxsize=1)(partial(read_coefficients, memory=dict(program.constants)))
        self.memory = 0
        self.reads_undefined = False  # whether a task fetches bytes that nothing wrote

    def faults(self) -> Iterator[Fault]:
        is_sound = True
        for fault in self._static_faults():
            is_sound &= fault.rule in ("read-only-write", "unknown-bits", "dma-disabled")
            yield fault
        if not is_sound:
            return
        operations = [each for each in self.decoded if isinstance(each, Operation)]
        self.memory = sum(buffer.size for buffer in self.buffers.values() if buffer.kind != "constants")
        self.memory += max(map(working_memory, operations), default=0)
        enforce("memory", self.memory, "bytes of buffers and working memory")
        enforce("work", sum(map(work_of, operations)), "work")
        flow = Dataflow(self.chip, self.buffers)
        for index, operation in enumerate(operations):
            yield from (fault._replace(task=index) for fault in self.access.overlap_faults(operation))
            flow.step(index, operation)
        self.reads_undefined = bool(flow.reads)
        yield from flow.output_faults()

    def _static_faults(self) -> Iterator[Fault]:
        for tensor in self.program.tensors:
            if not is_addressable(tensor):
                found = f"{tensor.dtype} {list(tensor.shape)} with strides {list(tensor.strides)}"
                expected = "float16, int8 or uint8 in contiguous rows inside its buffer"
                yield Fault("tensor-layout", tensor_path(tensor), found, expected)
        for index, operation in enumerate(self.decoded):
            if isinstance(operation, Fault):
                yield operation
            else:
                yield from (fault._replace(task=index) for fault in self._task_faults(index, operation))

    def _task_faults(self, index: int, operation: Operation) -> Iterator[Fault]:
        yield from operation.faults
        yield from self._chain_faults(index, operation)
        yield from self.access.port_faults(operation)
        coefficients = None
        if kernel := operation.kernel:
            if fault := next(self.access.kernel_faults(kernel), None):
                yield fault
                return
            try:
                if kernel.packed_space in self.program.constants:
                    coefficients = self._read(kernel)
                    self.found(index, operation, coefficients)
            except Refused as refusal:
                yield refusal.fault
        self.rules[index] = rules_of(self.chip, operation, coefficients)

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
