"""The registers of the two sources and the result, as views."""

from enum import StrEnum

from anetools.isa.operation import CHAIN, L2, Shape, View
from anetools.isa.registers import Registers
from anetools.specs.formats import DMA_FORMATS, UNWRITTEN_SOURCE_FORMAT
from anetools.specs.generations import Feature
from anetools.specs.ports import (
    FIRST,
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

_NO_STRIDES = (0, 0, 0, 0)


class PortType(StrEnum):
    """Where an operand comes from or a result goes, by the names of the L2 type fields."""

    L2 = "l2_resident"
    KEPT = "dma_kept_in_l2"  # from DRAM, leaving a copy in L2
    VARIANT = "dma_variant"  # to DRAM, like DMA
    DMA = "dma"
    CHAINED = "chained"

    @property
    def uses_dma(self) -> bool:
        return self not in (PortType.L2, PortType.CHAINED)


def source_views(r: Registers, shapes: list[Shape]) -> list[tuple[View, View | None]]:
    """Each source's view, and the copy of it that stays in L2."""
    type_paths = (SOURCE_TYPE, SOURCE2_TYPE)[: len(shapes)]
    types = [PortType(r.name(path)) for path in type_paths]
    by_dma = [each.uses_dma for each in types]
    _note_source_enables(r, by_dma)
    # Where the sources share a type word, its interleave describes whichever of them has a DMA.
    is_for_dma = Feature.SHARED_SOURCE_WORD in r.features and any(by_dma)
    views = []
    for port, path, port_type, shape in zip((FIRST, SECOND), type_paths, types, shapes, strict=False):
        if port_type == PortType.L2 and not is_for_dma:
            _refuse_l2_interleave(r, path)
        kept = _view(r, port, PortType.L2, shape) if port_type == PortType.KEPT else None
        views.append((_view(r, port, port_type, shape), kept))
    return views


def result_view(r: Registers, shape: Shape) -> View:
    port_type = PortType(r.name(RESULT_TYPE))
    _note_enable(r, RESULT_ENABLE, port_type.uses_dma)
    if port_type == PortType.L2:
        _refuse_l2_interleave(r, RESULT_TYPE)
    return _view(r, RESULT, port_type, shape)


def _refuse_l2_interleave(r: Registers, type_path: str) -> None:
    path = r.chip.beside(type_path, "dma_interleave")
    if r[path] > 1:
        r.refuse(path, "1 for a tensor that stays in L2")


def _note_source_enables(r: Registers, by_dma: list[bool]) -> None:
    if Feature.SHARED_SOURCE_DMA in r.features:
        if any(by_dma):
            _note_enable(r, SOURCE_ENABLE, True)
    elif Feature.SHARED_SOURCE_WORD in r.features:
        only_second = by_dma == [False, True]  # whether the one enable serves source 2 as well is unknown
        if not only_second:
            _note_enable(r, SOURCE_ENABLE, by_dma[0])
    else:
        for path, is_needed in zip((SOURCE_ENABLE, SOURCE2_ENABLE), by_dma, strict=False):
            _note_enable(r, path, is_needed)


def _note_enable(r: Registers, path: str, is_needed: bool) -> None:
    if r[path] != is_needed:
        expected = "1, since the L2 type asks for DMA" if is_needed else "0, since the L2 type asks for no DMA"
        r.faults.append(r.fault(path, expected, "dma-disabled"))


def _view(r: Registers, port: PortFields, port_type: PortType, shape: Shape) -> View:
    dtype = r.name(port.dtype)
    if port_type == PortType.CHAINED:
        return View(CHAIN, 0, shape, _NO_STRIDES, dtype)
    if port_type == PortType.L2:
        space, base, interleave = L2, r[port.l2_base], 1
    else:
        space, base = _dram_base(r, port)
        interleave = _interleave(r, port, dtype)
    view = View(space, base, shape, _NO_STRIDES, dtype, interleave)
    strides = []
    for path, extent in zip(port.strides(view.in_dram), view.rows, strict=True):
        stride = r[path] if extent > 1 else 0
        if stride < 0:
            r.refuse(path, "a stride of 0 or more")
        strides.append(stride)
    return View(space, base, shape, tuple(strides), dtype, interleave)


def _dram_base(r: Registers, port: PortFields) -> tuple[int, int]:
    if r.chip.traits.bars_in_header:
        return r.header_bar(port.selector, port.selector_enable), r[port.dma_base]
    return r.relative_base(port.dma_base)


def _interleave(r: Registers, port: PortFields, dtype: str) -> int:
    """Check a DMA's format word, and return its interleave."""
    word, expected = port.dma_format, DMA_FORMATS[dtype]
    element, own_interleave, mode = f"{word}.mem_fmt", f"{word}.interleave", f"{word}.fmt_mode"
    if port is not RESULT and dtype == UNWRITTEN_SOURCE_FORMAT and r.is_reset(element):
        return 1
    r.require_written(element, "for a DMA that runs")
    follows_first = port is SECOND and Feature.SHARED_SOURCE_DMA in r.features
    interleave = r.positive(f"{FIRST.dma_format}.interleave" if follows_first else own_interleave, "zero-format")
    r.require(element, r[port.dtype], f"as in {port.dtype}", "format-mismatch")
    r.require(f"{word}.truncate", expected.truncate, f"for {dtype}")
    if r[mode] or not follows_first:
        r.require(mode, expected.fmt_mode, f"for {dtype}")
    if follows_first and r[own_interleave] not in (0, 1, interleave):
        r.refuse(own_interleave, "0, since source 2 takes the interleave of source 1's format word")
    return interleave
