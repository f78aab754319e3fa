"""Differences between two constant blocks: tables by entry, and arrays in summary."""

from collections.abc import Hashable, Iterator
from zlib import crc32

import numpy as np

from anetools.arrays import Array
from anetools.coefficients.packing import bits_of
from anetools.coefficients.table import Table
from anetools.isa.strided import tiles
from anetools.program.blocks import Constant, Digest
from anetools.program.values.coefficients import table_values
from anetools.tensors import Bytes
from anetools.text.flow import texts
from anetools.text.scalars import float_text
from anetools.tools.comparison import distance
from anetools.tools.diff.difference import Difference, changed

_CHUNK = 1 << 16


def fingerprint(constant: Constant | None) -> Hashable:
    """Cheap, and equal for equal blocks."""
    if constant is None:
        return None
    if constant.digested is not None:
        return tuple(each for each in constant.digested.values() if isinstance(each, Table | Digest))
    return constant.size, *(crc32(piece.data) for piece in constant.pieces)


def _same_bytes(old: Constant, new: Constant) -> bool:
    if old.digested is not None or (old.layout, old.size, len(old.pieces)) != (new.layout, new.size, len(new.pieces)):
        return False
    return all(_are_equal(a.data, b.data) for a, b in zip(old.pieces, new.pieces, strict=True))


def _are_equal(old: Bytes, new: Bytes) -> bool:
    """Memory views compare slowly, so they are copied, a little at a time."""
    chunks = (slice(at, at + _CHUNK) for at in range(0, len(old), _CHUNK))
    return len(old) == len(new) and all(bytes(old[chunk]) == bytes(new[chunk]) for chunk in chunks)


def constant_differences(path: str, kind: str, old: Constant | None, new: Constant | None) -> Iterator[Difference]:
    if old and new and _same_bytes(old, new):
        return
    before = old.contents() if old else {}
    after = new.contents() if new else {}
    for name in {**before, **after}:
        a, b = before.get(name), after.get(name)
        where = path if name == "data" else f"{path}.{name}"
        # The weights are compared as values, so a palette only says how they are stored.
        class_of = "hint" if name == "palette" else kind
        if isinstance(a, Table) and isinstance(b, Table):
            yield from changed(f"{where}.", class_of, _table(a), _table(b))
        elif isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and (a.shape, a.dtype) == (b.shape, b.dtype):
            if name == "data" and old and old.dtype == "float16" and a.size % 2 == 0:
                a, b = (np.ascontiguousarray(each).view(np.float16) for each in (a, b))
            yield from _array_difference(where, class_of, a, b)
        elif _described(a) != _described(b):
            yield Difference(where, class_of, _described(a), _described(b))


def _table(table: Table) -> dict[str, str]:
    fields = texts({name: value for name, value in table_values(table).items() if name != "entries"})
    return fields | {f"entries[{at}]": float_text(bits) for at, bits in enumerate(table.entries)}


def _described(value: Table | Array | Digest | None) -> str | None:
    if isinstance(value, Digest):
        return f"{list(value.shape)} sha256 {value.sha256}"
    if isinstance(value, Table):
        return "a table"
    return None if value is None else f"{value.dtype} {list(value.shape)}"


def _array_difference(path: str, kind: str, old: Array, new: Array) -> Iterator[Difference]:
    count, largest, where = 0, -1.0, (0,) * old.ndim
    for tile in tiles(old.shape, 1 << 20) if old.size else ():
        a, b = old[tile], new[tile]
        differs = bits_of(a) != bits_of(b)
        if differs.any():
            count += int(np.count_nonzero(differs))
            change = np.where(differs, distance(a, b), -1)
            if change.max() > largest:
                inner = np.unravel_index(change.argmax(), change.shape)
                largest = float(change.max())
                where = tuple(int(axis.start + at) for axis, at in zip(tile, inner, strict=True))
    if count:
        note = f"{count} of {old.size} changed; the largest change is {largest:.4g}, at {list(where)}"
        yield Difference(path, kind, _element_text(old, where), _element_text(new, where), note)


def _element_text(array: Array, where: tuple[int, ...]) -> str:
    return float_text(int(bits_of(array)[where])) if array.itemsize == 2 else str(array[where])
