"""The vocabulary of the register tables: what a field, a register and a block are."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

HEADER = 1 << 28
"""Task header words share one address space with the registers, above every address a record can hold."""


class Evidence(StrEnum):
    """What supports a field's position."""

    FILES = "files"  # checked on Apple-compiled files
    AGREED = "agreed"  # two public sources
    SINGLE = "single"  # one public source


class Role(StrEnum):
    """What a field does to a run."""

    FUNCTION = "function"  # decides values
    BINDING = "binding"  # chooses a buffer
    HINT = "hint"  # caching, tiling, timing or events: no effect on values, for a reason in ignored.py
    LINK = "link"  # follows from the order and contents of the tasks
    UNRULED = "unruled"  # effect unknown: a task that sets it is refused


FILES, AGREED, SINGLE = Evidence
FUNCTION, BINDING, HINT, LINK, UNRULED = Role


class Kind(NamedTuple):
    """How a field's bits read as a number: (bits + bias) * unit. Floats read as their bits."""

    name: str
    unit: int = 1
    bias: int = 0
    codes: Mapping[int, str] = {}
    hexadecimal: bool = False


def enum(**codes: int) -> Kind:
    return Kind("enum", codes={code: name for name, code in codes.items()})


class Field(NamedTuple):
    name: str
    lsb: int
    width: int
    kind: Kind
    evidence: Evidence
    role: Role = FUNCTION

    @property
    def mask(self) -> int:
        return ((1 << self.width) - 1) << self.lsb

    @property
    def values(self) -> range:
        """Every number that the field can hold."""
        kind = self.kind
        low = -(1 << (self.width - 1)) if kind.name == "int" else kind.bias
        return range(low * kind.unit, (low + (1 << self.width)) * kind.unit, kind.unit)

    def get(self, word: int) -> int:
        bits = (word >> self.lsb) & ((1 << self.width) - 1)
        if self.kind.name == "int" and bits >> (self.width - 1):
            bits -= 1 << self.width
        return (bits + self.kind.bias) * self.kind.unit

    def put(self, word: int, value: int) -> int:
        """The word with this field replaced. A value that does not fit raises ValueError, never wraps."""
        values = self.values
        if value not in values:
            show = hex if self.kind.hexadecimal else str
            step = f"a multiple of {values.step} from " if values.step > 1 else ""
            raise ValueError(f"found {show(value)}, expected {step}{show(values[0])} to {show(values[-1])}")
        bits, mask = value // self.kind.unit - self.kind.bias, self.mask
        return (word & ~mask) | ((bits << self.lsb) & mask)


class Register:
    """One 32-bit word. `spare` is the role of the bits that no field claims."""

    __slots__ = ("address", "block", "fields", "name", "spare", "unclaimed")

    def __init__(self, name: str, address: int, *fields: Field, spare: Role = UNRULED) -> None:
        self.name, self.address, self.spare, self.block = name, address, spare, "unknown"
        self.fields = {field.name: field for field in fields}
        self.unclaimed = 0xFFFFFFFF
        for field in fields:
            if field.mask & ~self.unclaimed:
                raise ValueError(f"{name}.{field.name} overlaps another field or leaves the word")
            self.unclaimed &= ~field.mask

    @property
    def path(self) -> str:
        return f"{self.block}.{self.name}"

    def copy(self, name: str, address: int) -> "Register":
        return Register(name, address, *self.fields.values(), spare=self.spare)


def with_twins(register: Register, **addresses: int) -> list[Register]:
    """A register, and others with the same fields, by name and address."""
    return [register, *(register.copy(name, address) for name, address in addresses.items())]


def per_core(register: Register) -> list[Register]:
    """Sixteen consecutive copies, one for each core, numbered from `_0`."""
    return [register.copy(f"{register.name}_{core}", register.address + 4 * core) for core in range(16)]


class Block:
    """The registers of one hardware unit."""

    def __init__(self, name: str, *registers: Register) -> None:
        self.name = name
        self.registers = {each.name: each for each in sorted(registers, key=lambda each: each.address)}
        for register in registers:
            register.block = name

    def like(self, name: str, address: int, agreed: str = "", *changed: Field, without: str = "") -> Register:
        """A register's fields at another address, less those `without`, with fields replaced or added.

        Of the fields that it keeps, those not named in `agreed` rest on a single source.
        """
        old = self.registers.get(name) or self.registers[f"{name}_0"]
        names = old.fields if agreed == "all" else agreed.split()
        gone = {*without.split(), *(field.name for field in changed)}
        kept = (f for f in old.fields.values() if f.name not in gone)
        fields = [*(f._replace(evidence=AGREED if f.name in names else SINGLE) for f in kept), *changed]
        return Register(name, address, *sorted(fields, key=lambda field: field.lsb), spare=old.spare)

    def changed(self, *registers: Register, shift: int = 0, without: str = "") -> "Block":
        """This block moved by `shift` bytes, less those `without`, with registers replaced or added."""
        gone = {*without.split(), *(register.name for register in registers)}
        kept = [r.copy(r.name, r.address + shift) for r in self.registers.values() if r.name not in gone]
        return Block(self.name, *kept, *registers)
