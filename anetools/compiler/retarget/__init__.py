"""A compiled program for another chip: its Operations become drafts again, which the compiler places and encodes."""

from collections.abc import Iterable
from dataclasses import replace
from math import isclose

from anetools.base.errors import AneError, Fault, Refused, warn
from anetools.compiler.pipeline import with_tensors
from anetools.compiler.placement.allocation import allocate
from anetools.compiler.retarget.buffers import interleave_of
from anetools.compiler.retarget.tasks import Redrafting
from anetools.compiler.selection.schedule import Draft
from anetools.compiler.verifier import compiled_faults
from anetools.formats.convert import for_driver, for_libane, in_form
from anetools.isa.operation import Operation, Planar
from anetools.isa.planar import CONSTANTS
from anetools.numerics.fp16 import INFINITY
from anetools.program.declared import Declared
from anetools.program.model import Program
from anetools.specs.generations import Generation
from anetools.verify.links import require_described
from anetools.verify.validity import Validator

_FP16_ROUNDING = 2.0**-11


def retarget(program: Program, chip: Generation) -> Program:
    """Refuses a program that cannot run where it is, and one with a task that has no form on `chip`."""
    if chip is program.chip:
        return program
    try:
        require_described(program)
        program.require_arrays()
        source = in_form(program, "hwx") if program.form == "raw" else program
        drafts = Redrafting(source, _valid_operations(source), chip).schedule.drafts
        allocation = allocate(_frame(source, chip), drafts)
        moved = allocation.program
        for draft, last in zip(drafts, allocation.last_tasks, strict=True):
            if isinstance(draft, Draft) and isinstance(found := moved.decoded[last], Operation):
                _require_same_meaning(chip, draft, found)
        # The tasks are the user's, so a fault is a refusal here, and not the compiler's bug.
        _refuse(moved, compiled_faults(moved, allocation.intended))
        return (for_libane if moved.form == "ane" else for_driver)(moved)
    except AneError as error:
        raise AneError(f"cannot move the program from {program.generation} to {chip.name}: {error}") from None


def _frame(source: Program, chip: Generation) -> Program:
    """The container that the compiler would make. Inputs and outputs keep their order, which callers bind them by."""
    form = "ane" if source.form == "ane" and chip.traits.driver_file_alignment else "hwx"
    declared = [Declared(t.name, t.is_output, t.shape, t.dtype, t.strides, t.interleave) for t in source.tensors]
    frame = with_tensors(Program(chip, form, (), (), {}), declared)
    pairs = zip(source.tensors, frame.tensors, strict=True)
    return replace(frame, tensors=tuple(old._replace(bar=new.bar) for old, new in pairs))


def _refuse(program: Program, faults: Iterable[Fault]) -> None:
    for fault in faults:
        raise Refused(fault, "" if fault.task is None else program.descriptors[fault.task].origin)


def _valid_operations(program: Program) -> list[Operation]:
    _refuse(program, Validator(program, program.decoded, lambda *_: None).faults())
    return [each for each in program.decoded if not isinstance(each, Fault)]


def _require_same_meaning(chip: Generation, draft: Draft, found: Operation) -> None:
    """What the encoder cannot refuse: a constant in a narrower field, and two sources that share one format."""
    wanted = list(map(interleave_of, draft.sources))
    if wanted != [source.view.interleave for source in found.sources]:
        raise AneError(f"{draft.origin}: found sources with the interleaves {wanted}, expected the same for both")
    if not isinstance(draft.engine, Planar):
        return
    for name, path in CONSTANTS.items():
        old, new = (min(max(getattr(each, name), -INFINITY), INFINITY) for each in (draft.engine, found.engine))
        if not isclose(old, new, rel_tol=_FP16_ROUNDING):
            raise AneError(f"{draft.origin}: {chip.path(path)}: found {old:g}, expected a value that float16 holds")
        if old != new:
            warn(f"{draft.origin}: {chip.path(path)} is a float16 on {chip.name}, so {old!r} becomes {new!r}")
