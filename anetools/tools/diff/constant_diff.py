"""Differences between two constant blocks: tables by entry, and arrays in summary."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from zlib import crc32

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import Refused
from anetools.base.tensors import Bytes
from anetools.formats.yaml.schema.coefficients import table_values
from anetools.formats.yaml.spelling import float_text, texts
from anetools.isa.coefficients.packing import OPTIONAL_ARRAYS, bits_of
from anetools.isa.strided import tiles
from anetools.numerics.lut import Lut
from anetools.program.blocks import Constant, Contents, Digest
from anetools.program.container import Patch
from anetools.specs.coefficients import LANE_ARRAYS
from anetools.tools.comparison import distance
from anetools.tools.diff.difference import Difference, changed

Value = Lut | Array | Digest | None
_CHUNK = 1 << 16
_BY_CHANNEL = ("weights", *LANE_ARRAYS)
_STORAGE = ("palette", *OPTIONAL_ARRAYS)  # the weights are compared as values, so these only say how they are stored
_OUTPUTS, _INPUTS = 0, -3  # the axes of the weights' channels


def fingerprint(constant: Constant | None) -> Hashable:
    """Cheap, and equal for equal blocks."""
    if constant is None:
        return None
    if constant.digested is not None:
        return tuple(each for each in constant.digested.values() if isinstance(each, Lut | Digest))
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
    before, after = _contents(old), _contents(new)
    is_misplaced = before is None or after is None or "padding" in before or "padding" in after
    moved = displacement(old.pieces, new.pieces) if old and new and is_misplaced else None
    if before is None or after is None or _is_one_plain(old, new):
        yield Difference(path, kind, _nature(old, before), _nature(new, after), moved or "")
        return
    for name in {**before, **after}:
        where = path if name == "data" else f"{path}.{name}"
        a, b = before.get(name), after.get(name)
        if name == "data" and old and old.dtype == "float16" and _are_alike(a, b):
            a, b = _as_halves(a), _as_halves(b)
        for each in _value_differences(where, "hint" if name in _STORAGE else kind, name, a, b):
            yield replace(each, note=f"{moved}; {each.note}") if moved and each.note else each


def _contents(constant: Constant | None) -> Contents | None:
    """None for streams that do not unpack."""
    try:
        return constant.contents() if constant else {}
    except Refused:
        return None


def _is_one_plain(old: Constant | None, new: Constant | None) -> bool:
    """Whether coefficients stand against plain data."""
    return old is not None and new is not None and (old.layout is None) != (new.layout is None)


def _nature(constant: Constant | None, contents: Contents | None) -> str:
    return ", ".join(contents) if contents and constant and constant.layout else "bytes that do not unpack"


def _are_alike(old: Value, new: Value) -> bool:
    if not isinstance(old, np.ndarray) or not isinstance(new, np.ndarray):
        return False
    return (old.shape, old.dtype) == (new.shape, new.dtype)


def _as_halves(data: Value) -> Value:
    return np.ascontiguousarray(data).view(np.float16) if isinstance(data, np.ndarray) and data.size % 2 == 0 else data


def _value_differences(path: str, kind: str, name: str, old: Value, new: Value) -> Iterator[Difference]:
    if isinstance(old, Lut) and isinstance(new, Lut):
        yield from changed(f"{path}.", kind, _table(old), _table(new))
    elif name == "padding" and not _are_alike(old, new):
        if _padding_text(old) != _padding_text(new):
            yield Difference(path, kind, _padding_text(old), _padding_text(new), "no core reads these bytes")
    elif isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and _are_alike(old, new):
        for each in _array_difference(path, kind, old, new):
            order = reordering(old, new, has_inputs=name == "weights") if name in _BY_CHANNEL else None
            yield replace(each, note=f"{order}; {each.note}") if order else each
    elif _described(old) != _described(new):
        yield Difference(path, kind, _described(old), _described(new))


def _padding_text(padding: Value) -> str | None:
    if isinstance(padding, np.ndarray):
        return f"{np.count_nonzero(padding)} non-zero bytes"
    return _described(padding) or "zeros"


def _table(table: Lut) -> dict[str, str]:
    fields = texts({name: value for name, value in table_values(table).items() if name != "entries"})
    return fields | {f"entries[{at}]": float_text(bits) for at, bits in enumerate(table.entries)}


def _described(value: Value) -> str | None:
    if isinstance(value, Digest):
        return f"{list(value.shape)} sha256 {value.sha256}"
    if isinstance(value, Lut):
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


def reordering(old: Array, new: Array, has_inputs: bool) -> str | None:
    """How `new` is `old` with its channels in another order, if it is."""
    a, b = bits_of(old), bits_of(new)
    if a.sum(dtype=np.uint64) != b.sum(dtype=np.uint64):  # which settles most cases quickly
        return None
    if order := _order(a, b, _OUTPUTS):
        return f"the same {'output ' if has_inputs else ''}channels in another order: {_moves(order)}"
    if not has_inputs:
        return None
    if order := _order(a, b, _INPUTS):
        return f"the same input channels in another order: {_moves(order)}"
    # An output's sorted weights do not depend on the order of its inputs.
    order = _order(np.sort(a.reshape(len(a), -1)), np.sort(b.reshape(len(b), -1)), _OUTPUTS)
    if order and _order(a[order], b, _INPUTS):
        return f"the same output and input channels in another order: of the outputs, {_moves(order)}"
    return None


def _order(old: Array, new: Array, axis: int) -> list[int] | None:
    """For each new channel, the old one that equals it. None if any has no partner."""
    before, after = ([sha256(each.tobytes()).digest() for each in np.moveaxis(side, axis, 0)] for side in (old, new))
    if sorted(before) != sorted(after):
        return None
    order = list(range(len(after)))
    moved = [at for at in order if before[at] != after[at]]
    spare = defaultdict[bytes, list[int]](list)
    for at in reversed(moved):
        spare[before[at]].append(at)
    for at in moved:
        order[at] = spare[after[at]].pop()
    return order


def _moves(order: list[int]) -> str:
    moved = [at for at, source in enumerate(order) if at != source]
    if not moved:
        return "none moved"
    return f"{len(moved)} of {len(order)} moved, such as {order[moved[0]]} to {moved[0]}"


def displacement(old: Sequence[Patch], new: Sequence[Patch]) -> str | None:
    """By how much the bytes have slid along, if that is all that happened, and alike in each stream that changed."""
    if len(old) != len(new):
        return None
    lags = {_lag(bytes(a.data), bytes(b.data)) for a, b in zip(old, new, strict=True)} - {0}
    lag = lags.pop() if len(lags) == 1 else None
    if lag is None:
        return None
    return f"the same coefficients lie {abs(lag)} bytes {'later' if lag > 0 else 'earlier'} in their streams"


def _lag(old: bytes, new: bytes) -> int | None:
    """0 for equal streams. What they start with in common, such as a table, may have stayed in place."""
    if old == new:
        return 0
    shortest = min(len(old), len(new))
    differs = np.frombuffer(old, np.uint8, shortest) != np.frombuffer(new, np.uint8, shortest)
    start = int(differs.argmax())
    a, b = old[start:].lstrip(b"\0"), new[start:].lstrip(b"\0")
    if not a or a.rstrip(b"\0") != b.rstrip(b"\0"):
        return None
    return (len(new) - len(b)) - (len(old) - len(a))
