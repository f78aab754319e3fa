"""The two sources and the result: registers to views, and views to registers."""

from anetools.isa.operation import CHAIN, L2, Shape, View
from anetools.isa.registers import Registers
from anetools.specs.ports import (
    DUAL_SOURCE,
    FIRST,
    RESULT,
    RESULT_ENABLE,
    RESULT_TYPE,
    SECOND,
    SOURCE_ENABLE,
    SOURCE_TYPE,
    Port,
)


def source_views(r: Registers, shapes: list[Shape]) -> list[tuple[View, View | None]]:
    """Each source's view, and the copy of it that stays in L2."""
    kinds = [r.name(SOURCE_TYPE)]
    if len(shapes) > 1 and DUAL_SOURCE in r.chip.fields:
        kinds.append("dma" if r[DUAL_SOURCE] else "l2_resident")
    elif len(shapes) > 1:
        kinds.append(r.name("l2.src2_cfg.type", ("l2_resident", "dma_kept_in_l2", "dma")))
    by_dma = [kind.startswith("dma") for kind in kinds]
    if r.chip.traits.linked:
        if any(by_dma):  # one bit enables both
            _note_enable(r, SOURCE_ENABLE, True)
    elif DUAL_SOURCE not in r.chip.fields:
        for number, needed in enumerate(by_dma, 1):
            _note_enable(r, f"tile_dma_src.src{number}_dma_cfg.en", needed)
    elif by_dma != [False, True]:
        _note_enable(r, SOURCE_ENABLE, by_dma[0])

    views: list[tuple[View, View | None]] = []
    for port, kind, shape in zip((FIRST, SECOND), kinds, shapes, strict=False):
        view = _view(r, port, kind, shape)
        if kind == "dma_kept_in_l2" and view.interleave > 1:
            r.refuse(f"{port.dma_format}.interleave", "1 for a tensor that stays in L2")
        views.append((view, _view(r, port, "l2_resident", shape) if kind == "dma_kept_in_l2" else None))
    if kinds[0] == "l2_resident":
        _refuse_l2_interleave(r, SOURCE_TYPE)
    return views


def result_view(r: Registers, shape: Shape) -> View:
    kinds = ("l2_resident", "dma", "chained", *(["dma_variant"] if "result-variant" in r.modes else []))
    kind = r.name(RESULT_TYPE, kinds)
    _note_enable(r, RESULT_ENABLE, kind.startswith("dma"))
    if kind == "l2_resident":
        _refuse_l2_interleave(r, RESULT_TYPE)
    return _view(r, RESULT, kind, shape)


def _refuse_l2_interleave(r: Registers, type_path: str) -> None:
    path = r.chip.beside(type_path, "dma_interleave")
    if r[path] > 1:
        r.refuse(path, "1 for a tensor that stays in L2")


def _note_enable(r: Registers, path: str, needed: bool) -> None:
    if r[path] != needed:
        expected = "1, since the L2 type asks for DMA" if needed else "0, since the L2 type asks for no DMA"
        r.faults.append(r.fault(path, expected, "dma-disabled"))


def _view(r: Registers, port: Port, kind: str, shape: Shape) -> View:
    dtype = r.name(port.dtype, None if "integers" in r.modes else ("float16",))
    if kind == "chained":
        return View(CHAIN, 0, shape, (0, 0, 0, 0), dtype)
    if kind == "l2_resident":
        space, base, paths, interleave = L2, r[port.l2_base], port.l2_strides, 1
    else:
        space, base = r.base(port.dma_base, port.selector, port.selector_enable)
        paths, interleave = port.dma_strides, _interleave(r, port, dtype)
    view = View(space, base, shape, (0, 0, 0, 0), dtype, interleave)
    strides = tuple(r[path] if extent > 1 else 0 for path, extent in zip(paths, view.rows, strict=True))
    if min(strides) < 0:
        r.refuse(paths[strides.index(min(strides))], "a stride of 0 or more")
    return View(space, base, shape, strides, dtype, interleave)


def _interleave(r: Registers, port: Port, dtype: str) -> int:
    """Check a DMA's format word, and return its interleave."""
    word, wide = port.dma_format, dtype == "float16"
    r.require_written(f"{word}.mem_fmt", "for a DMA that runs")
    shares_first = port is SECOND and r.chip.traits.linked
    path = f"{FIRST.dma_format if shares_first else word}.interleave"
    interleave = r.positive(path, "zero-format")
    r.require(f"{word}.mem_fmt", r[port.dtype], f"as in {port.dtype}", "format-mismatch")
    r.require(f"{word}.truncate", 3 * wide, f"for {dtype}")
    if not (shares_first and r[f"{word}.fmt_mode"] == 0):
        r.require(f"{word}.fmt_mode", wide, f"for {dtype}")
    if port is SECOND and max(interleave, r[f"{word}.interleave"]) > 1:
        r.refuse(path if interleave > 1 else f"{word}.interleave", "1 for source 2")
    return interleave
