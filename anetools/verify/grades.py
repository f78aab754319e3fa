"""Which of the graded rules a task uses, and how sure we are of each."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from math import inf, prod

import numpy as np

from anetools.isa.coefficients.layout import Layout
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.operation import (
    CHAIN,
    CHANNEL,
    COLUMN,
    DEPTH,
    GROUP,
    L2,
    ROW,
    Fill,
    Gather,
    Neural,
    NeuralMode,
    Nonlinear,
    Operation,
    Planar,
    PlanarKind,
    PlanarOp,
    Second,
)
from anetools.numerics.lut import ONLY_LINES, IndexMode, Lut, Symmetry, half
from anetools.numerics.mac import GRID
from anetools.numerics.reduction import Finish
from anetools.specs.arithmetic import WHOLE_PATCH, WIDE_PATCH
from anetools.specs.formats import CODE_BINARY_POINT
from anetools.specs.generations import SCRATCH_BAR, Generation
from anetools.specs.grades import RULES

__all__ = ["APPROXIMATE", "EXACT", "GUESSED", "INFERRED", "RULES", "Grade", "grade_of", "rules_of", "weakest"]


class Grade(IntEnum):
    EXACT = 0  # every rule matches published device results
    APPROXIMATE = 1  # the function is known, but its rounding is unmeasured
    INFERRED = 2  # the function itself is a reading of the evidence
    GUESSED = 3  # bits without a rule were taken to be idle, at the user's request

    def __str__(self) -> str:
        return self.name.lower()


EXACT, APPROXIMATE, INFERRED, GUESSED = Grade


def grade_of(chip: Generation, rule: str) -> Grade:
    if chip.name in RULES[rule].measured:
        return EXACT
    return APPROXIMATE if chip.name in RULES[rule].shown else INFERRED


def weakest(chip: Generation, rules: Iterable[str]) -> Grade:
    return max((grade_of(chip, rule) for rule in rules), default=EXACT)


_NEURAL_MODES = {
    NeuralMode.CONV: "mac",
    NeuralMode.SUM: "unity-sum",
    NeuralMode.MAX: "ne-max",
    NeuralMode.MIN: "ne-min",
    NeuralMode.PRODUCT: "product",
    NeuralMode.COPY: "copy",
}
_PLANAR_OPS = {
    PlanarOp.ADD: "add",
    PlanarOp.MUL: "multiply",
    PlanarOp.MAX: "extreme",
    PlanarOp.MIN: "extreme",
    PlanarOp.SUM_SQR: "sum-square",
}
_POOLS = {Gather.MAX: "pool", Gather.MIN: "minimum-pool", Gather.AVG: "average-pool", Gather.PADDED_AVG: "average-pool"}


def rules_of(chip: Generation, operation: Operation, coefficients: Coefficients | None) -> frozenset[str]:
    engine = operation.engine
    if isinstance(engine, Neural):
        return frozenset((*_movement(operation), *_neural(chip, operation, engine, coefficients or Coefficients())))
    return frozenset((*_movement(operation), *_planar(chip, operation, engine)))


def _when(**conditions: object) -> Iterator[str]:
    return (name.replace("_", "-") for name, holds in conditions.items() if holds)


def _movement(operation: Operation) -> Iterator[str]:
    window, sources, result = operation.engine.window, operation.sources, operation.result
    views = [view for _, view in operation.ports]
    return _when(
        depth=operation.shape[DEPTH] > 1,
        transpose=operation.transposed or any(source.transposed for source in sources),
        l2=any(view.space == L2 for view in views),
        l2_wrap=any(view.wraps for view in views),
        chain=any(view.space == CHAIN for view in views),
        kept_source=any(source.kept for source in sources),
        booleans=any(view.dtype == "uint8" for view in views),
        integer_activations=any(view.dtype == "int8" for view in views),
        source_interleave=any(source.view.interleave > 1 for source in sources),
        scratch_interleave=result.interleave > 1 and result.space == SCRATCH_BAR,
        result_interleave=result.interleave > 1 and result.space != SCRATCH_BAR,
        input_relu=sources[0].relu,
        second_relu=any(source.relu for source in sources[1:]),
        replicate_padding=window and window.fill == Fill.REPLICATE and window.leaves(window.size, operation.extent),
    )


def _neural(chip: Generation, operation: Operation, engine: Neural, coefficients: Coefficients) -> Iterator[str]:
    window, layout = engine.window, engine.kernel.layout if engine.kernel else None
    is_convolution = engine.mode == NeuralMode.CONV
    has_bias = engine.acc_bias or (layout and layout.bias)
    has_scale = engine.scale != 1 or (layout and layout.scale)
    axes = zip(window.stride, window.padding, operation.extent, strict=True)
    is_column_pair = is_convolution and window.phases == (1, 2) and window.stride[1] == 2
    two_phases = is_column_pair and layout and layout.block_size == 1
    has_constant_weights = coefficients.weights is not None
    yield _NEURAL_MODES[engine.mode]
    yield from _when(
        groups=operation.shape[GROUP] > 1 and has_constant_weights,
        window=window.size != (1, 1) or window.padding != (0, 0),
        winograd=engine.winograd,
        stride=window.stride != (1, 1),
        padded_stride=any(stride > 1 and padding % 2 and extent > 1 for stride, padding, extent in axes),
        stride_3=3 in window.stride,
        ne_pool=not is_convolution and window.size != (1, 1),
        two_phases=two_phases,
        upsampling=window.phases == (2, 2),
        other_upsampling=window.phases not in ((1, 1), (2, 2)) and not two_phases,
        relu=engine.activation == Nonlinear.RELU,
        acc_bias=engine.acc_bias and not _is_lost_in_grid(engine),
        post_scale=engine.scale != 1,
        bias_before_scale=has_bias and has_scale,
        bias_shift=engine.bias_shift,
        right_shift=engine.right_shift,
        fused_table=engine.activation == Nonlinear.LUT and (is_convolution or engine.fan_in > 1),
    )
    if engine.kernel and layout:
        is_runtime = layout.weights and not has_constant_weights and engine.kernel.space >= SCRATCH_BAR
        yield from _layout(chip, layout, coefficients, operation.shape[GROUP], engine.binary_point)
        yield from _when(
            integer_weights=layout.weights == "int8" and operation.sources[0].view.dtype != "float16",
            kernel_reuse=engine.kernel.reuse,
            runtime_weights=is_runtime,
            runtime_blocks=is_runtime and not layout.aligned and layout.outputs > layout.cores,
        )
    for table in coefficients.tables:
        yield "table" if _is_measured(table) else "root-table" if _is_root_or_leaky(table) else "table-mode"


def _is_lost_in_grid(engine: Neural) -> bool:
    """As the epsilon of MIL's rsqrt is."""
    return engine.mode == NeuralMode.SUM and abs(engine.acc_bias) * 2.0**engine.bias_shift * GRID < 0.5


def _is_root_or_leaky(table: Lut) -> bool:
    is_leaky = table.index_scale == ONLY_LINES and (half(table.x_low), half(table.x_high)) == (-inf, inf)
    return is_leaky or table.index_mode in (IndexMode.SQRT, IndexMode.RSQRT, IndexMode.RECIPROCAL)


def _is_measured(table: Lut) -> bool:
    if table.index_mode == IndexMode.FROM_ZERO and table.symmetry == Symmetry.ODD:
        # Its entries are measured, but not its line past the last one.
        return half(table.x_high) * 2.0**table.index_scale < len(table.entries)
    return (
        table.index_mode in (IndexMode.CENTRED, IndexMode.EXP2)
        and table.symmetry == Symmetry.NONE
        and table.index_scale != ONLY_LINES
    )


def _layout(chip: Generation, layout: Layout, coefficients: Coefficients, groups: int, point: int) -> Iterator[str]:
    lanes = {layout.lanes(block) for blocks in layout.blocks for block in blocks} if layout.has_blocks else set()
    is_packed = layout.has_blocks and not layout.aligned
    is_one_power_of_two = len(lanes) == 1 and min(lanes).bit_count() == 1
    are_signs = lanes == {1} and not point and _are_signs(layout, coefficients)
    are_64ths = layout.weights == "int8" and point == CODE_BINARY_POINT
    return _when(
        bias=layout.bias,
        channel_scale=layout.scale,
        palette=layout.palette_bits,
        palette_width=layout.palette_bits not in (0, 4, 6),
        sparse=layout.sparse_slots,
        sparse_lanes=layout.sparse_slots and not _is_seen_sparse(chip, layout, lanes),
        sign_weights=are_signs,
        int8_weights=are_64ths,
        integer_weights=layout.weights not in (None, "float16") and not (are_signs or are_64ths),
        zero_point=layout.zero_point,
        aligned_layout=layout.aligned,
        uneven_blocks=is_packed and not is_one_power_of_two,
        group_reuse=layout.has_blocks and layout.groups < groups,
        group_head=is_packed and groups > 1 and (layout.table or layout.palette_bits),
    )


def _are_signs(layout: Layout, coefficients: Coefficients) -> bool:
    """Whether the weights are int8 of 1, 0 and -1, as those of a comparison."""
    if layout.weights != "int8" or layout.taps != (1, 1) or layout.sparse_slots or coefficients.weights is None:
        return False
    return bool(np.isin(coefficients.weights, (-1, 0, 1)).all())


def _is_seen_sparse(chip: Generation, layout: Layout, lanes: set[int]) -> bool:
    """Whether Apple's programs have sparse blocks of this shape."""
    if chip.traits.sparse_mask_bits == 16:
        return lanes == {1} or (lanes <= {1, 4} and layout.sparse_slots == 4)
    whole_masks = all(prod(layout.taps) * max(count, layout.sparse_slots) % 8 == 0 for count in lanes)
    return lanes <= {1, 2, 4, 8, 12, 14, 16, 32} and (layout.fan_in == 1 or whole_masks)


def _planar(chip: Generation, operation: Operation, engine: Planar) -> Iterator[str]:
    yield from _when(
        output_relu=engine.relu,
        clamp=engine.clamp,
        clamp_low=engine.clamp and engine.clamp[0] != 0,
    )
    if engine.kind == PlanarKind.POOL:
        yield _POOLS[engine.gather]
        yield from _when(pool_scale=(engine.pre_scale, engine.scale, engine.final_scale) != (1, 1, 1))
        return

    # Where the order of two stages matters and no sample has both, that order is a reading.
    has_scale, has_pre_scale = engine.scale != 1, abs(engine.pre_scale) != 1
    is_plain_add = engine.op == PlanarOp.ADD and engine.second == Second.BIAS and not engine.bias
    is_bare_abs = is_plain_add and not (has_scale or engine.negate) and engine.pre_scale == 1
    is_gain_offset = engine.kind == PlanarKind.GAIN_OFFSET
    yield _PLANAR_OPS[engine.op]
    yield from _when(
        subtract=engine.second == Second.NEGATED_SRC2 or engine.pre_scale == -1,
        abs=engine.absolute,
        pe_constants=engine.bias or has_scale or has_pre_scale,
        mixed_constants=engine.bias and (has_scale or has_pre_scale),
        stage_order=(is_gain_offset and has_scale) or (engine.absolute and not is_bare_abs),
        gain_offset=is_gain_offset,
        reduction=engine.kind == PlanarKind.REDUCE,
        sum_layout=engine.is_sum and not _is_measured_sum(chip, operation, engine),
        minimum_reduction=engine.gather == Gather.MIN,
        finish=engine.finish in (Finish.RECIPROCAL, Finish.RSQRT),
        square_root=engine.finish == Finish.SQRT,
    )
    for number, source in enumerate(operation.sources):
        is_narrow = [found < full for found, full in zip(source.seen_shape, operation.shape, strict=True)]
        holds_pairs = is_gain_offset and number == 1
        yield from _when(
            depth_broadcast=is_narrow[DEPTH],
            channel_broadcast=is_narrow[CHANNEL],
            row_broadcast=is_narrow[ROW] and not holds_pairs,
            column_broadcast=is_narrow[COLUMN] and not holds_pairs,
        )


def _is_measured_sum(chip: Generation, operation: Operation, engine: Planar) -> bool:
    """Whether published figures pin the units of this plane under this patch."""
    rows, columns = operation.extent
    if operation.shape[DEPTH] > 1 or engine.patch_width > WHOLE_PATCH:
        return False
    if rows > 1:
        return engine.patch_width < WIDE_PATCH and engine.patch_height >= 2
    remainder = columns % (1 << WHOLE_PATCH)
    is_short_on_m4 = remainder == columns and not chip.traits.arithmetic.patch_unit
    return engine.patch_width < WHOLE_PATCH or remainder <= 256 or is_short_on_m4
