"""Field values to the words of a task."""

import struct
from collections.abc import Mapping
from functools import cache, lru_cache

from anetools.base.errors import AneError
from anetools.isa.task import Task
from anetools.numerics.lut import half_bits
from anetools.specs import framing
from anetools.specs.fields import HEADER, Field
from anetools.specs.generations import Generation

Value = float | str
"""A field's value: an enum by name, and a float as a number."""


def field_bits(field: Field, value: Value) -> int:
    """A value as `Field.put` takes it."""
    if isinstance(value, str):
        for code, name in field.kind.codes.items():
            if name == value:
                return code
        raise ValueError(f"found {value}, expected one of: {', '.join(field.kind.codes.values())}")
    if field.kind.name == "fp16":
        return half_bits(value)
    if field.kind.name == "fp32":
        return int.from_bytes(struct.pack("<f", value), "little")
    return int(value)


def _placed(chip: Generation, path: str, value: Value) -> tuple[int, int, int]:
    """A field's register, its mask, and the value's bits in place."""
    register, field = chip.fields[path]
    try:
        return register.address, field.mask, field.put(0, field_bits(field, value))
    except ValueError as error:
        raise AneError(f"{chip.path(path)}: {error}") from None


_placed_once = lru_cache(maxsize=4096)(_placed)  # a task sets about a hundred fields, most as the one before it did


@cache
def _blank_words(chip: Generation) -> Mapping[int, int]:
    words = {address: chip.defaults[address] for address in framing.header_addresses(chip, False)}
    if chip.traits.writes_every_register:
        words |= {address: word for address, word in chip.defaults.items() if address < HEADER}
    return words


class Writes:
    """The register writes of one task. Paths are H13's wherever H13 has the field."""

    def __init__(self, chip: Generation) -> None:
        self.chip = chip
        self.words = dict(_blank_words(chip))
        self.bars: dict[int, int] = {}

    def __setitem__(self, path: str, value: Value) -> None:
        """A register that would keep its default stays unwritten, as in Apple's tasks."""
        if path not in self.chip.fields:
            if value:
                raise AneError(f"{path}: found a use of it, expected none: {self.chip.name} has no such field")
            return
        # A cache would take -0.0 for 0.0.
        address, mask, bits = (_placed if isinstance(value, float) else _placed_once)(self.chip, path, value)
        old = self.words.get(address, self.chip.defaults[address])
        if old & mask != bits:
            self.words[address] = old & ~mask | bits

    def update(self, paths: tuple[str, ...], values: tuple[Value, ...]) -> None:
        for path, value in zip(paths, values, strict=True):
            self[path] = value

    def hint(self, path: str, value: Value) -> None:
        """Set a field that only some generations have, and that the others do without."""
        if path in self.chip.fields:
            self[path] = value

    def force(self, path: str) -> None:
        """Write a field's register whatever it holds, since its default is unknown."""
        address = self.chip.address(path)
        self.words.setdefault(address, self.chip.defaults[address])

    def relative(self, path: str, bar: int) -> None:
        """Write a field's register by a record that names a BAR."""
        self.force(path)
        self.bars[self.chip.address(path)] = bar

    def base(self, path: str, bar: int, offset: int) -> None:
        """From H14 on, a relative record writes both halves of a base."""
        self[path] = offset
        self.relative(path, bar)
        high = self.chip.address(path) + 4
        self.words[high], self.bars[high] = 0, bar

    def task(self) -> Task:
        return Task(self.words, bars=self.bars)
