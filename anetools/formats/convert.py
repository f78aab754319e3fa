"""A change of container form, and the fitting of a program to libane: the only steps that may renumber BARs."""

from collections.abc import Mapping
from dataclasses import replace

from anetools.base.errors import AneError, one_of, warn
from anetools.base.faults import Refused
from anetools.base.tensors import Bytes, align, in_order
from anetools.formats.driver import require_generation, slots
from anetools.formats.driver_binding import libane_faults, tiling_faults
from anetools.formats.driver_order import with_inputs_in_order
from anetools.formats.losses import warn_of_losses
from anetools.isa.kernel_dma import KERNEL_BAR, KERNEL_BAR_ENABLE
from anetools.isa.task import Task
from anetools.program.container import Container
from anetools.program.link import EMPTY_CONSTANTS
from anetools.program.model import FORMS, Program
from anetools.program.raw_tensors import with_inferred_tensors
from anetools.program.stream_fields import with_values
from anetools.specs import driver
from anetools.specs.coefficients import STREAM_ALIGNMENT
from anetools.specs.generations import CONSTANTS_BAR, CORES, Generation
from anetools.specs.ports import PORTS


def in_form(program: Program, form: str) -> Program:
    """The same tasks in another container. What only the old one could hold is left behind."""
    if form not in FORMS:
        raise AneError(f"format: {one_of(str(form), FORMS)}")
    if form == program.form:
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
    count = program.container.program_overrides.get("task_count")
    container = Container(overrides={} if count is None or form == "raw" else {"program": {"task_count": count}})
    constants, moves = _on_one_bar(program.constants)
    if moves and not program.chip.traits.bars_in_header:
        raise AneError(f"constants: found a kernel segment, expected only BAR 1 in {form} form on {program.generation}")
    # Only an .hwx can start anywhere but at 0, so the tasks are laid out afresh.
    tasks = tuple(_rebased(program.chip, task, moves)._replace(offset=None) for task in program.descriptors)
    sections = {CONSTANTS_BAR: constants if len(constants) or form == "raw" else EMPTY_CONSTANTS}
    converted = Program(program.chip, form, program.tensors, tasks, sections, program.scratch, container=container)
    return for_libane(converted) if form == "ane" else converted


def for_libane(program: Program) -> Program:
    """A program in ane form, with its tensors on the BARs where libane puts them. Refuses what libane cannot tile."""
    require_generation(program)
    for fault in tiling_faults(program):
        raise Refused(fault)
    chip, by_slot = program.chip, slots(program)
    if not chip.traits.bars_in_header:  # the loader finds the BARs from the tasks, so they keep their order
        by_slot = dict(enumerate(sorted(program.tensors, key=lambda tensor: tensor.bar), driver.FIRST_SLOT))
    moves = {tensor.bar: (slot, 0) for slot, tensor in by_slot.items() if tensor.bar != slot < driver.BARS}
    tasks = tuple(_rebased(chip, task, moves) for task in program.descriptors)
    tensors = in_order(tensor._replace(bar=slot) for slot, tensor in by_slot.items())
    program = replace(program, tensors=tensors, descriptors=tasks)
    return with_inputs_in_order(program) if chip.traits.bars_in_header else program


def with_payload_offset(program: Program, offset: int) -> Program:
    if program.form != "ane":
        raise AneError(f"payload offset: found a program in {program.form} form, expected ane")
    if not program.chip.traits.bars_in_header and offset != driver.PAYLOAD_OFFSETS[0]:
        raise AneError(f"payload offset: found {offset:#x}, expected 0x1000, the only one on {program.generation}")
    overrides = dict(program.container.overrides)
    overrides["header"] = {**overrides.get("header", {}), "payload_offset": offset}
    return replace(program, container=program.container._replace(overrides=overrides))


def _on_one_bar(sections: Mapping[int, Bytes]) -> tuple[Bytes, dict[int, tuple[int, int]]]:
    """The kernel segments appended to __const, and the new BAR and offset of each."""
    if len(sections) == 1:
        return sections[CONSTANTS_BAR], {}
    joined, moves = bytearray(), {}
    for bar in sorted(sections):
        joined += bytes(align(len(joined), STREAM_ALIGNMENT) - len(joined))
        moves[bar] = CONSTANTS_BAR, len(joined)
        joined += sections[bar]
    return memoryview(joined).toreadonly(), moves


def _rebased(chip: Generation, task: Task, moves: Mapping[int, tuple[int, int]]) -> Task:
    """`moves` gives each old BAR's new one, and the offset in it."""
    if not chip.traits.bars_in_header:
        return task._replace(bars={at: moves[bar][0] if bar in moves else bar for at, bar in task.bars.items()})
    cores = [core for core in range(CORES) if task.get(chip, f"kernel_dma_src.coeff_dma_cfg_{core}.en")]
    selectors = [(port.selector, port.selector_enable, [port.dma_base]) for port in PORTS.values()]
    selectors.append((KERNEL_BAR, KERNEL_BAR_ENABLE, [f"kernel_dma_src.coeff_base_{core}.addr" for core in cores]))
    for selector, enable, bases in selectors:
        if task.get(chip, enable) and task.get(chip, selector) in moves:
            bar, shift = moves[task.get(chip, selector)]
            shifted = {base: task.get(chip, base) + shift for base in bases if shift}
            task = with_values(chip, task, shifted | {selector: bar})
    return task
