"""The register tables, explained: one register for `ane regs`, and a generation for the manual."""

import re
from collections.abc import Iterator
from typing import Any

from anetools.errors import AneError, one_of
from anetools.specs.fields import HEADER, Field, Register
from anetools.specs.generations import Generation
from anetools.text.nodes import to_integer
from anetools.text.scalars import field_text


def find_registers(chip: Generation, query: str) -> list[Register]:
    """By address, or by the name of a block, a register or a field, with or without what is above it."""
    query = re.sub(r"^tasks\[\d+\]\.", "", query.strip().lower())
    if query[:1].isdigit():
        try:
            address = to_integer(query)
        except ValueError as error:
            raise AneError(f"address: {error}") from None
        if address not in chip.registers or address >= HEADER:
            nearest = min((each for each in chip.registers if each < HEADER), key=lambda each: abs(each - address))
            raise AneError(
                f"address: found {address:#x}, expected a register of {chip.name}; the nearest is {nearest:#x}"
            )
        return [chip.registers[address]]
    registers = chip.registers.values()
    found = [r for r in registers if query in (r.path, r.name)] or [r for r in registers if query == r.block]
    found = found or [r for r in registers if any(f".{r.path}.{name}".endswith(f".{query}") for name in r.fields)]
    if not found:
        names = dict.fromkeys([*(r.name for r in registers), *(name for r in registers for name in r.fields)])
        raise AneError(f"register: {one_of(query, names)}")
    return found


def _meaning(field: Field) -> str:
    kind = field.kind
    if kind.codes:
        return ", ".join(f"{code} {name}" for code, name in kind.codes.items())
    words = [f"counts {kind.unit} bytes"] if kind.unit > 1 else []
    if kind.bias:
        words.append("less one")
    return " ".join(words)


def _bits(field: Field) -> str:
    return f"{field.lsb + field.width - 1}:{field.lsb}" if field.width > 1 else str(field.lsb)


def describe(chip: Generation, register: Register, word: int | None = None) -> dict[str, Any]:
    default = chip.defaults[register.address]
    fields = [
        {
            "name": field.name,
            "bits": _bits(field),
            "kind": field.kind.name,
            "role": str(field.role),
            "evidence": str(field.evidence),
            "default": field_text(field, field.get(default)),
            "values": _meaning(field),
            **({} if word is None else {"value": field_text(field, field.get(word))}),
        }
        for field in register.fields.values()
    ]
    described = {"path": register.path, "address": register.address % HEADER, "fields": fields}
    return described if word is None else described | {"value": word, "unknown_bits": word & register.unclaimed}


def manual_page(chip: Generation) -> str:
    """A generation's page of the manual, in Markdown."""
    return "".join(f"{line}\n" for line in _manual_lines(chip))


def _manual_lines(chip: Generation) -> Iterator[str]:
    yield f"# {chip.name.upper()} registers ({chip.traits.chips})"
    yield ""
    yield "Generated from `specs/` by `make docs`. [README.md](README.md) explains the columns."
    for block in chip.blocks.values():
        yield from ("", f"## {block.name}", "")
        yield "| Address | Register | Field | Bits | Kind | Role | Evidence | Default | Values |"
        yield "|---|---|---|---|---|---|---|---|---|"
        for register in block.registers.values():
            core = re.fullmatch(r"(coeff_\w+)_(\d+)", register.name)
            if core and core[2] != "0":
                continue
            described = describe(chip, register)
            if core:
                head = f"{described['address']:#x} + 4k | `{core[1]}_k`"
            else:
                head = f"{described['address']:#x} | `{register.name}`"
            for field in described["fields"]:
                yield f"| {head} | `{field.pop('name')}` | {' | '.join(field.values())} |"
                head = "|"  # only a register's first row names it
