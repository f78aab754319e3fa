"""Static rules: those that the emulator refuses by, and those that only a device or its compiler minds."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from anetools.coefficients.packing import Coefficients
from anetools.containers.stream import write_stream
from anetools.errors import AneError, DamagedFile, one_of
from anetools.faults import Fault
from anetools.isa.operation import Operation
from anetools.program.model import Program
from anetools.program.raw_tensors import with_inferred_tensors
from anetools.verify import lints
from anetools.verify.links import link_faults, require_described
from anetools.verify.validity import Examination

ERRORS = {
    "unknown-mode": "A field has a value whose effect is unknown",
    "unknown-bits": "A bit or a register without a known effect is set, in a part that the task uses",
    "unknown-record": "A record has an unknown form or target (H14 and later)",
    "unknown-table": "An activation table has an unknown mode",
    "unwritten-register": "A register whose default is unknown is not written (H14 and later)",
    "zero-extent": "A dimension, or the count of channels or groups, is 0",
    "zero-window": "A kernel size, a stride or an upsampling factor is 0",
    "zero-format": "A DMA's format word has an interleave of 0",
    "zero-tile": "An NE task's tile height is 0",
    "shape-mismatch": "The output's dimensions do not follow from the input's",
    "format-mismatch": "A DMA's element type differs from the task's or the tensor's",
    "dma-disabled": "A DMA's enable or selector disagrees with the L2 type",
    "unmapped-bar": "A DMA names a BAR that has no buffer",
    "out-of-bounds": "A DMA passes the end of a tensor, of scratch, of the constants or of L2",
    "row-stride": "A DMA's row stride disagrees with its tensor's",
    "l2-stride": "An L2 channel stride is smaller than a row",
    "overlapping-write": "The rows of a result share bytes",
    "read-only-write": "A task writes into an input or the constants",
    "unwritten-output": "An output, or part of one, is never written",
    "undefined-read": "An output depends on L2, scratch or padding that nothing wrote",
    "missing-table": "Table mode has no table",
    "missing-stream": "A core with channels has no coefficient stream",
    "stream-length": "A stream's length does not fit its layout",
    "sparse-block": "A sparse block's packets do not fit its length or its lanes",
    "broken-chain": "A chained task has no partner of the same shape",
    "broken-link": "A link, a size or the task count leads to no task",
    "task-count": "The task count skips tasks",
    "tensor-layout": "A tensor's type or strides are beyond DMA",
    "driver-output-bar": "A .ane file's tasks write another BAR than its header's output",
    "bar-slots": "An H13 program needs more than 32 BARs",
    "address-window": "The buffers exceed the device's 3.5 GiB of addresses",
}
WARNINGS = {
    "extent-limit": "A width, height or depth is over 16384, or there are over 65536 channels",
    "kernel-limit": "An fp16 kernel is wider than 13, or a kernel is taller than 29 or than its padded input",
    "weight-limit": "A task streams over 16 MiB of weights",
    "runtime-batch": "Runtime weights serve more than one batch element on H13",
    "accumulator-range": "Inputs of magnitude 1 can take a sum past the accumulator's 32768",
    "tiny-weights": "Most weights are so small that the MAC loses them on inputs under 1",
    "slice-gain": "A copy has a gain of 16, which turns magnitudes over 4094 into infinity",
}


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: str  # error or warning
    task: int | None
    path: str
    found: str
    expected: str
    origin: str = ""  # the op that the task came from


def _faults(program: Program) -> Iterator[Fault]:
    yield from link_faults(program, write_stream(program))
    program = with_inferred_tensors(program)
    yield from lints.program_faults(program)
    decoded = program.decoded
    numeric: list[Fault] = []

    def examine_weights(index: int, operation: Operation, coefficients: Coefficients) -> None:
        numeric.extend(lints.numeric_faults(index, operation, coefficients))

    examination = Examination(program, decoded, examine_weights)
    yield from examination.faults()
    yield from numeric
    for index, operation in enumerate(decoded):
        if isinstance(operation, Operation):
            for fault in lints.task_faults(program, index, operation, examination.buffers):
                yield fault._replace(task=index)


def _finding(program: Program, fault: Fault) -> Finding:
    severity = "warning" if fault.rule in WARNINGS else "error"
    origin = "" if fault.task is None else program.descriptors[fault.task].origin
    return Finding(fault.rule, severity, fault.task, fault.path, fault.found, fault.expected, origin)


def check(program: Program, *, ignore: Iterable[str] = ()) -> list[Finding]:
    """Every finding, in task order, other than those of the rules to ignore. An empty list means clean."""
    ignored = {ignore} if isinstance(ignore, str) else set(ignore)
    if unknown := ignored.difference(ERRORS, WARNINGS):
        raise AneError(f"rule: {one_of(min(unknown), [*ERRORS, *WARNINGS])}")
    require_described(program)
    faults = sorted(dict.fromkeys(_faults(program)), key=lambda fault: -1 if fault.task is None else fault.task)
    return [_finding(program, fault) for fault in faults if fault.rule not in ignored]


@contextmanager
def explaining_broken_links() -> Iterator[None]:
    """While a binary is read. A link to the wrong place shows as damage to the task that it should have led to."""
    try:
        yield
    except DamagedFile as error:
        place = re.match(r"tasks\[(\d+)\](\.header\.next_pointer)?", error.structure)
        if place and place[2]:
            error.args = (f"{error} [broken-link]",)
        elif place and (index := int(place[1])):
            cause = f"either this task is damaged, or the link or size in tasks[{index - 1}].header that leads to it"
            error.args = (f"{error}; {cause} [broken-link]",)
        raise
