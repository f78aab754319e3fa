"""Bits, registers and records whose effect is unknown."""

from collections.abc import Container, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from anetools.base.errors import UNKNOWN_BITS, Fault
from anetools.isa.registers import show
from anetools.isa.task import Task
from anetools.specs import framing
from anetools.specs.fields import HEADER, UNRULED, Register
from anetools.specs.generations import Generation
from anetools.specs.parts import part_of

_WORD = 0xFFFFFFFF


class _Unknown(NamedTuple):
    """The bits of one register that have no rule."""

    mask: int
    part: str


def unknown_bit_faults(chip: Generation, task: Task, active: Container[str]) -> Iterator[Fault]:
    """One fault for each such field, and for each bit without a name. `active` has the parts that the task uses."""
    words, unknown = task.words, _unknown_bits(chip)
    is_set = [address for address, (mask, part) in unknown.items() if words.get(address, 0) & mask and part in active]
    for address in is_set:
        yield from set_bit_faults(chip.register(address), words[address])

    unexplained = words.keys() - chip.registers.keys()
    if chip.traits.writes_every_register:
        unexplained = {address for address in unexplained if words[address]}
    else:
        # Only what a task needs is written, so a register without a rule counts even at 0 or in an idle part.
        unexplained |= (words.keys() & _wholly_unknown(chip)).difference(is_set)
    if not chip.traits.dense_records:
        yield from _record_faults(chip, task.records or (), frozenset(task.bars))
    for address in sorted(unexplained):
        found = f"a write of {words[address]:#x}"
        yield Fault(UNKNOWN_BITS, chip.register(address).path, found, "none: its effect is unknown")


def set_bit_faults(register: Register, word: int) -> Iterator[Fault]:
    for field in register.fields.values():
        if field.role is UNRULED and word & field.mask:
            rule = "unknown-mode" if field.kind.codes else UNKNOWN_BITS  # a named mode is not taken to be idle
            found = show(field, field.get(word))
            yield Fault(rule, f"{register.path}.{field.name}", found, "0: its effect is unknown")
    unnamed = word & register.unclaimed if register.spare is UNRULED else 0
    for bit in range(unnamed.bit_length()):
        if unnamed >> bit & 1:
            found = f"{1 << bit:#x} (bit {bit})"
            yield Fault(UNKNOWN_BITS, f"{register.path}.unknown_bits", found, "0: its effect is unknown")


@cache
def _unknown_bits(chip: Generation) -> dict[int, _Unknown]:
    unknown = {}
    for address, register in chip.registers.items():
        mask = sum(field.mask for field in register.fields.values() if field.role is UNRULED)
        if register.spare is UNRULED:
            mask |= register.unclaimed
        if mask:
            unknown[address] = _Unknown(mask, part_of(register))
    return unknown


@cache
def _wholly_unknown(chip: Generation) -> frozenset[int]:
    """Header words are left out, since every task has them."""
    return frozenset(at for at, unknown in _unknown_bits(chip).items() if unknown.mask == _WORD and at < HEADER)


@lru_cache(maxsize=1024)
def _record_faults(chip: Generation, records: tuple[int, ...], relative: frozenset[int]) -> tuple[Fault, ...]:
    faults = []
    for record in records:
        addresses = framing.targets(record, False)
        relative_length = 2 if chip.register(addresses[0]).name.endswith("_lo") else 1
        if framing.has_unknown_bits(record) or (framing.is_relative(record) and len(addresses) != relative_length):
            expected = "a dense or masked record, or a relative one for a base or a single word"
            faults.append(Fault("unknown-record", "records", f"{record:#010x}", expected))
    for address in sorted(relative):
        register = chip.register(address)
        if not _takes_bar(register):
            faults.append(Fault("unknown-record", f"{register.path}.bar", "a relative write", "a plain one"))
    return tuple(faults)


def _takes_bar(register: Register) -> bool:
    if register.name.endswith("_ext") or register.address >= HEADER:
        return False
    return register.name.endswith(("_lo", "_hi", "dataset", "lut_base")) or "dma_cfg" in register.name
