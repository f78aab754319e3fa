"""Making omarchy's libane take an H13 program's inputs in the header's order.

It puts first the inputs that a source port names, and overlooks a port that has the idle word.
"""

from dataclasses import replace

from anetools.formats.bars import uses_dma
from anetools.formats.driver_binding import named_bars
from anetools.isa.task import Task
from anetools.program.model import Program
from anetools.program.stream_fields import with_values
from anetools.specs import driver
from anetools.specs.generations import Generation
from anetools.specs.ports import FIRST, SECOND, SOURCE2_ENABLE


def with_inputs_in_order(program: Program) -> Program:
    """An input that no port reads, such as a matrix that only kernel DMA does, is named by a port that is spare.

    A selector has no effect without its DMA: Apple's compiler leaves such ones too.
    """
    chip, tasks = program.chip, list(program.descriptors)
    for index, task in enumerate(tasks):
        if uses_dma(chip, task, SECOND) and task.get(chip, SECOND.selector) >= driver.FIRST_SLOT:
            tasks[index] = _with_live_second_port(chip, task)
    named = named_bars(replace(program, descriptors=tuple(tasks)), FIRST, SECOND)
    bars = sorted(tensor.bar for tensor in program.inputs)
    last_named = max(named.intersection(bars), default=0)
    overtaken = [bar for bar in bars if bar < last_named and bar not in named]
    spare = [index for index, task in enumerate(tasks) if _has_spare_second_port(chip, task)]
    for bar, index in zip(overtaken, spare, strict=False):
        task = with_values(chip, tasks[index], {SECOND.selector: bar, SECOND.selector_enable: 1})
        tasks[index] = _with_live_second_port(chip, task)
    return replace(program, descriptors=tuple(tasks))


def _is_idle(chip: Generation, task: Task) -> bool:
    return task.words.get(chip.address(SOURCE2_ENABLE)) == driver.IDLE_PORT


def _has_spare_second_port(chip: Generation, task: Task) -> bool:
    return _is_idle(chip, task) and not uses_dma(chip, task, SECOND)


def _with_live_second_port(chip: Generation, task: Task) -> Task:
    """The new word differs from the idle one only in its cache hints."""
    if not _is_idle(chip, task):
        return task
    return task._replace(words={**task.words, chip.address(SOURCE2_ENABLE): driver.SECOND_INPUT_PORT})
