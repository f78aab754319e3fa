"""The parts of the coefficients that kernel DMA gives each core. stream_schema.py puts them together."""

from construct import Array, Bytes, Int16sl, Int16ul, Int24ul, Struct

from anetools.specs.fields import FILES, Field, enum
from anetools.specs.kinds import UINT

STREAM_ALIGNMENT = 64
ENTRIES = 33
PALETTE_BITS = range(1, 9)

LANE_ARRAYS = {"scale": 2, "bias": 2, "zero_point": 1}
"""What a block may hold for each lane ahead of its weights, in order, with the bytes of an element."""

Half = Int16ul  # an fp16 as its bits: Float16l would lose NaN payloads

ActivationTable = Struct(
    "x_low" / Half,
    "x_high" / Half,
    "y_low" / Half,
    "y_high" / Half,
    "entries" / Array(ENTRIES, Half),
    "left_slope" / Half,
    "left_intercept" / Half,
    "right_slope" / Half,
    "right_intercept" / Half,
    "index_scale" / Int16sl,  # R: an input of 2^-R is one entry wide
    "control" / Int16ul,
    "padding" / Bytes(42),
)
TABLE_SIZE = ActivationTable.sizeof()

INDEX_MODES = enum(
    from_zero=0,
    centred=1,
    up_to_zero=2,
    fraction=3,
    integer_part=4,
    sqrt=5,
    rsqrt=6,
    reciprocal=7,
    log2=9,
    exp2=10,
)
INDEX_MODE = Field("index_mode", 0, 5, INDEX_MODES, FILES)
SYMMETRY = Field("symmetry", 5, 3, enum(none=0, odd=3, positive=6), FILES)
CONTROL_SPARE = Field("unknown_bits", 8, 8, UINT, FILES)


def table_control(index_mode: str, symmetry: str = "none") -> int:
    """An activation table's control word, from the names of its modes."""
    word = 0
    for field, name in ((INDEX_MODE, index_mode), (SYMMETRY, symmetry)):
        word = field.put(word, next(code for code, each in field.kind.codes.items() if each == name))
    return word


# Sparse weights: this length, then packets of a mask and one value for each of its set bits.
SparseLength = Int24ul


def sparse_slots(small_source_mode: int) -> int:
    """The number that a tap's slots are a multiple of."""
    return 4 if small_source_mode & 1 else 2
