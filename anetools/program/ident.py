"""The ident string: which compiler made a file, and so which layout rules it follows."""

import re

from anetools.program.container import Container
from anetools.specs import hwx
from anetools.specs.generations import Generation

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
