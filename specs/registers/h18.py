"""The registers of H18 (A19), as a difference from H17."""

from anetools.specs.fields import AGREED, HEADER, HINT, SINGLE, UNRULED, Field, Register, per_core, with_twins
from anetools.specs.kinds import (
    BOOL,
    ELEMENT,
    MASK,
    PADDING,
    UINT,
    WIDE_BITS,
    WIDE_ELEMENT,
)
from anetools.specs.registers import h17

# fmt: off
TASK_HEADER = h17.TASK_HEADER.changed(
    h17.TASK_HEADER.like("id", HEADER + 0x00, "all"),
    h17.TASK_HEADER.like("control", HEADER + 0x20, "ene"),
    h17.TASK_HEADER.like("dependency", HEADER + 0x24),
)

COMMON = h17.COMMON.changed(
    Register("channel_cfg", 0x0000,
        Field("in_fmt", 0, 3, ELEMENT, SINGLE),
        Field("src2_in_fmt", 3, 3, ELEMENT, SINGLE),
        Field("out_fmt", 6, 3, ELEMENT, SINGLE),
    ),
    h17.COMMON.like("num_groups", 0x0024, "all"),
    Register("tile_overlap", 0x0038,
        Field("overlap", 16, 5, UINT, SINGLE, UNRULED),
        Field("pad_top", 21, 5, UINT, SINGLE, UNRULED),
        Field("pad_bottom", 26, 5, UINT, SINGLE, UNRULED),
        Field("reflect", 31, 1, BOOL, SINGLE, UNRULED),
    ),
    h17.COMMON.like("cfg", 0x003C,
        "small_source_mode task_type sh_pref sh_min sh_max active_ne output_transpose fill_lower_ne",
    ),
    Register("ne_cfg", 0x0040,
        Field("ocg_size", 0, 3, UINT, AGREED),
        Field("fat_tile_en", 3, 1, BOOL, SINGLE),
        Field("wu_stack_log2", 4, 2, UINT, SINGLE),
        Field("half_wu_mode", 6, 2, UINT, SINGLE, UNRULED),
    ),
    h17.COMMON.like("pe_source_cfg", 0x0048, "src2_broadcast_w src2_broadcast_h src2_broadcast_c src2_transpose"),
    h17.COMMON.like("dpe", 0x0050, "all"),
)

L2 = h17.L2.changed(
    Register("l2_cfg", 0x4100,
        Field("src1_relu", 0, 1, BOOL, SINGLE),
        Field("padding_mode", 2, 2, PADDING, SINGLE),
        Field("src2_relu", 4, 1, BOOL, SINGLE),
        Field("padding_constant", 16, 8, UINT, SINGLE, UNRULED),
    ),
    h17.L2.like("trace_cfg", 0x41A8),
)

PE = h17.PE.changed(
    h17.PE.like("scale", 0x4508),
)

NE = h17.NE.changed(
    h17.NE.like("kernel_cfg", 0x4900, "",
        Field("sparse_block_size_w", 21, 4, UINT, SINGLE, UNRULED),
        Field("sparse_block_size_a", 25, 3, UINT, SINGLE, UNRULED),
        without="sparse_block_size asym_quant_en",
    ),
    h17.NE.like("mac_cfg", 0x4904, "kernel_mode binary_point nonlinear_mode arg_output_select",
        Field("small_source_mode", 27, 2, UINT, AGREED, HINT),
    ),
)

TILE_DMA_SRC = h17.TILE_DMA_SRC.changed(
    *with_twins(h17.TILE_DMA_SRC.like("src1_dma_cfg", 0x4D00, "en cache_hint",
        Field("fifo_mode", 30, 1, BOOL, SINGLE, UNRULED),
        without="dataset_id",
    ), src2_dma_cfg=0x4D04),
    h17.TILE_DMA_SRC.like("src1_dma_cfg_ext", 0x4D08, "cache_hint_reuse cache_hint_no_reuse"),
    h17.TILE_DMA_SRC.like("src2_dma_cfg_ext", 0x4D0C, "cache_hint_reuse cache_hint_no_reuse"),
    Register("src1_dataset", 0x4D10, Field("value", 0, 32, MASK, SINGLE, HINT)),
    Register("src2_dataset", 0x4D14, Field("value", 0, 32, MASK, SINGLE, HINT)),
    h17.TILE_DMA_SRC.like("src1_group_stride", 0x4D2C, "all"),
    h17.TILE_DMA_SRC.like("src2_group_stride", 0x4D44, "all"),
    *with_twins(Register("src1_fmt", 0x4D70,
        Field("fmt_mode", 0, 2, WIDE_BITS, AGREED),
        Field("interleave", 4, 4, UINT, AGREED),
        Field("mem_fmt", 8, 3, WIDE_ELEMENT, AGREED),
        Field("truncate", 12, 2, UINT, AGREED),
        Field("shift", 15, 1, UINT, SINGLE, UNRULED),
        Field("e4m3_overflow", 24, 1, BOOL, SINGLE, UNRULED),
    ), src2_fmt=0x4D74),
    h17.TILE_DMA_SRC.like("src1_wrap", 0x4DA8),
    h17.TILE_DMA_SRC.like("src2_wrap", 0x4DAC),
    h17.TILE_DMA_SRC.like("src1_dependency_offset", 0x4DB0),
    h17.TILE_DMA_SRC.like("src2_dependency_offset", 0x4DB4),
    shift=0x8,
    without="texture_cfg texture_idx_permute texture_src_permute texture_background_val "
    "texture_ext_max_dim_1 texture_ext_max_dim_2 texture_ext_max_dim_3 "
    "texture_crop_batch_split_dim_1 texture_crop_depth_dim_1 texture_crop_batch_split_dim_2 "
    "src1_ephemeral texture_crop_coeff",
)

TILE_DMA_DST = h17.TILE_DMA_DST.changed(
    h17.TILE_DMA_DST.like("dma_cfg", 0x5100, "en cache_hint l2_buffer_mode",
        without="dataset_id",
    ),
    h17.TILE_DMA_DST.like("dma_cfg_ext", 0x5104),
    Register("dataset", 0x5108, Field("value", 0, 32, MASK, SINGLE, HINT)),
    h17.TILE_DMA_DST.like("group_stride", 0x5124, "all"),
    Register("wrap", 0x513C,
        Field("low", 0, 16, UINT, SINGLE, UNRULED),
        Field("high", 16, 16, UINT, SINGLE, UNRULED),
    ),
    Register("fmt", 0x5140,
        Field("fmt_mode", 0, 2, WIDE_BITS, AGREED),
        Field("interleave", 4, 4, UINT, AGREED),
        Field("mem_fmt", 8, 3, WIDE_ELEMENT, AGREED),
        Field("truncate", 12, 2, UINT, AGREED),
        Field("shift", 15, 1, UINT, SINGLE, UNRULED),
        Field("zero_pad_last", 28, 1, BOOL, AGREED, HINT),
        Field("zero_pad_first", 29, 1, BOOL, AGREED, HINT),
        Field("zero_pad_2", 30, 1, BOOL, AGREED, HINT),
        Field("zero_pad_3", 31, 1, BOOL, AGREED, HINT),
    ),
    h17.TILE_DMA_DST.like("compressed_width", 0x5154),
    h17.TILE_DMA_DST.like("compressed_height", 0x5158),
    shift=0x8,
    without="metadata_lo metadata_hi",
)

KERNEL_DMA_SRC = h17.KERNEL_DMA_SRC.changed(
    *per_core(h17.KERNEL_DMA_SRC.like("coeff_dma_cfg", 0x5520, "en cache_hint user_tag")),
    *per_core(h17.KERNEL_DMA_SRC.like("coeff_base", 0x5560, "all")),
    *per_core(h17.KERNEL_DMA_SRC.like("coeff_size", 0x55A0, "all")),
    h17.KERNEL_DMA_SRC.like("bias_dma_cfg", 0x55E4),
    h17.KERNEL_DMA_SRC.like("bias_size", 0x55E8),
    h17.KERNEL_DMA_SRC.like("bias_base_lo", 0x55F0),
    h17.KERNEL_DMA_SRC.like("bias_base_hi", 0x55F4),
    h17.KERNEL_DMA_SRC.like("post_scale_dma_cfg", 0x55FC),
    h17.KERNEL_DMA_SRC.like("post_scale_size", 0x5600),
    h17.KERNEL_DMA_SRC.like("post_scale_base_lo", 0x5608),
    h17.KERNEL_DMA_SRC.like("post_scale_base_hi", 0x560C),
    h17.KERNEL_DMA_SRC.like("palette_dma_cfg", 0x5614),
    h17.KERNEL_DMA_SRC.like("palette_size", 0x5618),
    h17.KERNEL_DMA_SRC.like("palette_base_lo", 0x5620),
    h17.KERNEL_DMA_SRC.like("palette_base_hi", 0x5624),
    h17.KERNEL_DMA_SRC.like("nonlinear_lut_dma_cfg", 0x562C, "en cache_hint"),
    h17.KERNEL_DMA_SRC.like("nonlinear_lut_size", 0x5630, "all"),
    h17.KERNEL_DMA_SRC.like("nonlinear_lut_base_lo", 0x5638, "all"),
    h17.KERNEL_DMA_SRC.like("nonlinear_lut_base_hi", 0x563C, "all"),
)

CACHE_DMA = h17.CACHE_DMA

BLOCKS = (TASK_HEADER, COMMON, L2, PE, NE, TILE_DMA_SRC, TILE_DMA_DST, KERNEL_DMA_SRC, CACHE_DMA)
# fmt: on

MOVED = h17.MOVED
DEFAULTS = h17.DEFAULTS
