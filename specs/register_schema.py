"""construct schemas for a generation's registers, made from its table.

`ane regs` and `disasm --words` read with them. Decoding a program shifts and masks, and a test holds it to them.
"""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import construct as cs

from anetools.specs.fields import Block, Field, Register
from anetools.specs.generations import Generation


def field_schema(field: Field) -> Any:
    """Gives an enum's name, a count of bytes whatever the hardware's unit, or a float's bits."""
    kind = field.kind
    bits = cs.BitsInteger(field.width, signed=kind.name == "int")
    if kind.codes:
        return cs.Enum(bits, **{name: code for code, name in kind.codes.items()})
    if (kind.unit, kind.bias) == (1, 0):
        return bits

    def encode(value: int, context: Any) -> int:
        if value % kind.unit:
            raise cs.ValidationError(f"{field.name}: found {value:#x}, expected a multiple of {kind.unit}")
        return value // kind.unit - kind.bias

    return cs.ExprAdapter(bits, lambda stored, context: (stored + kind.bias) * kind.unit, encode)


@cache
def register_schema(register: Register) -> Any:
    """One little-endian word. A run of bits that no field claims is `unclaimed_` and its lowest bit."""
    members, at = [], 0
    for field in sorted(register.fields.values(), key=lambda field: field.lsb):
        if field.lsb > at:
            members.append(f"unclaimed_{at}" / cs.BitsInteger(field.lsb - at))
        members.append(field.name / field_schema(field))
        at = field.lsb + field.width
    if at < 32:
        members.append(f"unclaimed_{at}" / cs.BitsInteger(32 - at))
    return cs.ByteSwapped(cs.BitStruct(*reversed(members)))


@lru_cache(maxsize=1 << 14)
def parse_word(register: Register, word: int) -> dict[str, int]:
    """Each field's number."""
    parsed = register_schema(register).parse(word.to_bytes(4, "little"))
    return {name: int(parsed[name]) for name in register.fields}


def block_addresses(block: Block) -> range:
    """From a block's first register to its last."""
    addresses = [register.address for register in block.registers.values()]
    return range(min(addresses), max(addresses) + 4, 4)


def block_schema(generation: Generation, block: Block) -> Any:
    """The words at `block_addresses`. One that the table lacks is `reg_` and its address."""
    registers = map(generation.register, block_addresses(block))
    return cs.Struct(*(register.name / register_schema(register) for register in registers))


@cache
def register_file_schema(generation: Generation) -> Any:
    """The task header and then each block, end to end in the order of the table."""
    return cs.Struct(*(name / block_schema(generation, block) for name, block in generation.blocks.items()))


def parse_register_file(generation: Generation, words: Mapping[int, int]) -> Any:
    """By block, register and field. A word that is not given is 0."""
    addresses = (address for block in generation.blocks.values() for address in block_addresses(block))
    data = b"".join(words.get(address, 0).to_bytes(4, "little") for address in addresses)
    return register_file_schema(generation).parse(data)
