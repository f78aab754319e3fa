"""`--set PATH=VALUE`, where the value is YAML."""

from anetools.base.errors import AneError
from anetools.formats.yaml import parser
from anetools.program.edits import Change
from anetools.program.paths import split_path


def read_change(edit: str) -> Change:
    path, _, value = edit.partition("=")
    if not value.strip():
        raise AneError(f"--set: found {edit!r}, expected PATH=VALUE")
    try:
        return split_path(path), parser.parse(value).root
    except AneError as error:
        raise AneError(f"--set {path}: {str(error).removeprefix('line 1: ')}") from None
