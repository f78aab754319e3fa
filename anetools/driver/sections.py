"""The sections in which ABIs 2 and 3 describe a program to the firmware."""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from construct import ConstructError

from anetools.base.errors import AneError
from anetools.formats.bars import dma_bars
from anetools.program.model import Program
from anetools.specs.driver import abi2, abi3
from anetools.specs.generations import CONSTANTS_BAR, SCRATCH_BAR


class Binding(NamedTuple):
    bar: int
    id: int
    size: int
    type: int = abi2.INPUT


def build_sections(
    buffers: Sequence[Binding], constants: Mapping[int, int], task_count: int, stream_size: int
) -> dict[int, bytes]:
    """By id, all but the tasks and the constants. `constants` gives the buffer id of their BARs."""
    generic = abi2.Generic.build({"one": 1, "version": abi2.GENERIC_VERSION, "count": len(buffers)})
    for each in buffers:
        generic += abi2.GenericEntry.build(
            each._asdict() | {"one": 1, "direction": each.type + 1, "unknown_28": 0xFFFF}
        )
    pairs = sorted({**constants, **{each.bar: each.id for each in buffers}}.items())
    operation = abi2.Operation.build({"records": 1, "count": len(pairs)})
    operation += b"".join(abi2.Pair.build({"bar": bar, "id": number}) for bar, number in pairs)
    return {
        abi2.GENERIC: generic,
        abi2.OPERATION: operation.ljust(abi2.OPERATION_SIZE, b"\0"),
        abi2.PROCEDURE: struct.pack(f"<{len(abi2.PROCEDURE_WORDS)}I", *abi2.PROCEDURE_WORDS),
        abi2.PROPERTIES: abi2.Properties.build({"one": 1, "task_count": task_count, "stream_size": stream_size}),
    }


def read_pairs(operation: bytes) -> dict[int, int]:
    """The buffer id of each BAR."""
    try:
        head = abi2.Operation.parse(operation)
        if head.records != 1 or not 0 < head["count"] <= abi2.BARS:
            raise AneError(f"found {head.records} records and {head['count']} pairs, expected 1 and 1 to {abi2.BARS}")
        pairs = abi2.Pair[head["count"]].parse(operation[abi2.Operation.sizeof() :])
    except ConstructError:
        raise AneError(f"found {len(operation)} bytes, expected {abi2.OPERATION_SIZE}") from None
    bars = [pair.bar for pair in pairs]
    if len(set(bars)) < len(bars) or max(bars) >= abi2.BARS:
        raise AneError(f"found the BARs {bars}, expected each once, and under {abi2.BARS}")
    return {pair.bar: pair.id for pair in pairs}


def abi3_bindings(program: Program, bars: Sequence[int]) -> tuple[list[Binding], dict[int, int]]:
    """ABI 3's ids, as `build_sections` takes them. `bars` are the tensors', in the order of their segments."""
    tensors = {tensor.bar: tensor for tensor in program.tensors}
    inputs = {bar: tensors[bar].size for bar in bars if not tensors[bar].is_output}
    inputs |= {SCRATCH_BAR: program.scratch} if program.scratch else {}
    kernels = sorted(program.constants.keys() - {CONSTANTS_BAR})
    reads_constants = CONSTANTS_BAR in dma_bars(program.chip, program.descriptors)[0]
    if len(kernels) + reads_constants > 1:
        inputs |= {bar: len(program.constants[bar]) for bar in kernels}
        kernels = []
    buffers = [Binding(bar, number, size) for number, (bar, size) in enumerate(inputs.items(), abi2.FIRST_INPUT_ID)]
    buffers += [Binding(each.bar, abi2.OUTPUT_ID, each.size, abi2.OUTPUT) for each in program.outputs]
    return buffers, {(kernels or [CONSTANTS_BAR])[0]: abi3.KERNEL_ID}
