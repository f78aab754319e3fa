"""What a file holds besides the program."""

from collections.abc import Mapping
from typing import NamedTuple

from anetools.base.tensors import Bytes


class Patch(NamedTuple):
    offset: int
    data: Bytes


class ForeignSection(NamedTuple):
    """A section without a known purpose. One that is not in the file has a size in place of data."""

    segment: str
    index_in_segment: int
    name: str
    content: Bytes | int


class ForeignCommand(NamedTuple):
    cmd: int
    data: bytes


class ForeignSymbol(NamedTuple):
    """A symbol that no rule makes. With a section, its value counts from that section's address."""

    position: int
    name: bytes
    type: int
    section: str | int
    desc: int
    value: int


class Container(NamedTuple):
    """What a file holds besides the program, and where it departs from the layout rules."""

    ident: bytes | None = None  # None stands for our own
    procedure: str = "net"
    sections: tuple[ForeignSection, ...] = ()
    commands: tuple[ForeignCommand, ...] = ()
    symbols: tuple[ForeignSymbol, ...] = ()
    relocations: Mapping[str, tuple[tuple[int, int], ...]] = {}  # by section
    order: tuple[str, ...] = ()  # of the load commands
    omitted: tuple[str, ...] = ()  # commands and symbols that the rules would make
    overrides: Mapping[str, Mapping[str, int | bytes]] = {}  # by structure, then field
    patches: tuple[Patch, ...] = ()  # bytes that belong to no structure
    trailer: Bytes = b""

    @property
    def program_overrides(self) -> Mapping[str, int | bytes]:
        return self.overrides.get("program", {})
