"""How a task's coefficients are dealt over the cores, and what each block of them holds."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

from anetools.tensors import ELEMENT_SIZES, align

Pair = tuple[int, int]


class Block(NamedTuple):
    """The output channels that one core takes in one round."""

    first: int
    channels: int


class Layout(NamedTuple):
    groups: int  # that are stored: 1 where all groups share their blocks
    outputs: int
    fan_in: int
    cores: int
    block_size: int  # the most channels that a core takes at a time
    size: Pair = (1, 1)
    stride: Pair = (1, 1)
    phases: Pair = (1, 1)
    weights: str | None = None  # their type; None for a unity kernel
    palette_bits: int = 0  # 1 to 8, of an index; 0 without a palette
    sparse_slots: int = 0  # a tap's slots are a multiple of this; 0 for dense weights
    mask_bits: int = 8
    table: bool = False
    scale: bool = False
    bias: bool = False
    aligned: bool = False  # blocks lie at fixed strides, and the table has a stream of its own
    zero_point: bool = False  # each lane has one, of the weights' integer type

    @property
    def taps(self) -> Pair:
        """The kernel extended to a multiple of the stride. The extra taps are real."""
        return align(self.size[0], self.stride[0]), align(self.size[1], self.stride[1])

    @property
    def terms(self) -> int:
        """The weights of one lane."""
        return self.fan_in * prod(self.taps)

    @property
    def has_blocks(self) -> bool:
        return bool(self.weights or self.scale or self.bias)

    @property
    def is_matrix(self) -> bool:
        """Whether the blocks are plain matrices, which is how a runtime tensor serves as weights."""
        extras = self.palette_bits or self.sparse_slots or self.scale or self.bias or (self.table and not self.aligned)
        return self.weights == "float16" and not extras and self.taps == self.phases == (1, 1)

    @property
    def blocks(self) -> tuple[tuple[Block, ...], ...]:
        """For each core that has channels, its blocks by round."""
        return _deal(self.outputs, self.cores, self.block_size, self.aligned)

    def lanes(self, block: Block) -> int:
        return block.channels * self.phases[0] * self.phases[1]

    def dense_size(self, lanes: int) -> int:
        """The bytes of a block's weights, where they are not sparse."""
        bits = self.palette_bits or 8 * ELEMENT_SIZES.get(self.weights or "", 0)
        return -(-lanes * self.terms * bits // 8)

    @property
    def lane_shape(self) -> tuple[int, ...]:
        """The logical shape of biases and scales."""
        return (self.groups * self.outputs, *(self.phases if self.phases != (1, 1) else ()))

    def weight_shape(self, taps: Pair) -> tuple[int, ...]:
        return (*self.lane_shape, self.fan_in, *taps)

    def shapes(self, array: str) -> list[tuple[int, ...]]:
        """The logical shapes that the palette, scale, bias or weights may have."""
        if array == "weights":
            return [self.weight_shape(self.size), self.weight_shape(self.taps)]
        return [(1 << self.palette_bits,) if array == "palette" else self.lane_shape]


@lru_cache(maxsize=32)
def _deal(outputs: int, cores: int, block_size: int, aligned: bool) -> tuple[tuple[Block, ...], ...]:
    blocks: list[list[Block]] = [[] for _ in range(cores)]
    for start in range(0, outputs, cores * block_size):
        dealt = min(outputs - start, cores * block_size)
        share, rest = divmod(dealt, cores)
        for core in range(cores):
            if aligned:
                first, count = core * block_size, min(block_size, dealt - core * block_size)
            else:
                first, count = core * share + min(core, rest), share + (core < rest)
            if count > 0:
                blocks[core].append(Block(start + first, count))
    return tuple(tuple(each) for each in blocks if each)
