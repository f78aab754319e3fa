"""A change of container form, and fitting a program to the Linux driver: the only steps that renumber BARs."""

from dataclasses import replace

from anetools.base.errors import AneError, Refused, one_of, warn
from anetools.base.tensors import in_order
from anetools.formats.bars import dma_bars, joined, rebased
from anetools.formats.driver import require_generation, slots
from anetools.formats.driver_binding import libane_faults, tiling_faults
from anetools.formats.driver_hwx import has_loader
from anetools.formats.driver_order import with_inputs_in_order
from anetools.formats.losses import warn_of_losses
from anetools.isa.task import Task
from anetools.program.buffers import with_inferred_tensors
from anetools.program.container import FOR_LINUX, Container, own_ident
from anetools.program.link import EMPTY_CONSTANTS
from anetools.program.model import FORMS, Program
from anetools.program.task_places import Place, following_offset, stated_offsets
from anetools.specs import driver
from anetools.specs.driver import abi3
from anetools.specs.generations import CONSTANTS_BAR, SCRATCH_BAR


def in_form(program: Program, form: str) -> Program:
    """The same tasks in another container. What only the old one could hold is left behind."""
    if form not in FORMS:
        raise AneError(f"format: {one_of(str(form), FORMS)}")
    if form == program.form:
        if program.port_table is not None:  # it is written with a table of its own
            program = replace(program, port_table=None)
        for fault in libane_faults(program) if form == "ane" else ():
            warn(f"{fault.describe()}; it is written as it stands")
        warn_of_losses(program)
        return program
    if form == "raw" and program.generation != "h13":
        raise AneError(f"format: found raw, which holds only h13, expected hwx for {program.generation}")
    if form == "ane":
        require_generation(program)
    stated, program = program.tensors, with_inferred_tensors(program)
    if guessed := [f"{each.name} {list(each.shape)}" for each in program.tensors if each not in stated]:
        warn(f"a raw stream has no tensors, so these are inferred from its tasks: {', '.join(guessed)}")
    if form != "raw":
        _require_tensors(program)
    count = program.container.program_overrides.get("task_count")
    container = Container(overrides={} if count is None or form == "raw" else {"program": {"task_count": count}})
    constants, moves = joined(dict(sorted(program.constants.items())), CONSTANTS_BAR)
    if moves and not program.chip.traits.bars_in_header:
        raise AneError(f"constants: found a kernel segment, expected only BAR 1 in {form} form on {program.generation}")
    # Only an .hwx can start anywhere but at 0, so the tasks are laid out afresh.
    tasks = tuple(rebased(program.chip, task, moves)._replace(offset=None) for task in program.descriptors)
    sections = {CONSTANTS_BAR: constants if len(constants) or form == "raw" else EMPTY_CONSTANTS}
    converted = Program(program.chip, form, program.tensors, tasks, sections, program.scratch, container=container)
    return for_libane(converted) if form == "ane" else converted


def _require_tensors(program: Program) -> None:
    read, written = dma_bars(program.chip, program.descriptors)
    known = {tensor.bar for tensor in program.tensors} | program.constants.keys()
    if lacking := sorted(bar for bar in (read | written) - known if bar > SCRATCH_BAR):
        raise AneError(
            f"tasks: found a DMA on BAR {', '.join(map(str, lacking))}, expected a tensor there, "
            "without which the converted program could not run; state it under inputs or outputs"
        )


def for_driver(program: Program) -> Program:
    """An .hwx for H16 or H17 as the Linux driver takes it, as far as its tensors allow. Any other stays as it is."""
    if not has_loader(program):
        return program
    chip, container = program.chip, program.container
    if container.procedure == Container().procedure:
        container = container._replace(procedure=abi3.PROCEDURE)
    if container.ident is None:
        container = container._replace(ident=own_ident(chip) + FOR_LINUX)
    read, _ = dma_bars(chip, program.descriptors)
    used = {bar: data for bar, data in sorted(program.constants.items(), reverse=True) if bar in read}
    if not used:
        return replace(program, container=container)
    kernel_bar = max((tensor.bar for tensor in program.tensors), default=chip.traits.first_bar) + 1
    kernel, moves = joined(used, kernel_bar)
    tasks = tuple(rebased(chip, task, moves) for task in program.descriptors) if moves else program.descriptors
    constants = {CONSTANTS_BAR: EMPTY_CONSTANTS, kernel_bar: kernel}
    return replace(program, descriptors=tasks, constants=constants, container=container)


def for_libane(program: Program) -> Program:
    """A program in ane form, with its tensors on the BARs where libane puts them. Refuses what libane cannot tile."""
    require_generation(program)
    chip, by_slot = program.chip, slots(program)
    if chip.traits.bars_in_header:
        for fault in tiling_faults(program):
            raise Refused(fault)
    else:  # a port table names the BARs, so they keep their order
        by_slot = dict(enumerate(sorted(program.tensors, key=lambda tensor: tensor.bar), driver.FIRST_SLOT))
    moves = {tensor.bar: (slot, 0) for slot, tensor in by_slot.items() if tensor.bar != slot < driver.BARS}
    tasks = tuple(rebased(chip, task, moves) for task in program.descriptors)
    tensors = in_order(tensor._replace(bar=slot) for slot, tensor in by_slot.items())
    program = replace(program, tensors=tensors, descriptors=tasks)
    if chip.traits.bars_in_header:
        return with_inputs_in_order(program)
    return replace(program, descriptors=_without_gaps(program))


def _without_gaps(program: Program) -> tuple[Task, ...]:
    """The H14 loader stops at a gap, so no task moves up to a page boundary."""
    places, end = [], 0
    for _, size in program.places:
        places.append(Place(following_offset(program.chip, end), size))
        end = sum(places[-1])
    return stated_offsets(program.chip, [task._replace(offset=None) for task in program.descriptors], places)


def with_payload_offset(program: Program, offset: int) -> Program:
    if program.form != "ane":
        raise AneError(f"payload offset: found a program in {program.form} form, expected ane")
    if not program.chip.traits.bars_in_header and offset != driver.PAYLOAD_OFFSETS[0]:
        raise AneError(f"payload offset: found {offset:#x}, expected 0x1000, the only one on {program.generation}")
    overrides = dict(program.container.overrides)
    overrides["header"] = {**overrides.get("header", {}), "payload_offset": offset}
    return replace(program, container=program.container._replace(overrides=overrides))
