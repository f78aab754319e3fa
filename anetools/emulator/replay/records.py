"""The arguments of each kernel, as flat records of 64-bit words.

A field that is recorded as an array reaches the kernel as a pointer to its first element. Strides count elements.
A kernel does a range of its record's jobs, and returns flags.
"""

from typing import Annotated, Any, NamedTuple

# The flags. An infinity is "masked" where an operand is an attention mask, which makes one on purpose.
PLUS_INFINITY, MINUS_INFINITY, MASKED_INFINITY = 1, 2, 4
ANY_INFINITY = PLUS_INFINITY | MINUS_INFINITY | MASKED_INFINITY
UNSURE = 8
"""An accumulator may have overflowed. The kernel gave up, since only the chip's order of terms can tell."""

SCRATCH_BYTES = 1 << 20
"""Each thread's working memory."""

Bytes = Annotated[Any, "uint8"]
Words = Annotated[Any, "uint16"]
Int32s = Annotated[Any, "int32"]
Int64s = Annotated[Any, "int64"]
Floats = Annotated[Any, "float32"]
Doubles = Annotated[Any, "float64"]

AXES = 6
ByAxis = tuple[int, int, int, int, int, int]


class Tensor(NamedTuple):
    first: Words
    strides: ByAxis


class Tiling(NamedTuple):
    """A job is one tile of the last two axes."""

    shape: ByAxis
    rows: int
    columns: int


class Move(NamedTuple):
    tiling: Tiling
    out: Tensor
    x: Tensor
    is_computed: int  # as by the NE's copy, which makes +infinity of a NaN and +0 of -0


class LookUp(NamedTuple):
    tiling: Tiling
    out: Tensor
    x: Tensor
    table: Int32s  # for each word, its result, and above that its flags


class Narrow(NamedTuple):
    """float32 to fp16, as IEEE rounds. A job is a number."""

    out: Words
    x: Floats


ADD, MULTIPLY, MAXIMUM, MINIMUM, SUM_SQUARE, COPY = range(6)


class Elements(NamedTuple):
    """A `Formula` and its operands, whose last axis has a stride of 1 or 0."""

    a: Tensor
    b: Tensor
    gain: Tensor
    tensors: int
    op: int
    first: float
    second: float
    scale: float
    absolute: int
    low: float
    high: float


class Combine(NamedTuple):
    tiling: Tiling
    out: Tensor
    elements: Elements


RUN = 8
"""The columns of a unit that enter the tree together."""
MAX_UNIT_ROWS, MAX_UNIT_COLUMNS, MAX_TREE_NODES = 4, 32, 512


class Region(NamedTuple):
    """Columns that are summed in units of one kind. The tree is a heap: node n has three children from 3n + 1 on."""

    start: int
    stop: int
    height: int
    width: int
    size: int  # of the tree
    leaves: Int64s  # for each element of a unit, in rows of whole runs
    nodes: Int64s  # those with an element below them, children first; the root ends the list


class Reduce(NamedTuple):
    """A job is a group and a channel of [group, channel, depth, row, column]."""

    shape: ByAxis
    out: Tensor
    elements: Elements
    extreme: float  # 1 for a maximum, -1 for a minimum, 0 for a sum
    regions: tuple[Region, Region]
    final_scale: float
    epsilon: float
    finish: Doubles  # of each 11-bit number from 1 to 4
    power: int  # the finish of 4z is that of z times 2 to this power
    at_zero: float
    if_negative: float  # the finish of -z is that of z times this


FP16, INT8, UINT8, PALETTE4 = range(4)

MAX_BLOCK = 32
OFFSET, FIRST, COUNT, PITCH, PALETTE, BLOCK_FIELDS = range(6)
"""A block has `count` outputs from the `first` on. From its byte `offset` on, each term has `pitch` weights."""


class Weights(NamedTuple):
    data: Bytes
    blocks: Int64s  # [group, block, field]
    group_step: int  # in `blocks`; 0 where groups share their weights
    block_count: int  # of a group
    terms: int
    format: int
    step: float  # what an integer 1 stands for
    palettes: Words  # each block's `palette` is an index of its first entry
    drops: int  # whether the drop rule holds


class ReadOut(NamedTuple):
    outputs: int
    bias: Int32s  # [group, output], in steps of the accumulator's grid
    scale: Floats  # the same, for one step
    floor: float
    largest_bias: float
    limit: float  # the kernel is unsure of a partial sum that may reach this


MAX_JOB_OUTPUTS = MAX_JOB_POSITIONS = 256
POSITION_STEP = 64
"""Jobs are cut at multiples of this, which every CPU's vectors divide."""


class Multiply(NamedTuple):
    """out [group, output, position], with adjacent positions. A job is some blocks at some positions."""

    out: Words
    out_strides: tuple[int, int]
    x: Words
    x_group: int
    offsets: Int64s  # of each term's input at position 0
    positions: int
    job_blocks: int
    job_positions: int
    weights: Weights
    read_out: ReadOut


MAX_DOT_INPUTS = 1 << 16


class Dot(NamedTuple):
    """The same for a few positions, from x [group, position, term] with adjacent terms. A job is a block."""

    out: Words
    out_strides: tuple[int, int, int]
    x: Words
    x_strides: tuple[int, int]
    positions: int
    weights: Weights
    read_out: ReadOut


class AddInOrder(NamedTuple):
    """`mac.sums` on dense arrays. A job is one output of one unit, whose sums start as its bias."""

    sums: Doubles
    inputs: Doubles
    weights: Doubles
    outputs: int
    terms: int
    positions: int
    drops: int


FUNCTION, RECORD, FIRST_JOB, STOP_JOB, TASK, READY, CLAIM, GROUP_END, CALL_FIELDS = range(9)
"""A call may start once `ready` calls are done. Whoever takes it takes all up to `claim`. If it raises a flag that
its task is watched for, the replay ends at `group_end`."""

NEXT, DONE, LIMIT, COUNTERS = range(0, 64, 16)
"""What the threads of a replay share, each on a cache line of its own."""


class Replay(NamedTuple):
    calls: Int64s  # [call, field]
    records: Int64s
    watched: Int64s  # by task
    raised: Int64s
    counters: Int64s
    latest: Int64s  # the number of the process's latest replay to start
    number: int
    give_way: int  # the address of the system's function that lets another thread run


KERNELS = {
    "planar": (Replay, Move, LookUp, Narrow, Combine, Reduce),
    "neural": (Multiply, Dot, AddInOrder),
}
"""Each kernel by its record, in parts that are built side by side."""
