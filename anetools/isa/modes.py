"""The modes of an Operation. Each equals its name, which is how reports spell it."""

from enum import StrEnum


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
