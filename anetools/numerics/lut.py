"""The activation table as values, and which tables are understood."""

import struct
from enum import StrEnum
from functools import lru_cache
from math import inf, isnan
from typing import NamedTuple

from anetools.base.errors import Fault
from anetools.specs.coefficients import CONTROL_SPARE, INDEX_MODE, SYMMETRY, ActivationTable


class IndexMode(StrEnum):
    """How an input finds its place among the entries."""

    FROM_ZERO = "from_zero"
    CENTRED = "centred"
    UP_TO_ZERO = "up_to_zero"
    FRACTION = "fraction"
    INTEGER_PART = "integer_part"
    SQRT = "sqrt"
    RSQRT = "rsqrt"
    RECIPROCAL = "reciprocal"
    LOG2 = "log2"
    EXP2 = "exp2"


class Symmetry(StrEnum):
    """What a negative input gives."""

    NONE = "none"  # its own entries
    ODD = "odd"  # -f(-x)
    POSITIVE = "positive"  # 0


HALVES = ("x_low", "x_high", "y_low", "y_high", "left_slope", "left_intercept", "right_slope", "right_intercept")
CONTROL_FIELDS = (INDEX_MODE, SYMMETRY, CONTROL_SPARE)
_INDEX_MODES = {code: IndexMode(name) for code, name in INDEX_MODE.kind.codes.items()}
_SYMMETRIES = {code: Symmetry(name) for code, name in SYMMETRY.kind.codes.items()}

# The only index scale that each of the exponent-splitting modes is known to work with.
_FIXED_SCALES = {IndexMode.SQRT: 4, IndexMode.RSQRT: 4, IndexMode.RECIPROCAL: 6, IndexMode.LOG2: 6, IndexMode.EXP2: 5}
ONLY_LINES = 64  # the largest index scale, which shrinks the entries to the point 0


def half(bits: int) -> float:
    """An fp16 word as the datapath reads it: a NaN is +infinity."""
    value = float(struct.unpack("<e", bits.to_bytes(2, "little"))[0])
    return inf if isnan(value) else value


def half_bits(value: float) -> int:
    """The nearest fp16, ties to even, as a host prepares constants."""
    try:
        return int.from_bytes(struct.pack("<e", value), "little")
    except OverflowError:
        return 0x7C00 if value > 0 else 0xFC00


class Lut(NamedTuple):
    """Every number is an fp16 as its bits."""

    x_low: int
    x_high: int
    y_low: int
    y_high: int
    entries: tuple[int, ...]
    left_slope: int
    left_intercept: int
    right_slope: int
    right_intercept: int
    index_scale: int
    control: int
    padding: bytes = bytes(42)

    @property
    def index_mode(self) -> IndexMode | None:
        return _INDEX_MODES.get(INDEX_MODE.get(self.control))

    @property
    def symmetry(self) -> Symmetry | None:
        return _SYMMETRIES.get(SYMMETRY.get(self.control))


@lru_cache(maxsize=256)
def parse_table(data: bytes) -> Lut:
    fields = ActivationTable.parse(data)
    return Lut._make(fields[name] for name in Lut._fields)._replace(entries=tuple(fields["entries"]))


@lru_cache(maxsize=256)
def table_bytes(table: Lut) -> bytes:
    return ActivationTable.build(table._asdict())


def table_fault(table: Lut) -> Fault | None:
    def fault(field: str, found: object, expected: str) -> Fault:
        return Fault("unknown-table", f"coefficients.table.{field}", str(found), expected)

    mode = table.index_mode
    if mode is None:
        return fault("index_mode", INDEX_MODE.get(table.control), "0 to 7, 9 or 10")
    if table.symmetry is None:
        return fault("symmetry", SYMMETRY.get(table.control), "none (0), odd (3) or positive (6)")
    if mode in (IndexMode.FRACTION, IndexMode.INTEGER_PART) and table.symmetry != Symmetry.ODD:
        return fault("symmetry", table.symmetry, f"odd in index mode {mode}")
    if table.index_scale > ONLY_LINES:
        return fault("index_scale", table.index_scale, f"at most {ONLY_LINES}")
    if table.index_scale != _FIXED_SCALES.get(mode, table.index_scale):
        return fault("index_scale", table.index_scale, f"{_FIXED_SCALES[mode]} in index mode {mode}")
    if mode in _FIXED_SCALES and mode != IndexMode.EXP2 and table.symmetry == Symmetry.NONE and half(table.x_low) < 0:
        return fault("x_low", half(table.x_low), f"0 or more: index mode {mode} splits only positive numbers")
    if CONTROL_SPARE.get(table.control):
        return fault("unknown_bits", CONTROL_SPARE.get(table.control), "0")
    if any(table.padding):
        return fault("padding", table.padding.rstrip(b"\0").hex(), "zeros after word 42")
    return None
