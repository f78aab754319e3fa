"""The registers of H17 (M5, A18), as a difference from H16."""

from anetools.specs.fields import AGREED, HINT, SINGLE, UNRULED, Field, Register
from anetools.specs.kinds import BOOL, ELEMENT, MASK, PLAIN_CACHE, TASK_TYPE, UINT
from anetools.specs.registers import h16

# fmt: off
TASK_HEADER = h16.TASK_HEADER

COMMON = h16.COMMON.changed(
    Register("cfg", 0x003C,
        Field("small_source_mode", 2, 2, UINT, SINGLE),
        Field("task_type", 4, 4, TASK_TYPE, AGREED),
        Field("sh_pref", 8, 3, UINT, SINGLE, HINT),
        Field("sh_min", 12, 3, UINT, SINGLE, HINT),
        Field("sh_max", 16, 3, UINT, SINGLE, HINT),
        Field("active_ne", 19, 3, UINT, SINGLE),
        Field("perf_trace_en", 22, 1, BOOL, SINGLE, UNRULED),
        Field("relu_type", 24, 4, UINT, SINGLE, UNRULED),
        Field("output_transpose", 28, 1, BOOL, SINGLE),
        Field("fill_lower_ne", 29, 1, BOOL, SINGLE),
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
    Register("kernel_cfg", 0x4900,
        Field("kernel_fmt", 0, 2, ELEMENT, AGREED),
        Field("palettized_en", 2, 1, BOOL, SINGLE, UNRULED),
        Field("palettized_bits", 4, 4, UINT, AGREED),
        Field("sparse_fmt", 8, 1, BOOL, SINGLE),
        Field("group_kernel_reuse", 10, 1, BOOL, SINGLE),
        Field("sparse_binary", 15, 1, BOOL, SINGLE, UNRULED),
        Field("aligned_kernel", 16, 1, BOOL, AGREED),
        Field("bias_mode", 17, 2, UINT, SINGLE, UNRULED),
        Field("post_scale_mode", 19, 2, UINT, SINGLE, UNRULED),
        Field("sparse_block_size", 21, 3, UINT, SINGLE, UNRULED),
        Field("asym_quant_en", 24, 1, BOOL, SINGLE, UNRULED),
        Field("detect_zeros", 28, 1, BOOL, AGREED, HINT),
    ),
    Register("trace_cfg", 0x4930, Field("value", 0, 32, MASK, SINGLE, UNRULED)),
)

TILE_DMA_SRC = h16.TILE_DMA_SRC

TILE_DMA_DST = h16.TILE_DMA_DST.changed(
    Register("dma_cfg", 0x5100,
        Field("en", 0, 1, BOOL, AGREED),
        Field("cache_hint", 4, 4, PLAIN_CACHE, AGREED, HINT),
        Field("dataset_id", 8, 8, UINT, SINGLE, HINT),
        Field("user_tag", 16, 8, UINT, SINGLE, HINT),
        Field("l2_buffer_mode", 24, 1, BOOL, AGREED, HINT),
        Field("bypass_eow", 25, 1, BOOL, SINGLE, HINT),
        spare=HINT,
    ),
)

KERNEL_DMA_SRC = h16.KERNEL_DMA_SRC

CACHE_DMA = h16.CACHE_DMA.changed(
    Register("prefetch_rate", 0x5934, Field("value", 0, 32, MASK, SINGLE, HINT), spare=HINT),
)

BLOCKS = (TASK_HEADER, COMMON, L2, PE, NE, TILE_DMA_SRC, TILE_DMA_DST, KERNEL_DMA_SRC, CACHE_DMA)
# fmt: on

MOVED = h16.MOVED
DEFAULTS = h16.DEFAULTS
