"""A task's registers by field path."""

import struct
from collections.abc import Container
from functools import cache
from typing import NoReturn

from anetools.coefficients.table import half
from anetools.faults import Fault, Refused
from anetools.isa.task import Task
from anetools.specs.fields import Field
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
