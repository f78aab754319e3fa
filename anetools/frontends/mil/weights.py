"""Core ML's weight files, and the packing of their elements."""

import os
from math import prod
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.files.guard import note_input
from anetools.base.files.reading import file_bytes, is_mapping, refuse_wrapper, snapshot
from anetools.base.limits import MODEL_FILE_SIZE, enforce
from anetools.base.tensors import Bytes
from anetools.frontends.mil.syntax import BITS, Type
from anetools.isa.coefficients.compression import unpack_bits
from anetools.specs.mil import BLOB_MARK, BLOB_TYPES, BlobRecord

_MAX_AXES = 32
_MIN_SHARED_FILE = 1 << 20
_in_memory: WeakValueDictionary[tuple[int, ...], Array] = WeakValueDictionary()


def fixed_shape(kind: Type) -> tuple[int, ...]:
    """Of a constant, within the limits."""
    shape = tuple(extent for extent in kind.shape if extent is not None)
    if shape != kind.shape or len(shape) > _MAX_AXES:
        raise AneError(f"found a constant of shape {list(kind.shape)}, expected at most {_MAX_AXES} fixed extents")
    enforce("array_size", prod(max(extent, 1) for extent in shape) * kind.numpy.itemsize, "bytes of a constant")
    return shape


def unpacked_bits(data: Bytes, bits: int, count: int) -> Array:
    """Unsigned numbers of up to 8 bits each, lowest bit first."""
    if len(data) != -(-count * bits // 8):
        raise AneError(f"found {len(data)} bytes, expected {-(-count * bits // 8)} for {count} values of {bits} bits")
    return unpack_bits(np.frombuffer(data, np.uint8), bits)[:count]


def from_bytes(data: Bytes, kind: Type) -> Array:
    shape = fixed_shape(kind)
    if kind.element in BITS:
        values = unpacked_bits(data, BITS[kind.element], prod(shape)).reshape(shape)
        return np.asarray((values << 4).view(np.int8) >> 4) if kind.element == "int4" else values
    stored = np.dtype("<u2") if kind.element == "bf16" else kind.numpy.newbyteorder("<")
    if not stored.itemsize or len(data) != prod(shape) * stored.itemsize:
        raise AneError(f"found {len(data)} bytes, expected those of {kind.element} {list(shape)}")
    values = np.frombuffer(data, stored).reshape(shape)
    return np.asarray(values.astype(np.uint32) << 16).view(np.float32) if kind.element == "bf16" else values


def member(folder: Path, name: str) -> Path:
    """A file inside a model's folder. Hugging Face's cache makes each a link into `blobs`, beside `snapshots`."""
    path = Path(os.path.abspath(folder / name.replace("\0", "")))
    if not path.is_relative_to(os.path.abspath(folder)) or "\0" in name:
        raise AneError(f"found the path {name!r}, expected one inside the model's folder")
    target = path.resolve()
    caches = (each.parent / "blobs" for each in folder.resolve().parents if each.name == "snapshots")
    if not target.is_relative_to(folder.resolve()) and target.parent not in caches:
        raise AneError(f"found {name!r} to be a link, expected a file inside the model's folder")
    return path


def _shared_bytes(path: Path) -> Array:
    """The functions of one package may be loaded one at a time, and hold its weights once."""
    status = path.stat()
    if status.st_size < _MIN_SHARED_FILE:
        return file_bytes(path, 0, status.st_size)
    note_input(path)
    key = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    if (held := _in_memory.get(key)) is not None:
        return held
    return file_bytes(path, 0, status.st_size) if is_mapping() else _in_memory.setdefault(key, snapshot(path))


class WeightFiles:
    """Those that a model names. Its functions share each array."""

    def __init__(self, folder: Path, unpack: bool = True) -> None:
        self._folder, self._unpack = folder, unpack
        self._contents: dict[Path, memoryview] = {}
        self._arrays: dict[tuple[str, int, Type], Array] = {}
        self._total = 0

    def _open(self, name: str) -> memoryview:
        path = member(self._folder, name)
        if path not in self._contents:
            if not path.is_file():
                raise AneError(f"found no weight file {name!r}, expected it in the model's folder")
            refuse_wrapper(path, name)
            enforce("file_size", path.stat().st_size, f"bytes of {name}", MODEL_FILE_SIZE)
            self._contents[path] = _shared_bytes(path).data.toreadonly()
        return self._contents[path]

    def read(self, name: str, offset: int, kind: Type) -> Array:
        """`offset` is that of the array's record."""
        name = name.removeprefix("@model_path/")
        if (name, offset, kind) not in self._arrays:
            data = self._open(name)
            try:
                self._arrays[name, offset, kind] = self._array(_blob(data, offset, kind), kind)
            except AneError as error:
                raise AneError(f"{name}: offset {offset:#x}: {error}") from None
        return self._arrays[name, offset, kind]

    def _array(self, stored: memoryview, kind: Type) -> Array:
        self._total += len(stored)  # records that overlap must not add up without bound
        enforce("file_size", self._total, "bytes of constants", MODEL_FILE_SIZE)
        if kind.element in BITS and not self._unpack:
            return np.broadcast_to(kind.numpy.type(0), fixed_shape(kind))
        return from_bytes(stored, kind)


def _blob(data: memoryview, offset: int, kind: Type) -> memoryview:
    if not 0 <= offset <= len(data) - BlobRecord.sizeof():
        raise AneError(f"found the end of the file at {len(data):#x}, expected a record")
    record = BlobRecord.parse(data[offset : offset + BlobRecord.sizeof()])
    if record.mark != BLOB_MARK:
        raise AneError(f"mark: found {record.mark:#x}, expected {BLOB_MARK:#x}")
    if BLOB_TYPES.get(record.type) != kind.element:
        raise AneError(f"type: found {BLOB_TYPES.get(record.type, record.type)}, expected {kind.element}")
    if record.offset + record.size > len(data):
        end = record.offset + record.size
        raise AneError(f"size: found data up to {end:#x}, expected an end within the file's {len(data):#x} bytes")
    return data[record.offset : record.offset + record.size]
