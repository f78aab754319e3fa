"""Encodes a task's dependencies, and the flags of a program's first and last task."""

from typing import NamedTuple

from anetools.isa.encode.writes import Writes
from anetools.specs.compiler import FINAL_CACHE_DMA
from anetools.specs.ports import RESULT_TYPE, SOURCE2_TYPE, SOURCE_TYPE

NEURAL_WAITS = ("alias_conv_src", "alias_conv_result")
PLANAR_WAITS = ("alias_planar_src", "alias_planar_result")
DEPENDENCY_MODE = "tile_dma_src.src1_dma_cfg.dependency_mode"
HAS_WEIGHTS_WRITER, WEIGHTS_WRITER = "header.flags.tde", "header.dependency.dtid"
LIVE_OUTS, EVENTS = "header.live_outs.mask", "header.log_events.mask"
LAST_KERNEL_DMA = "kernel_dma_src.master_cfg.last_task"
OVERWRITES_WEIGHTS = "tile_dma_dst.dma_cfg.unknown_19"
WEIGHTS_IN_FLIGHT = 8  # tasks with runtime weights: kernel DMA has long finished with any before these
TASK_IDS = 1 << 16
_TAGS = 1 << 8


class Order(NamedTuple):
    number: int = 0  # of the task
    is_last: bool = True
    waits_for_neural: bool = False  # until every earlier NE task has finished
    waits_for_planar: bool = False
    waits_for_dram: bool = False  # until the result of the task before it is there
    is_awaited: bool = False  # the next task reads this one's result from DRAM
    weights_writer: int | None = None  # the task that writes this one's coefficients
    overwrites_weights: bool = False  # an earlier task read coefficients from where its result goes
    live_outs: int = 0  # a bit for each 64 KiB of L2 that a later task reads

    @property
    def is_first(self) -> bool:
        return self.number == 0

    def tag(self, later: int = 0) -> int:
        """What DMA words call this task, or one that follows it."""
        return (self.number + later) % _TAGS


def encode_order(writes: Writes, order: Order, sources: int) -> None:
    chip, quirks = writes.chip, writes.chip.traits.quirks
    # From H15 on source 2 has a word of its own. The first task waits for the program before it, in every word.
    has_second = sources > 1 or order.is_first
    for word in (SOURCE_TYPE, RESULT_TYPE, *([SOURCE2_TYPE] if has_second else [])):
        for names, waits in ((NEURAL_WAITS, order.waits_for_neural), (PLANAR_WAITS, order.waits_for_planar)):
            for name in names:
                writes[chip.beside(word, name)] = waits or order.is_first
    writes[DEPENDENCY_MODE] = order.waits_for_dram
    if order.weights_writer is not None:
        writes[HAS_WEIGHTS_WRITER] = 1
        writes.force(WEIGHTS_WRITER)
        writes[WEIGHTS_WRITER] = order.weights_writer % TASK_IDS
    writes.hint(OVERWRITES_WEIGHTS, order.overwrites_weights)
    writes.hint(LIVE_OUTS, order.live_outs)

    writes[EVENTS] = quirks.events.of(order.is_first, order.is_last)
    writes["header.debug_log_events.mask"] = quirks.debug_events.of(order.is_first, order.is_last)
    writes.hint("header.flags.spl", order.is_first or order.waits_for_dram or order.weights_writer is not None)
    writes.hint("header.flags.tsr", order.is_last or order.is_awaited)
    writes.hint("header.flags.tse", order.is_last or order.is_awaited)
    writes.hint("header.control.tsr", 1)
    writes.hint(LAST_KERNEL_DMA, order.is_last)
    if order.is_last and "cache_dma" in chip.blocks:
        for path, value in FINAL_CACHE_DMA.items():
            writes[path] = value
        writes.force("cache_dma.dataset.id_and_size")
        if not order.is_first:
            writes["cache_dma.prefetch_1.sieve_1"] = 0xE0
            writes["cache_dma.prefetch_1.user_tag"] = order.tag()
