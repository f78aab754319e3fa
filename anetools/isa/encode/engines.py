"""The NE's and the PE's parts of an Operation to their registers."""

from collections import Counter
from math import copysign, isinf

from anetools.isa.coefficients.layout import Layout
from anetools.isa.decode import BROADCAST_AXES
from anetools.isa.encode.order import Order
from anetools.isa.encode.writes import Writes
from anetools.isa.kernel_dma import KERNEL_BAR, KERNEL_BAR_ENABLE, KERNEL_BASE, TABLE_BASE, TABLE_ENABLE, TABLE_LENGTH
from anetools.isa.neural import (
    ALIGNED,
    BINARY_POINT,
    BLOCK_SIZE,
    CORE_COUNT,
    FAN_IN,
    FAT_TILE,
    KERNEL_FORMAT,
    MINIMUM,
    NONLINEAR,
    OP_MODE,
    OUTPUTS,
    PALETTE_WIDTH,
    PRODUCT,
    SMALL_SOURCE,
    SPARSE,
    STACK,
    UNICAST,
    UNITY,
    UNITY_MODES,
    WINOGRAD,
    ZERO_POINT,
)
from anetools.isa.operation import (
    CHANNEL,
    ROW,
    Fill,
    Gather,
    Kernel,
    Neural,
    NeuralMode,
    Operation,
    Planar,
    PlanarKind,
    Second,
    Window,
)
from anetools.isa.planar import (
    CLAMP_HIGH,
    CLAMP_LOW,
    CONDITION,
    CONSTANTS,
    FINISH,
    FIRST_OPERAND,
    GATHER,
    OP,
    PATCH_HEIGHT,
    PATCH_WIDTH,
    POOL_GATHERS,
    REDUCE_GATHERS,
    RELU,
    SECOND_OPERAND,
    TASK_TYPES,
)
from anetools.isa.tiling import SHIFTS, Tiling
from anetools.isa.window import FILL, PADDING, PHASES, POSITIONS, SIZE, STRIDE
from anetools.numerics.fp16 import INFINITY
from anetools.specs.coefficients import TABLE_SIZE
from anetools.specs.formats import BINARY_POINTS
from anetools.specs.generations import CONSTANTS_BAR, SCRATCH_BAR


def encode_window(writes: Writes, window: Window) -> None:
    writes.update(POSITIONS, window.positions)
    writes.update(SIZE, window.size)
    writes.update(STRIDE, window.stride)
    writes.update(PADDING, window.padding)
    writes.update(PHASES, window.phases)
    writes[FILL] = window.fill


_OP_MODES = {mode: name for name, mode in UNITY_MODES.items()} | {NeuralMode.CONV: "conv", NeuralMode.MIN: "max"}
_TABLE_BASE_COPY = "kernel_dma_src.nonlinear_lut_base.addr"


def encode_neural(writes: Writes, engine: Neural, groups: int, tiling: Tiling, order: Order) -> None:
    encode_window(writes, engine.window)
    writes.force(OP_MODE)
    writes.force("ne.post_scale.scale")
    writes[OP_MODE] = _OP_MODES[engine.mode]
    writes[UNITY] = engine.mode != NeuralMode.CONV
    writes[PRODUCT] = engine.mode == NeuralMode.PRODUCT
    writes[MINIMUM] = engine.mode == NeuralMode.MIN
    writes["ne.mac_cfg.padding_flag"] = engine.window.fill == Fill.REPLICATE
    writes["ne.mac_cfg.arg_output_select"] = 1
    weights = engine.kernel.layout.weights if engine.kernel else None
    writes[KERNEL_FORMAT] = weights or "float16"
    writes[BINARY_POINT] = BINARY_POINTS[weights or "float16"] + engine.binary_point
    writes[WINOGRAD] = engine.winograd
    writes["common.task_info.nid"] = 1
    writes[NONLINEAR] = engine.activation
    writes[OUTPUTS] = engine.outputs
    if engine.unicast:
        writes.update((UNICAST, FAN_IN), (1, engine.fan_in))
    writes[CORE_COUNT] = engine.cores.bit_length() - 1
    writes.update(("ne.acc_bias.bias", "ne.acc_bias.shift"), (engine.acc_bias, engine.bias_shift))
    writes.update(("ne.post_scale.scale", "ne.post_scale.right_shift"), (engine.scale, engine.right_shift))

    writes[BLOCK_SIZE] = tiling.block_size.bit_length() - 1
    writes.update(SHIFTS, tiling.shifts)
    writes.update((FAT_TILE, STACK), (tiling.fat, tiling.stack))
    writes[SMALL_SOURCE] = tiling.small_source
    writes.hint("ne.mac_cfg.small_source_mode", tiling.small_source)
    if engine.kernel:
        _encode_layout(writes, engine.kernel.layout, groups)
        _encode_kernel_dma(writes, engine.kernel, order)


def _encode_layout(writes: Writes, layout: Layout, groups: int) -> None:
    writes["ne.mac_cfg.bias_mode"] = layout.bias
    writes["ne.mac_cfg.post_scale_mode"] = layout.scale
    writes[ZERO_POINT] = layout.zero_point
    writes["ne.kernel_cfg.palettized_en"] = layout.palette_bits > 0
    writes[PALETTE_WIDTH] = layout.palette_bits or 8
    writes[SPARSE] = writes["kernel_dma_src.master_cfg.sparse_fmt"] = layout.sparse_slots > 0
    writes["ne.kernel_cfg.group_kernel_reuse"] = layout.groups < groups
    writes[ALIGNED] = layout.aligned
    if layout.weights:
        writes["common.cfg.fill_lower_ne"] = layout.aligned
        writes.hint("ne.kernel_cfg.detect_zeros", not layout.aligned)


def _encode_kernel_dma(writes: Writes, kernel: Kernel, order: Order) -> None:
    """Constant coefficients have no place yet, and so no streams: the linker gives them both."""
    layout = kernel.layout
    writes.hint("ne.kernel_cfg.use_prev_kernel", kernel.reuse)
    if writes.chip.traits.bars_in_header:
        origin = 0
        if kernel.streams:
            writes.update((KERNEL_BAR, KERNEL_BAR_ENABLE, "kernel_dma_src.master_cfg.enable"), (kernel.space, 1, 1))
            writes[ALIGNED] = layout.is_matrix and kernel.space != CONSTANTS_BAR
    else:
        origin = min((stream.offset for stream in kernel.streams), default=0)
        _encode_stream_bases(writes, kernel, origin, order)
    loaded = Counter[int]()  # streams so far, of each core with channels of its own
    for dealt, offset, size in (*kernel.streams, *kernel.copies):
        core = dealt * layout.spread + loaded[dealt]
        loaded[dealt] += 1
        writes[f"kernel_dma_src.coeff_dma_cfg_{core}.en"] = 1
        writes[f"kernel_dma_src.coeff_base_{core}.addr"] = offset - origin
        writes[f"kernel_dma_src.coeff_size_{core}.size"] = size


def _encode_stream_bases(writes: Writes, kernel: Kernel, origin: int, order: Order) -> None:
    """From H14 on, the streams share a base, and an aligned layout's table has a stream of its own."""
    layout = kernel.layout
    writes["kernel_dma_src.master_cfg.enable"] = 1
    writes["kernel_dma_src.master_cfg.no_reuse_hint"] = 1
    writes["kernel_dma_src.master_cfg.user_tag"] = order.tag(1)
    if layout.has_blocks or not layout.aligned:
        if kernel.streams:
            writes.base(KERNEL_BASE, kernel.space, origin)
        writes["kernel_dma_src.group_stride.stride"] = kernel.group_stride
        writes["kernel_dma_src.ocg_stride.stride"] = kernel.round_stride
        hint = "alloc" if kernel.streams and kernel.space == SCRATCH_BAR else "no_alloc"
        for core in range(0, len(layout.blocks) * layout.spread, layout.spread):
            writes[f"kernel_dma_src.coeff_dma_cfg_{core}.cache_hint"] = hint
            writes[f"kernel_dma_src.coeff_dma_cfg_{core}.user_tag"] = order.tag()
    if layout.aligned and layout.table:
        writes["kernel_dma_src.nonlinear_lut_dma_cfg.cache_hint"] = "no_alloc"
        writes["kernel_dma_src.nonlinear_lut_dma_cfg.user_tag"] = order.tag()
        bar, offset = kernel.table_at or (CONSTANTS_BAR, 0)
        if kernel.table_at:
            writes.update((TABLE_ENABLE, TABLE_LENGTH), (1, TABLE_SIZE))
            writes.base(TABLE_BASE, bar, offset)
        if _TABLE_BASE_COPY in writes.chip.fields:
            writes[_TABLE_BASE_COPY] = offset
            writes.relative(_TABLE_BASE_COPY, bar)


_TASK_TYPES = {work: name for name, work in TASK_TYPES.items()}
_GATHER_CODES = {gather: name for name, gather in (*POOL_GATHERS.items(), *REDUCE_GATHERS.items())}
_REDUCTION_FILLS = {Gather.MAX: Fill.NEGATIVE, Gather.MIN: Fill.POSITIVE}


def encode_planar(writes: Writes, operation: Operation, engine: Planar, tiling: Tiling) -> None:
    writes["common.cfg.task_type"] = _TASK_TYPES[engine.kind, engine.second != Second.BIAS]
    writes["common.task_info.nid"] = 0
    writes[OUTPUTS] = operation.shape[CHANNEL]
    if engine.window:
        encode_window(writes, engine.window)
    else:
        writes.update(POSITIONS, operation.extent)
        writes[FILL] = _REDUCTION_FILLS.get(engine.gather, Fill.ZERO)
    writes.update((PATCH_WIDTH, PATCH_HEIGHT), (tiling.patch_width, tiling.patch_height))
    for name, path in CONSTANTS.items():
        _write_constant(writes, path, getattr(engine, name))
    writes[GATHER] = _GATHER_CODES[engine.gather]
    writes[OP] = engine.op
    writes[RELU] = engine.relu
    writes[CONDITION] = "abs" if engine.absolute else "none"
    writes[FINISH] = engine.finish
    writes[FIRST_OPERAND] = engine.negate
    writes[SECOND_OPERAND] = engine.second
    if engine.clamp:
        writes.update((CLAMP_LOW, CLAMP_HIGH), engine.clamp)
        writes.force(CLAMP_LOW)
    _encode_operands(writes, operation, engine)


def _write_constant(writes: Writes, path: str, value: float) -> None:
    """An infinity in an fp32 register has no known effect. It becomes 65536, which is how the chip reads fp16's."""
    if isinf(value) and writes.chip.field(path).width == 32:
        value = copysign(INFINITY, value)
    writes[path] = value


def _encode_operands(writes: Writes, operation: Operation, engine: Planar) -> None:
    for number, source in enumerate(operation.sources, 1):
        writes[f"common.pe_source_cfg.src{number}_transpose"] = source.transposed
        # A row of offsets and a row of gains serve every row and column, without a bit that says so.
        is_pair = engine.kind == PlanarKind.GAIN_OFFSET and number == 2
        for letter, axis in BROADCAST_AXES.items():
            is_broadcast = source.seen_shape[axis] < operation.shape[axis] and not (is_pair and axis >= ROW)
            writes[f"common.pe_source_cfg.src{number}_broadcast_{letter}"] = is_broadcast
