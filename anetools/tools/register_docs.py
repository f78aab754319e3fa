"""The register tables, explained: one register for `ane regs`, and the pages of the manual."""

import re
from collections.abc import Iterator
from typing import Any

from anetools.formats.yaml.scalars import field_text
from anetools.specs import ignored
from anetools.specs.descriptions import description
from anetools.specs.fields import HEADER, Field, Register
from anetools.specs.generations import KNOWN, Generation, by_name
from anetools.tools.register_lookup import descriptor_offsets

_GENERATED = "Generated from `specs/` by `make docs`."
_COLUMNS = ("bits", "kind", "role", "evidence", "default", "values", "description")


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
        "default": field_text(field, field.get(chip.defaults[register.address])),
        "values": _values(field),
        "description": description(register, field.name),
        "ignored": skipped and {"when": skipped.when or "always", "basis": skipped.basis, "why": skipped.evidence},
    }
    if word is not None:
        described["value"] = field_text(field, field.get(word))
    return described


def _values(field: Field) -> str:
    kind = field.kind
    if kind.codes:
        return ", ".join(f"{code} {name}" for code, name in kind.codes.items())
    words = [f"counts {kind.unit} bytes"] if kind.unit > 1 else []
    if kind.bias:
        words.append("less one")
    return " ".join(words)


def manual_pages() -> dict[str, str]:
    """The generated pages of the register manual in Markdown, by file name."""
    pages = {f"{name}.md": _generation_page(by_name(name)) for name in KNOWN} | {"ignored.md": _ignored_page()}
    return {name: "".join(f"{line}\n" for line in lines) for name, lines in pages.items()}


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _table_head(*titles: str) -> tuple[str, ...]:
    return "", _row(*titles), "|---" * len(titles) + "|"


def _generation_page(chip: Generation) -> Iterator[str]:
    yield from (f"# {chip.name.upper()} registers ({chip.traits.chips})", "")
    yield f"{_GENERATED} [README.md](README.md) explains the columns."
    for block in chip.blocks.values():
        yield from ("", f"## {block.name}")
        yield from _table_head("Address", "Register", "Field", *map(str.capitalize, _COLUMNS))
        for register in block.registers.values():
            yield from _register_rows(chip, register)


def _register_rows(chip: Generation, register: Register) -> Iterator[str]:
    address, name = f"{register.address % HEADER:#x}", register.name
    if per_core := re.fullmatch(r"(coeff_\w+)_(\d+)", name):
        if per_core[2] != "0":
            return
        address, name = f"{address} + 4k", f"{per_core[1]}_k"
    head = address, f"`{name}`"
    for field in describe(chip, register)["fields"]:
        yield _row(*head, f"`{field['name']}`", *(field[column] for column in _COLUMNS))
        head = "", ""  # only a register's first row names it


def _ignored_page() -> Iterator[str]:
    yield from ("# What the emulator ignores", "", _GENERATED, "")
    yield "A task ignores the parts of the chip that it does not use: the idle engine, a port without a tensor or a DMA"
    yield "that is off, the stride of an axis of extent 1, a staging area, and a core without channels. In the parts"
    yield "that it uses, every bit is obeyed, refused, derived from the order of the tasks, or listed here."
    yield "A field that changes no value may still hang a device: see [check.md](../check.md)."
    yield from _table_head("Basis", "Meaning")
    yield from (_row(basis, meaning) for basis, meaning in ignored.MEANINGS.items())
    yield from ("", "## In every task", *_table_head("Fields", "Basis", "Evidence"))
    yield from (_row(_patterns(each), each.basis, each.evidence) for each in ignored.ALWAYS_SKIPPED)
    yield from ("", "## In some tasks", *_table_head("Fields", "Skipped", "Basis", "Evidence"))
    yield from (_row(_patterns(each), each.when, each.basis, each.evidence) for each in ignored.SOMETIMES_SKIPPED)


def _patterns(entry: ignored.Ignored) -> str:
    return ", ".join(f"`{pattern}`" for pattern in entry.fields.split())
