"""What one task may ask of a device, and the quirks of Apple's compiler.

Our compiler stays within these bounds, and `check` reports what lies beyond them.
"""

from typing import NamedTuple

MAX_GROUPS, MAX_CHANNELS = 8191, 65536
MAX_EXTENT = 16384  # of a width, a height or a depth
MAX_KERNEL_HEIGHT, MAX_KERNEL_WIDTH = 29, 13
MAX_UNSTRIDED_WIDTH = 8
MAX_WEIGHT_BYTES = 16 << 20  # that one task streams
SLOW_STREAM_MARGIN = 17 << 10  # a core streams slowly within 16 KiB of a whole MiB, so ours stop short of that
MAX_POOL, MAX_POOL_STRIDE = 5, 2  # of the PE

KERNEL_MEMORY = 64 << 10  # bytes of one core
MAX_STREAMED_POSITIONS = 128  # a task with no more uses each weight once, so its streams may be longer
MAX_LANES = 16  # of a core's accumulators. Small source mode doubles them, and double buffering halves them
SMALL_SOURCE_POSITIONS = 64

UNWRITTEN_TILE_HEIGHT = 255  # from H14 on: the one task of Apple's that leaves it out has so many rows
SPLIT_ROWS, SPLIT_COLUMNS = 4, range(128, 4096, 128)  # Apple's programs split 128 to 768 columns, and not 4096

MAX_NEURAL_STRIP = 128  # columns; each step of a shift halves it
MAX_STRIP_SHIFT = 4
MIN_PATCH, MAX_PATCH = 4, 9  # the log2 of the columns of a PE's strip
COLUMN_UNIT = 8  # staged rows are padded to this many columns
LINE_COLUMNS = 32  # a strip's DMA starts on a line of this many elements
WINDOW_MARGIN = 40  # columns beside a strip that always suffice for a window
LIVE_OUT_BYTES = 64 << 10  # of L2, for each bit of `live_outs`
TEXT_BOUNDARY = 16 << 10  # no descriptor crosses a multiple of this


class Events(NamedTuple):
    """The bits of an event mask that every task has, and those of a program's first and last task."""

    every: int
    first: int
    last: int

    def of(self, is_first: bool, is_last: bool) -> int:
        return self.every | (self.first if is_first else 0) | (self.last if is_last else 0)


class CompilerQuirks(NamedTuple):
    """What Apple's compiler does differently from one generation to the next."""

    events: Events
    debug_events: Events
    widest_pair_patch: int = 8  # for a PE task with two sources
    sparse_under_stride: bool = False  # a mask leaves out the taps that a stride adds
    winograd: bool = False  # dense 3x3 convolutions at stride 1 take that form
    slices_with_gain: bool = False  # a slice at a column offset passes through a gain of 16
    gain_joins_table: bool = False  # a constant gain and offset run in the NE task of a table that follows
    uneven_pieces: bool = False  # the pieces of a layer fill kernel memory, though their last round is then short
    gain_joins_linear: bool = False  # ahead of one linear layer, they run in the NE too
    splits_rows: bool = False  # a sum over a row of whole FOLDED_COLUMNS views it as FOLD rows
    code_binary_point: int | None = None  # of integer weights over fp16; None where it expands them to fp16
    widens_int8: bool = False  # int8 weights under an fp16 input are reported to be stored as fp16
    debug_events_per_task: int = 0  # added to the container's count of debug events
    dataset_id: int = 0  # of tile DMA
    dataset_bar: int | None = None  # the BAR of the one-word relative records


# What the last task tells the cache's prefetcher, from H15 on. The meaning of the numbers is unknown.
FINAL_CACHE_DMA = {
    "cache_dma.control.enable": 1,
    "cache_dma.control.early_term": 1,
    "cache_dma.prefetch_0.bandwidth_limit": 0xA0,
    "cache_dma.prefetch_0.telemetry_age_out": 0xA,
    "cache_dma.early_term_args_34.arg_4": 0x7F,
    "cache_dma.backoff.enable": 1,
    "cache_dma.backoff.min": 7,
    "cache_dma.backoff.max": 1,
    "cache_dma.backoff.scale": 0x20,
}
