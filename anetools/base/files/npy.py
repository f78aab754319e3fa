"""NumPy's .npy and .npz. A header is judged before its elements are allocated, and pickles are never loaded."""

import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, BinaryIO

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError, one_of
from anetools.base.limits import enforce

ShapeCheck = Callable[[tuple[int, ...]], object]
"""Raises to refuse an array before it is read."""

_NPY_MAGIC, _ZIP_MAGIC = b"\x93NUMPY", b"PK"
_LONGEST_HEADER = 10_000  # NumPy's own bound, which it tests only after reading
_CHUNK = 4 << 20
_BOUNDED_COMPRESSION = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # zipfile expands the others all at once
_UNREADABLE = (
    *(ValueError, TypeError, OverflowError, EOFError, SyntaxError, RuntimeError),
    *(TokenError, zipfile.BadZipFile, zlib.error),
)


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    is_first_version = np.lib.format.read_magic(stream) == (1, 0)
    prefix = stream.read(2 if is_first_version else 4)
    if (size := int.from_bytes(prefix, "little")) > _LONGEST_HEADER:
        raise AneError(f"found a header of {size:,} bytes, expected at most {_LONGEST_HEADER:,}")
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):  # about files from Python 2
        return read(BytesIO(prefix + stream.read(size)))


def _read_npy(stream: IO[bytes], check: ShapeCheck | None) -> Array:
    shape, is_fortran, dtype = _read_header(stream)
    if dtype.kind not in "biuf":
        raise AneError(f"found dtype {dtype}, expected real numbers" + "; pickles are never loaded" * dtype.hasobject)
    enforce("array_size", prod(shape) * dtype.itemsize, "bytes of the array")
    if check:
        check(shape)
    array = np.empty(shape[::-1] if is_fortran else shape, dtype.newbyteorder("="))
    buffer, at = array.reshape(-1).view(np.uint8).data, 0
    while at < len(buffer):
        chunk = stream.read(min(len(buffer) - at, _CHUNK))
        if not chunk:
            raise AneError(f"found {at} bytes of elements, expected {len(buffer)} for shape {shape}")
        buffer[at : at + len(chunk)] = chunk
        at += len(chunk)
    if not dtype.isnative:
        array.byteswap(inplace=True)
    return array.T if is_fortran else array


def _read_to_end(pipe: IO[bytes], start: bytes) -> bytes:
    data = BytesIO()
    data.write(start)
    while chunk := pipe.read(_CHUNK):
        enforce("array_size", data.tell() + len(chunk), "bytes from a pipe")
        data.write(chunk)
    return data.getvalue()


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
        with self._errors(), path.open("rb") as stream:
            magic = stream.read(len(_NPY_MAGIC))
            if not magic.startswith((_NPY_MAGIC, _ZIP_MAGIC)):
                raise AneError(f"found {magic!r} at its start, expected a NumPy .npy or .npz; pickles are never loaded")
            self._piped = None if stream.seekable() else _read_to_end(stream, magic)  # a pipe opens only once
            source = path if self._piped is None else BytesIO(self._piped)
            self.archive = zipfile.ZipFile(source) if magic.startswith(_ZIP_MAGIC) else None
        self.members = {name.removesuffix(".npy"): name for name in self.archive.namelist()} if self.archive else {}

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
        with self.archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
            write_npy(member, array)

    def __enter__(self) -> "ArchiveWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.archive.close()


def is_foreign_archive(path: Path, comment: bytes) -> bool:
    """Whether something other than an archive with our comment has this name."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment != comment
    except (OSError, *_UNREADABLE):
        return path.exists()
