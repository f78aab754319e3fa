"""What would hang a device or corrupt its result, though the emulator runs it: the quick part of `check`."""

from collections.abc import Iterator

from anetools.base.faults import Fault
from anetools.isa.operation import ROW
from anetools.program.model import Program
from anetools.verify.order import dram_faults
from anetools.verify.placed import Placed, placed_tasks
from anetools.verify.rules import RULES, Effect
from anetools.verify.staging import staging_faults
from anetools.verify.tiles import tile_faults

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


def _is_known_to_run(task: Placed, fault: Fault) -> bool:
    """An M1 ran a copy of one row whose two buffer modes differed."""
    return fault.rule == "buffer-mode" and task.operation.result.shape[ROW] == 1
