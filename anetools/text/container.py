"""The `container` mapping: what a file holds besides the program, and where it departs from the rules."""

from collections.abc import Iterator

from anetools.program.model import Container, ForeignCommand, ForeignSection, ForeignSymbol, Patch, Program
from anetools.text.arrays import BYTE_KEYS, ArrayReader, Sidecar, bytes_text, string_text
from anetools.text.nodes import Node
from anetools.text.scalars import key, quote

_U32 = 0xFFFFFFFF
_KEYS = (*Container._fields, "filler")


def _patches(name: str, patches: tuple[Patch, ...], sidecar: Sidecar | None) -> list[str]:
    return [f"{{offset: {at:#x}, {bytes_text(data, f'{name}.{n}', sidecar)}}}" for n, (at, data) in enumerate(patches)]


def container_fields(program: Program, sidecar: Sidecar | None = None) -> dict[str, str | list[str] | dict[str, str]]:
    """Each key that has something to say, with its text or that of its items."""
    container = program.container
    ident = None if container.ident is None else container.ident.decode(errors="replace")
    is_text = ident is not None and ident.encode() == container.ident
    fields: dict[str, str | list[str] | dict[str, str]] = {
        "procedure": quote(container.procedure) * (container.procedure != Container().procedure),
        "ident": "" if container.ident is None else quote(ident or "") if is_text else string_text(container.ident),
        "sections": [
            f"{{segment: {quote(each.segment)}, index: {each.index_in_segment}, name: {quote(each.name)}, "
            + (
                f"unstored: {each.content:#x}}}"
                if isinstance(each.content, int)
                else f"{bytes_text(each.content, f'sections.{n}', sidecar)}}}"
            )
            for n, each in enumerate(container.sections)
        ],
        "commands": [
            f"{{cmd: {cmd:#x}, {bytes_text(data, f'commands.{n}', sidecar)}}}"
            for n, (cmd, data) in enumerate(container.commands)
        ],
        "symbols": [
            f"{{index: {each.position}, name: {string_text(each.name)}, type: {each.type:#x}, "
            f"section: {quote(each.section) if isinstance(each.section, str) else each.section}, "
            f"desc: {each.desc}, value: {each.value:#x}}}"
            for each in container.symbols
        ],
        "relocations": {
            section: f"[{', '.join(f'[{at:#x}, {info:#x}]' for at, info in listed)}]"
            for section, listed in container.relocations.items()
        },
        "order": f"[{', '.join(map(quote, container.order))}]" * bool(container.order),
        "omitted": list(map(quote, container.omitted)),
        "overrides": {
            name: "{"
            + ", ".join(f"{f}: {hex(v) if isinstance(v, int) else string_text(v)}" for f, v in stated.items())
            + "}"
            for name, stated in container.overrides.items()
        },
        "filler": _patches("filler", program.filler if program.chip.described else (), sidecar),
        "patches": _patches("patches", container.patches, sidecar),
        "trailer": f"{{{bytes_text(container.trailer, 'trailer', sidecar)}}}" * bool(len(container.trailer)),
    }
    return {name: value for name, value in fields.items() if value}


def container_lines(program: Program, sidecar: Sidecar | None) -> Iterator[str]:
    fields = container_fields(program, sidecar)
    if fields:
        yield "container:"
    for name, value in fields.items():
        yield f"  {name}: {value}" if isinstance(value, str) else f"  {name}:"
        if isinstance(value, list):
            yield from (f"    - {item}" for item in value)
        elif isinstance(value, dict):
            yield from (f"{key(each, '    ')} {text}" for each, text in value.items())


def read_container(node: Node, reader: ArrayReader) -> tuple[Container, tuple[Patch, ...]]:
    """The container, and the task stream's filler."""
    fields = node.fields(_KEYS)

    def listed(name: str) -> list[Node]:
        return fields[name].items() if name in fields else []

    def keyed(name: str) -> dict[str, Node]:
        return fields[name].entries() if name in fields else {}

    def string(node: Node) -> bytes:
        return node.value.encode() if isinstance(node.value, str) else bytes(reader.bytes_of(node))

    def patch(node: Node) -> Patch:
        found = node.fields(("offset", *BYTE_KEYS), ("offset",))
        return Patch(found["offset"].integer(), bytes(reader.bytes_of(node, found)))

    def section(node: Node) -> ForeignSection:
        found = node.fields(("segment", "index", "name", "unstored", *BYTE_KEYS), ("segment", "name"))
        content = found["unstored"].integer() if "unstored" in found else reader.bytes_of(node, found)
        index = found["index"].integer(0, _U32) if "index" in found else _U32
        return ForeignSection(found["segment"].text(), index, found["name"].text(), content)

    def command(node: Node) -> ForeignCommand:
        found = node.fields(("cmd", *BYTE_KEYS), ("cmd",))
        return ForeignCommand(found["cmd"].integer(0, _U32), bytes(reader.bytes_of(node, found)))

    def symbol(node: Node) -> ForeignSymbol:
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

    def relocation(node: Node) -> tuple[int, int]:
        words = node.integers(0, _U32)
        return (words[0], words[1]) if len(words) == 2 else node.fail(f"found {len(words)} numbers, expected 2")

    def override(node: Node) -> int | bytes:
        return node.integer() if isinstance(node.value, str) else string(node)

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
