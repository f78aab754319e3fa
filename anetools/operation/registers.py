"""A task's registers by field path, and the bits that no rule covers."""

import struct
from collections.abc import Container
from functools import cache, lru_cache
from typing import NoReturn

from anetools.operation.faults import Fault, Refused
from anetools.operation.table import half
from anetools.program import Task
from anetools.specs import framing
from anetools.specs.fields import HEADER, UNRULED, Field, Register
from anetools.specs.generations import Generation


def number(field: Field, bits: int) -> float:
    """A float field's value."""
    return half(bits) if field.width == 16 else float(struct.unpack("<f", bits.to_bytes(4, "little"))[0])


def show(field: Field, value: int) -> str:
    """A field's value for a message."""
    if field.kind.name.startswith("fp"):
        return f"{number(field, value):g}"
    if value in field.kind.codes:
        return f"{field.kind.codes[value]} ({value})"
    return hex(value) if field.kind.hexadecimal else str(value)


@cache
def _extractors(chip: Generation) -> dict[str, tuple[int, int, int, int, int]]:
    """`Field.get` as plain numbers: decoding reads about a hundred fields a task."""
    return {
        path: (r.address, f.lsb, (1 << f.width) - 1, (f.kind.name == "int") << f.width - 1, f.kind.unit)
        for path, (r, f) in chip.fields.items()
    }


class Registers:
    """Paths are H13's wherever H13 has the field. Faults use the generation's own."""

    def __init__(self, chip: Generation, task: Task) -> None:
        self.chip, self.task, self.modes = chip, task, chip.traits.modes
        self.words = task.words if chip.traits.linked else {**chip.defaults, **task.words}
        self.faults: list[Fault] = []
        self._extractors = _extractors(chip)

    def __getitem__(self, path: str) -> int:
        address, lsb, mask, sign, unit = self._extractors[path]
        return ((self.words.get(address, 0) >> lsb & mask ^ sign) - sign) * unit

    def get(self, path: str) -> int:
        """0 for a field that this generation lacks."""
        return self[path] if path in self._extractors else 0

    def is_written(self, path: str) -> bool:
        return self.chip.address(path) in self.task.words

    def name(self, path: str, allowed: Container[str] | None = None) -> str:
        """An enum's name. A code without one is refused, as is a name that is not allowed."""
        codes = self.chip.field(path).kind.codes
        name = codes.get(self[path])
        if name is None or (allowed is not None and name not in allowed):
            self.refuse(path, "one of: " + ", ".join(n for n in codes.values() if allowed is None or n in allowed))
        return name

    def real(self, path: str) -> float:
        field = self.chip.field(path)
        value = number(field, self[path])
        if field.width == 32 and value - value != 0:
            self.refuse(path, "a finite number")
        return value

    def positive(self, path: str, rule: str) -> int:
        return self[path] or self.refuse(path, "at least 1", rule)

    def require(self, path: str, value: int, why: str = "", rule: str = "unknown-mode") -> None:
        if self.get(path) != value:
            self.refuse(path, f"{show(self.chip.field(path), value)} {why}".strip(), rule)

    def fault(self, path: str, expected: str, rule: str = "unknown-mode") -> Fault:
        return Fault(rule, self.chip.path(path), show(self.chip.field(path), self[path]), expected)

    def refuse(self, path: str, expected: str, rule: str = "unknown-mode") -> NoReturn:
        raise Refused(self.fault(path, expected, rule))

    def require_written(self, path: str, why: str) -> None:
        """For the registers whose default is unknown."""
        if not self.chip.traits.linked and not self.is_written(path):
            register = self.chip.fields[path][0]
            raise Refused(Fault("unwritten-register", register.path, "no write", f"one {why}"))

    def base(self, path: str, selector: str, enable: str) -> tuple[int, int]:
        """A DMA's BAR and offset. H13 names the BAR in the header, and later chips in a relative record."""
        if self.chip.traits.linked:
            self.require(enable, 1, "for a DMA that runs", "dma-disabled")
            return self[selector], self[path]
        low = self.chip.address(path)
        bar = self.task.bars.get(low)
        if bar is None or self.task.bars.get(low + 4) != bar:
            expected = "a relative record that writes both halves of the base"
            raise Refused(Fault("unmapped-bar", f"{self.chip.register(low).path}.bar", "no BAR", expected))
        if self.words[low + 4]:
            self.refuse(f"{self.chip.register(low + 4).path}.addr", "0")
        return bar, self[path]

    def note_unruled(self, active: Container[str]) -> None:
        """Note every bit without a rule in the parts of the chip that the task uses."""
        chip, words = self.chip, self.task.words
        masks = _unruled_masks(chip)
        for address, (mask, part) in masks.items():
            if words.get(address, 0) & mask and part in active:
                self.faults.append(_unruled(chip.register(address), words[address]))
        if chip.traits.linked:
            unknown = [address for address in words.keys() - chip.registers.keys() if words[address]]
        else:
            unknown = [
                a for a in words if a not in chip.registers or (masks.get(a, _NO_MASK)[0] == _WORD and not words[a])
            ]
            unknown = [a for a in unknown if a not in chip.registers or masks[a][1] in active]
            self.faults += _record_faults(chip, self.task.records or (), frozenset(self.task.bars))
        for address in sorted(unknown):
            found = f"a write of {words[address]:#x}"
            self.faults.append(Fault("unknown-bits", chip.register(address).path, found, "none: its effect is unknown"))


_WORD, _NO_MASK = 0xFFFFFFFF, (0, "")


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
