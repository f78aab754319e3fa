"""Where a task's kernel DMA reads, as far as symbols, relocations and length checks need to know."""

from typing import NamedTuple

from anetools.isa.task import Task
from anetools.specs.generations import CONSTANTS_BAR, Generation, core_registers


class CoreStream(NamedTuple):
    core: int
    register: int  # the address of the core's base register
    offset: int  # from the BAR
    size: int


def core_streams(chip: Generation, task: Task) -> tuple[int | None, list[CoreStream]]:
    """The BAR of a task's coefficients, and the stream of each enabled core."""
    words, enable = task.words, chip.field("kernel_dma_src.coeff_dma_cfg_0.en").mask
    enabled = [(core, at) for core, at in enumerate(core_registers(chip)) if words.get(at.config, 0) & enable]
    if chip.traits.linked:
        bar: int | None = task.get(chip, "header.kernel_bases.kbase0")
        origin = 0
    else:
        base = chip.address("kernel_dma_src.base_lo.addr")
        bar, origin = task.bars.get(base), words.get(base, 0)
    return bar, [
        CoreStream(core, at.base, origin + words.get(at.base, 0), words.get(at.size, 0)) for core, at in enabled
    ]


def constant_streams(chip: Generation, task: Task) -> list[CoreStream]:
    """The streams that come from __const."""
    bar, streams = core_streams(chip, task)
    return streams if bar == CONSTANTS_BAR else []
