"""Finding registers by address, by offset in a descriptor or by any of their names, and explaining them."""

import re
from functools import cache
from typing import Any

from anetools.base.errors import AneError, one_of
from anetools.formats.yaml.schema.nodes import to_integer
from anetools.formats.yaml.spelling import field_text
from anetools.specs import framing, ignored
from anetools.specs.community_names import COMMUNITY_NAMES
from anetools.specs.descriptions import description
from anetools.specs.fields import HEADER, Field, Register
from anetools.specs.generations import Generation
from anetools.specs.register_schema import parse_register_file, parse_word


def find_registers(chip: Generation, query: str) -> list[Register]:
    """A number is an address, or else an offset in a descriptor; after a + it is always an offset.

    A name is that of a block, a register or a field, with or without what is above it.
    """
    query = re.sub(r"^tasks\[\d+\]\.", "", query.strip().lower())
    if query.startswith("+"):
        return [_at_offset(chip, _number(query[1:]))]
    if query[:1].isdigit():
        return [_at_number(chip, _number(query))]
    found = _named(chip, query) or _named_by_others(chip, query)
    if not found:
        registers = chip.registers.values()
        names = dict.fromkeys([*(r.name for r in registers), *(name for r in registers for name in r.fields)])
        raise AneError(f"register: {one_of(query, [*names, *map(str.lower, COMMUNITY_NAMES)])}")
    return found


@cache
def descriptor_offsets(chip: Generation) -> dict[int, int]:
    """By address, where a word lies in a descriptor without a dependency word.

    Only H13 has a fixed list of records, so on later generations these are just the header's.
    """
    offsets = {address: address - HEADER for address in framing.header_addresses(chip, False)}
    at = 4 * len(offsets)
    for record in framing.FULL_RECORDS if chip.traits.writes_every_register else ():
        at += 4  # the record's own word
        for address in framing.targets(record, True):
            offsets[address] = at
            at += 4
    return offsets


def other_reading(chip: Generation, query: str) -> Register | None:
    """For a number that was taken as an address, the register that it would name as an offset."""
    query = query.strip()
    if not (query[:1].isdigit() and chip.traits.writes_every_register):
        return None
    number = _number(query)
    return _by_offset(chip).get(number) if number in chip.registers else None


def _number(text: str) -> int:
    try:
        return to_integer(text)
    except ValueError as error:
        raise AneError(f"address: {error}") from None


def _by_offset(chip: Generation) -> dict[int, Register]:
    return {offset: chip.register(address) for address, offset in descriptor_offsets(chip).items()}


def _at_number(chip: Generation, number: int) -> Register:
    if number in chip.registers and number < HEADER:
        return chip.registers[number]
    if chip.traits.writes_every_register and number <= max(_by_offset(chip)):
        return _at_offset(chip, number)
    nearest = min((each for each in chip.registers if each < HEADER), key=lambda each: abs(each - number))
    raise AneError(f"address: found {number:#x}, expected a register of {chip.name}; the nearest is {nearest:#x}")


def _at_offset(chip: Generation, offset: int) -> Register:
    registers = _by_offset(chip)
    if offset in registers:
        return registers[offset]
    if following := registers.get(offset + 4):
        found = f"{offset:#x}, the word that starts the record of {following.block}"
        raise AneError(f"offset: found {found}, expected a register, such as {following.path} at {offset + 4:#x}")
    where = "descriptor" if chip.traits.writes_every_register else "header, since only that has fixed offsets"
    raise AneError(f"offset: found {offset:#x}, expected a multiple of 4 up to {max(registers):#x} in a {where}")


def _spelling(name: str) -> str:
    return name.lower().replace("_", "")


def _named(chip: Generation, query: str) -> list[Register]:
    """Case and underscores do not matter. A register's name goes before a block's, and that before a field's."""
    ending, registers = f".{_spelling(query)}", chip.registers.values()

    def has_field(register: Register) -> bool:
        return any(_spelling(f".{register.path}.{name}").endswith(ending) for name in register.fields)

    return (
        [register for register in registers if _spelling(f".{register.path}").endswith(ending)]
        or [register for register in registers if _spelling(f".{register.block}") == ending]
        or [register for register in registers if has_field(register)]
    )


def _named_by_others(chip: Generation, query: str) -> list[Register]:
    """Their names may come with a block before them and a field after, as in Common.ChCfg.InFmt."""
    paths = {_spelling(name): path for name, path in COMMUNITY_NAMES.items()}
    for name in (query, *reversed(query.split("."))):
        if path := paths.get(_spelling(name)):
            # The generation knows where a field has moved, and so where its register has.
            fields = (each for each in chip.fields if f"{each}.".startswith(f"{path}."))
            return [chip.fields[each][0] for each in fields][:1]
    return []


def describe(chip: Generation, register: Register, word: int | None = None) -> dict[str, Any]:
    """With a word, each field has its value there too."""
    described = {
        "path": register.path,
        "address": register.address % HEADER,
        "offset": descriptor_offsets(chip).get(register.address),
        "fields": [_describe_field(chip, register, field, word) for field in register.fields.values()],
    }
    if word is not None:
        described |= {"value": word, "unknown_bits": word & register.unclaimed}
    return described


def _describe_field(chip: Generation, register: Register, field: Field, word: int | None) -> dict[str, Any]:
    skipped = ignored.why_skipped(register, field)
    described = {
        "name": field.name,
        "bits": f"{field.lsb + field.width - 1}:{field.lsb}" if field.width > 1 else str(field.lsb),
        "kind": field.kind.name,
        "role": str(field.role),
        "evidence": str(field.evidence),
        "default": field_text(field, int(_defaults(chip)[register.block][register.name][field.name])),
        "values": _values(field),
        "description": description(register, field.name),
        "ignored": skipped and {"when": skipped.when or "always", "basis": skipped.basis, "why": skipped.evidence},
    }
    if word is not None:
        described["value"] = field_text(field, parse_word(register, word)[field.name])
    return described


@cache
def _defaults(chip: Generation) -> Any:
    return parse_register_file(chip, chip.defaults)


def _values(field: Field) -> str:
    kind = field.kind
    if kind.codes:
        return ", ".join(f"{code} {name}" for code, name in kind.codes.items())
    words = [f"counts {kind.unit} bytes"] if kind.unit > 1 else []
    if kind.bias:
        words.append("less one")
    return " ".join(words)
