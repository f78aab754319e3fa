"""A change of container form: the only step that may renumber BARs."""

from collections.abc import Mapping
from dataclasses import replace

from anetools.containers.driver import slots
from anetools.errors import AneError, one_of, warn
from anetools.isa.neural import KERNEL_BAR, KERNEL_BAR_ENABLE
from anetools.isa.task import Task
from anetools.program.link import EMPTY_CONSTANTS
from anetools.program.model import FORMS, Container, Program
from anetools.program.raw_tensors import with_inferred_tensors
from anetools.program.stream_fields import bits
from anetools.specs import driver
from anetools.specs.coefficients import STREAM_ALIGNMENT
from anetools.specs.generations import CONSTANTS_BAR, CORES, Generation
from anetools.specs.ports import PORTS
from anetools.tensors import Bytes, align


def in_form(program: Program, form: str) -> Program:
    """The same tasks in another container. What only the old one could hold is left behind."""
    if form not in FORMS:
        raise AneError(f"format: {one_of(form, FORMS)}")
    if form == program.form:
        return program
    if program.generation != "h13":
        raise AneError(f"format: found {form}, which holds only h13, expected hwx for {program.generation}")
    stated, program = program.tensors, with_inferred_tensors(program)
    if guessed := [f"{each.name} {list(each.shape)}" for each in program.tensors if each not in stated]:
        warn(f"a raw stream has no tensors, so these are inferred from its tasks: {', '.join(guessed)}")
    count = program.container.program_overrides.get("task_count")
    container = Container(overrides={} if count is None or form == "raw" else {"program": {"task_count": count}})
    constants, moves = _on_one_bar(program.constants)
    tensors = program.tensors
    if form == "ane":
        renumbered = {tensor.bar: slot for slot, tensor in slots(program).items()}
        moves |= {bar: (slot, 0) for bar, slot in renumbered.items() if slot < driver.BARS}
        tensors = tuple(tensor._replace(bar=renumbered[tensor.bar]) for tensor in tensors)
    # Only an .hwx can start anywhere but at 0, so the tasks are laid out afresh.
    tasks = tuple(_rebased(program.chip, task, moves)._replace(offset=None) for task in program.descriptors)
    sections = {CONSTANTS_BAR: constants if len(constants) or form == "raw" else EMPTY_CONSTANTS}
    return Program(program.chip, form, tensors, tasks, sections, program.scratch, container=container)


def with_payload_offset(program: Program, offset: int) -> Program:
    if program.form != "ane":
        raise AneError(f"payload offset: found a program in {program.form} form, expected ane")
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
    cores = [core for core in range(CORES) if task.get(chip, f"kernel_dma_src.coeff_dma_cfg_{core}.en")]
    selectors = [(port.selector, port.selector_enable, [port.dma_base]) for port in PORTS.values()]
    selectors.append((KERNEL_BAR, KERNEL_BAR_ENABLE, [f"kernel_dma_src.coeff_base_{core}.addr" for core in cores]))
    words = dict(task.words)
    for selector, enable, bases in selectors:
        if task.get(chip, enable) and task.get(chip, selector) in moves:
            bar, shift = moves[task.get(chip, selector)]
            values = {base: task.get(chip, base) + shift for base in bases if shift} | {selector: bar}
            for path, value in values.items():
                address, mask, placed = bits(chip, path, value)
                words[address] = words.get(address, 0) & ~mask | placed
    return task._replace(words=words)
