"""The invalid tasks that are reported to hang an M1, from allbilly/ane's register experiments on a ReLU task.

The placement rules that hang a device are in `rules.py`: there the emulator could run the task, and here it cannot.
"""

from anetools.base.faults import Fault
from anetools.isa.neural import OP_MODE, OUTPUTS
from anetools.isa.task import Task
from anetools.specs.generations import Feature, Generation
from anetools.specs.ports import FIRST, RESULT, RESULT_ENABLE, RESULT_TYPE, SOURCE_ENABLE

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
