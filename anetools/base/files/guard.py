"""No output of a command may be one of its inputs, by any path or link.

Every reader calls `note_input` and every writer `note_output`, in either order. Files are known by their inodes.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from anetools.base.errors import AneError

_Inode = tuple[int, int]


class _Files(NamedTuple):
    inputs: dict[_Inode, Path]
    outputs: dict[_Inode, Path]  # those that exist already, and so would be replaced
    packages: dict[_Inode, Path]  # input folders in which nothing may be written
    output_folders: dict[_Inode, Path]  # each folder above an output, with that output


_files: ContextVar[_Files | None] = ContextVar("files", default=None)


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Around one command."""
    token = _files.set(_Files({}, {}, {}, {}))
    try:
        yield
    finally:
        _files.reset(token)


def note_input(path: Path) -> None:
    if (files := _files.get()) and (inode := _inode(path)):
        files.inputs.setdefault(inode, path)
        _refuse_overlap(files, inode)


def note_package(folder: Path) -> None:
    """A folder that is one input as a whole, such as an .mlpackage. Its files may be links to elsewhere."""
    if (files := _files.get()) and (inode := _inode(folder)):
        files.packages[inode] = folder
        for path in (folder, *folder.rglob("*")):
            note_input(path)


def note_output(path: Path) -> None:
    if not (files := _files.get()):
        return
    if inode := _inode(path):
        files.outputs[inode] = path
        _refuse_overlap(files, inode)
    for inode in filter(None, map(_inode, Path(os.path.realpath(path)).parents)):
        files.output_folders[inode] = path
        _refuse_overlap(files, inode)


def allow_rewrite(path: Path) -> None:
    """Of an input that is written again with nothing lost."""
    if (files := _files.get()) and (inode := _inode(path)):
        files.inputs.pop(inode, None)


def is_same_file(first: Path, second: Path) -> bool:
    return _inode(first) is not None and _inode(first) == _inode(second)


def _inode(path: Path) -> _Inode | None:
    """None for what holds no data: a free name, a device or a pipe."""
    with suppress(OSError, ValueError):
        status = os.stat(os.path.realpath(path))
        if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def _refuse_overlap(files: _Files, inode: _Inode) -> None:
    source, output = files.inputs.get(inode), files.outputs.get(inode)
    if source and output and is_same_file(source, output):  # a deleted file's inode may have been reused
        raise AneError(f"found the output {output}, which is the input {source}; expected another name, given with -o")
    if inode in files.packages and inode in files.output_folders:
        output, package = files.output_folders[inode], files.packages[inode]
        raise AneError(f"found the output {output}, which lies in the input {package}; expected a name outside it")
