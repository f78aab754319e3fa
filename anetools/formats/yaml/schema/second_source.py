"""What a task does not say of its second source's format follows from its first."""

from collections.abc import Callable, Iterable

from anetools.isa.encode.writes import field_bits
from anetools.isa.neural import TASK_TYPE
from anetools.isa.planar import TASK_TYPES
from anetools.isa.ports import PortType
from anetools.isa.task import Task
from anetools.specs.formats import DMA_FORMATS, UNWRITTEN_SOURCE_FORMAT
from anetools.specs.generations import Feature, Generation
from anetools.specs.ports import FIRST, SECOND, SOURCE2_TYPE


def code_name(chip: Generation, task: Task, path: str) -> str:
    return chip.field(path).kind.codes.get(task.get(chip, path), "")


def has_second_source(chip: Generation, task: Task) -> bool:
    return TASK_TYPES.get(code_name(chip, task, TASK_TYPE), (None, False))[1]


def second_source_bar(chip: Generation, task: Task) -> int | None:
    """None unless DMA reads it."""
    if not PortType(code_name(chip, task, SOURCE2_TYPE)).uses_dma:
        return None
    if chip.traits.bars_in_header:
        return task.get(chip, SECOND.selector)
    return task.bars.get(chip.address(SECOND.dma_base))


def implied_fields(chip: Generation, task: Task, is_stated: Callable[[str], bool]) -> dict[str, int]:
    """Of a task with two sources: the fields that are not stated and must change, with their values."""
    dtype = code_name(chip, task, SECOND.dtype if is_stated(SECOND.dtype) else FIRST.dtype)
    if dtype not in DMA_FORMATS:
        return {}
    values: dict[str, int | str] = {SECOND.dtype: dtype}
    if dtype != UNWRITTEN_SOURCE_FORMAT and second_source_bar(chip, task) is not None:
        word, (fmt_mode, truncate) = SECOND.dma_format, DMA_FORMATS[dtype]
        values |= {f"{word}.mem_fmt": dtype, f"{word}.truncate": truncate}
        if Feature.SHARED_SOURCE_DMA not in chip.traits.features:
            values |= {f"{word}.fmt_mode": fmt_mode, f"{word}.interleave": 1}
        if Feature.SHARED_SOURCE_WORD not in chip.traits.features:
            values[chip.beside(SOURCE2_TYPE, "dma_fmt")] = fmt_mode
    numbers = {path: field_bits(chip.field(path), value) for path, value in values.items() if not is_stated(path)}
    return {path: number for path, number in numbers.items() if number != task.get(chip, path)}


def relies_on_defaults(chip: Generation, tasks: Iterable[Task]) -> bool:
    """Whether a second source has a default, which the text leaves out, that its first would replace."""
    blank = Task({})

    def is_misread(task: Task) -> bool:
        return bool(implied_fields(chip, task, lambda path: task.get(chip, path) != blank.get(chip, path)))

    return any(has_second_source(chip, task) and is_misread(task) for task in tasks)
