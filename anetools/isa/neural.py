"""The NE's registers to its part of an Operation."""

from math import prod

from anetools.base.tensors import align
from anetools.isa.coefficients.layout import Layout
from anetools.isa.kernel_dma import TABLE_ENABLE, decode_kernel
from anetools.isa.operation import CHANNEL, COLUMN, ROW, Fill, Neural, NeuralMode, Nonlinear, Shape
from anetools.isa.registers import Registers
from anetools.isa.window import decode_window, require_fill_for_sum, require_windows_meet_input
from anetools.specs.coefficients import PALETTE_BITS, STREAM_ALIGNMENT, sparse_slots
from anetools.specs.formats import BINARY_POINTS, MAX_BINARY_POINT, MAX_RIGHT_SHIFT
from anetools.specs.generations import CORES, Feature
from anetools.specs.ports import FIRST

TASK_TYPE, SMALL_SOURCE = "common.cfg.task_type", "common.cfg.small_source_mode"
OP_MODE, UNITY, NONLINEAR = "ne.mac_cfg.op_mode", "ne.mac_cfg.kernel_mode", "ne.mac_cfg.nonlinear_mode"
KERNEL_FORMAT, ALIGNED = "ne.kernel_cfg.kernel_fmt", "ne.kernel_cfg.aligned_kernel"
OUTPUTS, BLOCK_SIZE, CORE_COUNT = "common.out_channels.channels", "common.conv_cfg.ocg_size", "common.cfg.active_ne"
UNICAST, FAN_IN = "common.group_conv_cfg.unicast_en", "common.group_conv_cfg.unicast_cin"
PRODUCT, MINIMUM = "common.group_conv_cfg.elem_mult_mode", "ne.mac_cfg.max_pool_mode"
SPARSE, PALETTE_WIDTH = "ne.kernel_cfg.sparse_fmt", "ne.kernel_cfg.palettized_bits"
ZERO_POINT, WINOGRAD = "ne.kernel_cfg.asym_quant_en", "common.cfg.winograd"
BINARY_POINT = "ne.mac_cfg.binary_point"
FAT_TILE, STACK = "common.ne_cfg.fat_tile_en", "common.ne_cfg.wu_stack_log2"
_INPUTS, _SCALE, _RIGHT_SHIFT = "common.in_channels.channels", "ne.post_scale.scale", "ne.post_scale.right_shift"

UNITY_MODES = {
    "conv": NeuralMode.SUM,
    "max": NeuralMode.MAX,
    "bypass": NeuralMode.COPY,
    "elementwise_mult": NeuralMode.PRODUCT,
}
"""What each `op_mode` does with a unity kernel."""

_FIXED_FAN_IN = {NeuralMode.COPY: 1, NeuralMode.PRODUCT: 2}


def decode_neural(r: Registers, shape: Shape) -> Neural:
    r.require_written(OP_MODE, "in an NE task")
    r.require_written(_SCALE, "in an NE task")
    r.require("ne.mac_cfg.arg_output_select", 1, "in an NE task")
    window, outputs = decode_window(r), r.positive(OUTPUTS, "zero-extent")
    mode = _mode(r)
    binary_point = _binary_point(r, mode)
    if mode == NeuralMode.MIN and window.fill == Fill.NEGATIVE:  # one source reads this as a maximum
        r.refuse(MINIMUM, "0 with negative padding, which belongs to a maximum")

    layout = decode_layout(r)
    scale = _scale(r, layout)
    if layout:
        _require_known_layout(r, layout)
    if r.get(ZERO_POINT) and not (layout and layout.zero_point and not layout.sparse_slots):
        r.refuse(ZERO_POINT, "0, except with dense integer weights")
    engine = Neural(
        mode=mode,
        outputs=outputs,
        fan_in=_fan_in(r, mode, layout, shape[CHANNEL]),
        unicast=bool(r[UNICAST]),
        window=window,
        kernel=decode_kernel(r, layout) if layout else None,
        acc_bias=r.real("ne.acc_bias.bias"),
        bias_shift=r["ne.acc_bias.shift"],
        scale=scale,
        right_shift=r[_RIGHT_SHIFT],
        activation=Nonlinear(r.name(NONLINEAR)),
        cores=_cores(r),
        winograd=bool(r.get(WINOGRAD)),
        binary_point=binary_point,
    )
    extent = shape[ROW], shape[COLUMN]
    if mode in (NeuralMode.MAX, NeuralMode.MIN):
        require_windows_meet_input(r, window, extent)
    else:
        require_fill_for_sum(r, window, engine.taps, extent)
    if engine.winograd and not _suits_winograd(r, engine):
        r.refuse(WINOGRAD, "0, except in a 3x3 convolution of float16 at stride 1")
    return engine


def decode_layout(r: Registers) -> Layout | None:
    """What the task needs from kernel DMA. This alone must be known to pack its coefficients."""
    if r[TASK_TYPE]:
        return None  # the NE is idle, and its registers may hold anything
    weights = None if r[UNITY] else r.name(KERNEL_FORMAT)
    table = r.holds(NONLINEAR, Nonlinear.LUT)
    bias, scale = bool(r["ne.mac_cfg.bias_mode"]), bool(r["ne.mac_cfg.post_scale_mode"])
    if not (weights or table or bias or scale):
        return None
    groups = r.positive("common.group_conv_cfg.num_groups", "zero-extent")
    window = decode_window(r)
    return Layout(
        groups=1 if r["ne.kernel_cfg.group_kernel_reuse"] else groups,
        outputs=r.positive(OUTPUTS, "zero-extent"),
        fan_in=r.positive(FAN_IN if r[UNICAST] else _INPUTS, "zero-extent"),
        cores=_cores(r),
        block_size=1 << r[BLOCK_SIZE],
        size=window.size,
        stride=window.stride,
        phases=window.phases,
        weights=weights,
        palette_bits=_palette_bits(r) if weights else 0,
        sparse_slots=sparse_slots(r[SMALL_SOURCE]) if weights and r[SPARSE] else 0,
        mask_bits=r.chip.traits.sparse_mask_bits,
        table=table,
        scale=scale,
        bias=bias,
        aligned=Feature.ALIGNED_LAYOUT in r.features and bool(r[ALIGNED]),
        zero_point=weights in ("int8", "uint8") and bool(r.get(ZERO_POINT)),
        spread=_spread(r) if weights or bias or scale else 1,
    )


def _binary_point(r: Registers, mode: NeuralMode) -> int:
    kernel_format = r.name(KERNEL_FORMAT)
    if kernel_format == "float16" or mode != NeuralMode.CONV or not r.holds(FIRST.dtype, "float16"):
        r.require(BINARY_POINT, BINARY_POINTS[kernel_format], f"with {kernel_format} weights")
        return 0
    if not 0 <= r[BINARY_POINT] <= MAX_BINARY_POINT:
        r.refuse(BINARY_POINT, f"0 to {MAX_BINARY_POINT} with {kernel_format} weights")
    return r[BINARY_POINT]


def _spread(r: Registers) -> int:
    spread = 1 << (r.get(STACK) + r.get(FAT_TILE))
    if spread * _cores(r) > CORES:
        r.refuse(STACK if r.get(STACK) else FAT_TILE, f"a spread of {_cores(r)} cores over at most {CORES}")
    return spread


def _mode(r: Registers) -> NeuralMode:
    has_product = Feature.PRODUCT in r.features
    op_mode = r.name(OP_MODE, UNITY_MODES if has_product else ("conv", "max", "bypass"))
    why = f"with op_mode {op_mode}"
    if op_mode != "conv":
        r.require(UNITY, 1, why)
    mode = UNITY_MODES[op_mode] if r[UNITY] else NeuralMode.CONV
    if mode in _FIXED_FAN_IN:
        r.require("common.conv_cfg.kh", 1, why)
        r.require("common.conv_cfg.kw", 1, why)
    r.require(PRODUCT, mode == NeuralMode.PRODUCT, why)
    if mode != NeuralMode.MAX:
        r.require(MINIMUM, 0, why)
    return NeuralMode.MIN if r[MINIMUM] else mode


def _cores(r: Registers) -> int:
    cores = 1 << r[CORE_COUNT]
    if cores > CORES:
        r.refuse(CORE_COUNT, "0 to 4, for up to 16 cores")
    return cores


def _palette_bits(r: Registers) -> int:
    if not r["ne.kernel_cfg.palettized_en"]:
        return 0
    if r[PALETTE_WIDTH] not in PALETTE_BITS:
        r.refuse(PALETTE_WIDTH, f"{PALETTE_BITS[0]} to {PALETTE_BITS[-1]}")
    return r[PALETTE_WIDTH]


def _scale(r: Registers, layout: Layout | None) -> float:
    """The factor for all channels. Scales among the coefficients take its place."""
    if r[_RIGHT_SHIFT] > MAX_RIGHT_SHIFT:
        r.refuse(_RIGHT_SHIFT, f"0 to {MAX_RIGHT_SHIFT}")
    scale = r.real(_SCALE)
    if not (layout and layout.scale):
        return scale
    if scale not in (0, 1):
        r.refuse(_SCALE, "0 or 1 beside a per-channel scale")
    return 1.0


def _fan_in(r: Registers, mode: NeuralMode, layout: Layout | None, channels: int) -> int:
    path, fan_in = _INPUTS, channels
    if r[UNICAST]:
        path, fan_in = FAN_IN, _unicast_fan_in(r, mode, layout)
        if channels != r[OUTPUTS] * fan_in:
            expected = f"{channels / fan_in:g}: {channels} input channels, {fan_in} to each output"
            r.refuse(OUTPUTS, expected, "shape-mismatch")
    if fan_in != _FIXED_FAN_IN.get(mode, fan_in):
        r.refuse(path, f"{_FIXED_FAN_IN[mode]} for each output of a {mode}")
    return fan_in


def _unicast_fan_in(r: Registers, mode: NeuralMode, layout: Layout | None) -> int:
    """Where a core takes several channels at a time, only copies and pools are known."""
    fan_in = r.positive(FAN_IN, "zero-extent")
    if Feature.WIDE_UNICAST in r.features:
        if mode == NeuralMode.COPY:  # it may count the channels of the whole block
            return 1 if fan_in == 1 << r[BLOCK_SIZE] else fan_in
        if fan_in == 1 and not (layout and layout.has_blocks):
            return 1
    r.require(BLOCK_SIZE, 0, "with unicast")
    return fan_in


def _suits_winograd(r: Registers, engine: Neural) -> bool:
    window = engine.window
    is_plain_3x3 = window.size == (3, 3) and window.stride == window.phases == (1, 1)
    is_float = r.holds(KERNEL_FORMAT, "float16") and r.holds(FIRST.dtype, "float16")
    return engine.mode == NeuralMode.CONV and is_plain_3x3 and is_float


def _require_known_layout(r: Registers, layout: Layout) -> None:
    if Feature.ALIGNED_LAYOUT not in r.features:
        if r[ALIGNED] and _alignment_would_move_blocks(layout):
            r.refuse(ALIGNED, "0 where a core has several blocks that are not multiples of 64 bytes")
        return
    if layout.table:
        r.require(TABLE_ENABLE, layout.aligned, "for the table of this layout", "missing-table")
    if layout.aligned and layout.has_blocks and not layout.is_matrix:
        r.refuse(ALIGNED, "0 with a bias, sparse weights or several taps")
    if not layout.weights:
        return
    r.require("common.cfg.fill_lower_ne", layout.aligned, "for weights in this layout")
    if layout.sparse_slots and mask_spans_channels(layout):
        r.refuse(SPARSE, f"0 unless there is one input channel, or each has a multiple of {layout.mask_bits} slots")


def _alignment_would_move_blocks(layout: Layout) -> bool:
    if not layout.has_blocks or len(layout.blocks[0]) == 1:
        return False
    if layout.sparse_slots or layout.bias or layout.scale:
        return True
    return any(layout.dense_size(lanes) % STREAM_ALIGNMENT for lanes in layout.lane_counts)


def mask_spans_channels(layout: Layout) -> bool:
    slots_by_channel = (align(lanes, layout.sparse_slots) * prod(layout.taps) for lanes in layout.lane_counts)
    return layout.fan_in > 1 and any(slots % layout.mask_bits for slots in slots_by_channel)
