"""How sure we are of each rule that a task can use."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from math import prod
from typing import NamedTuple

import numpy as np

from anetools.coefficients.layout import Layout
from anetools.coefficients.packing import Coefficients
from anetools.coefficients.table import ONLY_LINES, Table, half
from anetools.isa.operation import CHAIN, CHANNEL, COLUMN, DEPTH, GROUP, L2, ROW, Neural, Operation, Planar
from anetools.specs.generations import SCRATCH_BAR, Generation


class Grade(IntEnum):
    EXACT = 0  # every rule matches published device results
    APPROXIMATE = 1  # the function is known, but its rounding is unmeasured
    INFERRED = 2  # the function itself is a reading of the evidence
    GUESSED = 3  # bits without a rule were taken to be idle, at the user's request

    def __str__(self) -> str:
        return self.name.lower()


class Rule(NamedTuple):
    grade: Grade  # on H13
    what: str


EXACT, APPROXIMATE, INFERRED, GUESSED = Grade
RULES = {
    "mac": Rule(EXACT, "Sums of fp16 products: convolution, linear, matmul"),
    "window": Rule(EXACT, "Windows with zero padding"),
    "runtime-weights": Rule(EXACT, "A tensor as weights, one row a core"),
    "copy": Rule(EXACT, "Copies, slices and concatenation"),
    "transpose": Rule(EXACT, "Transposed operands and results"),
    "relu": Rule(EXACT, "ReLU in the NE"),
    "table": Rule(EXACT, "Centred tables and odd tables from zero: sigmoid, tanh, gelu, silu"),
    "add": Rule(EXACT, "Elementwise addition"),
    "subtract": Rule(EXACT, "Elementwise subtraction"),
    "multiply": Rule(EXACT, "Elementwise multiplication"),
    "extreme": Rule(EXACT, "Elementwise maximum and minimum"),
    "l2": Rule(EXACT, "Operands and results in L2"),
    "stride": Rule(APPROXIMATE, "Stride 2 with even padding"),
    "groups": Rule(APPROXIMATE, "Groups and depthwise filters"),
    "sparse": Rule(APPROXIMATE, "Sparse fp16 weights in blocks of 1, 2, 4, 8, 16 or 32 lanes"),
    "second-relu": Rule(APPROXIMATE, "ReLU on source 2"),
    "abs": Rule(APPROXIMATE, "Absolute value"),
    "column-broadcast": Rule(APPROXIMATE, "Broadcast of one column"),
    "channel-broadcast": Rule(APPROXIMATE, "Broadcast of one channel"),
    "kept-source": Rule(APPROXIMATE, "A source that stays in L2"),
    "chain": Rule(APPROXIMATE, "Chained tasks"),
    "bias": Rule(APPROXIMATE, "A bias for each channel"),
    "acc-bias": Rule(APPROXIMATE, "One bias for all channels"),
    "post-scale": Rule(APPROXIMATE, "One scale for all channels"),
    "unity-sum": Rule(APPROXIMATE, "Sums over channels without weights"),
    "ne-max": Rule(APPROXIMATE, "Maximum over channels"),
    "table-mode": Rule(APPROXIMATE, "The other table modes: exp, log, roots, reciprocal, floor, clamps"),
    "fused-table": Rule(APPROXIMATE, "A table after a sum"),
    "two-phases": Rule(APPROXIMATE, "Two output columns for each position under stride 2"),
    "pe-constants": Rule(APPROXIMATE, "The PE's scale, pre-scale or bias"),
    "sum-square": Rule(APPROXIMATE, "The square of a sum"),
    "gain-offset": Rule(APPROXIMATE, "Offset and gain for each channel"),
    "reduction": Rule(APPROXIMATE, "Sum, mean and maximum over rows and columns"),
    "finish": Rule(APPROXIMATE, "Reciprocal or reciprocal square root of a reduction"),
    "booleans": Rule(APPROXIMATE, "uint8 tensors of 0 and 1"),
    "sign-weights": Rule(APPROXIMATE, "int8 weights of 1 and -1, in one lane, on fp16"),
    "aligned-layout": Rule(APPROXIMATE, "The aligned layout and the table stream (H14 and later)"),
    "product": Rule(APPROXIMATE, "Products of channel pairs in the NE (H14)"),
    "integer-activations": Rule(INFERRED, "int8 tensors, and uint8 tensors beyond 0 and 1"),
    "integer-weights": Rule(INFERRED, "Other int8 weights, and uint8 weights"),
    "palette": Rule(INFERRED, "4-bit and 8-bit palettes"),
    "sparse-lanes": Rule(INFERRED, "Other sparse weights"),
    "channel-scale": Rule(INFERRED, "A scale for each channel"),
    "bias-before-scale": Rule(INFERRED, "A bias together with a scale"),
    "bias-shift": Rule(INFERRED, "The bias shift"),
    "right-shift": Rule(INFERRED, "The scale's right shift"),
    "uneven-blocks": Rule(INFERRED, "Channel blocks of unequal length, or a short last round"),
    "padded-stride": Rule(INFERRED, "Stride 2 with odd padding, and stride 3"),
    "upsampling": Rule(INFERRED, "Upsampling and transposed convolution"),
    "replicate-padding": Rule(INFERRED, "Padding that repeats the edge"),
    "ne-pool": Rule(INFERRED, "Sums and maxima over a window in the NE"),
    "pool": Rule(INFERRED, "Pooling in the PE: max, min, sum and average"),
    "minimum-reduction": Rule(INFERRED, "Minimum over rows and columns"),
    "row-broadcast": Rule(INFERRED, "Broadcast of one row"),
    "depth-broadcast": Rule(INFERRED, "Broadcast of one depth slice"),
    "depth": Rule(INFERRED, "Depth above 1"),
    "source-interleave": Rule(INFERRED, "An interleaved source"),
    "result-interleave": Rule(INFERRED, "An interleaved result"),
    "input-relu": Rule(INFERRED, "ReLU on source 1"),
    "output-relu": Rule(INFERRED, "ReLU in the PE"),
    "mixed-constants": Rule(INFERRED, "The PE's bias or gain beside a scale; an absolute value beside other work"),
    "group-head": Rule(INFERRED, "One table or palette ahead of several groups"),
    "group-reuse": Rule(INFERRED, "Weights that all groups share"),
    "kernel-reuse": Rule(INFERRED, "Coefficients that an earlier task loaded"),
    "runtime-blocks": Rule(INFERRED, "A tensor as weights, several rows a core"),
}


def grade_of(chip: Generation, rule: str) -> Grade:
    """From H14 on a rule is approximate where that generation's compiler output shows it, and else inferred."""
    shown = chip.traits.shown
    return RULES[rule].grade if shown is None else APPROXIMATE if rule in shown else INFERRED


def weakest(chip: Generation, rules: Iterable[str]) -> Grade:
    return max((grade_of(chip, rule) for rule in rules), default=EXACT)


def rules_of(chip: Generation, operation: Operation, coefficients: Coefficients | None) -> frozenset[str]:
    engine, views = operation.engine, [view for _, view in operation.ports]
    used = {
        "groups": operation.shape[GROUP] > 1,
        "depth": operation.shape[DEPTH] > 1,
        "transpose": operation.transposed or any(source.transposed for source in operation.sources),
        "l2": any(view.space == L2 for view in views),
        "chain": any(view.space == CHAIN for view in views),
        "kept-source": any(source.kept for source in operation.sources),
        "booleans": any(view.dtype == "uint8" for view in views),
        "integer-activations": any(view.dtype == "int8" for view in views),
        "source-interleave": any(source.view.interleave > 1 for source in operation.sources),
        "result-interleave": operation.result.interleave > 1,
        "input-relu": operation.sources[0].relu,
    }
    if engine.window and engine.window.fill == "replicate":
        used["replicate-padding"] = engine.window.leaves(engine.window.size, operation.extent)
    rules = {name for name, is_used in used.items() if is_used}
    if isinstance(engine, Neural):
        rules.update(_neural(chip, operation, engine, coefficients or Coefficients()))
    else:
        rules.update(_planar(operation, engine))
    return frozenset(rules)


def _when(**conditions: object) -> Iterator[str]:
    return (name.replace("_", "-") for name, holds in conditions.items() if holds)


def _neural(chip: Generation, operation: Operation, engine: Neural, coefficients: Coefficients) -> Iterator[str]:
    window, layout = engine.window, engine.kernel.layout if engine.kernel else None
    has_bias, has_scale = engine.acc_bias or (layout and layout.bias), engine.scale != 1 or (layout and layout.scale)
    odd_padding = any(
        s > 1 and p % 2 and n > 1 for s, p, n in zip(window.stride, window.padding, operation.extent, strict=True)
    )
    is_column_pair = (window.phases, window.stride[1], engine.mode) == ((1, 2), 2, "conv")
    two_phases = is_column_pair and layout and layout.block_size == 1
    yield {"conv": "mac", "sum": "unity-sum", "max": "ne-max"}.get(engine.mode, engine.mode)
    yield from _when(
        window=window.size != (1, 1) or window.padding != (0, 0),
        stride=window.stride != (1, 1),
        padded_stride=odd_padding or 3 in window.stride,
        ne_pool=engine.mode != "conv" and window.size != (1, 1),
        two_phases=two_phases,
        upsampling=window.phases != (1, 1) and not two_phases,
        relu=engine.activation == "relu",
        acc_bias=engine.acc_bias,
        post_scale=engine.scale != 1,
        bias_before_scale=has_bias and has_scale,
        bias_shift=engine.bias_shift,
        right_shift=engine.right_shift,
        fused_table=engine.activation == "lut" and (engine.mode == "conv" or engine.fan_in > 1),
    )
    if engine.kernel and layout:
        is_runtime = layout.weights and coefficients.weights is None and engine.kernel.space >= SCRATCH_BAR
        yield from _layout(layout, coefficients, operation.shape[GROUP], chip.traits.linked_tasks)
        yield from _when(
            integer_weights=layout.weights == "int8" and operation.sources[0].view.dtype != "float16",
            kernel_reuse=engine.kernel.reuse,
            runtime_weights=is_runtime,
            runtime_blocks=is_runtime and not layout.aligned and layout.outputs > layout.cores,
        )
    for table in coefficients.tables:
        yield "table" if _is_measured(table) else "table-mode"


def _is_measured(table: Table) -> bool:
    if (table.index_mode, table.symmetry) == ("from_zero", "odd"):  # but not its line past the last entry
        return half(table.x_high) * 2.0**table.index_scale < len(table.entries)
    return (table.index_mode, table.symmetry) == ("centred", "none") and table.index_scale != ONLY_LINES


def _layout(layout: Layout, coefficients: Coefficients, groups: int, is_h13: bool) -> Iterator[str]:
    lanes = {layout.lanes(block) for blocks in layout.blocks for block in blocks} if layout.has_blocks else set()
    integer, weights = layout.weights not in (None, "float16"), coefficients.weights
    signs = layout.weights == "int8" and lanes == {1} and layout.taps == (1, 1) and not layout.sparse_slots
    signs = signs and weights is not None and bool(np.isin(weights, (-1, 0, 1)).all())
    if is_h13:
        whole_masks = layout.fan_in == 1 or all(prod(layout.taps) * max(n, layout.sparse_slots) % 8 == 0 for n in lanes)
        known_sparse = lanes <= {1, 2, 4, 8, 16, 32} and whole_masks
    else:
        known_sparse = lanes <= {1, 4} and layout.sparse_slots == 4
    yield from _when(
        bias=layout.bias,
        channel_scale=layout.scale,
        palette=layout.palette_bits,
        sparse=layout.sparse_slots,
        sparse_lanes=layout.sparse_slots and not known_sparse,
        sign_weights=signs,
        integer_weights=integer and not signs,
        aligned_layout=layout.aligned,
        uneven_blocks=layout.has_blocks and not layout.aligned and (len(lanes) > 1 or any(n & n - 1 for n in lanes)),
        group_reuse=layout.has_blocks and layout.groups < groups,
        group_head=groups > 1 and not layout.aligned and layout.has_blocks and (layout.table or layout.palette_bits),
    )


def _planar(operation: Operation, engine: Planar) -> Iterator[str]:
    # Where the order of two stages matters and no sample has both, that order is a reading.
    scaled_bias = engine.bias and (engine.scale != 1 or engine.pre_scale != 1)
    scaled_gain = engine.kind == "gain_offset" and engine.scale != 1
    is_bare_abs = (engine.op, engine.second, engine.bias, engine.scale, engine.pre_scale) == ("add", "bias", 0, 1, 1)
    yield from _when(output_relu=engine.relu, pool=engine.kind == "pool")
    if engine.kind == "pool":
        return
    yield {"mul": "multiply", "max": "extreme", "min": "extreme", "sum_sqr": "sum-square"}.get(engine.op, "add")
    yield from _when(
        subtract=engine.second == "negated_src2" or engine.pre_scale == -1,
        second_relu=any(source.relu for source in operation.sources[1:]),
        abs=engine.absolute,
        pe_constants=engine.bias or engine.scale != 1 or abs(engine.pre_scale) != 1,
        mixed_constants=scaled_bias or scaled_gain or (engine.absolute and (engine.negate or not is_bare_abs)),
        gain_offset=engine.kind == "gain_offset",
        reduction=engine.kind == "reduce",
        minimum_reduction=engine.gather == "min",
        finish=engine.finish != "none",
    )
    for number, source in enumerate(operation.sources):
        narrow = [found < full for found, full in zip(source.seen_shape, operation.shape, strict=True)]
        pairs = engine.kind == "gain_offset" and number
        yield from _when(
            depth_broadcast=narrow[DEPTH],
            channel_broadcast=narrow[CHANNEL],
            row_broadcast=narrow[ROW] and not pairs,
            column_broadcast=narrow[COLUMN] and not pairs,
        )
