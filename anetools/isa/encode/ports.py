"""The two sources and the result to their registers."""

from anetools.base.tensors import ROW_ALIGNMENT, align
from anetools.isa.encode.order import Order
from anetools.isa.encode.writes import Writes
from anetools.isa.operation import CHAIN, Neural, Operation, Source, View
from anetools.isa.ports import PortType
from anetools.isa.tiling import DIRECT, DMA_DIRECT, Staging, Tiling
from anetools.specs.formats import DMA_FORMATS
from anetools.specs.generations import L2_ALIGNMENT, L2_SIZE, SCRATCH_BAR, Feature, Generation
from anetools.specs.ports import (
    FIRST,
    PORTS,
    RESULT,
    RESULT_ENABLE,
    RESULT_TYPE,
    SECOND,
    SOURCE2_ENABLE,
    SOURCE2_TYPE,
    SOURCE_ENABLE,
    SOURCE_TYPE,
    PortFields,
)

MAX_L2_STRIDE = L2_SIZE // 2 - L2_ALIGNMENT  # a source's strides are signed
ROUTING, SOURCE_IN_DRAM, RESULT_IN_DRAM = "common.cfg.source_routing", "header.flags.src_loc", "header.flags.dst_loc"
_MAX_IDLE_DMA_STRIDE = 1 << 30
_ZERO_PADS = ("zero_pad_last", "zero_pad_first", "zero_pad_2", "zero_pad_3")


def routing_of(operation: Operation) -> str:
    """The sources that are in DRAM, or source 1 if none is."""
    first, *others = (source.view.in_dram for source in operation.sources)
    if not any(others):
        return "src1"
    return "both" if first else "src2"


def encode_ports(writes: Writes, operation: Operation, tiling: Tiling, order: Order) -> None:
    for name, view in operation.ports:
        _encode_view(writes, PORTS[name], view)
    for name, area in tiling.staging.items():
        _encode_staging(writes, PORTS[name], area)
    _encode_sources(writes, operation, order)
    _encode_result(writes, operation, tiling, order)


def _encode_view(writes: Writes, port: PortFields, view: View) -> None:
    writes[port.dtype] = view.dtype
    if view.space == CHAIN:
        return
    if not view.in_dram:
        writes[port.l2_base] = view.base
    elif writes.chip.traits.bars_in_header:
        writes.update((port.selector, port.selector_enable, port.dma_base), (view.space, 1, view.base))
    else:
        writes.base(port.dma_base, view.space, view.base)
    for path, extent, stride in zip(port.strides(view.in_dram), view.rows, view.strides, strict=True):
        writes[path] = stride if extent > 1 else _idle_stride(writes.chip, view)
    if view.in_dram:
        _encode_format(writes, port, view)


def _idle_stride(chip: Generation, view: View) -> int:
    """Of an axis of extent 1. Apple gives it the span of the others on H13, and leaves it unwritten later."""
    if not chip.traits.writes_every_register:
        return 0
    if view.in_dram:
        return min(align(view.end - view.base, ROW_ALIGNMENT), _MAX_IDLE_DMA_STRIDE)
    return min(align(view.end - view.base, L2_ALIGNMENT), MAX_L2_STRIDE)


def _encode_format(writes: Writes, port: PortFields, view: View) -> None:
    fmt_mode, truncate = DMA_FORMATS[view.dtype]
    writes[f"{port.dma_format}.mem_fmt"] = view.dtype
    writes[f"{port.dma_format}.truncate"] = truncate
    # On H13 source 1's word has the rest for both sources.
    is_shared = port is SECOND and Feature.SHARED_SOURCE_DMA in writes.chip.traits.features
    word = FIRST.dma_format if is_shared else port.dma_format
    if not is_shared:
        writes[f"{word}.fmt_mode"] = fmt_mode
    writes[f"{word}.interleave"] = view.interleave
    for name in _ZERO_PADS if port is RESULT else ():
        writes.hint(f"{word}.{name}", 1)


def _encode_staging(writes: Writes, port: PortFields, area: Staging) -> None:
    writes[port.l2_base] = area.base
    writes.update(port.l2_strides, (area.row_stride, area.row_stride, area.channel_stride, area.row_stride))


def _source_type(source: Source) -> PortType:
    if source.view.in_dram:
        return PortType.KEPT if source.kept else PortType.DMA
    return PortType.CHAINED if source.view.space == CHAIN else PortType.L2


def _encode_sources(writes: Writes, operation: Operation, order: Order) -> None:
    chip, sources = writes.chip, operation.sources
    in_dram = [source.view.in_dram for source in sources]
    shares_words = Feature.SHARED_SOURCE_WORD in chip.traits.features
    for port, path, source in zip((FIRST, SECOND), (SOURCE_TYPE, SOURCE2_TYPE), sources, strict=False):
        view = source.view
        writes[path] = _source_type(source)
        writes[f"l2.l2_cfg.{port.name}_relu"] = source.relu
        if port is FIRST or view.in_dram or not shares_words:
            writes[chip.beside(path, "dma_fmt")] = view.in_dram and view.dtype == "float16"
            writes[chip.beside(path, "dma_interleave")] = view.interleave
        if view.in_dram:
            _encode_source_dma(writes, port, view, order)
    if shares_words:
        writes[SOURCE_ENABLE] = any(in_dram)
    else:
        for path, is_used in zip((SOURCE_ENABLE, SOURCE2_ENABLE), in_dram, strict=False):
            writes[path] = is_used
        if order.is_first and len(sources) == 1:
            writes[chip.beside(SOURCE2_TYPE, "dma_interleave")] = 1
    if not in_dram[0] and chip.traits.writes_every_register:
        _encode_read_hints(writes, FIRST, ("no_alloc",) * 3)  # the word of an idle source
    writes.hint(ROUTING, routing_of(operation))
    writes.hint(SOURCE_IN_DRAM, any(in_dram))


def _encode_read_hints(writes: Writes, port: PortFields, hints: tuple[str, ...]) -> None:
    word = f"tile_dma_src.{port.name}_dma_cfg"
    reuse = word if f"{word}.cache_hint_reuse" in writes.chip.fields else f"{word}_ext"
    writes.update((f"{word}.cache_hint", f"{reuse}.cache_hint_reuse", f"{reuse}.cache_hint_no_reuse"), hints)


def _encode_source_dma(writes: Writes, port: PortFields, view: View, order: Order) -> None:
    # Scratch may be read again, and to drop its lines from the cache might lose them.
    hints = ("alloc", "alloc", "alloc") if view.space == SCRATCH_BAR else ("no_alloc", "alloc", "deprioritize")
    _encode_read_hints(writes, port, hints)
    _encode_tags(writes, f"tile_dma_src.{port.name}_", order)


def _encode_tags(writes: Writes, prefix: str, order: Order) -> None:
    """From H14 on, a DMA names its task and a data set of the cache."""
    quirks = writes.chip.traits.quirks
    writes.hint(f"{prefix}dma_cfg.user_tag", order.tag())
    writes.hint(f"{prefix}dma_cfg.dataset_id", quirks.dataset_id)
    if quirks.dataset_bar is not None:
        own_word = f"{prefix}dataset.value"
        writes.relative(own_word if own_word in writes.chip.fields else f"{prefix}dma_cfg.en", quirks.dataset_bar)


def _encode_result(writes: Writes, operation: Operation, tiling: Tiling, order: Order) -> None:
    chip, view = writes.chip, operation.result
    if view.in_dram:
        writes[RESULT_TYPE] = PortType.VARIANT if tiling.result_variant else PortType.DMA
        writes["tile_dma_dst.dma_cfg.cache_hint"] = "alloc" if view.space == SCRATCH_BAR else "no_alloc"
        _encode_tags(writes, "tile_dma_dst.", order)
    else:
        writes[RESULT_TYPE] = PortType.CHAINED if view.space == CHAIN else PortType.L2
    states_format = view.in_dram or isinstance(operation.engine, Neural) or chip.traits.writes_every_register
    writes[chip.beside(RESULT_TYPE, "dma_fmt")] = states_format and view.dtype == "float16"
    writes[chip.beside(RESULT_TYPE, "dma_interleave")] = view.interleave
    writes[RESULT_ENABLE] = view.in_dram
    writes[DIRECT] = writes[DMA_DIRECT] = tiling.direct
    writes.hint(RESULT_IN_DRAM, view.in_dram)
