"""What a tool works on: a program, a model or the path of either, as programs whose tasks are numbered through."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from anetools.base.errors import AneError
from anetools.base.files.names import as_path
from anetools.program.model import Program
from anetools.runtime import storage
from anetools.runtime.model_files import is_model

if TYPE_CHECKING:
    from anetools.runtime.model import Model

Subject: TypeAlias = "Program | Model"


def subject_of(given: object, argument: str, may_be_digest: bool = False) -> Subject:
    """`argument` is the name that the caller knows it by."""
    if isinstance(given, Program):
        return given
    if isinstance(given, str | PathLike):
        return _read(as_path(given, argument), may_be_digest)
    from anetools.runtime.model import Model  # a program alone does not need the compiler

    if not isinstance(given, Model):
        raise AneError(f"{argument}: found {type(given).__name__}, expected a Program, a model or a path")
    return given


def _read(path: Path, may_be_digest: bool) -> Subject:
    if is_model(path):
        model: Model = storage.load(path)
        return model
    with storage.naming(path):
        return storage.parse(storage.read_file(path), path.parent, may_be_digest=may_be_digest)


def numbered_programs(subject: Subject) -> list[tuple[int, Program]]:
    """Each program with the number of its first task."""
    if isinstance(subject, Program):
        return [(0, subject)]
    return [(part.first_task, part.program) for part in subject.parts]
