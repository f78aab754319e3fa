"""The registers of H17 (M5, A18), as a difference from H16."""

from anetools.specs.fields import AGREED, HINT, SINGLE, UNRULED, Field, Register
from anetools.specs.kinds import BOOL, MASK, PLAIN_CACHE, UINT
from anetools.specs.registers import h16

# fmt: off
TASK_HEADER = h16.TASK_HEADER

COMMON = h16.COMMON.changed(
    h16.COMMON.like("cfg", 0x003C, "task_type",
        Field("perf_trace_en", 22, 1, BOOL, SINGLE, UNRULED),
        Field("relu_mode", 24, 3, UINT, SINGLE, UNRULED),
        Field("winograd", 27, 1, BOOL, SINGLE),
        without="relu_type",
    ),
    Register("task_info", 0x004C, Field("nid", 21, 8, UINT, SINGLE, HINT), spare=HINT),
)

L2 = h16.L2.changed(
    Register("trace_cfg", 0x41A4, Field("value", 0, 32, MASK, SINGLE, UNRULED)),
)

PE = h16.PE.changed(
    Register("trace_cfg", 0x453C, Field("value", 0, 32, MASK, SINGLE, UNRULED)),
)

NE = h16.NE.changed(
    h16.NE.like("kernel_cfg", 0x4900, "kernel_fmt palettized_bits aligned_kernel",
        Field("detect_zeros", 28, 1, BOOL, AGREED, HINT),
    ),
    Register("trace_cfg", 0x4930, Field("value", 0, 32, MASK, SINGLE, UNRULED)),
)

TILE_DMA_SRC = h16.TILE_DMA_SRC

TILE_DMA_DST = h16.TILE_DMA_DST.changed(
    h16.TILE_DMA_DST.like("dma_cfg", 0x5100, "en l2_buffer_mode",
        Field("cache_hint", 4, 4, PLAIN_CACHE, AGREED, HINT),
    ),
)

KERNEL_DMA_SRC = h16.KERNEL_DMA_SRC

CACHE_DMA = h16.CACHE_DMA.changed(
    Register("prefetch_rate", 0x5934, Field("value", 0, 32, MASK, SINGLE, HINT)),
)

BLOCKS = (TASK_HEADER, COMMON, L2, PE, NE, TILE_DMA_SRC, TILE_DMA_DST, KERNEL_DMA_SRC, CACHE_DMA)
# fmt: on

MOVED = h16.MOVED
DEFAULTS = h16.DEFAULTS
