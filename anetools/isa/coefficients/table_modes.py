"""The modes of an activation table. Each equals its name in YAML; the codes are in specs/coefficients.py."""

from enum import StrEnum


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
