"""Reading programs, models and weights, from files or pipes, within the limits."""

import codecs
import mmap
import os
import re
import stat
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from io import BytesIO
from os import PathLike, fspath
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import BinaryIO
from weakref import WeakSet

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.files.guard import note_input
from anetools.base.limits import enforce

StrPath = str | PathLike[str]
TEXT_ENCODINGS = "UTF-8, or UTF-16 with a byte order mark"

_UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_HEAD, _CHUNK = 4096, 1 << 20
_MIN_SNAPSHOT = 1 << 26
_snapshots = WeakSet[mmap.mmap]()
_MIN_MAPPED_FILE = 128 << 20
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_ZIP = b"PK\x03\x04"
_PACKAGE_MEMBERS = ("Manifest.json", "model.mlmodel", "model.mil")
_PYTORCH_MEMBERS = ("archive_format", "data.pkl", "serialized_exported_program.json")

_mapped: ContextVar[dict[Path, Array] | None] = ContextVar("mapped", default=None)


def as_path(given: object, argument: str, expected: str = "a path") -> Path:
    """`argument` is the name that the caller knows it by."""
    name = fspath(given) if isinstance(given, PathLike) else given
    if not isinstance(name, str):
        raise AneError(f"{argument}: found {type(given).__name__}, expected {expected}")
    if "\0" in name:
        raise AneError(f"{argument}: found {name!r}, expected a path without a NUL character")
    return Path(name)


def open_input(path: Path) -> BinaryIO:
    note_input(path)
    return path.open("rb")


def is_binary(data: bytes) -> bool:
    """Every binary form has a NUL among its first words, unless it is cut short after its magic number."""
    return not data.startswith(_UTF16_BOMS) and (not data or b"\0" in data[:256] or data.startswith(b"\xce\xfa"))


def decode(data: bytes) -> str:
    try:
        return data.decode("utf-16" if data.startswith(_UTF16_BOMS) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        found = f"the byte {error.object[error.start]:#x}"
        raise AneError(f"line {line}: found {found}, expected {TEXT_ENCODINGS}") from None


def read_bounded(stream: BinaryIO) -> bytes:
    """A whole program. A regular file is refused by its size, before it is read."""
    head = stream.read(_HEAD)
    bound = ("file_size", "bytes of the file") if is_binary(head) else ("yaml_size", "bytes of YAML")
    with suppress(OSError):  # a stream in memory has no descriptor
        if stat.S_ISREG((status := os.fstat(stream.fileno())).st_mode):
            enforce(bound[0], status.st_size, bound[1])
            stream.seek(-len(head), os.SEEK_CUR)
            return stream.read(status.st_size)
    if head == bytes(_HEAD):
        raise AneError(f"offset 0x0: found {_HEAD} zero bytes, expected the start of a program")
    head += stream.read(_CHUNK)
    if len(head) > _CHUNK and not is_binary(head) and not re.search(rb"[:=]", head):
        raise AneError(f"found no key in the first {len(head):,} bytes of text, expected a program")
    return read_pipe(stream, head, *bound)


def read_pipe(pipe: BinaryIO, head: bytes, limit_name: str, what: str) -> bytes:
    data, chunk = BytesIO(), head
    while chunk:
        enforce(limit_name, data.tell() + len(chunk), what)
        data.write(chunk)
        chunk = pipe.read(_CHUNK)
    return data.getvalue()


def refuse_pointer(head: bytes, name: str = "") -> None:
    if head.startswith(_LFS_POINTER):
        prefix = f"{name}: " if name else ""
        raise AneError(f"{prefix}found a Git LFS pointer, expected the file that it stands for; run `git lfs pull`")


def refuse_wrapper(path: Path, name: str = "") -> None:
    """Of a regular file that should hold a program, a model or weights."""
    if not path.is_file():
        return
    with open_input(path) as stream:
        head = stream.read(len(_LFS_POINTER))
    refuse_pointer(head, name)
    if name or not head.startswith(_ZIP):  # bare weights may begin with any bytes
        return
    members: set[str] = set()
    with suppress(zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(path) as archive:
        members = {each.rpartition("/")[2] for each in archive.namelist()}
    if not members.isdisjoint(_PACKAGE_MEMBERS):
        raise AneError("found a zipped Core ML package, expected its folder; unzip it, and give the folder")
    if not members.isdisjoint(_PYTORCH_MEMBERS):
        raise AneError(
            "found a PyTorch archive, such as a .pt2, expected ONNX or Core ML;"
            " convert the model with torch.onnx.export or coremltools.convert"
        )
    raise AneError("found a zip archive, expected a program or a model; unzip it")


@contextmanager
def mapping() -> Iterator[dict[Path, Array]]:
    """Inside the block large files are mapped, and gathered in the result.

    Their arrays cost nothing until they are used, but change with the file, so they are not for a user to keep.
    """
    files: dict[Path, Array] = {}
    token = _mapped.set(files)
    try:
        yield files
    finally:
        _mapped.reset(token)


def file_bytes(path: Path, offset: int, length: int) -> Array:
    note_input(path)
    files = _mapped.get()
    if files is None or path.stat().st_size < _MIN_MAPPED_FILE:
        return np.fromfile(path, np.uint8, length, offset=offset)
    if path not in files:
        files[path] = np.asarray(np.memmap(path, np.uint8, "r"))
    return files[path][offset : offset + length]


def is_mapping() -> bool:
    return _mapped.get() is not None


def snapshot(path: Path) -> Array:
    """A file's bytes, which outlive changes to it. A large one is copied and mapped, so it need not stay in memory."""
    note_input(path)
    if path.stat().st_size >= _MIN_SNAPSHOT:
        with suppress(OSError), path.open("rb") as source, TemporaryFile() as copy:  # there may be no room for it
            copyfileobj(source, copy, 1 << 20)
            copy.flush()
            _snapshots.add(pages := mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ))
            return np.frombuffer(pages, np.uint8)
    return np.fromfile(path, np.uint8)


def release_snapshots() -> None:
    """Give their pages back to the system, which brings them in again if they are used."""
    for pages in list(_snapshots) if hasattr(mmap, "MADV_DONTNEED") else ():
        pages.madvise(mmap.MADV_DONTNEED)
