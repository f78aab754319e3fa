"""What a device needs of a program beyond its values, and what hangs one or corrupts its result.

The invalid tasks that hang an M1 are from allbilly/ane's register experiments on a ReLU task.
"""

from collections.abc import Iterator

from anetools.base.errors import Fault
from anetools.formats.driver import has_ports
from anetools.formats.stream import Stream
from anetools.isa.neural import OP_MODE, OUTPUTS
from anetools.isa.operation import ROW
from anetools.isa.task import Task
from anetools.program.model import Program
from anetools.specs.compiler import TEXT_BOUNDARY
from anetools.specs.generations import Feature, Generation
from anetools.specs.ports import FIRST, RESULT, RESULT_ENABLE, RESULT_TYPE, SOURCE_ENABLE
from anetools.verify.order import dram_faults, first_task_faults, last_task_faults
from anetools.verify.residents import resident_faults
from anetools.verify.rules import RULES, Effect
from anetools.verify.tiles import PlacedTask, placed_tasks, staging_faults, tile_faults


def placement_faults(program: Program, stream: Stream) -> Iterator[Fault]:
    tasks = list(placed_tasks(program))
    for task in tasks:
        yield from tile_faults(task)
        yield from staging_faults(task)
        if task.number == 0:
            yield from first_task_faults(task)
        if task.number == len(program.descriptors) - 1:
            yield from last_task_faults(task)
    yield from dram_faults(tasks)
    if len(tasks) == len(program.descriptors):  # nothing is known of what an unreadable task leaves in L2
        yield from resident_faults(tasks)
    for number, (offset, size) in enumerate(stream.places):
        boundary = (offset // TEXT_BOUNDARY + 1) * TEXT_BOUNDARY
        if offset + size > boundary and not has_ports(program):  # whose loader allows no gap
            expected = f"{boundary:#x}, so that its {size:#x} bytes cross no multiple of 16 KiB"
            yield Fault("text-boundary", "offset", hex(offset), expected, number)


HANGS = frozenset(name for name, rule in RULES.items() if rule.effect == Effect.HANG)
"""The rules that a device is reported to hang on."""


def hazards(program: Program) -> Iterator[Fault]:
    """It takes only the program's tasks, and neither its tensors nor its constants."""
    tasks = list(placed_tasks(program))
    for task in tasks:
        for fault in (*tile_faults(task), *staging_faults(task)):
            if RULES[fault.rule].effect and not _is_known_to_run(task, fault):
                yield fault
    yield from (fault for fault in dram_faults(tasks) if RULES[fault.rule].effect)


def _is_known_to_run(task: PlacedTask, fault: Fault) -> bool:
    """An M1 ran a copy of one row whose two buffer modes differed."""
    return fault.rule == "buffer-mode" and task.operation.result.shape[ROW] == 1


_HANG_ON_ZERO = (
    "common.conv_cfg",
    "common.group_conv_cfg",
    "common.in_depth",
    "ne.mac_cfg",
    FIRST.dma_format,
    RESULT.dma_format,
)


def is_reported_hang(chip: Generation, task: Task, fault: Fault) -> bool:
    """Whether this fault of the task is one of those settings."""
    if Feature.REPORTED_HANGS not in chip.traits.features:
        return False
    if fault.rule == "missing-table":
        return True
    if fault.field == SOURCE_ENABLE:
        return not task.get(chip, SOURCE_ENABLE)
    if fault.field == RESULT_ENABLE:  # the DMA waits for a result that stays in L2
        return _is_written_as_zero(chip, task, RESULT_TYPE)
    if fault.field == OUTPUTS and fault.rule == "shape-mismatch":
        is_copy = chip.field(OP_MODE).kind.codes.get(task.get(chip, OP_MODE)) == "bypass"
        return is_copy and task.get(chip, OUTPUTS) > task.get(chip, "common.in_channels.channels")
    if fault.field.rpartition(".")[0] not in _HANG_ON_ZERO or fault.field not in chip.fields:
        return False
    is_written = chip.address(fault.field) in task.words
    return _is_written_as_zero(chip, task, fault.field) or (is_written and fault.rule.startswith("zero-"))


def _is_written_as_zero(chip: Generation, task: Task, field: str) -> bool:
    """The whole register that holds this field."""
    return task.words.get(chip.address(field)) == 0
