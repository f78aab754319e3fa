"""`--set PATH=VALUE`, where the value is YAML."""

from anetools.errors import AneError
from anetools.program.edits import Change
from anetools.program.paths import split_path
from anetools.text import parser


def read_change(edit: str) -> Change:
    path, _, value = edit.partition("=")
    if not value.strip():
        raise AneError(f"--set: found {edit!r}, expected PATH=VALUE")
    try:
        return split_path(path), parser.parse(value).root
    except AneError as error:
        raise AneError(f"--set {path}: {str(error).removeprefix('line 1: ')}") from None
