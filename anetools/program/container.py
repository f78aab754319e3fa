"""What a file holds besides the program, such as the ident: the compiler that made it, and so its layout rules."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from anetools.base.tensors import Bytes
from anetools.specs import hwx
from anetools.specs.generations import Generation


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


MAKER = b"\n\tassembled by anetools\n"
FOR_LINUX = b"\tfor the Linux driver\n"
"""Ends the ident of a file that is laid out as the H16 and H17 driver demands."""


def own_ident(chip: Generation) -> bytes:
    """Apple's loader is said to choose features by the second line, so it names the layout that we follow.

    For H13 that is v4, which puts the outputs on BAR 4, where the Linux driver's library expects them.
    """
    version = "4.2.1" if chip.traits.linked_tasks else "9.509.0"
    return f"ANEC v1\nzin_ane_compiler v{version}\n\t-t {chip.name}".encode() + MAKER


def ident_of(chip: Generation, container: Container) -> bytes:
    return own_ident(chip) if container.ident is None else container.ident


def compiler_version(ident: bytes) -> str | None:
    version = re.search(rb"zin_ane_compiler v(\d{1,6}[\d.]{0,20})", ident)
    return version[1].decode() if version else None


def style_of(chip: Generation, container: Container) -> hwx.Style:
    ident = ident_of(chip, container)
    version = compiler_version(ident) or compiler_version(own_ident(chip)) or ""
    major = int(version.partition(".")[0])
    style = hwx.STYLES[max(first for first in hwx.STYLES if first <= major)]
    return style._replace(for_linux=ident.endswith(FOR_LINUX))
