"""The register fields that follow from where a task's coefficients lie."""

from collections.abc import Mapping
from functools import cache

from anetools.base.errors import AneError
from anetools.isa.coefficients.layout import Layout
from anetools.isa.kernel_dma import KERNEL_BAR, KERNEL_BAR_ENABLE, KERNEL_BASE, TABLE_BASE, TABLE_ENABLE, TABLE_LENGTH
from anetools.isa.task import Task
from anetools.program.blocks import ONE_TABLE, Constant
from anetools.specs.coefficients import TABLE_SIZE
from anetools.specs.fields import HEADER, LINK
from anetools.specs.generations import CONSTANTS_BAR, Generation, core_registers

Bits = tuple[int, int, int]
"""A register's address, the mask of a field, and the field's bits in place."""

_MASTER_ENABLE, _TABLE_COPY = "kernel_dma_src.master_cfg.enable", "kernel_dma_src.nonlinear_lut_base.addr"
_ENABLE, _BASE, _SIZE = (f"kernel_dma_src.coeff_{name}" for name in ("dma_cfg_0.en", "base_0.addr", "size_0.size"))


def bits(chip: Generation, path: str, value: int) -> Bits:
    register, field = chip.fields[path]
    try:
        return register.address, field.mask, field.put(0, value)
    except ValueError as error:
        raise AneError(f"{chip.path(path)}: {error}") from None


def with_values(chip: Generation, task: Task, values: Mapping[str, int]) -> Task:
    """The task with these numbers in the fields at these paths."""
    words = dict(task.words)
    for path, value in values.items():
        address, mask, placed = bits(chip, path, value)
        unwritten = 0 if chip.traits.writes_every_register else chip.defaults[address]
        words[address] = words.get(address, unwritten) & ~mask | placed
    return task._replace(words=words)


@cache
def derivable(chip: Generation) -> Mapping[int, int]:
    """By address, the masks of the fields that the assembler fills in unless they are stated."""
    h13_paths = (KERNEL_BAR, KERNEL_BAR_ENABLE, _MASTER_ENABLE)
    later_paths = (KERNEL_BASE, TABLE_BASE, TABLE_ENABLE, TABLE_LENGTH, _TABLE_COPY)
    fields = [
        chip.fields[path] for path in (h13_paths if chip.traits.bars_in_header else later_paths) if path in chip.fields
    ]
    masks: dict[int, int] = {}
    for register, field in (*fields, *(each for each in chip.fields.values() if each[1].role is LINK)):
        masks[register.address] = masks.get(register.address, 0) | field.mask
    for at in core_registers(chip):
        masks.update(zip(at, (chip.field(path).mask for path in (_ENABLE, _BASE, _SIZE)), strict=True))
    return masks


def derived_mask(chip: Generation, address: int, has_coefficients: bool) -> int:
    """The fields of a register that are derived in this task: links always, and streams where it has its own."""
    is_link = address >= HEADER and chip.register(address).name != "kernel_bases"
    return derivable(chip).get(address, 0) if has_coefficients or is_link else 0


def base_path(layout: Layout) -> str:
    """From H14 on, the field that names the BAR of a task's constant block."""
    return TABLE_BASE if layout.aligned else KERNEL_BASE


def home_bar(chip: Generation, task: Task, layout: Layout) -> int:
    """The BAR of a task's coefficients where YAML does not state it with them."""
    return (
        CONSTANTS_BAR if chip.traits.bars_in_header else task.bars.get(chip.address(base_path(layout)), CONSTANTS_BAR)
    )


def stream_bits(chip: Generation, task: Task, layout: Layout, constant: Constant, offset: int) -> list[Bits]:
    """What the rule gives each field for a task of this layout whose block lies at `offset`."""
    if layout.aligned:
        values = {TABLE_ENABLE: 1, TABLE_LENGTH: TABLE_SIZE, TABLE_BASE: offset}
        if _TABLE_COPY in chip.fields and chip.address(_TABLE_COPY) in task.words:
            values[_TABLE_COPY] = offset
        return [bits(chip, path, value) for path, value in values.items()]
    if chip.traits.bars_in_header:
        origin, values = 0, {KERNEL_BAR: constant.bar, KERNEL_BAR_ENABLE: 1, _MASTER_ENABLE: 1}
    else:
        is_stated = task.pinned.get(chip.address(KERNEL_BASE))
        origin = min(task.get(chip, KERNEL_BASE), offset) if is_stated else offset
        values = {KERNEL_BASE: offset}
    result = [bits(chip, path, value) for path, value in values.items()]
    # A base or a size sits in its word as a count of bytes, so one that fits needs no shifting.
    enable, base, size = (chip.field(path).mask for path in (_ENABLE, _BASE, _SIZE))
    bits(chip, _BASE, offset - origin + constant.size)
    pieces = constant.pieces * len(layout.blocks) if constant.layout is ONE_TABLE else constant.pieces
    for at, piece in zip(core_registers(chip)[:: layout.spread], pieces, strict=False):
        start = offset - origin + piece.offset
        result += (at.config, enable, enable), (at.base, base, start), (at.size, size, len(piece.data))
    return result
