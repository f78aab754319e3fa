"""An Operation: one task's meaning, without register addresses or a generation.

Shapes have five axes: group, depth, channel, row and column. Pairs are (rows, columns). A mode equals its name.
"""

from enum import StrEnum
from math import prod
from typing import NamedTuple

from anetools.base.errors import Fault
from anetools.base.tensors import ELEMENT_SIZES
from anetools.isa.coefficients.layout import Layout, Pair
from anetools.numerics.reduction import Finish
from anetools.specs.generations import L2_SIZE


class Fill(StrEnum):
    """What a window reads outside its input."""

    ZERO = "zero"
    NEGATIVE = "negative"  # -infinity, for a maximum
    REPLICATE = "replicate"  # the nearest element
    POSITIVE = "positive"  # +infinity, for a minimum


class NeuralMode(StrEnum):
    """How the NE combines the channels and taps that one output reads."""

    CONV = "conv"  # the only mode with weights
    SUM = "sum"
    MAX = "max"
    MIN = "min"
    PRODUCT = "product"  # of a pair of channels
    COPY = "copy"


class Nonlinear(StrEnum):
    """The NE's last step."""

    NONE = "none"
    RELU = "relu"
    LUT = "lut"  # the activation table among the coefficients


class PlanarKind(StrEnum):
    ELEMENTWISE = "elementwise"
    GAIN_OFFSET = "gain_offset"  # source 2 has a row of offsets and a row of gains
    REDUCE = "reduce"
    POOL = "pool"


class PlanarOp(StrEnum):
    ADD = "add"
    MUL = "mul"
    MAX = "max"
    MIN = "min"
    SUM_SQR = "sum_sqr"  # the square of the sum


class Second(StrEnum):
    """The PE's second operand."""

    BIAS = "bias"
    SRC2 = "src2"
    NEGATED_SRC2 = "negated_src2"


class Gather(StrEnum):
    """How a reduction or a pool makes one value of many."""

    SUM = "sum"  # only in a reduction
    AVG = "avg"  # only in a pool: the mean of the window's elements inside the input
    PADDED_AVG = "padded_avg"  # only in a pool: the sum over the window's whole size, so padding counts
    MAX = "max"
    MIN = "min"


L2, CHAIN = -1, -2
"""The spaces that are no BAR. A chained result goes straight to the next task."""

GROUP, DEPTH, CHANNEL, ROW, COLUMN = range(5)
Shape = tuple[int, ...]


def swapped(shape: Shape) -> Shape:
    """A shape after the hardware's one transposition, of channel and column."""
    return (*shape[:CHANNEL], shape[COLUMN], shape[ROW], shape[CHANNEL])


class View(NamedTuple):
    """A tensor in memory. `interleave` channels share a row, element by element."""

    space: int
    base: int
    shape: Shape
    strides: Shape  # bytes, for every axis but the column
    dtype: str = "float16"
    interleave: int = 1

    @property
    def in_dram(self) -> bool:
        return self.space >= 0

    @property
    def row_bytes(self) -> int:
        return self.shape[COLUMN] * self.interleave * ELEMENT_SIZES[self.dtype]

    @property
    def rows(self) -> Shape:
        """How many rows there are along each strided axis."""
        groups, depth, channels, height, _ = self.shape
        return (groups, depth, -(-channels // self.interleave), height)

    @property
    def size(self) -> int:
        """The bytes of its elements."""
        return prod(self.shape) * ELEMENT_SIZES[self.dtype]

    @property
    def end(self) -> int:
        """The offset after its last byte, before any wrapping."""
        last_row = sum((count - 1) * stride for count, stride in zip(self.rows, self.strides, strict=True))
        return self.base + last_row + self.row_bytes

    @property
    def wraps(self) -> bool:
        """Whether it runs past the end of L2, and so goes on at address 0."""
        return self.space == L2 and self.end > L2_SIZE

    @property
    def spans(self) -> tuple[Pair, ...]:
        """The offsets that it lies between, as (start, end): two ranges if it wraps."""
        if self.wraps:
            return (self.base, L2_SIZE), (0, min(self.end - L2_SIZE, self.base))
        return ((self.base, self.end),)

    def meets(self, other: "View") -> bool:
        """Whether the spans of the two share an address."""
        if self.space != other.space:
            return False
        return any(start < stop and first < end for start, end in self.spans for first, stop in other.spans)


class Source(NamedTuple):
    """An operand. Its view has the stored shape: 1 on a broadcast axis, and swapped if it is transposed."""

    view: View  # either source may be in L2, in DRAM or chained
    kept: View | None = None  # the copy of a DRAM operand that stays in L2, never interleaved
    relu: bool = False
    transposed: bool = False

    @property
    def seen_shape(self) -> Shape:
        """As the engine gets it."""
        return swapped(self.view.shape) if self.transposed else self.view.shape


class Window(NamedTuple):
    positions: Pair
    size: Pair = (1, 1)
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)  # top and left; the other two sides follow from the positions
    phases: Pair = (1, 1)  # outputs for each position
    fill: Fill = Fill.ZERO

    def overhang(self, size: Pair, extent: Pair) -> Pair:
        """How far windows of `size` reach past the bottom and the right of an input."""

        def along(axis: int) -> int:
            last_start = (self.positions[axis] - 1) * self.stride[axis] - self.padding[axis]
            return last_start + size[axis] - extent[axis]

        return along(0), along(1)

    def leaves(self, size: Pair, extent: Pair) -> bool:
        """Whether any window of `size` reads outside an input."""
        return max(*self.padding, *self.overhang(size, extent)) > 0

    def is_plain(self, extent: Pair) -> bool:
        """Whether each output reads just the input at its own position."""
        return self == Window(extent, fill=self.fill)


class CoreStream(NamedTuple):
    """The coefficients that kernel DMA gives one core."""

    core: int  # among those with channels of their own; its registers are those of `core * Layout.spread`
    offset: int  # from the BAR
    size: int


class Kernel(NamedTuple):
    """What kernel DMA loads."""

    layout: Layout
    space: int = 0
    streams: tuple[CoreStream, ...] = ()
    table_at: Pair | None = None  # the aligned layout's table: its space and offset
    group_stride: int = 0  # of the aligned layout
    round_stride: int = 0
    reuse: bool = False  # the streams are those that an earlier task loaded
    copies: tuple[CoreStream, ...] = ()  # loaded for the further cores of a spread task, which change no value

    @property
    def packed_space(self) -> int:
        """Where the bytes to unpack lie. In the aligned layout those are just the table's."""
        return self.table_at[0] if self.table_at else self.space


class Neural(NamedTuple):
    """The neural engine (NE).

    It computes activation((combine(window) + (bias + acc_bias) * 2^bias_shift) * scale * 2^-right_shift).
    A pool is a unicast sum or maximum over a window, without weights.
    """

    mode: NeuralMode
    outputs: int  # channels of a group
    fan_in: int  # channels that each output reads
    unicast: bool  # each output has input channels of its own
    window: Window
    kernel: Kernel | None = None
    acc_bias: float = 0.0
    bias_shift: int = 0
    scale: float = 1.0
    right_shift: int = 0
    activation: Nonlinear = Nonlinear.NONE
    cores: int = 1
    winograd: bool = False  # a 3x3 convolution takes the Winograd form, which rounds differently
    binary_point: int = 0  # an integer weight stands for itself over 2 to this power

    @property
    def taps(self) -> Pair:
        """The window that is read: under a stride, weights have taps beyond its size."""
        return self.kernel.layout.taps if self.kernel and self.mode == NeuralMode.CONV else self.window.size


class Planar(NamedTuple):
    """The planar engine (PE).

    It computes op(source 1 * pre_scale, second) * scale, which a reduction or a pool then gathers.
    """

    kind: PlanarKind
    op: PlanarOp = PlanarOp.ADD
    second: Second = Second.BIAS
    pre_scale: float = 1.0
    negate: bool = False
    bias: float = 0.0
    scale: float = 1.0
    absolute: bool = False
    relu: bool = False
    gather: Gather = Gather.SUM
    final_scale: float = 1.0
    epsilon: float = 0.0
    finish: Finish = Finish.NONE
    window: Window | None = None
    clamp: tuple[float, float] | None = None  # with `relu`: the low and the high bound, in place of 0 and infinity
    # The log2 of a patch's columns and rows, which decide the order of a reduction's sum. 0 in any other task.
    patch_width: int = 0
    patch_height: int = 0

    @property
    def is_sum(self) -> bool:
        """Whether it is a reduction that adds."""
        return self.kind == PlanarKind.REDUCE and self.gather == Gather.SUM


class Operation(NamedTuple):
    shape: Shape  # of the input as the engine sees it
    sources: tuple[Source, ...]
    engine: Neural | Planar
    result: View
    transposed: bool = False  # the result is stored with channel and column swapped
    faults: tuple[Fault, ...] = ()  # reasons to refuse it that leave its meaning readable

    @property
    def kernel(self) -> Kernel | None:
        return self.engine.kernel if isinstance(self.engine, Neural) else None

    @property
    def extent(self) -> Pair:
        return self.shape[ROW], self.shape[COLUMN]

    @property
    def computed_shape(self) -> Shape:
        """The result before any transposition."""
        return swapped(self.result.shape) if self.transposed else self.result.shape

    @property
    def ports(self) -> list[tuple[str, View]]:
        """Every view, under the name of its port. A kept copy comes after its source."""
        ports = []
        for port, source in zip(("src1", "src2"), self.sources, strict=False):
            ports.append((port, source.view))
            if source.kept:
                ports.append((port, source.kept))
        return [*ports, ("result", self.result)]

    @property
    def written_views(self) -> list[View]:
        return [*(source.kept for source in self.sources if source.kept), self.result]

    @property
    def multiply_adds(self) -> int:
        """Those of the window's own taps, so without the slots that a stride adds."""
        engine = self.engine
        if not isinstance(engine, Neural) or engine.mode not in (NeuralMode.CONV, NeuralMode.SUM):
            return 0
        return prod(self.result.shape) * engine.fan_in * prod(engine.window.size)


def result_shape(shape: Shape, engine: Neural | Planar) -> Shape:
    """What an engine makes of an input, before any transposition."""
    if engine.window:
        (rows, columns), (up, across) = engine.window.positions, engine.window.phases
        channels = engine.outputs if isinstance(engine, Neural) else shape[CHANNEL]
        return (*shape[:CHANNEL], channels, rows * up, columns * across)
    return (shape[GROUP], 1, shape[CHANNEL], 1, 1) if engine.kind == PlanarKind.REDUCE else shape
