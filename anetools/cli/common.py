"""What the commands share: reading a program, and printing text that stays text."""

import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import wraps
from pathlib import Path
from typing import Any

import click

from anetools import storage
from anetools._limits import DEFAULTS, limits
from anetools.errors import printable
from anetools.files import read_bounded
from anetools.program.blocks import Listing
from anetools.program.model import Program
from anetools.text.nodes import to_integer

FILE = click.Path(path_type=Path, allow_dash=True)
FINDING = 1
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
_UNITS = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


def _limit(text: str) -> tuple[str, int]:
    name, _, value = text.lower().partition("=")
    try:
        number = to_integer(value[:-1]) * _UNITS[value[-1]] if value[-1:] in _UNITS else to_integer(value)
    except ValueError as error:
        raise click.BadParameter(f"{printable(name)}: {error}", param_hint="--limit") from None
    return name.replace("-", "_"), number


def reads_programs(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options of every command that takes a program."""

    @click.option("--limit", multiple=True, metavar="NAME=N", help=f"Change a limit: {', '.join(DEFAULTS)}.")
    @click.option(
        "--allow-dir", multiple=True, type=FILE, metavar="DIR", help="Let YAML name arrays in this folder too."
    )
    @wraps(function)
    def command(limit: Sequence[str], allow_dir: Sequence[Path], **arguments: Any) -> None:
        click.get_current_context().meta["allowed"] = allow_dir
        with limits(**dict(map(_limit, limit))):
            function(**arguments)

    return command


def allowed_folders() -> Sequence[Path]:
    return list(click.get_current_context().meta["allowed"])


def is_standard(path: Path) -> bool:
    return str(path) == "-"


def naming(path: Path) -> AbstractContextManager[None]:
    return storage.naming("standard input" if is_standard(path) else path)


def parse(path: Path) -> Program | Listing:
    with naming(path):
        data = read_bounded(sys.stdin.buffer) if is_standard(path) else storage.read_file(path)
        return storage.parse(data, path.parent, allowed_folders())


def load(path: Path) -> Program:
    parsed = parse(path)
    with naming(path):
        return storage.as_program(parsed)


def say(text: str = "", colour: str | None = None, bold: bool = False) -> None:
    """One line. Whatever came from a file is escaped, and colour appears only on a terminal."""
    text = printable(text)
    click.echo(text if os.environ.get("NO_COLOR") or not (colour or bold) else click.style(text, colour, bold=bold))


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[int] = ()) -> None:
    """Plain aligned columns, which never wrap. Those numbered in `right` align to the right."""
    table = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for at, row in enumerate(table):
        cells = (
            cell.rjust(width) if n in right else cell.ljust(width)
            for n, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        say("  ".join(cells).rstrip(), bold=at == 0)


def _plain(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list | tuple) else value


def say_json(report: Any) -> None:
    """Strict JSON: a number that is not finite becomes the string inf, -inf or nan."""
    click.echo(json.dumps(_plain(report), indent=2))


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
