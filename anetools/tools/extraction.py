"""A program's coefficients as named arrays in logical order."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import Refused
from anetools.isa.operation import Operation
from anetools.numerics.lut import Lut, table_bytes
from anetools.program.blocks import Contents
from anetools.program.model import Program
from anetools.verify.links import require_described
from anetools.verify.validity import read_coefficients

_TABLE_WORDS = 43


def extract_all(programs: Sequence[tuple[int, Program]]) -> Iterator[tuple[str, Array]]:
    """Of a model's programs, each with the number of its first task."""
    for number, (first_task, program) in enumerate(programs):
        for name, array in extract(program, first_task):
            is_ambiguous = len(programs) > 1 and name.startswith("constants.")
            yield f"part{number}.{name}" if is_ambiguous else name, array


def extract(program: Program, first_task: int = 0) -> Iterator[tuple[str, Array]]:
    """`tasks.N.weights` and so on, then the data that tile DMA reads. A table gives its entries and its words."""
    require_described(program)
    for index, (entry, operation) in enumerate(
        zip(program.relocatable.entries, program.decoded, strict=True), first_task
    ):
        contents: Contents = entry.coefficients.contents() if entry.coefficients else {}
        kernel = operation.kernel if isinstance(operation, Operation) else None
        if not contents and kernel and kernel.streams and kernel.space in program.constants:
            with suppress(Refused):  # bytes that unpack, although packing would not give them again
                contents = read_coefficients(kernel, dict(program.constants)).present()
        for name, value in contents.items():
            if isinstance(value, Lut):
                yield f"tasks.{index}.table", np.array(value.entries, np.uint16).view(np.float16)
                yield f"tasks.{index}.table_words", np.frombuffer(table_bytes(value), np.uint16, _TABLE_WORDS)
            else:
                yield f"tasks.{index}.{name}", np.asarray(value)
    for constant in program.relocatable.blocks():
        if constant.dtype == "float16" and constant.size % 2 == 0:
            yield f"constants.{constant.name}", np.ascontiguousarray(constant.contents()["data"]).view(np.float16)
