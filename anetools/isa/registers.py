"""A task's registers by field path."""

import struct
from collections.abc import Container
from functools import cache
from math import isfinite
from typing import NamedTuple, NoReturn

from anetools.base.errors import Fault, Refused
from anetools.isa.task import Task
from anetools.numerics.lut import half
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


class _Extractor(NamedTuple):
    """What `Field.get` needs, worked out once: decoding reads about a hundred fields a task."""

    address: int
    lsb: int
    mask: int
    sign_bit: int  # 0 for an unsigned field
    bias: int
    unit: int


@cache
def _extractors(chip: Generation) -> dict[str, _Extractor]:
    extractors = {}
    for path, (register, field) in chip.fields.items():
        kind, mask = field.kind, field.mask >> field.lsb
        sign_bit = 1 << (field.width - 1) if kind.name == "int" else 0
        extractors[path] = _Extractor(register.address, field.lsb, mask, sign_bit, kind.bias, kind.unit)
    return extractors


class Registers:
    """Paths are H13's wherever H13 has the field. Faults use the generation's own."""

    def __init__(self, chip: Generation, task: Task) -> None:
        self.chip, self.task, self.features = chip, task, chip.traits.features
        self.words = task.words if chip.traits.writes_every_register else {**chip.defaults, **task.words}
        self.faults: list[Fault] = []
        self._extractors = _extractors(chip)

    def __getitem__(self, path: str) -> int:
        address, lsb, mask, sign_bit, bias, unit = self._extractors[path]
        value = (self.words.get(address, 0) >> lsb) & mask
        if value & sign_bit:
            value -= 2 * sign_bit
        return (value + bias) * unit

    def get(self, path: str) -> int:
        """0 for a field that this generation lacks."""
        return self[path] if path in self._extractors else 0

    def is_written(self, path: str) -> bool:
        return self.chip.address(path) in self.task.words

    def is_reset(self, path: str) -> bool:
        """Whether the task leaves a field's register at the hardware's reset value."""
        return not self.chip.traits.writes_every_register and not self.is_written(path)

    def holds(self, path: str, name: str) -> bool:
        """Whether an enum has the code of this name."""
        return self.chip.field(path).kind.codes.get(self[path]) == name

    def name(self, path: str, allowed: Container[str] | None = None) -> str:
        """An enum's name. A code without one is refused, as is a name that is not allowed."""
        codes = self.chip.field(path).kind.codes
        name = codes.get(self[path])
        if name is None or (allowed is not None and name not in allowed):
            choices = {code: each for code, each in codes.items() if allowed is None or each in allowed}
            fault = self.fault(path, f"one of: {', '.join(choices.values())}")
            # Where so few suit the task, the choice among them bears on no other field.
            raise Refused(fault._replace(remedy=min(choices) if allowed and len(choices) <= 2 else None))
        return name

    def real(self, path: str) -> float:
        field = self.chip.field(path)
        value = number(field, self[path])
        if field.width == 32 and not isfinite(value):
            self.refuse(path, "a finite number")
        return value

    def positive(self, path: str, rule: str) -> int:
        value = self[path]
        if not value:
            # An extent could be anything, but a format word of zeros needs only this.
            raise Refused(self.fault(path, "at least 1", rule)._replace(remedy=1 if rule == "zero-format" else None))
        return value

    def require(self, path: str, value: int, why: str = "", rule: str = "unknown-mode") -> None:
        if self.get(path) != value:
            field = self.chip.field(path)
            fault = self.fault(path, f"{show(field, value)} {why}".strip(), rule)
            raise Refused(fault._replace(remedy=value if value in field.values else None))

    def fault(self, path: str, expected: str, rule: str = "unknown-mode") -> Fault:
        return Fault(rule, self.chip.path(path), show(self.chip.field(path), self[path]), expected)

    def refuse(self, path: str, expected: str, rule: str = "unknown-mode") -> NoReturn:
        raise Refused(self.fault(path, expected, rule))

    def require_written(self, path: str, why: str) -> None:
        """For the registers whose default is unknown."""
        if self.is_reset(path):
            register = self.chip.fields[path][0]
            word = self.words[register.address]
            raise Refused(Fault("unwritten-register", register.path, "no write", f"one {why}", remedy=word))

    def header_bar(self, selector: str, enable: str) -> int:
        """A DMA's BAR, where the header names it."""
        self.require(enable, 1, "for a DMA that runs", "dma-disabled")
        return self[selector]

    def relative_base(self, path: str) -> tuple[int, int]:
        """A DMA's BAR and offset, where a relative record writes them."""
        low = self.chip.address(path)
        bar = self.task.bars.get(low)
        if bar is None or self.task.bars.get(low + 4) != bar:
            expected = "a relative record that writes both halves of the base"
            raise Refused(Fault("unmapped-bar", f"{self.chip.register(low).path}.bar", "no BAR", expected))
        if self.words[low + 4]:
            self.refuse(f"{self.chip.register(low + 4).path}.addr", "0")
        return bar, self[path]
