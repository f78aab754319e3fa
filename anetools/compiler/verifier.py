"""The last step of every compilation: the program must pass `check`, and each task must mean what was intended."""

from collections.abc import Iterator, Mapping
from math import copysign, isclose, isinf, isnan

from anetools.base.errors import Fault
from anetools.formats.stream import write_stream
from anetools.isa.canonical import canonical
from anetools.isa.operation import Operation, Planar
from anetools.isa.summary import Names
from anetools.numerics.fp16 import INFINITY
from anetools.program.model import Program
from anetools.verify import lints
from anetools.verify.placement import placement_faults
from anetools.verify.rules import RULES, Severity
from anetools.verify.tiles import placed_tasks, staging_faults, tile_faults
from anetools.verify.validity import Validator

_REGISTER_PRECISION = 2.0**-10  # the narrowest register for a factor has fp16's significand


class CompilerError(RuntimeError):
    """A fault of ours. It is no AneError, so that nothing takes it for a refusal of the user's input."""


def verify(program: Program, intended: Mapping[int, Operation]) -> None:
    """`intended` lacks the tasks that the user wrote or changed."""
    for fault in compiled_faults(program, intended):
        task = "" if fault.task is None else f"tasks[{fault.task}] ({program.descriptors[fault.task].origin}): "
        raise CompilerError(f"{task}{fault.path}: found {fault.found}, expected {fault.expected} [{fault.rule}]")


def compiled_faults(program: Program, intended: Mapping[int, Operation]) -> Iterator[Fault]:
    names = Names(program.tensors, tuple(program.constants))
    for index, operation in intended.items():
        decoded = program.decoded[index]
        faults = [decoded] if isinstance(decoded, Fault) else _differences(decoded, operation, names)
        yield from (fault._replace(task=index) for fault in faults)
    if len(intended) < len(program.descriptors):  # the user's tasks can break any rule that spans several
        for task in placed_tasks(program):
            if task.number in intended:
                yield from (*tile_faults(task), *staging_faults(task))
        return
    yield from placement_faults(program, write_stream(program))
    examination = Validator(program, program.decoded, lambda *coefficients: None)
    yield from examination.faults()
    for index, operation in intended.items():
        for fault in lints.task_faults(program, operation, examination.buffers):
            if RULES[fault.rule].severity == Severity.ERROR:
                yield fault._replace(task=index)


def _differences(decoded: Operation, intended: Operation, names: Names) -> Iterator[Fault]:
    yield from decoded.faults
    found, expected = canonical(decoded, names), canonical(intended, names)
    if isinstance(intended.engine, Planar) and not intended.engine.patch_width:  # it was left to placement
        expected["patch_width"] = found.get("patch_width")
    if found == expected:
        return
    for key in found | expected:
        if not _is_same(found.get(key), expected.get(key)):
            yield Fault("encoding", key, str(found.get(key)), str(expected.get(key)))


def _is_same(found: object, expected: object) -> bool:
    if isinstance(found, float) and isinstance(expected, float):
        if isinf(expected):  # a register of 32 bits holds the number that the chip takes fp16's infinity for
            return found in (expected, copysign(INFINITY, expected))
        return isclose(found, expected, rel_tol=_REGISTER_PRECISION) or (isnan(found) and isnan(expected))
    return found == expected
