"""Where a task's kernel DMA reads."""

from collections.abc import Iterable
from functools import cache

from anetools.isa.coefficients.layout import Layout
from anetools.isa.operation import CoreStream, Kernel
from anetools.isa.registers import Registers
from anetools.isa.task import Task
from anetools.isa.unknown_bits import set_bit_faults
from anetools.specs.coefficients import STREAM_ALIGNMENT, TABLE_SIZE
from anetools.specs.generations import CONSTANTS_BAR, Generation, core_registers

TABLE_ENABLE, TABLE_BASE = "kernel_dma_src.nonlinear_lut_dma_cfg.en", "kernel_dma_src.nonlinear_lut_base_lo.addr"
TABLE_LENGTH, KERNEL_BASE = "kernel_dma_src.nonlinear_lut_size.size", "kernel_dma_src.base_lo.addr"
KERNEL_BAR, KERNEL_BAR_ENABLE = "header.kernel_bases.kbase0", "header.kernel_bases.kbe0"


@cache
def _enable_mask(chip: Generation) -> int:
    return chip.field("kernel_dma_src.coeff_dma_cfg_0.en").mask


def core_streams(chip: Generation, task: Task) -> tuple[int | None, list[CoreStream]]:
    """The BAR of a task's coefficients and the stream of each enabled core, whether or not the task is valid."""
    words = task.words
    bar: int | None
    if chip.traits.bars_in_header:
        bar, origin = task.get(chip, KERNEL_BAR), 0
    else:
        base = chip.address(KERNEL_BASE)
        bar, origin = task.bars.get(base), words.get(base, 0)
    unwritten = {} if chip.traits.writes_every_register else chip.defaults
    enable = _enable_mask(chip)
    streams = [
        CoreStream(core, origin + words.get(at.base, 0), words.get(at.size, unwritten.get(at.size, 0)))
        for core, at in enumerate(core_registers(chip))
        if words.get(at.config, 0) & enable
    ]
    return bar, streams


def constant_streams(chip: Generation, task: Task) -> list[CoreStream]:
    """The streams that come from __const."""
    bar, streams = core_streams(chip, task)
    return streams if bar == CONSTANTS_BAR else []


def decode_kernel(r: Registers, layout: Layout) -> Kernel:
    """Where the coefficients lie. Whether they are all there is a matter for the whole program."""
    kernel = Kernel(layout)
    if layout.aligned and layout.table and r[TABLE_ENABLE]:
        r.require(TABLE_LENGTH, TABLE_SIZE, rule="stream-length")
        kernel = kernel._replace(table_at=r.relative_base(TABLE_BASE))
    if layout.aligned and not layout.has_blocks:
        return kernel

    busy_cores = len(layout.blocks)
    enabled = [stream for stream in core_streams(r.chip, r.task)[1] if stream.core < busy_cores * layout.spread]
    streams = [stream for stream in enabled if not stream.core % layout.spread]
    if not streams:
        return kernel._replace(reuse=bool(r.get("ne.kernel_cfg.use_prev_kernel")))
    if r.chip.traits.bars_in_header:
        space = r.header_bar(KERNEL_BAR, KERNEL_BAR_ENABLE)
    else:
        space, _ = r.relative_base(KERNEL_BASE)

    def dealt(streams: Iterable[CoreStream]) -> tuple[CoreStream, ...]:
        return tuple(_on_line(r, stream)._replace(core=stream.core // layout.spread) for stream in streams)

    copies = (stream for stream in enabled if stream.core % layout.spread)
    kernel = kernel._replace(space=space, streams=dealt(streams), copies=dealt(copies))
    if not layout.aligned:
        return kernel
    return kernel._replace(
        group_stride=r["kernel_dma_src.group_stride.stride"], round_stride=r["kernel_dma_src.ocg_stride.stride"]
    )


def _on_line(r: Registers, stream: CoreStream) -> CoreStream:
    """A stream without the bits of its offset and size that lie below those fields, which are faults."""
    core, offset, size = stream
    if not (offset | size) % STREAM_ALIGNMENT:
        return stream
    registers = core_registers(r.chip)[core]
    for address in (registers.base, registers.size):
        r.faults += set_bit_faults(r.chip.register(address), r.words.get(address, 0))
    return CoreStream(core, offset - offset % STREAM_ALIGNMENT, size - size % STREAM_ALIGNMENT)
