"""The `container` mapping: what a file holds besides the program, and where it departs from the rules."""

from typing import Any

from anetools.formats.yaml.schema.arrays import BYTE_KEYS, ArrayReader, bytes_values, string_values
from anetools.formats.yaml.schema.nodes import Hex, ValueNode
from anetools.program.container import Container, ForeignCommand, ForeignSection, ForeignSymbol, Patch
from anetools.program.model import Program

_U32 = 0xFFFFFFFF
_KEYS = (*Container._fields, "filler")


def container_values(program: Program, everything: bool = False) -> dict[str, Any]:
    """Only the keys that differ from the default. `everything` adds a procedure name that is the default."""
    container = program.container
    values: dict[str, Any] = {}
    if everything or container.procedure != Container().procedure:
        values["procedure"] = container.procedure
    if container.ident is not None:
        text = container.ident.decode(errors="replace")
        values["ident"] = text if text.encode() == container.ident else string_values(container.ident)
    listed = {
        "sections": list(map(_section_values, container.sections)),
        "commands": [{"cmd": Hex(cmd), **bytes_values(data)} for cmd, data in container.commands],
        "symbols": list(map(_symbol_values, container.symbols)),
        "relocations": {
            section: [[Hex(at), Hex(info)] for at, info in pairs] for section, pairs in container.relocations.items()
        },
        "order": list(container.order),
        "omitted": list(container.omitted),
        "overrides": {
            structure: {
                name: Hex(each) if isinstance(each, int) else string_values(each) for name, each in stated.items()
            }
            for structure, stated in container.overrides.items()
        },
        "filler": list(map(_patch_values, program.filler if program.chip.described else ())),
        "patches": list(map(_patch_values, container.patches)),
        "trailer": bytes_values(container.trailer) if len(container.trailer) else {},
    }
    return values | {name: value for name, value in listed.items() if value}


def _patch_values(patch: Patch) -> dict[str, Any]:
    return {"offset": Hex(patch.offset), **bytes_values(patch.data)}


def _section_values(section: ForeignSection) -> dict[str, Any]:
    content = {"unstored": Hex(section.content)} if isinstance(section.content, int) else bytes_values(section.content)
    return {"segment": section.segment, "index": section.index_in_segment, "name": section.name, **content}


def _symbol_values(symbol: ForeignSymbol) -> dict[str, Any]:
    return {
        "index": symbol.position,
        "name": string_values(symbol.name),
        "type": Hex(symbol.type),
        "section": symbol.section,
        "desc": symbol.desc,
        "value": Hex(symbol.value),
    }


def read_container(node: ValueNode, reader: ArrayReader) -> tuple[Container, tuple[Patch, ...]]:
    """The container, and the task stream's filler."""
    fields = node.fields(_KEYS)

    def listed(name: str) -> list[ValueNode]:
        return fields[name].items() if name in fields else []

    def keyed(name: str) -> dict[str, ValueNode]:
        return fields[name].entries() if name in fields else {}

    def string(node: ValueNode) -> bytes:
        return node.text().encode() if node.is_scalar else bytes(reader.bytes_of(node))

    def patch(node: ValueNode) -> Patch:
        found = node.fields(("offset", *BYTE_KEYS), ("offset",))
        return Patch(found["offset"].integer(), bytes(reader.bytes_of(node, found)))

    def section(node: ValueNode) -> ForeignSection:
        found = node.fields(("segment", "index", "name", "unstored", *BYTE_KEYS), ("segment", "name"))
        content = found["unstored"].integer() if "unstored" in found else reader.bytes_of(node, found)
        index = found["index"].integer(0, _U32) if "index" in found else _U32
        return ForeignSection(found["segment"].text(), index, found["name"].text(), content)

    def command(node: ValueNode) -> ForeignCommand:
        found = node.fields(("cmd", *BYTE_KEYS), ("cmd",))
        return ForeignCommand(found["cmd"].integer(0, _U32), bytes(reader.bytes_of(node, found)))

    def symbol(node: ValueNode) -> ForeignSymbol:
        names = ("index", "name", "type", "section", "desc", "value")
        index, name, kind, section, desc, value = map(node.fields(names, names).__getitem__, names)
        place = section.integer(0, 0xFF) if section.text().isdigit() else section.text()
        return ForeignSymbol(
            index.integer(0, _U32),
            string(name),
            kind.integer(0, 0xFF),
            place,
            desc.integer(0, 0xFFFF),
            value.integer(-(1 << 64)),
        )

    def relocation(node: ValueNode) -> tuple[int, int]:
        words = node.integers(0, _U32)
        return (words[0], words[1]) if len(words) == 2 else node.fail(f"found {len(words)} numbers, expected 2")

    def override(node: ValueNode) -> int | bytes:
        return node.integer() if node.is_scalar else string(node)

    container = Container(
        ident=string(fields["ident"]) if "ident" in fields else None,
        procedure=fields["procedure"].text() if "procedure" in fields else Container().procedure,
        sections=tuple(map(section, listed("sections"))),
        commands=tuple(map(command, listed("commands"))),
        symbols=tuple(map(symbol, listed("symbols"))),
        relocations={name: tuple(map(relocation, each.items())) for name, each in keyed("relocations").items()},
        order=tuple(each.text() for each in listed("order")),
        omitted=tuple(each.text() for each in listed("omitted")),
        overrides={
            name: {f: override(v) for f, v in each.entries().items()} for name, each in keyed("overrides").items()
        },
        patches=tuple(map(patch, listed("patches"))),
        trailer=reader.bytes_of(fields["trailer"]) if "trailer" in fields else b"",
    )
    return container, tuple(map(patch, listed("filler")))
