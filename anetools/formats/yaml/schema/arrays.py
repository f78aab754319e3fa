"""Arrays and runs of bytes as values: inline, in a file, or as a hash."""

import base64
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from anetools.base.arrays import Array, chip_array, note_underflow
from anetools.base.errors import AneError
from anetools.base.files import ArrayFile
from anetools.base.files.npy import ShapeCheck
from anetools.base.limits import enforce
from anetools.base.tensors import ELEMENT_SIZES, Bytes
from anetools.formats.yaml.schema.nodes import Hex, Quoted, ValueNode, float_bits, is_numeral, to_real
from anetools.program.blocks import Digest

BYTE_KEYS = ("text", "hex", "zeros", "repeat", "size", "float16", "array")
_MAX_HEX = 1024  # bytes
_ARCHIVE = ".npz:"

SIDECAR_KEY = "x-anetools-sidecar"  # earlier releases ignore such a key, so the format keeps its version
SIDECAR_MARK = b"anetools sidecar"


def sidecar_comment(checksum: str) -> bytes:
    """The zip comment that ties a sidecar to its YAML."""
    return SIDECAR_MARK + b" " + checksum.encode()


def bytes_values(data: Bytes, dtype: str = "uint8") -> dict[str, Any]:
    """The keys that stand for these bytes."""
    array = np.frombuffer(data, np.uint8)
    if not array.any():
        return {"zeros": Hex(len(data))}
    if len(data) > 16 and len(data) % 2 == 0 and array.view(np.uint16).min() == array.view(np.uint16).max():
        return {"repeat": Quoted(data[:2].hex()), "size": Hex(len(data))}
    if dtype == "float16" and len(data) % 2 == 0:
        return {"float16": array.view(np.float16)}
    return {"hex": Quoted(data.hex())} if len(data) <= _MAX_HEX else {"array": array}


def string_values(data: bytes) -> dict[str, Any]:
    """Bytes that are usually text."""
    text = data.decode(errors="replace")
    return {"text": text} if text.encode() == data and b"\0" not in data else bytes_values(data)


def is_digest(node: ValueNode) -> bool:
    return isinstance(node.value, dict) and "sha256" in node.value


def read_digest(node: ValueNode) -> Digest:
    fields = node.fields(("sha256", "shape"), ("sha256", "shape"))
    return Digest(fields["sha256"].text().lower(), fields["shape"].integers())


class ArrayReader:
    """Array paths are relative to one folder and stay inside it, or inside a folder that is allowed."""

    def __init__(self, folder: Path, allowed: Iterable[Path] = ()) -> None:
        self.folder, self.roots = folder, [each.resolve() for each in (folder, *allowed)]
        self._files: dict[str, ArrayFile] = {}
        self._comments: dict[str, bytes] = {}
        self._total = 0

    def expect_sidecars(self, root: ValueNode) -> None:
        if node := root.entries().get(SIDECAR_KEY):
            self._comments = {name: sidecar_comment(each.text()) for name, each in node.entries().items()}

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _count(self, size: int) -> None:
        """Many references to one large array must not add up to more than a program can hold."""
        self._total += size
        enforce("file_size", self._total, "bytes of constants")

    def foresee(self, blocks: Iterable[ValueNode]) -> None:
        """Refuse blocks whose stated sizes add up to too much, before the first of them is filled."""
        total = 0
        for block in blocks:
            fields = {key.lower(): each for key, each in block.entries().items()}
            if "size" in fields:
                total += fields["size"].integer()
                end = fields["offset"].integer() + fields["size"].integer() if "offset" in fields else total
                with fields["size"].blamed():
                    enforce("file_size", max(total, end), "bytes of constants")

    def read(self, node: ValueNode, dtype: str | None = None, check: ShapeCheck | None = None) -> Array:
        """An array in this format of the chip; without one, as it is stored."""

        def admit(shape: tuple[int, ...]) -> None:
            if check:
                check(shape)
            self._count(prod(shape) * ELEMENT_SIZES[dtype or "float16"])

        with node.blamed():
            if is_digest(node):
                node.fail("found a hash, expected an array; only `ane diff` takes a digest")
            if isinstance(node.value, np.ndarray):
                array = node.value
                admit(array.shape)
            elif isinstance(node.value, str) and names_a_file(node.value):
                array = self._file(node.value, admit)
            else:
                array = self._encoded(node) if isinstance(node.value, dict) else _inline(node, dtype)
                admit(array.shape)
            return array if dtype is None else chip_array("array", array, dtype)

    def _file(self, reference: str, admit: ShapeCheck) -> Array:
        at = reference.lower().rfind(_ARCHIVE)
        name, member = (reference, None) if at < 0 else (reference[: at + 4], reference[at + len(_ARCHIVE) :])
        if name not in self._files:
            self._files[name] = ArrayFile(self._confined(name))
            self._refuse_other_sidecar(name)
        return self._files[name].read(member, admit)

    def _refuse_other_sidecar(self, name: str) -> None:
        """One that the user rewrote has lost its comment, or still has the right one."""
        archive = self._files[name].archive
        comment = archive.comment if archive else b""
        if comment.startswith(SIDECAR_MARK) and comment != self._comments.get(name, comment):
            raise AneError(
                f"{name}: found the sidecar of another program, expected the one that was written with this YAML;"
                f" disassemble again, or to use it anyway delete the key {SIDECAR_KEY}"
            )

    def _confined(self, name: str) -> Path:
        """The real path, with links followed. A path typed on Windows has backslashes."""
        path = self.folder / name
        path = Path(os.path.realpath(path if os.path.exists(path) else self.folder / name.replace("\\", "/")))
        if not any(path.is_relative_to(root) for root in self.roots):
            raise AneError(f"found {name!r}, expected a path inside {self.roots[0]}; allow others with --allow-dir")
        if not os.path.isfile(path):
            raise AneError(f"found no file {name[:200]!r} in {self.roots[0]}, expected a .npy or an .npz")
        return path

    def _encoded(self, node: ValueNode) -> Array:
        fields = node.fields(("dtype", "shape", "base64"), ("dtype", "shape", "base64"))
        dtype, shape = fields["dtype"].choice(ELEMENT_SIZES), fields["shape"].integers()
        data = base64.b64decode("".join(fields["base64"].text().split()), validate=True)
        if len(data) != prod(shape) * ELEMENT_SIZES[dtype]:
            fields["base64"].fail(f"found {len(data)} bytes, expected {prod(shape) * ELEMENT_SIZES[dtype]}")
        return np.frombuffer(data, dtype).reshape(shape)

    def bytes_of(self, node: ValueNode, fields: Mapping[str, ValueNode] | None = None) -> Bytes:
        """The bytes that one of BYTE_KEYS gives, among a mapping's `fields`."""
        fields = node.fields(BYTE_KEYS) if fields is None else fields
        given = [name for name in BYTE_KEYS if name in fields]
        if given != ["repeat", "size"] and (len(given) != 1 or given[0] in ("repeat", "size")):
            found = " and ".join(given) or "no bytes"
            node.fail(f"found {found}, expected one of: text, hex, zeros, repeat with size, float16, array")
        value = fields[given[0]]
        with value.blamed():
            if given[0] == "text":
                return value.text().encode()
            if given[0] == "hex":
                return value.hexadecimal()
            if given[0] in ("float16", "array"):
                array = self.read(value, "uint8" if given[0] == "array" else "float16")
                return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            size = fields.get("size", value).integer()
            self._count(size)
            if given[0] == "zeros":
                return bytes(size)
            pattern = value.hexadecimal() or b"\0"
            return memoryview(pattern * -(-size // len(pattern)))[:size]


def names_a_file(text: str) -> bool:
    return not is_numeral(text)


def _inline(node: ValueNode, dtype: str | None) -> Array:
    shape, level = [], [node.value]
    while level and isinstance(level[0], list):
        shape.append(len(level[0]))
        if not all(isinstance(each, list) and len(each) == shape[-1] for each in level):
            node.fail(f"found rows of different lengths, expected {shape[-1]} items in each")
        level = [item for each in level for item in each]
    if not set(map(type, level)) <= {str, Quoted}:
        level = [item.text() for item in _items(node, shape, level)]
    try:
        if dtype == "float16":
            array = np.array(list(map(float_bits, level)), np.uint16).view(np.float16).reshape(shape)
            if not shape and not level[0].strip().lower().startswith("0x"):
                note_underflow("constant", to_real(level[0]), array.item())
            return array
        return np.array([to_real(cell) for cell in level], np.float64).reshape(shape)
    except ValueError:
        for item in _items(node, shape, level):  # again, slowly, to name the item
            with item.blamed():
                float_bits(item.text()) if dtype == "float16" else item.real()
        raise


def _items(node: ValueNode, shape: list[int], cells: list[Any]) -> Iterator[ValueNode]:
    for index, cell in zip(product(*map(range, shape)), cells, strict=True):
        yield ValueNode(cell, (*node.path, *index))
