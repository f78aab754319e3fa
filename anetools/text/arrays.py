"""Arrays and runs of bytes in YAML: inline, in a file beside it, or as a hash."""

import base64
from collections.abc import Callable, Iterable, Mapping
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from anetools._limits import enforce
from anetools.arrays import Array, chip_array
from anetools.errors import AneError
from anetools.files import ArrayFile
from anetools.listing.model import Digest
from anetools.program import ELEMENT_SIZES, Bytes
from anetools.text.nodes import Node, to_real
from anetools.text.scalars import float_bits, float_text, quote

Sidecar = Callable[[str, Array], str]
"""Stores an array under a name, and returns how YAML refers to it."""

BYTE_KEYS = ("text", "hex", "zeros", "repeat", "size", "float16", "array")
_MOST_BESIDE_SIDECAR = 256  # elements that stay inline although there is a sidecar
_MOST_AS_DECIMALS = 1 << 20  # beyond this, text that must be self-contained holds base64
_LONGEST_HEX = 1024  # bytes
_ARCHIVE = ".npz:"


def _listed(cells: Any) -> str:
    return f"[{', '.join(cells if isinstance(cells[0], str) else map(_listed, cells))}]" if cells else "[]"


def array_text(array: Array | Digest, name: str, sidecar: Sidecar | None, indent: str = "") -> str:
    """What follows the key. With an indent, each row of a matrix has its own line."""
    if isinstance(array, Digest):
        return f' {{sha256: "{array.sha256}", shape: {list(array.shape)}}}'
    if sidecar and array.size > _MOST_BESIDE_SIDECAR:
        return f" {quote(sidecar(name, array))}"
    if array.size > _MOST_AS_DECIMALS or (array.dtype == np.uint8 and not indent):
        encoded = base64.b64encode(np.ascontiguousarray(array).data).decode()
        return f' {{dtype: {array.dtype}, shape: {list(array.shape)}, base64: "{encoded}"}}'
    shape = array.shape[:-2] if array.ndim > 3 and array.shape[-2:] == (1, 1) else array.shape
    flat = array.reshape(-1)
    cells = list(
        map(float_text, flat.view(np.uint16).tolist()) if array.dtype == np.float16 else map(str, flat.tolist())
    )
    rows = np.array(cells, object).reshape(shape).tolist() if len(shape) > 1 else cells
    return "".join(f"\n{indent}- {_listed(row)}" for row in rows) if len(shape) > 1 and indent else f" {_listed(rows)}"


def bytes_text(data: Bytes, name: str = "", sidecar: Sidecar | None = None, dtype: str = "uint8") -> str:
    """The keys of a flow mapping that stand for these bytes."""
    array = np.frombuffer(data, np.uint8)
    if not array.any():
        return f"zeros: {len(data):#x}"
    if len(data) > 16 and len(data) % 2 == 0 and array.view(np.uint16).min() == array.view(np.uint16).max():
        return f'repeat: "{data[:2].hex()}", size: {len(data):#x}'
    if dtype == "float16" and len(data) % 2 == 0:
        return f"float16:{array_text(array.view(np.float16), name, sidecar)}"
    if len(data) <= _LONGEST_HEX:
        return f'hex: "{data.hex()}"'
    return f"array:{array_text(array, name, sidecar)}"


def string_text(data: bytes) -> str:
    """Bytes that are usually text."""
    text = data.decode(errors="replace")
    return f"{{text: {quote(text)}}}" if text.encode() == data and b"\0" not in data else f"{{{bytes_text(data)}}}"


def is_digest(node: Node) -> bool:
    return isinstance(node.value, dict) and "sha256" in node.value


def read_digest(node: Node) -> Digest:
    fields = node.fields(("sha256", "shape"), ("sha256", "shape"))
    return Digest(fields["sha256"].text().lower(), fields["shape"].integers())


class ArrayReader:
    """Array paths are relative to the YAML's folder and stay inside it, or inside a folder that is allowed."""

    def __init__(
        self, folder: Path, allowed: Iterable[Path] = (), in_memory: Mapping[str, Array] | None = None
    ) -> None:
        self.folder, self.roots = folder, [each.resolve() for each in (folder, *allowed)]
        self.in_memory = in_memory or {}
        self._files: dict[str, ArrayFile] = {}
        self._total = 0

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _count(self, size: int) -> None:
        """Many references to one large array must not add up to more than a program can hold."""
        self._total += size
        enforce("file_size", self._total, "bytes of constants")

    def read(self, node: Node, dtype: str | None = None) -> Array:
        """An array in this format of the chip; without one, as it is stored."""
        with node.blamed():
            if is_digest(node):
                node.fail("found a hash, expected an array; only `ane diff` takes a digest")
            if isinstance(node.value, dict):
                array = self._encoded(node)
            elif isinstance(node.value, str) and names_a_file(node.value):
                array = self._file(node.value)
            else:
                array = _inline(node, dtype)
            self._count(array.size * min(array.itemsize, 2))
            return array if dtype is None else chip_array(str(node.path[-1]), array, dtype)

    def _file(self, reference: str) -> Array:
        if reference in self.in_memory:
            return self.in_memory[reference]
        at = reference.lower().rfind(_ARCHIVE)
        name, member = (reference, None) if at < 0 else (reference[: at + 4], reference[at + len(_ARCHIVE) :])
        if name not in self._files:
            try:
                path = self.folder / name
                path = (path if path.exists() else self.folder / name.replace("\\", "/")).resolve()
                is_file = path.is_file()
            except (OSError, RuntimeError) as error:
                raise AneError(f"{name}: {getattr(error, 'strerror', error)}") from None
            if not any(path.is_relative_to(root) for root in self.roots):
                raise AneError(
                    f"found {name!r}, expected a path inside the YAML's folder; allow another with --allow-dir"
                )
            if not is_file:
                raise AneError(f"found no file {name!r} in {self.folder}, expected a .npy or an .npz")
            self._files[name] = ArrayFile(path)
        return self._files[name].read(member)

    def _encoded(self, node: Node) -> Array:
        fields = node.fields(("dtype", "shape", "base64"), ("dtype", "shape", "base64"))
        dtype, shape = fields["dtype"].choice(ELEMENT_SIZES), fields["shape"].integers()
        data = base64.b64decode("".join(fields["base64"].text().split()), validate=True)
        if len(data) != prod(shape) * ELEMENT_SIZES[dtype]:
            fields["base64"].fail(f"found {len(data)} bytes, expected {prod(shape) * ELEMENT_SIZES[dtype]}")
        return np.frombuffer(data, dtype).reshape(shape)

    def bytes_of(self, node: Node, fields: Mapping[str, Node] | None = None) -> Bytes:
        """The bytes that one of BYTE_KEYS gives, among a mapping's `fields`."""
        fields = node.fields(BYTE_KEYS) if fields is None else fields
        given = [name for name in BYTE_KEYS if name in fields and (name != "size" or "repeat" not in fields)]
        if len(given) != 1 or given == ["size"] or ("repeat" in fields) > ("size" in fields):
            node.fail(
                f"found {', '.join(given) or 'no bytes'}, expected text, hex, zeros, repeat and size, float16 or array"
            )
        value = fields[given[0]]
        with value.blamed():
            if given[0] == "text":
                return value.text().encode()
            if given[0] == "hex":
                return bytes.fromhex(value.text())
            if given[0] in ("float16", "array"):
                array = self.read(value, "uint8" if given[0] == "array" else "float16")
                return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            size = fields.get("size", value).integer()
            self._count(size)
            if given[0] == "zeros":
                return bytes(size)
            pattern = bytes.fromhex(value.text()) or b"\0"
            return memoryview(pattern * -(-size // len(pattern)))[:size]


def names_a_file(text: str) -> bool:
    try:
        to_real(text)
    except ValueError:
        return True
    return False


def _inline(node: Node, dtype: str | None) -> Array:
    shape, level = [], [node.value]
    while level and isinstance(level[0], list):
        shape.append(len(level[0]))
        if not all(isinstance(each, list) and len(each) == shape[-1] for each in level):
            node.fail(f"found rows of different lengths, expected {shape[-1]} items in each")
        level = [item for each in level for item in each]
    try:
        if dtype == "float16":
            return np.array(list(map(float_bits, level)), np.uint16).view(np.float16).reshape(shape)
        return np.array([to_real(cell) for cell in level], np.float64).reshape(shape)
    except (ValueError, TypeError, AttributeError):
        # Again, slowly, to name the item.
        for at, cell in enumerate(level):
            item = Node(cell, (*node.path, *map(int, np.unravel_index(at, shape))))
            with item.blamed():
                float_bits(item.text()) if dtype == "float16" else item.real()
        raise
