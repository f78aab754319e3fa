"""The paths that callers of the library give."""

from os import PathLike, fspath
from pathlib import Path

from anetools.base.errors import AneError

StrPath = str | PathLike[str]


def as_path(given: object, argument: str, expected: str = "a path") -> Path:
    """`argument` is the name that the caller knows it by."""
    name = fspath(given) if isinstance(given, PathLike) else given
    if not isinstance(name, str):
        raise AneError(f"{argument}: found {type(given).__name__}, expected {expected}")
    if "\0" in name:
        raise AneError(f"{argument}: found {name!r}, expected a path without a NUL character")
    return Path(name)
