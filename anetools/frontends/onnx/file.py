"""An .onnx file, its external data and its types. A weight goes from the disk to its array with no copy between."""

import os
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import TensorProto, helper, numpy_helper

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.files.reading import file_bytes, refuse_wrapper
from anetools.base.limits import MODEL_FILE_SIZE, enforce, spend
from anetools.graph.node import Node

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5  # protobuf's wire types
_TO_WEIGHTS = (7, 5, 9)  # the field numbers of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data
MAX_PLANNED = 1 << 16  # elements: a verdict on a layer needs no values of a larger constant
_MAX_AXES = 32
REAL_TYPES = "float16", "float32", "float64", "bfloat16"


class _Span(NamedTuple):
    path: Path
    offset: int
    length: int


class ModelFile:
    """`model` is the file's protobuf without the bytes of its initializers, which `initializers` reads."""

    def __init__(self, path: Path, unpack: bool = True) -> None:
        """Without `unpack`, large weights of a type that NumPy lacks have only their shapes."""
        self._unpack = unpack
        self.path = path
        refuse_wrapper(path)
        self._spans: list[_Span | None] = []  # one for each initializer
        self._size = size = path.stat().st_size
        enforce("file_size", size, "bytes of the model", MODEL_FILE_SIZE)
        with path.open("rb") as stream:
            skeleton = self._without_weights(stream, size, _TO_WEIGHTS)
        try:
            self.model = onnx.ModelProto.FromString(skeleton)
        except DecodeError:
            raise AneError("found a damaged protobuf, expected an ONNX model") from None
        if not self.model.HasField("graph"):
            raise AneError("found no graph, expected an ONNX model")

    def initializers(self) -> list[Array]:
        """All are held to the limits before the first is read."""
        tensors = self.model.graph.initializer
        spans = [self._external(tensor) or span for tensor, span in zip(tensors, self._spans, strict=True)]
        enforce("memory", sum(span.length for span in spans if span), "bytes of weights")
        return list(map(self.array, tensors, spans))

    def array(self, tensor: TensorProto, span: _Span | None = None) -> Array:
        what = f"tensor {tensor.name!r}"
        dtype, shape = element_type(tensor.data_type), tuple(tensor.dims)
        check_shape(shape, dtype, what)
        span = span or self._external(tensor)
        if span is not None and dtype.isbuiltin == 1:
            size = prod(shape) * dtype.itemsize
            if span.length != size:
                raise AneError(f"{what}: found {span.length} bytes, expected {size} for {dtype} {list(shape)}")
            return file_bytes(*span).view(dtype).reshape(shape)
        if span is not None and not self._unpack and prod(shape) > MAX_PLANNED:
            return np.broadcast_to(np.zeros((), np.float32 if dtype.name == "bfloat16" else dtype), shape)
        if span is not None:  # a packed type, which the library unpacks
            spend("memory", prod(shape) * (4 if dtype.name == "bfloat16" else 1), "bytes of computed constants")
            tensor = TensorProto(data_type=tensor.data_type, dims=shape, raw_data=file_bytes(*span).tobytes())
        try:
            array = numpy_helper.to_array(tensor)
        except (ValueError, TypeError) as error:
            raise AneError(f"{what}: {error}") from None
        return array.astype(np.float32) if dtype.name == "bfloat16" else array

    def sparse_array(self, tensor: onnx.SparseTensorProto) -> Array:
        values, indices = self.array(tensor.values), self.array(tensor.indices)
        check_shape(tuple(tensor.dims), values.dtype, f"tensor {tensor.values.name!r}")
        spend("memory", prod(tensor.dims) * values.itemsize, "bytes of computed constants")
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        if indices.ndim == 1:
            dense.flat[indices] = values
        else:
            dense[tuple(indices.T)] = values
        return dense

    def _external(self, tensor: TensorProto) -> _Span | None:
        if tensor.data_location != TensorProto.EXTERNAL:
            return None
        what = f"tensor {tensor.name!r}"
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path = self._beside(entries.get("location", ""), what)
        refuse_wrapper(path, entries["location"])
        size = path.stat().st_size
        offset = _count(entries.get("offset", "0"), f"{what}: offset")
        length = _count(entries["length"], f"{what}: length") if "length" in entries else max(size - offset, 0)
        if offset + length > size:
            raise AneError(f"{what}: found {size} bytes in {path.name}, expected at least {offset + length}")
        self._size += length
        enforce("file_size", self._size, "bytes of the model and its external data", MODEL_FILE_SIZE)
        return _Span(path, offset, length)

    def _beside(self, location: str, what: str) -> Path:
        """With links followed, data must lie in the model's folder, or next to the file that the model links to.

        The second is how Hugging Face's cache keeps a model and its data.
        """
        folder = Path(os.path.realpath(self.path.parent))
        path = Path(os.path.realpath(folder / location.replace("\0", "")))
        if not path.is_relative_to(folder) and path.parent != Path(os.path.realpath(self.path)).parent:
            raise AneError(f"{what}: found {location[:200]!r}, expected a path inside {folder}")
        if not os.path.isfile(path):
            raise AneError(f"{what}: found no file {location[:200]!r} in {folder}, expected its external data")
        return path

    def _without_weights(self, stream: BinaryIO, end: int, route: tuple[int, ...]) -> bytes:
        """The message up to `end`, less the field that `route` leads to. Parsing it whole would hold it three times."""
        kept = []
        while stream.tell() < end:
            start = stream.tell()
            number, wire_type, length = _field_header(stream, end)
            body = stream.tell()
            if (number, wire_type) != (route[0], _BYTES):
                stream.seek(start)
                kept.append(stream.read(body - start + length))
            elif len(route) == 1:
                self._spans[-1] = _Span(self.path, body, length)
                stream.seek(body + length)
            else:
                if len(route) == 2:
                    self._spans.append(None)
                inner = self._without_weights(stream, body + length, route[1:])
                kept += [_encode_varint(number << 3 | _BYTES), _encode_varint(len(inner)), inner]
        return b"".join(kept)


def element_type(code: int) -> np.dtype[Any]:
    try:
        return helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise AneError(f"found the element type {code}, expected one that onnx {onnx.__version__} knows") from None


def graph_type(dtype: np.dtype[Any]) -> str:
    """The type of a tensor that exists at run time."""
    if dtype.name in REAL_TYPES:
        return "float32" if dtype.name == "bfloat16" else dtype.name
    if dtype.isbuiltin != 1 or dtype.kind not in "biu":
        found = "text" if dtype.kind in "OUS" else dtype.name
        raise AneError(f"found a tensor of {found}, expected real numbers of 16 bits or more, integers or truth values")
    return dtype.name


def cpu_type(node: Node) -> np.dtype[Any]:
    """What a node is computed in."""
    dtype = np.dtype(node.dtype) if node.constant is None else node.constant.dtype
    return np.dtype(np.float32) if dtype.name in REAL_TYPES else dtype


def type_proto(node: Node) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(cpu_type(node)), node.shape)


def check_shape(shape: tuple[int, ...], dtype: np.dtype[Any], what: str) -> None:
    if len(shape) > _MAX_AXES or any(extent < 0 for extent in shape):
        raise AneError(f"{what}: found shape {list(shape[:40])}, expected up to {_MAX_AXES} extents of 0 or more")
    enforce("array_size", prod(max(extent, 1) for extent in shape) * dtype.itemsize, f"{what}: bytes")


def _count(text: str, what: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 20):
        raise AneError(f"{what}: found {text[:40]!r}, expected a number of bytes")
    return int(text)


def _field_header(stream: BinaryIO, end: int) -> tuple[int, int, int]:
    """A field's number and wire type, and how many of its bytes are still to come."""
    start = stream.tell()
    number, wire_type = divmod(_decode_varint(stream), 8)
    if not number:
        raise AneError(f"offset {start:#x}: found field number 0, expected a field of an ONNX model")
    if wire_type == _VARINT:
        _decode_varint(stream)
        length = 0
    elif wire_type == _BYTES:
        length = _decode_varint(stream)
    elif wire_type in (_FIXED32, _FIXED64):
        length = 4 if wire_type == _FIXED32 else 8
    else:
        raise AneError(f"offset {start:#x}: found wire type {wire_type}, expected a field of an ONNX model")
    if stream.tell() + length > end:
        raise AneError(f"offset {start:#x}: found a field that ends at {stream.tell() + length:#x}, past {end:#x}")
    return number, wire_type, length


def _decode_varint(stream: BinaryIO) -> int:
    start, value = stream.tell(), 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)
        if not byte:
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise AneError(f"offset {start:#x}: found a number without an end, expected a field of an ONNX model")


def _encode_varint(value: int) -> bytes:
    groups = bytearray()
    while value >= 0x80:
        groups.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*groups, value])
