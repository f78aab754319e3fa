"""The registers of H16 (M4, A17 Pro), as a difference from H15."""

from anetools.specs.fields import AGREED, HEADER, HINT, SINGLE, UNRULED, Field, Register, per_core, with_twins
from anetools.specs.kinds import (
    BOOL,
    COMPRESSION,
    HIGH_ADDRESS,
    INT,
    L2_ADDRESS,
    L2_STRIDE,
    MASK,
    PADDING,
    PLAIN_NE_OP,
    PLAIN_SOURCE,
    TEXTURE,
    UINT,
    WIDE_BITS,
    WIDE_CONDITION,
)
from anetools.specs.registers import h15

# fmt: off
TASK_HEADER = h15.TASK_HEADER.changed(
    h15.TASK_HEADER.like("id", HEADER + 0x00, "task_size"),
    Register("log_events", HEADER + 0x08, Field("mask", 0, 27, MASK, SINGLE, HINT), spare=HINT),
    Register("debug_log_events", HEADER + 0x10, Field("mask", 0, 27, MASK, SINGLE, HINT), spare=HINT),
    Register("unknown_18", HEADER + 0x18, Field("value", 0, 32, MASK, SINGLE, UNRULED)),
    h15.TASK_HEADER.like("live_outs", HEADER + 0x1C),
    h15.TASK_HEADER.like("control", HEADER + 0x20, "tde ene"),
    h15.TASK_HEADER.like("dependency", HEADER + 0x24, "all"),
)

COMMON = h15.COMMON.changed(
    h15.COMMON.like("channel_cfg", 0x0000),
    Register("in_width", 0x0004, Field("width", 0, 17, UINT, AGREED)),
    Register("in_height", 0x0008, Field("height", 0, 17, UINT, AGREED)),
    h15.COMMON.like("in_channels", 0x000C, "all"),
    Register("in_depth", 0x0010, Field("depth", 0, 17, UINT, SINGLE)),
    Register("out_width", 0x0014, Field("width", 0, 17, UINT, AGREED)),
    Register("out_height", 0x0018, Field("height", 0, 17, UINT, AGREED)),
    h15.COMMON.like("out_channels", 0x001C, "all"),
    Register("out_depth", 0x0020, Field("depth", 0, 17, UINT, SINGLE)),
    Register("num_groups", 0x0024, Field("num_groups", 0, 17, UINT, SINGLE)),
    Register("unicast_cfg", 0x0030,
        Field("unicast_en", 14, 1, BOOL, AGREED),
        Field("unicast_cin", 16, 16, UINT, AGREED),
    ),
    Register("tile_cfg", 0x0034, Field("tile_height", 0, 17, UINT, AGREED, HINT)),
    Register("tile_overlap", 0x0038,
        Field("overlap", 16, 5, UINT, SINGLE, UNRULED),
        Field("pad_top", 21, 5, UINT, SINGLE, UNRULED),
        Field("pad_bottom", 26, 5, UINT, SINGLE, UNRULED),
    ),
    h15.COMMON.like("cfg", 0x003C, "task_type active_ne",
        Field("relu_type", 24, 4, UINT, SINGLE, UNRULED),
    ),
    Register("ne_cfg", 0x0040,
        Field("ocg_size", 0, 3, UINT, SINGLE),
        Field("fat_tile_en", 3, 1, BOOL, SINGLE),
        Field("wu_stack_log2", 4, 2, UINT, SINGLE),
    ),
    h15.COMMON.like("patch_cfg", 0x0044, "patch_width"),
    h15.COMMON.like("pe_source_cfg", 0x0048),
    Register("task_info", 0x004C, Field("nid", 20, 8, UINT, SINGLE, HINT), spare=HINT),
    h15.COMMON.like("dpe", 0x0050),
    shift=0x8,
    without="in_dim out_dim group_conv_cfg",
)

L2 = h15.L2.changed(
    Register("l2_cfg", 0x4100,
        Field("src1_relu", 0, 1, BOOL, SINGLE),
        Field("padding_mode", 2, 2, PADDING, SINGLE),
        Field("src2_relu", 4, 1, BOOL, SINGLE),
        Field("barrier_en", 16, 1, BOOL, SINGLE, UNRULED),
    ),
    *with_twins(h15.L2.like("src1_cfg", 0x4104,
        "type alias_conv_src alias_conv_result dma_fmt dma_interleave alias_planar_src alias_planar_result",
        Field("fifo_mode", 27, 1, BOOL, SINGLE, UNRULED),
        without="offset_y_lsbs",
    ), src2_cfg=0x4108),
    Register("src_idx_cfg", 0x410C,
        Field("type", 0, 2, PLAIN_SOURCE, SINGLE, UNRULED),
        Field("dependent", 2, 2, UINT, SINGLE, UNRULED),
        Field("alias_conv_src", 4, 1, BOOL, SINGLE, UNRULED),
        Field("alias_conv_result", 5, 1, BOOL, SINGLE, UNRULED),
        Field("dma_fmt", 6, 2, WIDE_BITS, SINGLE, UNRULED),
        Field("dma_interleave", 8, 4, UINT, SINGLE, UNRULED),
        Field("dma_cmp_vec", 12, 4, UINT, SINGLE, UNRULED),
        Field("dma_offset_ch", 16, 3, UINT, SINGLE, UNRULED),
        Field("alias_planar_src", 20, 1, BOOL, SINGLE, UNRULED),
        Field("alias_planar_result", 22, 1, BOOL, SINGLE, UNRULED),
        Field("compression", 25, 2, COMPRESSION, SINGLE, UNRULED),
        Field("fifo_mode", 27, 1, BOOL, SINGLE, UNRULED),
    ),
    Register("src_idx_base", 0x4138, Field("addr", 4, 17, L2_ADDRESS, SINGLE, UNRULED)),
    Register("src_idx_channel_stride", 0x413C, Field("stride", 4, 17, L2_STRIDE, SINGLE, UNRULED)),
    Register("src_idx_depth_stride", 0x4140, Field("stride", 4, 17, L2_STRIDE, SINGLE, UNRULED)),
    Register("src_idx_group_stride", 0x4144, Field("stride", 4, 17, L2_STRIDE, SINGLE, UNRULED)),
    h15.L2.like("result_cfg", 0x4148,
        "type l2_buffer_mode alias_conv_src alias_conv_result dma_fmt dma_interleave alias_planar_src "
        "alias_planar_result",
    ),
    h15.L2.like("result_base", 0x414C, "all"),
    h15.L2.like("result_channel_stride", 0x4150),
    h15.L2.like("result_row_stride", 0x4154),
    h15.L2.like("result_depth_stride", 0x4158),
    h15.L2.like("result_group_stride", 0x415C),
    h15.L2.like("wrap_cfg", 0x4164),
    h15.L2.like("src1_wrap", 0x4168),
    h15.L2.like("src2_wrap", 0x416C),
    Register("result_wrap", 0x4174,
        Field("index", 0, 16, UINT, SINGLE, UNRULED),
        Field("start_offset", 16, 16, UINT, SINGLE, UNRULED),
    ),
    h15.L2.like("pe_index_cfg", 0x418C),
    Register("result_wrap_addr", 0x419C,
        Field("addr", 0, 12, UINT, SINGLE, UNRULED),
        Field("offset", 16, 11, UINT, SINGLE, UNRULED),
    ),
    Register("src_offset_lsbs", 0x41A0,
        Field("src1_x", 0, 6, UINT, SINGLE, UNRULED),
        Field("src1_y", 8, 5, UINT, SINGLE, UNRULED),
        Field("src2_x", 16, 6, UINT, SINGLE, UNRULED),
        Field("src2_y", 24, 5, UINT, SINGLE, UNRULED),
    ),
    shift=0x4,
)

PE = h15.PE.changed(
    h15.PE.like("pe_cfg", 0x4500, "second_source",
        Field("condition", 6, 3, WIDE_CONDITION, SINGLE),
    ),
    h15.PE.like("scale", 0x4508, "all"),
    Register("quant", 0x4538,
        Field("src1_offset", 0, 8, UINT, SINGLE, UNRULED),
        Field("src2_offset", 8, 8, UINT, SINGLE, UNRULED),
        Field("output_zero_point", 16, 8, UINT, SINGLE, UNRULED),
    ),
)

NE = h15.NE.changed(
    h15.NE.like("kernel_cfg", 0x4900, "kernel_fmt palettized_bits aligned_kernel",
        Field("sparse_block_size", 21, 3, UINT, SINGLE, UNRULED),
    ),
    h15.NE.like("mac_cfg", 0x4904, "kernel_mode nonlinear_mode arg_output_select",
        Field("op_mode", 0, 3, PLAIN_NE_OP, AGREED),
        Field("binary_point", 8, 6, INT, AGREED),
        Field("double_int8_en", 26, 1, BOOL, SINGLE, UNRULED),
    ),
    Register("quant", 0x492C, Field("zero_point", 0, 8, UINT, SINGLE, UNRULED)),
)

TILE_DMA_SRC = h15.TILE_DMA_SRC.changed(
    Register("src1_base_hi", 0x4D14, Field("addr", 0, 32, HIGH_ADDRESS, AGREED)),
    Register("src2_base_hi", 0x4D2C, Field("addr", 0, 32, HIGH_ADDRESS, AGREED)),
    Register("src1_metadata_hi", 0x4D44, Field("addr", 0, 32, HIGH_ADDRESS, SINGLE, UNRULED)),
    Register("src2_metadata_hi", 0x4D4C, Field("addr", 0, 32, HIGH_ADDRESS, SINGLE, UNRULED)),
    Register("texture_cfg", 0x4DC8, Field("mode", 0, 3, TEXTURE, SINGLE, UNRULED)),
    Register("texture_idx_permute", 0x4DCC, Field("value", 0, 32, MASK, SINGLE, UNRULED)),
    Register("texture_src_permute", 0x4DD0, Field("value", 0, 32, MASK, SINGLE, UNRULED)),
    Register("texture_background_val", 0x4DD4, Field("value", 0, 32, MASK, SINGLE, UNRULED)),
    Register("texture_ext_max_dim_1", 0x4DD8, Field("value", 0, 32, MASK, SINGLE, UNRULED)),
    Register("texture_ext_max_dim_2", 0x4DDC, Field("value", 0, 32, MASK, SINGLE, UNRULED)),
    Register("texture_ext_max_dim_3", 0x4DE0, Field("value", 0, 32, MASK, SINGLE, UNRULED)),
    Register("texture_crop_batch_split_dim_1", 0x4DE4, Field("value", 0, 32, MASK, SINGLE, UNRULED)),
    Register("texture_crop_depth_dim_1", 0x4DE8, Field("value", 0, 32, MASK, SINGLE, UNRULED)),
    Register("texture_crop_batch_split_dim_2", 0x4DEC, Field("value", 0, 32, MASK, SINGLE, UNRULED)),
    Register("src1_ephemeral", 0x4DF8, Field("enable", 0, 1, BOOL, SINGLE, UNRULED)),
    Register("texture_crop_coeff", 0x4E04, Field("value", 0, 32, MASK, SINGLE, UNRULED)),
)

TILE_DMA_DST = h15.TILE_DMA_DST.changed(
    h15.TILE_DMA_DST.like("dma_cfg", 0x5100, "en cache_hint l2_buffer_mode"),
    Register("base_hi", 0x510C, Field("addr", 0, 32, HIGH_ADDRESS, AGREED)),
    Register("metadata_hi", 0x512C, Field("addr", 0, 32, HIGH_ADDRESS, SINGLE, UNRULED)),
)

KERNEL_DMA_SRC = h15.KERNEL_DMA_SRC.changed(
    h15.KERNEL_DMA_SRC.like("master_cfg", 0x5500, "enable"),
    Register("base_hi", 0x5514, Field("addr", 0, 32, HIGH_ADDRESS, SINGLE)),
    *per_core(h15.KERNEL_DMA_SRC.like("coeff_dma_cfg", 0x5520)),
    *per_core(h15.KERNEL_DMA_SRC.like("coeff_base", 0x5560)),
    *per_core(h15.KERNEL_DMA_SRC.like("coeff_size", 0x55A0)),
    Register("bias_base_hi", 0x55EC, Field("addr", 0, 32, HIGH_ADDRESS, SINGLE, HINT)),
    Register("post_scale_base_hi", 0x55FC, Field("addr", 0, 32, HIGH_ADDRESS, SINGLE, HINT)),
    Register("palette_base_hi", 0x560C, Field("addr", 0, 32, HIGH_ADDRESS, SINGLE, HINT)),
    Register("nonlinear_lut_base_hi", 0x561C, Field("addr", 0, 32, HIGH_ADDRESS, AGREED)),
)

CACHE_DMA = h15.CACHE_DMA

BLOCKS = (TASK_HEADER, COMMON, L2, PE, NE, TILE_DMA_SRC, TILE_DMA_DST, KERNEL_DMA_SRC, CACHE_DMA)
# fmt: on

MOVED = h15.MOVED | {
    "common.in_dim.width": "common.in_width.width",
    "common.in_dim.height": "common.in_height.height",
    "common.out_dim.width": "common.out_width.width",
    "common.out_dim.height": "common.out_height.height",
    "common.group_conv_cfg.num_groups": "common.num_groups.num_groups",
    "common.group_conv_cfg.unicast_en": "common.unicast_cfg.unicast_en",
    "common.group_conv_cfg.unicast_cin": "common.unicast_cfg.unicast_cin",
}
DEFAULTS = h15.DEFAULTS
