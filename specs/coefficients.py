"""The coefficient region: what kernel DMA gives each core.

A core's stream is the activation table, the palette, then for each group its blocks, padded to 64 bytes.
A block is one scale a lane, one bias a lane, then the weights by input channel, tap and lane.
"""

from construct import Array, Bytes, Int16sl, Int16ul, Int24ul, Struct

from anetools.specs.fields import FILES, Field, enum
from anetools.specs.kinds import UINT

STREAM_ALIGNMENT = 64
ENTRIES = 33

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

# Sparse weights: this length, then packets of a mask and one value for each of its set bits.
SparseLength = Int24ul
