"""The values that go with each element type in the fields that describe a number format."""

from typing import NamedTuple


class DmaFormat(NamedTuple):
    """Of a tile DMA's format word, beside the type itself."""

    fmt_mode: int
    truncate: int


DMA_FORMATS = {"float16": DmaFormat(1, 3), "int8": DmaFormat(0, 0), "uint8": DmaFormat(0, 0)}

UNWRITTEN_SOURCE_FORMAT = "uint8"
"""From H14 on, what a source's format word means when a task leaves it out. Its interleave is 1."""

BINARY_POINTS = {"float16": -4, "int8": 0, "uint8": 0}
"""By the type of the weights, the `binary_point` that applies no factor."""

CODE_BINARY_POINT, MAX_BINARY_POINT = 6, 15
"""Of integer weights over an fp16 input. The figures of the M5 show 6, but no program shows the register."""

MAX_RIGHT_SHIFT = 15
