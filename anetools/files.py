"""Files: bounded reading of programs and arrays, and writing that leaves nothing half done."""

import os
import signal
import stat
import threading
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO, BinaryIO

import numpy as np

from anetools._limits import enforce, limit
from anetools.arrays import Array
from anetools.errors import AneError, one_of

_NPY_MAGIC, _ZIP_MAGIC = b"\x93NUMPY", b"PK"
_SPOOL = 64 << 20
_UNREADABLE = (ValueError, TypeError, EOFError, SyntaxError, TokenError, RuntimeError, zipfile.BadZipFile, zlib.error)


def read_bounded(stream: BinaryIO) -> bytes:
    """A whole file. A long pipe waits on disk, so that one without an end is refused in little memory."""
    with suppress(OSError):
        status = os.fstat(stream.fileno())
        if stat.S_ISREG(status.st_mode):
            enforce("file_size", status.st_size, "bytes of the file")
            return stream.read()
    head = stream.read(_SPOOL)
    if len(head) < _SPOOL:
        enforce("file_size", len(head), "bytes of the file")
        return head
    if not head[:4096].strip(b"\0"):  # no form starts so
        return head[:4096]
    from tempfile import TemporaryFile

    with TemporaryFile() as spool:
        while head and spool.tell() <= limit("file_size"):
            spool.write(head)
            head = stream.read(_SPOOL)
        enforce("file_size", spool.tell(), "bytes of the file")
        spool.seek(0)
        return spool.read()


def _read_npy(stream: IO[bytes]) -> Array:
    """The header is checked before the elements are allocated. Pickles are never loaded."""
    version = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):
        shape, is_fortran, dtype = read_header(stream)
    if dtype.kind not in "biuf":
        raise AneError(f"found dtype {dtype}, expected real numbers" + "; pickles are never loaded" * dtype.hasobject)
    enforce("array_size", prod(shape) * dtype.itemsize, "bytes of the array")
    array = np.empty(shape[::-1] if is_fortran else shape, dtype)
    buffer, at = array.reshape(-1).view(np.uint8).data, 0
    while at < len(buffer):
        chunk = stream.read(min(len(buffer) - at, 1 << 22))
        if not chunk:
            raise AneError(f"found {at} bytes of elements, expected {len(buffer)} for shape {shape}")
        buffer[at : at + len(chunk)] = chunk
        at += len(chunk)
    return array.T if is_fortran else array


class ArrayFile:
    """A .npy or an .npz, told from its content. An archive's arrays are read one at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._errors(), path.open("rb") as stream:
            magic = stream.read(len(_NPY_MAGIC))
            if not magic.startswith((_NPY_MAGIC, _ZIP_MAGIC)):
                raise AneError(f"found {magic!r} at its start, expected a NumPy .npy or .npz; pickles are never loaded")
            self.archive = zipfile.ZipFile(path) if magic.startswith(_ZIP_MAGIC) else None
        self.members = {name.removesuffix(".npy"): name for name in self.archive.namelist()} if self.archive else {}

    def read(self, name: str | None = None) -> Array:
        """Without a name, the only array."""
        with self._errors():
            if self.archive is None:
                if name is not None:
                    raise AneError(f"found a single array, expected an .npz with {name!r}")
                with self.path.open("rb") as stream:
                    return _read_npy(stream)
            name = next(iter(self.members)) if name is None and len(self.members) == 1 else name
            if name not in self.members:
                raise AneError(f"array name: {one_of(name or '', self.members)}")
            with self.archive.open(self.members[name]) as member:
                return _read_npy(member)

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
    array = np.ascontiguousarray(array)
    np.lib.format.write_array_header_1_0(stream, np.lib.format.header_data_from_array_1_0(array))
    stream.write(array.reshape(-1).view(np.uint8).data)


class ArchiveWriter:
    """An .npz, one array at a time. Its bytes depend on the arrays alone."""

    def __init__(self, stream: BinaryIO, comment: bytes = b"") -> None:
        self.archive = zipfile.ZipFile(stream, "w")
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


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back for a moment."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    previous = {
        each: signal.signal(each, lambda number, _: caught.append(number)) for each in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        for pending in caught:
            signal.raise_signal(pending)


class Outputs:
    """Files that take their names together, and only once all of them are complete."""

    def __init__(self) -> None:
        self._streams, self._renames = ExitStack(), list[tuple[Path, Path]]()

    def open(self, path: Path) -> BinaryIO:
        self._current = path
        if path.exists() and not path.is_file():  # a device or a pipe cannot be replaced
            return self._streams.enter_context(path.open("wb"))
        target = path.resolve()
        temporary = target.with_name(f".ane-{os.urandom(6).hex()}.tmp")
        self._renames.append((temporary, target))
        stream = self._streams.enter_context(temporary.open("xb"))
        if target.exists():
            temporary.chmod(stat.S_IMODE(target.stat().st_mode))
        return stream

    def close(self) -> None:
        """Release the files that are written so far, which still wait for their names."""
        self._streams.close()

    def __enter__(self) -> "Outputs":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        try:
            self.close()
            if error is None:
                with _uninterrupted():
                    for temporary, target in self._renames:
                        temporary.replace(target)
        except OSError as failure:
            error = error or failure
        finally:
            for temporary, _ in self._renames:
                temporary.unlink(missing_ok=True) if temporary.parent.is_dir() else None
        if isinstance(error, OSError) and not isinstance(error, BrokenPipeError) and hasattr(self, "_current"):
            raise AneError(f"{self._current}: cannot write: {error.strerror or error}") from None
        if isinstance(error, BrokenPipeError):
            raise error
