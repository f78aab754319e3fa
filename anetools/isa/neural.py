"""The NE's registers to its part of an Operation."""

from anetools.coefficients.layout import Layout
from anetools.isa.operation import CHANNEL, COLUMN, ROW, CoreStream, Kernel, Neural, Shape
from anetools.isa.registers import Registers
from anetools.isa.unknown_bits import unruled_faults
from anetools.isa.window import decode_window, require_defined_edges
from anetools.specs.coefficients import STREAM_ALIGNMENT, TABLE_SIZE
from anetools.specs.generations import CORES, core_registers
from anetools.tensors import align

OP_MODE, UNITY, NONLINEAR = "ne.mac_cfg.op_mode", "ne.mac_cfg.kernel_mode", "ne.mac_cfg.nonlinear_mode"
KERNEL_FORMAT, ALIGNED = "ne.kernel_cfg.kernel_fmt", "ne.kernel_cfg.aligned_kernel"
OUTPUTS, BLOCK_SIZE, CORE_COUNT = "common.out_channels.channels", "common.conv_cfg.ocg_size", "common.cfg.active_ne"
UNICAST, FAN_IN = "common.group_conv_cfg.unicast_en", "common.group_conv_cfg.unicast_cin"
PRODUCT = "common.group_conv_cfg.elem_mult_mode"
TABLE_ENABLE, TABLE_BASE = "kernel_dma_src.nonlinear_lut_dma_cfg.en", "kernel_dma_src.nonlinear_lut_base_lo.addr"
TABLE_LENGTH, KERNEL_BASE = "kernel_dma_src.nonlinear_lut_size.size", "kernel_dma_src.base_lo.addr"
KERNEL_BAR, KERNEL_BAR_ENABLE = "header.kernel_bases.kbase0", "header.kernel_bases.kbe0"
UNITY_MODES = {"conv": "sum", "max": "max", "bypass": "copy", "elementwise_mult": "product"}  # with a unity kernel


def _cores(r: Registers) -> int:
    if 1 << r[CORE_COUNT] > CORES:
        r.refuse(CORE_COUNT, "0 to 4, for up to 16 cores")
    return 1 << r[CORE_COUNT]


def decode_layout(r: Registers) -> Layout | None:
    """What the task needs from kernel DMA. This alone must be known to pack its coefficients."""
    if r["common.cfg.task_type"]:
        return None  # the NE is idle, and its registers may hold anything
    weights = None if r[UNITY] else r.name(KERNEL_FORMAT)
    table, bias = r[NONLINEAR] == 2, bool(r["ne.mac_cfg.bias_mode"])
    scale = bool(r["ne.mac_cfg.post_scale_mode"])
    if not (weights or table or bias or scale):
        return None
    groups = r.positive("common.group_conv_cfg.num_groups", "zero-extent")
    window, palette_bits, slots = decode_window(r), 0, 0
    if weights and r["ne.kernel_cfg.palettized_en"]:
        palette_bits = r["ne.kernel_cfg.palettized_bits"]
        if palette_bits not in (4, 8):
            r.refuse("ne.kernel_cfg.palettized_bits", "4 or 8")
    if weights and r["ne.kernel_cfg.sparse_fmt"]:
        slots = 4 if r["common.cfg.small_source_mode"] & 1 else 2
    return Layout(
        1 if r["ne.kernel_cfg.group_kernel_reuse"] else groups,
        r.positive(OUTPUTS, "zero-extent"),
        r.positive(FAN_IN if r[UNICAST] else "common.in_channels.channels", "zero-extent"),
        _cores(r),
        1 << r[BLOCK_SIZE],
        window.size,
        window.stride,
        window.phases,
        weights,
        palette_bits,
        slots,
        16 if "wide-masks" in r.modes else 8,
        table,
        scale,
        bias,
        "aligned-layout" in r.modes and bool(r[ALIGNED]),
    )


def decode_kernel(r: Registers, layout: Layout) -> Kernel:
    """Where the coefficients lie. Whether they are all there is a matter for the whole program."""
    kernel = Kernel(layout)
    if layout.aligned and layout.table and r[TABLE_ENABLE]:
        r.require(TABLE_LENGTH, TABLE_SIZE, rule="stream-length")
        kernel = kernel._replace(table_at=r.base(TABLE_BASE, "", ""))
    if layout.aligned and not layout.has_blocks:
        return kernel
    words, cores = r.words, core_registers(r.chip)[: len(layout.blocks)]
    enabled = [(core, at) for core, at in enumerate(cores) if words.get(at.config, 0) & 1]
    if not enabled:
        return kernel._replace(reuse=bool(r.get("ne.kernel_cfg.use_prev_kernel")))
    linked = r.chip.traits.linked
    space, base = r.base(KERNEL_BAR if linked else KERNEL_BASE, KERNEL_BAR, KERNEL_BAR_ENABLE)
    streams = []
    for core, at in enabled:
        offset, size = words.get(at.base, 0), words.get(at.size, 0)
        if (offset | size) % STREAM_ALIGNMENT:
            r.faults += unruled_faults(r.chip, r.task, {"streams"})
        streams.append(CoreStream(core, offset if linked else base + offset, size))
    kernel = kernel._replace(space=space, streams=tuple(streams))
    if layout.aligned:
        strides = r["kernel_dma_src.group_stride.stride"], r["kernel_dma_src.ocg_stride.stride"]
        return kernel._replace(group_stride=strides[0], round_stride=strides[1])
    return kernel


def decode_neural(r: Registers, shape: Shape) -> Neural:
    r.require_written(OP_MODE, "in an NE task")
    r.require_written("ne.post_scale.scale", "in an NE task")
    r.require("ne.mac_cfg.arg_output_select", 1, "in an NE task")
    op_mode = r.name(OP_MODE, ("conv", "max", "bypass", *(["elementwise_mult"] if "product" in r.modes else [])))
    if op_mode != "conv":
        r.require(UNITY, 1, f"with op_mode {op_mode}")
    mode = UNITY_MODES[op_mode] if r[UNITY] else "conv"
    kernel_format = r.name(KERNEL_FORMAT, None if "integers" in r.modes else ("float16",))
    r.require("ne.mac_cfg.binary_point", -4 if kernel_format == "float16" else 0, f"with {kernel_format} weights")

    window, outputs = decode_window(r), r.positive(OUTPUTS, "zero-extent")
    if r["ne.mac_cfg.max_pool_mode"] and (mode, window.fill) != ("max", "negative"):
        r.refuse("ne.mac_cfg.max_pool_mode", "0, except with op_mode max and negative padding")
    if mode in ("copy", "product"):
        r.require("common.conv_cfg.kh", 1, f"with op_mode {op_mode}")
        r.require("common.conv_cfg.kw", 1, f"with op_mode {op_mode}")
    if "product" in r.modes or r.get(PRODUCT):
        r.require(PRODUCT, mode == "product", f"with op_mode {op_mode}")

    layout = decode_layout(r)
    scale, right_shift = r.real("ne.post_scale.scale"), r["ne.post_scale.right_shift"]
    if right_shift > 15:
        r.refuse("ne.post_scale.right_shift", "0 to 15")
    if layout and layout.scale and scale not in (0, 1):
        r.refuse("ne.post_scale.scale", "0 or 1 beside a per-channel scale")
    if layout:
        _require_known_layout(r, layout)
    engine = Neural(
        mode,
        outputs,
        _fan_in(r, mode, shape[CHANNEL], outputs),
        bool(r[UNICAST]),
        window,
        layout and decode_kernel(r, layout),
        r.real("ne.acc_bias.bias"),
        r["ne.acc_bias.shift"],
        1.0 if layout and layout.scale else scale,
        right_shift,
        r.name(NONLINEAR),
        _cores(r),
    )
    require_defined_edges(r, window, engine.taps, (shape[ROW], shape[COLUMN]), "max" if mode == "max" else "sum")
    return engine


def _fan_in(r: Registers, mode: str, channels: int, outputs: int) -> int:
    path, fan_in = "common.in_channels.channels", channels
    if r[UNICAST]:
        path, fan_in = FAN_IN, r.positive(FAN_IN, "zero-extent")
        if mode == "copy" and "wide-bypass" in r.modes:
            fan_in = 1 if fan_in == 1 << r[BLOCK_SIZE] else fan_in
        else:
            r.require(BLOCK_SIZE, 0, "with unicast")
        if channels != outputs * fan_in:
            expected = f"{channels / fan_in:g}: {channels} input channels, {fan_in} to each output"
            r.refuse(OUTPUTS, expected, "shape-mismatch")
    needed = {"copy": 1, "product": 2}.get(mode, fan_in)
    if fan_in != needed:
        r.refuse(path, f"{needed} for each output of a {mode}")
    return fan_in


def _require_known_layout(r: Registers, layout: Layout) -> None:
    if "aligned-layout" not in r.modes:
        if r[ALIGNED] and layout.has_blocks and len(layout.blocks[0]) > 1:
            sizes = (layout.dense_size(layout.lanes(block)) for blocks in layout.blocks for block in blocks)
            if layout.sparse_slots or layout.bias or layout.scale or any(size % STREAM_ALIGNMENT for size in sizes):
                r.refuse(ALIGNED, "0 where a core has several blocks that are not multiples of 64 bytes")
        return
    if layout.table:
        r.require(TABLE_ENABLE, layout.aligned, "for the table of this layout", "missing-table")
    if layout.aligned and layout.has_blocks and not layout.is_matrix:
        r.refuse(ALIGNED, "0 with a bias, sparse weights or several taps")
    if not layout.weights:
        return
    r.require("common.cfg.fill_lower_ne", layout.aligned, "for weights in this layout")
    for spread in ("common.ne_cfg.fat_tile_en", "common.ne_cfg.wu_stack_log2"):
        r.require(spread, 0, "in a task with weights")
    for block in {block for blocks in layout.blocks for block in blocks} if layout.sparse_slots else ():
        if align(layout.lanes(block), layout.sparse_slots) * layout.terms // layout.fan_in % layout.mask_bits:
            r.refuse("ne.kernel_cfg.sparse_fmt", "0 unless each input channel has a multiple of 16 slots")
