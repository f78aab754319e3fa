"""Bits, registers and records that no rule covers."""

from collections.abc import Container, Iterator
from functools import cache, lru_cache

from anetools.faults import Fault
from anetools.isa.registers import show
from anetools.isa.task import Task
from anetools.specs import framing
from anetools.specs.fields import HEADER, UNRULED, Register
from anetools.specs.generations import Generation
from anetools.specs.ports import PORTS

_STRIDES = {path for port in PORTS.values() for path in (*port.dma_strides, *port.l2_strides)}
_WORD = 0xFFFFFFFF
# Runs of hints, for work splitting and for L2's buffering and aliases, with the bits between their named fields.
_WITHOUT_EFFECT = {"common.cfg": 0x7FF00} | {f"l2.{port}_cfg": 0xF0003C for port in ("src", "src1", "src2", "result")}


def unruled_faults(chip: Generation, task: Task, active: Container[str]) -> Iterator[Fault]:
    """`active` names the parts of the chip that the task uses."""
    words, masks = task.words, _unruled_masks(chip)
    for address, (mask, part) in masks.items():
        if words.get(address, 0) & mask and part in active:
            yield _unruled(chip.register(address), words[address])
    unknown = words.keys() - chip.registers.keys()
    if chip.traits.linked:
        unknown = {address for address in unknown if words[address]}
    else:
        # Only what a task needs is written, so a register without a rule counts even at 0 or in an idle part.
        unruled = [(address, part) for address, (mask, part) in masks.items() if mask == _WORD and address in words]
        unknown |= {address for address, part in unruled if not (words[address] and part in active)}
        yield from _record_faults(chip, task.records or (), frozenset(task.bars))
    for address in sorted(unknown):
        found = f"a write of {words[address]:#x}"
        yield Fault("unknown-bits", chip.register(address).path, found, "none: its effect is unknown")


def _unruled(register: Register, word: int) -> Fault:
    for field in register.fields.values():
        if field.role is UNRULED and word & field.mask:
            found = show(field, field.get(word))
            return Fault("unknown-bits", f"{register.path}.{field.name}", found, "0: its effect is unknown")
    found = hex(word & register.unclaimed)
    return Fault("unknown-bits", f"{register.path}.unknown_bits", found, "0: their effect is unknown")


def part_of(register: Register) -> str:
    """The part of the chip that a register belongs to. A task ignores the parts that it does not use."""
    port = register.name.partition("_")[0]
    if (stride := f"{register.path}.stride") in _STRIDES:
        return stride
    if register.block in ("ne", "kernel_dma_src"):
        return "streams" if register.name.startswith(("coeff_base", "coeff_size")) else "ne"
    if register.block == "pe" or register.name == "pe_source_cfg":
        return "pe"
    if register.block == "tile_dma_src":
        return f"dma {port}" if port in ("src1", "src2") else "dma sources"
    if register.block == "tile_dma_dst":
        return "dma result"
    if register.block == "l2" and register.name.endswith(("_base", "_stride")) and "idx" not in register.name:
        return f"l2 {port}"
    return {"src2_cfg": "two sources", "conv_cfg": "window"}.get(register.name, "always")


@cache
def _unruled_masks(chip: Generation) -> dict[int, tuple[int, str]]:
    masks = {}
    for address, register in chip.registers.items():
        mask = sum(field.mask for field in register.fields.values() if field.role is UNRULED)
        mask |= register.unclaimed if register.spare is UNRULED else 0
        mask &= ~_WITHOUT_EFFECT.get(register.path, 0)
        if mask:
            masks[address] = mask, part_of(register)
    return masks


@lru_cache(maxsize=1024)
def _record_faults(chip: Generation, records: tuple[int, ...], relative: frozenset[int]) -> tuple[Fault, ...]:
    faults = []
    for record in records:
        addresses = framing.targets(record, False)
        is_base = chip.register(addresses[0]).name.endswith("_lo")
        if framing.has_unknown_bits(record) or (framing.is_relative(record) and len(addresses) != 1 + is_base):
            expected = "a dense or masked record, or a relative one for a base or a single word"
            faults.append(Fault("unknown-record", "records", f"{record:#010x}", expected))
    for address in sorted(relative):
        register = chip.register(address)
        takes_bar = register.name.endswith(("_lo", "_hi", "dataset", "lut_base")) or "dma_cfg" in register.name
        if not takes_bar or register.name.endswith("_ext") or address >= HEADER:
            faults.append(Fault("unknown-record", f"{register.path}.bar", "a relative write", "a plain one"))
    return tuple(faults)
