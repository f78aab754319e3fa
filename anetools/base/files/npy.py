"""NumPy's .npy and .npz. A header is judged before its elements are allocated, and pickles are never loaded."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from io import BytesIO
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO, BinaryIO
from urllib.parse import quote, unquote

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError, one_of
from anetools.base.files.reading import open_input, read_pipe, refuse_pointer
from anetools.base.limits import enforce

ShapeCheck = Callable[[tuple[int, ...]], object]
"""Raises to refuse an array before it is read."""

_NPY_MAGIC, _ZIP_MAGIC = b"\x93NUMPY", b"PK"
_MAX_HEADER = 1 << 14  # NumPy tests its own, lower bound only after reading
_UNSAFE_NAME = re.compile(r"^(\w:)?/|(^|/)\.\.(/|$)|[\\\0]|%(2F|2E|5C|00|25)")  # or one that looks encoded
_BOUNDED_COMPRESSION = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # zipfile expands the others all at once
_UNREADABLE = (
    *(ValueError, TypeError, OverflowError, EOFError, SyntaxError, RuntimeError),
    *(TokenError, zipfile.BadZipFile, zlib.error),
)


def _read_npy(stream: IO[bytes], check: ShapeCheck | None) -> Array:
    head, npy = BytesIO(stream.read(_MAX_HEADER)), np.lib.format
    with warnings.catch_warnings(action="ignore"):  # about files from Python 2
        read_header = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(head)
        if dtype.kind not in "biuf":
            pickles = "; pickles are never loaded" * dtype.hasobject
            raise AneError(f"found dtype {dtype}, expected real numbers{pickles}")
        enforce("array_size", prod(shape) * dtype.itemsize, "bytes of the array")
        if check:
            check(shape)
        stream.seek(0)
        array: Array = npy.read_array(stream)
    return array.astype(dtype.newbyteorder("="), copy=False)


def _member_name(name: str) -> str:
    """A name that would lead out of the folder where the archive is unpacked is percent-encoded."""
    return quote(name, safe="").replace("..", "%2E%2E") if _UNSAFE_NAME.search(name) else name


def _array_name(member: str) -> str:
    stem = member.removesuffix(".npy")
    return unquote(stem) if _member_name(unquote(stem)) == stem else stem


def is_array_file(path: Path) -> bool:
    """Whether it is a .npy or an .npz, and no other bytes. A pipe cannot be looked into, so it is neither."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as stream:
            magic = stream.read(len(_NPY_MAGIC))
    except OSError:  # whoever reads it next will say so
        return False
    return magic == _NPY_MAGIC or (magic.startswith(_ZIP_MAGIC) and path.suffix.lower() == ".npz")


class ArrayFile:
    """A .npy or an .npz, told from its content. An archive's arrays are read one at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._errors(), open_input(path) as stream:
            magic = stream.read(len(_NPY_MAGIC))
            if not magic.startswith((_NPY_MAGIC, _ZIP_MAGIC)):
                refuse_pointer(magic + stream.read(64))
                raise AneError(f"found {magic!r} at its start, expected a NumPy .npy or .npz; pickles are never loaded")
            # A pipe opens only once.
            self._piped = None if stream.seekable() else read_pipe(stream, magic, "array_size", "bytes from a pipe")
            source = path if self._piped is None else BytesIO(self._piped)
            self.archive = zipfile.ZipFile(source) if magic.startswith(_ZIP_MAGIC) else None
        self.members = {_array_name(name): name for name in self.archive.namelist()} if self.archive else {}

    def read(self, name: str | None = None, check: ShapeCheck | None = None) -> Array:
        """Without a name, the only array."""
        with self._errors():
            if self.archive is None:
                if name is not None:
                    raise AneError(f"found a single array, expected an .npz with {name!r}")
                with self.path.open("rb") if self._piped is None else BytesIO(self._piped) as stream:
                    return _read_npy(stream, check)
            name = next(iter(self.members)) if name is None and len(self.members) == 1 else name
            if name not in self.members:
                raise AneError(f"array name: {one_of(name or '', self.members)}")
            if self.archive.getinfo(self.members[name]).compress_type not in _BOUNDED_COMPRESSION:
                raise AneError("found another compression, expected none or deflate, as NumPy writes")
            with self.archive.open(self.members[name]) as member:
                return _read_npy(member, check)

    def close(self) -> None:
        if self.archive:
            self.archive.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except AneError as error:
            raise AneError(f"{self.path}: {error}") from None
        except OSError as error:
            raise AneError(f"{self.path}: {error.strerror or error}") from None
        except _UNREADABLE as error:
            raise AneError(f"{self.path}: found a damaged array file: {error}") from None


def write_npy(stream: IO[bytes], array: Array) -> None:
    """Through the stream itself: NumPy's shortcut for real files can miss a full disk."""
    array = np.asarray(array, order="C")
    np.lib.format.write_array_header_1_0(stream, np.lib.format.header_data_from_array_1_0(array))
    stream.write(array.reshape(-1).view(np.uint8).data)


class _Forward:
    """A stream that zipfile cannot seek in. It would go back to mend headers, which appending cannot do."""

    def __init__(self, stream: BinaryIO) -> None:
        self.write, self.flush = stream.write, stream.flush

    def close(self) -> None:
        """The stream is its owner's to close."""


class ArchiveWriter:
    """An .npz, one array at a time. Its bytes depend on the arrays alone."""

    def __init__(self, stream: BinaryIO, comment: bytes = b"") -> None:
        is_new_file = getattr(stream, "mode", "") == "xb"
        self.archive = zipfile.ZipFile(stream if is_new_file else _Forward(stream), "w")
        self.archive.comment = comment

    def add(self, name: str, array: Array) -> None:
        with self.archive.open(zipfile.ZipInfo(f"{_member_name(name)}.npy"), "w", force_zip64=True) as member:
            write_npy(member, array)

    def checksum(self) -> str:
        """Of the names and the contents so far."""
        members = [(each.filename, each.file_size, each.CRC) for each in self.archive.infolist()]
        return sha256(repr(members).encode()).hexdigest()[:16]

    def __enter__(self) -> "ArchiveWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.archive.close()


def archive_comment(path: Path) -> bytes:
    """The zip comment, which marks our own archives. It is empty for any other file."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment
    except (OSError, *_UNREADABLE):
        return b""
