"""How a task's coefficients are distributed over the cores, and what each block of them holds."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

from anetools.base.tensors import ELEMENT_SIZES, align
from anetools.specs.coefficients import LANE_ARRAYS, STREAM_ALIGNMENT, TABLE_SIZE

Pair = tuple[int, int]


class ChannelBlock(NamedTuple):
    """The output channels that one core takes in one round."""

    first: int
    channels: int


class Layout(NamedTuple):
    """All that decides the bytes of a task's streams. A lane is one phase of one output channel."""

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
    spread: int = 1  # the cores that share the channels of one, each at other positions

    @property
    def taps(self) -> Pair:
        """The kernel extended to a multiple of the stride. The extra taps are real."""
        return align(self.size[0], self.stride[0]), align(self.size[1], self.stride[1])

    @property
    def reduction_length(self) -> int:
        """The number of weights of one lane."""
        return self.fan_in * prod(self.taps)

    @property
    def weight_count(self) -> int:
        return prod(self.lane_shape) * self.reduction_length

    @property
    def value_bits(self) -> int:
        """The width of a stored weight, or of its index in the palette."""
        return self.palette_bits or 8 * ELEMENT_SIZES.get(self.weights or "", 0)

    @property
    def table_size(self) -> int:
        return TABLE_SIZE if self.table else 0

    @property
    def lane_arrays(self) -> tuple[str, ...]:
        """Those of the scale, bias and zero point that its blocks hold."""
        return tuple(name for name in LANE_ARRAYS if getattr(self, name))

    @property
    def has_blocks(self) -> bool:
        return bool(self.weights or self.scale or self.bias)

    @property
    def is_matrix(self) -> bool:
        """Whether the blocks are plain matrices, which is how a runtime tensor serves as weights."""
        is_dense_float = self.weights == "float16" and not (self.palette_bits or self.sparse_slots)
        holds_more = self.scale or self.bias or (self.table and not self.aligned)
        return is_dense_float and not holds_more and self.taps == self.phases == (1, 1)

    @property
    def blocks(self) -> tuple[tuple[ChannelBlock, ...], ...]:
        """For each core that has channels, its blocks by round."""
        return _deal(self.outputs, self.cores, self.block_size, self.aligned)

    @property
    def lane_counts(self) -> set[int]:
        """The numbers of lanes that its blocks have."""
        return {self.lanes(block) for blocks in self.blocks for block in blocks}

    def lanes(self, block: ChannelBlock) -> int:
        return block.channels * self.phases[0] * self.phases[1]

    def lane_slices(self, core: int) -> list[slice]:
        """For each of a core's blocks, its lanes among those of a group."""
        phases = prod(self.phases)
        return [slice(first * phases, (first + channels) * phases) for first, channels in self.blocks[core]]

    def dense_size(self, lanes: int) -> int:
        """The bytes of a block's weights, where they are not sparse."""
        return -(-lanes * self.reduction_length * self.value_bits // 8)

    @property
    def lane_shape(self) -> tuple[int, ...]:
        """The logical shape of biases, scales and zero points."""
        return (self.groups * self.outputs, *(self.phases if self.phases != (1, 1) else ()))

    def weight_shape(self, taps: Pair) -> tuple[int, ...]:
        return (*self.lane_shape, self.fan_in, *taps)

    def shapes(self, array: str) -> list[tuple[int, ...]]:
        """The logical shapes that an array of Coefficients may have."""
        if array == "weights":
            return [self.weight_shape(self.size), self.weight_shape(self.taps)]
        if array == "indexes":
            return [self.weight_shape(self.taps)]
        if array == "palette":
            return [(1 << self.palette_bits,), (len(self.blocks), 1 << self.palette_bits)]
        if array == "padding":
            return [(len(self.blocks), self.groups, STREAM_ALIGNMENT)]
        return [self.lane_shape]

    def dtype(self, array: str) -> str:
        """The element type of an array of Coefficients."""
        if array in ("padding", "indexes"):
            return "uint8"
        if array in ("scale", "bias"):
            return "float16"
        return self.weights or "float16"


@lru_cache(maxsize=32)
def _deal(outputs: int, cores: int, block_size: int, aligned: bool) -> tuple[tuple[ChannelBlock, ...], ...]:
    blocks: list[list[ChannelBlock]] = [[] for _ in range(cores)]
    for start in range(0, outputs, cores * block_size):
        dealt = min(outputs - start, cores * block_size)
        share, rest = divmod(dealt, cores)
        for core in range(cores):
            if aligned:
                first, count = core * block_size, min(block_size, dealt - core * block_size)
            else:
                first, count = core * share + min(core, rest), share + (core < rest)
            if count > 0:
                blocks[core].append(ChannelBlock(start + first, count))
    return tuple(tuple(each) for each in blocks if each)
