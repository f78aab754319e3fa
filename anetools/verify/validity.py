"""Whether a whole program can run: the rules that the emulator and `check` share."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

from anetools.base.errors import Fault, Refused
from anetools.base.limits import enforce
from anetools.base.tensors import Bytes, tensor_path
from anetools.isa.coefficients import packing
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.decode import further_faults
from anetools.isa.operation import Kernel, Operation
from anetools.numerics.lut import table_fault
from anetools.program.buffers import buffers_of, is_addressable
from anetools.program.model import Program
from anetools.specs.coefficients import TABLE_SIZE
from anetools.verify.access import Access
from anetools.verify.dataflow import Dataflow
from anetools.verify.grades import rules_of
from anetools.verify.links import chain_faults
from anetools.verify.workload import elements_checked, working_elements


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


class Validator:
    """Iterate over `faults()` to examine a program. `found` gets each task's constant coefficients on the way."""

    def __init__(
        self,
        program: Program,
        decoded: Sequence[Operation | Fault],
        found: Callable[[int, Operation, Coefficients], object],
        is_whole: bool = True,
    ) -> None:
        self.chip, self.program, self.decoded, self.found = program.chip, program, decoded, found
        self.is_whole = is_whole  # otherwise the tasks stop early, and the last result stands for the outputs
        self.buffers = buffers_of(program)
        self._state_bars = {tensor.bar for tensor in program.tensors if tensor.is_state}
        self.access = Access(self.chip, self.buffers)
        self.rules: dict[int, frozenset[str]] = {}  # by task
        # Tasks that share coefficients are usually neighbours.
        self._read = lru_cache(maxsize=1)(partial(read_coefficients, memory=dict(program.constants)))
        self.buffer_bytes = sum(buffer.size for buffer in self.buffers.values() if buffer.kind != "constants")
        self.is_sound = True  # every task decodes, and stays inside its buffers
        self.reads_undefined = False  # whether a task fetches bytes that nothing wrote

    def faults(self) -> Iterator[Fault]:
        yield from self.task_faults()
        yield from self.flow_faults()

    def task_faults(self) -> Iterator[Fault]:
        """What each task and tensor shows by itself."""
        for fault in self._static_faults():
            self.is_sound &= fault.rule in ("read-only-write", "unknown-bits", "dma-disabled")
            yield fault

    def flow_faults(self) -> Iterator[Fault]:
        """After `task_faults`: what follows from the bytes that tasks pass to each other."""
        if not self.is_sound:
            return
        operations = [each for each in self.decoded if isinstance(each, Operation)]
        # These limits are for the examination's own work, which is far less than a run's.
        states = self.buffer_bytes + max(map(working_elements, operations), default=0)
        enforce("memory", states, "bytes of buffers and working memory")
        enforce("work", sum(map(elements_checked, operations)), "work")
        flow = Dataflow(self.chip, self.buffers)
        for index, operation in enumerate(operations):
            yield from (fault._replace(task=index) for fault in self.access.overlap_faults(operation))
            flow.step(index, operation)
        self.reads_undefined = bool(flow.reads)
        yield from flow.output_faults() if self.is_whole else flow.result_faults(operations[-1].result)

    def _static_faults(self) -> Iterator[Fault]:
        for tensor in self.program.tensors:
            if not is_addressable(tensor):
                found = f"{tensor.dtype} {list(tensor.shape)} with strides {list(tensor.strides)}"
                expected = "float16, int8 or uint8 in contiguous rows inside its buffer"
                yield Fault("tensor-layout", tensor_path(tensor), found, expected)
        for index, operation in enumerate(self.decoded):
            if isinstance(operation, Fault):
                yield operation
                yield from further_faults(self.chip, self.program.descriptors[index], operation)
            else:
                yield from (fault._replace(task=index) for fault in self._faults_of(index, operation))

    def _faults_of(self, index: int, operation: Operation) -> Iterator[Fault]:
        yield from operation.faults
        is_cut_off = not self.is_whole and index == len(self.decoded) - 1
        yield from chain_faults(self.chip, self.decoded, index, is_cut_off)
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
        if any(view.space in self._state_bars for _, view in operation.ports):
            self.rules[index] |= {"state"}
