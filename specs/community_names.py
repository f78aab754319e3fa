"""What other public tools and notes call H13's registers and fields.

Names that differ from ours only in case and underscores, such as MACCfg and OCGSize, need no entry.
"""

_PORT_PARTS = {"RowStride": "row_stride", "DepthStride": "depth_stride", "GroupStride": "group_stride"}
_DMA_PARTS = _PORT_PARTS | {"PlaneStride": "plane_stride", "BaseAddr": "base", "DMAConfig": "dma_cfg", "Fmt": "fmt"}
_L2_PARTS = _PORT_PARTS | {"ChannelStride": "channel_stride", "Base": "base"}

# A port's registers go by one of these prefixes and the name of the part.
_PORTS = (
    (("Src", "Src1", "TileDMASrc."), "tile_dma_src.src1_", _DMA_PARTS),
    (("Src2",), "tile_dma_src.src2_", _DMA_PARTS),
    (("Dst", "TileDMADst."), "tile_dma_dst.", _DMA_PARTS),
    (("Source", "L2Src1"), "l2.src1_", _L2_PARTS),
    (("Source2", "L2Src2"), "l2.src2_", _L2_PARTS),
    (("ConvResult", "L2Result"), "l2.result_", _L2_PARTS),
)

COMMUNITY_NAMES = {
    **{
        prefix + theirs: path + ours
        for prefixes, path, parts in _PORTS
        for prefix in prefixes
        for theirs, ours in parts.items()
    },
    "Win": "common.in_dim.width",
    "Hin": "common.in_dim.height",
    "Din": "common.in_depth",
    "Cin": "common.in_channels",
    "Wout": "common.out_dim.width",
    "Hout": "common.out_dim.height",
    "Dout": "common.out_depth",
    "Cout": "common.out_channels",
    "ChCfg": "common.channel_cfg",
    "Px": "common.conv_cfg.pad_left",
    "Py": "common.conv_cfg.pad_top",
    "InputReLU": "l2.l2_cfg.src1_relu",
    "SourceCfg": "l2.src_cfg",
    "SourceType": "l2.src_cfg.type",
    "ResultType": "l2.result_cfg.type",
    "KernelGroupStride": "kernel_dma_src.group_stride",
    "CoeffDMAConfig": "kernel_dma_src.coeff_dma_cfg_0",
    "CoeffBaseAddr": "kernel_dma_src.coeff_base_0",
    "CoeffBfrSize": "kernel_dma_src.coeff_size_0",
}
"""Each name's path: a register or a field, as on H13 wherever H13 has it."""
