"""Known-good cases, and a case for each graded rule that some chip has no measurement of."""

from collections.abc import Callable, Iterator

import numpy as np

from anetools.base.arrays import Array
from anetools.hwtest.programs import (
    SHAPE,
    Case,
    Step,
    Trial,
    Y,
    Z,
    binary,
    convolution,
    integers,
    lookup,
    noise,
    pool,
    reduction,
    single,
    unary,
    unity,
    view_of,
    window,
)
from anetools.isa.coefficients.known_luts import KNOWN_LUTS
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.operation import (
    CHAIN,
    L2,
    ROW,
    CoreStream,
    Fill,
    Gather,
    Neural,
    NeuralMode,
    Nonlinear,
    Planar,
    PlanarKind,
    PlanarOp,
    Second,
    Source,
    View,
)
from anetools.isa.planar import CLAMP_LOW
from anetools.numerics.reduction import Finish, finish
from anetools.specs.generations import L2_SIZE, Feature, Generation

x, z, weights = noise(*SHAPE), noise(*SHAPE, 1)[..., 0], noise(4, 4, 3, 3, scale=0.25)
per_channel, positive = noise(4), abs(x) + np.float16(0.01)
plain, grouped = Coefficients(weights=weights), x.reshape(2, 2, *SHAPE[2:])

CONTROL = Case("add", "add", binary(integers(*SHAPE), integers(*SHAPE, 1)[..., 0]))
"""Runs between the others too, to show whether the device is still sound."""


def has(feature: Feature) -> Callable[[Generation], bool]:
    return lambda chip: feature in chip.traits.features


def has_field(path: str) -> Callable[[Generation], bool]:
    return lambda chip: path in chip.fields


def known_good() -> Iterator[Case]:
    """Published results pin these. If one differs, so may any later case."""
    yield CONTROL
    yield Case("copy", "copy", single(unity(x), x))
    yield Case("multiply", "multiply", binary(integers(*SHAPE), integers(*SHAPE, 1)[..., 0], op=PlanarOp.MUL))
    yield Case("convolution", "mac", convolution(x, plain._replace(bias=per_channel)))
    yield Case("sigmoid", "table", lookup(x * np.float16(4), Coefficients(KNOWN_LUTS["sigmoid"])))
    yield Case("sum", "reduction", reduction(noise(1, 4, 1, 256)))


def graded() -> Iterator[Case]:
    yield from _movement()
    yield from _neural_engine()
    yield from _coefficients()
    yield from _planar_engine()


def _through(between: View) -> Trial:
    """An NE task hands its result to a PE task."""
    (first,), (second,) = single(unity(x, activation=Nonlinear.RELU), x).steps, unary(x, scale=2).steps
    operations = first.operation._replace(result=between), second.operation._replace(sources=(Source(between),))
    return Trial(list(map(Step, operations)), x)


def _kept() -> Trial:
    """The first task's source stays in L2, where the second task adds it to the first one's result."""
    (first,), (second,) = single(unity(x, activation=Nonlinear.RELU), x).steps, binary(x, z).steps
    kept = view_of(L2, x)
    result = kept._replace(base=kept.strides[0])
    keeping = first.operation._replace(sources=(first.operation.sources[0]._replace(kept=kept),), result=result)
    return Trial([Step(keeping), Step(second.operation._replace(sources=(Source(result), Source(kept))))], x)


def _updated() -> Trial:
    """The output serves as a state: one task replaces a row of it, and the next reads it whole.

    The row's address is in the task, since no driver can point a BAR inside a buffer.
    """
    new_row, whole = z[:, :, :1], view_of(Y, x)
    (fill,), (update,), (read, write) = unary(x).steps, unary(new_row).steps, _through(view_of(L2, x)).steps
    place = whole._replace(base=2 * whole.strides[ROW], shape=update.operation.result.shape)
    operations = [
        fill.operation,
        update.operation._replace(sources=(Source(view_of(Z, new_row)),), result=place),
        read.operation._replace(sources=(Source(whole),)),
        write.operation,
    ]
    return Trial(list(map(Step, operations)), x, new_row)


def _movement() -> Iterator[Case]:
    in_l2, deep = view_of(L2, x), noise(1, 2, *SHAPE[1:])
    yield Case("kept-source", "kept-source", _kept(), may_hang=True)
    yield Case("chain", "chain", _through(View(CHAIN, 0, in_l2.shape, (0, 0, 0, 0))), may_hang=True)
    yield Case("l2-wrap", "l2-wrap", _through(in_l2._replace(base=L2_SIZE - 2 * in_l2.strides[2])), may_hang=True)
    yield Case("state", "state", _updated(), {"the read sees the old row": 2 * x.clip(0) + 0})
    yield Case("result-interleave", "result-interleave", single(unity(x), x, interleave=(1, 2)))
    yield Case("source-interleave", "source-interleave", single(unity(x), x, interleave=(2, 1)))
    flags = integers(*SHAPE, low=0, high=1, dtype="uint8")
    yield Case("booleans", "booleans", single(unity(flags), flags, dtype="uint8"))
    for dtype, low in (("int8", -128), ("uint8", 0)):
        codes = integers(*SHAPE, low=low, high=low + 255, dtype=dtype)
        yield Case(f"{dtype}-source", "integer-activations", single(unity(codes), codes))
    ignored = {"no effect": binary(x, z), "ReLU on both sources": binary(x, z, (True, True))}
    yield Case("input-relu", "input-relu", binary(x, z, (True, False)), ignored)
    yield Case("second-relu", "second-relu", binary(x, z, (False, True)), ignored)
    yield Case("depth", "depth", unary(deep, scale=2))
    yield Case("depth-broadcast", "depth-broadcast", binary(deep, z))


def _neural_engine() -> Iterator[Case]:
    def with_fields(name: str, rule: str, base: Trial, **fields: float) -> Case:
        return Case(name, rule, base.edited(**fields), {"no effect": base})

    def over_channels(mode: NeuralMode) -> Trial:
        return single(unity(x, mode, fan_in=4), x)

    def pooled(mode: NeuralMode, fill: Fill) -> Trial:
        return single(unity(x, mode, over=window(x, 3, 2, 1, fill)), x)

    for name in ("log2", "sqrt", "rsqrt", "reciprocal", "hard_sigmoid"):
        values = x * np.float16(2) if name == "hard_sigmoid" else positive * positive
        rule = "table-mode" if name in ("log2", "hard_sigmoid") else "root-table"
        yield Case(f"{name}-table", rule, lookup(values, Coefficients(KNOWN_LUTS[name])))
    yield Case("fused-table", "fused-table", convolution(x, plain._replace(table=KNOWN_LUTS["sigmoid"])))

    convolved, biased = convolution(x, plain), convolution(x, plain._replace(bias=per_channel))
    yield with_fields("post-scale", "post-scale", convolved, scale=0.3)
    yield with_fields("acc-bias", "acc-bias", convolved, acc_bias=0.3)
    yield with_fields("bias-shift", "bias-shift", biased, bias_shift=-2)
    yield with_fields("right-shift", "right-shift", convolved, right_shift=3)
    afterwards = convolution(x, plain._replace(bias=per_channel * np.float16(2)), scale=0.5)
    yield Case("bias-before-scale", "bias-before-scale", biased.edited(scale=0.5), {"the bias comes last": afterwards})
    yield Case(
        "channel-scale", "channel-scale", convolution(x, plain._replace(scale=per_channel)), {"no effect": convolved}
    )

    yield Case("unity-sum", "unity-sum", over_channels(NeuralMode.SUM))
    yield Case("ne-max", "ne-max", over_channels(NeuralMode.MAX))
    yield Case("ne-min", "ne-min", over_channels(NeuralMode.MIN), {"a maximum": over_channels(NeuralMode.MAX)})
    yield Case("ne-max-pool", "ne-pool", pooled(NeuralMode.MAX, Fill.NEGATIVE))
    yield Case("ne-sum-pool", "ne-pool", pooled(NeuralMode.SUM, Fill.ZERO))
    yield Case("product", "product", single(unity(x, NeuralMode.PRODUCT, fan_in=2), x), runs_on=has(Feature.PRODUCT))

    yield Case("groups", "groups", convolution(grouped, Coefficients(weights=weights[:, :2])))
    yield Case("stride", "stride", convolution(x, Coefficients(weights=weights[..., :2, :2]), window(x, 2, 2)))
    yield Case("padded-stride", "padded-stride", convolution(x, plain, window(x, 3, 2, 1)))
    yield Case("stride-3", "stride-3", convolution(x, plain, window(x, 3, 3)))
    replicated = convolution(x, plain, window(x, 3, 1, 1, Fill.REPLICATE))
    yield Case("replicate-padding", "replicate-padding", replicated, {"zeros": convolved})
    for rule, phases, stride in (("upsampling", (2, 2), 1), ("other-upsampling", (1, 3), 1), ("two-phases", (1, 2), 2)):
        filters = Coefficients(weights=noise(4, *phases, 4, 2, 2))
        yield Case(rule, rule, convolution(x, filters, window(x, 2, stride, phases=phases)))


def _reused_kernel() -> Trial:
    ((operation, coefficients),), between = convolution(x, plain).steps, view_of(L2, x)
    assert isinstance(operation.engine, Neural) and operation.kernel
    again = operation.engine._replace(kernel=operation.kernel._replace(reuse=True))
    first = Step(operation._replace(result=between), coefficients)
    return Trial([first, Step(operation._replace(sources=(Source(between),), engine=again))], x)


def _runtime_blocks() -> Trial:
    """One core reads the weights of two output channels from the second input."""
    matrix = noise(1, 1, 1, 32)
    trial = convolution(x, Coefficients(weights=weights[:2, :, :1, :1]), stored={"cores": 1, "block_size": 2})
    ((operation, _),) = trial.steps
    assert operation.kernel
    kernel = operation.kernel._replace(space=Z, streams=(CoreStream(0, 0, matrix.nbytes),))
    return Trial([Step(operation)], x, matrix).edited(kernel=kernel)


def _coefficients() -> Iterator[Case]:
    def stored(values: Array, source: Array = x, **layout: int) -> Trial:
        return convolution(source, Coefficients(weights=values), stored=layout)

    def thinned(values: Array) -> Array:
        return np.where(values > 0, values, np.float16(0))

    yield Case("sparse", "sparse", stored(thinned(noise(4, 1, 3, 3)), x[:, :1], sparse_slots=2))
    lanes = stored(thinned(noise(24, 1, 3, 3)), x[:, :1], sparse_slots=2, block_size=8)
    yield Case("sparse-lanes", "sparse-lanes", lanes, may_hang=True)
    for rule, bits in (("palette", 4), ("palette-width", 2), ("palette-width", 8)):
        palette = np.linspace(-0.7, 0.9, 1 << bits).astype(np.float16)
        filters = Coefficients(
            weights=palette[integers(4, 4, 3, 3, low=0, high=len(palette) - 1, dtype="int")], palette=palette
        )
        yield Case(f"palette-{bits}", rule, convolution(x, filters, stored={"palette_bits": bits}))
    yield Case("uneven-blocks", "uneven-blocks", stored(noise(23, 4, 3, 3, scale=0.25), block_size=4))
    yield Case("sign-weights", "sign-weights", stored(integers(4, 4, 1, 1, low=-1, high=1, dtype="int8")))
    codes = integers(4, 4, 3, 3, low=0, high=255, dtype="uint8")
    yield Case("uint8-weights", "integer-weights", stored(codes), {"signed": stored(codes.view(np.int8))})
    yield Case("int8-weights", "integer-weights", stored(codes.view(np.int8)), {"unsigned": stored(codes)})
    signed = stored(codes.view(np.int8))
    yield Case("binary-point", "int8-weights", signed.edited(binary_point=6), {"no effect": signed})
    small = integers(*SHAPE, low=-8, high=7, dtype="int8")
    sums = stored(codes.view(np.int8), small).edited(scale=2.0**-5)
    ((operation, values),) = sums.steps
    yield Case("int8-sums", "integer-weights", sums)
    yield Case("requantised-sums", "integer-activations", single(operation.engine, small, None, values, dtype="int8"))
    shifted = convolution(x, Coefficients(weights=codes, zero_point=codes[:, 0, 0, 0]))
    yield Case(
        "zero-point", "zero-point", shifted, {"no effect": stored(codes)}, has_field("ne.kernel_cfg.asym_quant_en")
    )
    headed = convolution(grouped, Coefficients(weights=weights[:, :2], table=KNOWN_LUTS["sigmoid"]))
    yield Case("group-head", "group-head", headed)
    yield Case("group-reuse", "group-reuse", stored(weights[:2, :2], grouped, groups=1), may_hang=True)
    yield Case(
        "kernel-reuse",
        "kernel-reuse",
        _reused_kernel(),
        may_hang=True,
        runs_on=has_field("ne.kernel_cfg.use_prev_kernel"),
    )
    yield Case("runtime-blocks", "runtime-blocks", _runtime_blocks())


def _planar_engine() -> Iterator[Case]:
    yield Case("maximum", "extreme", binary(x, z, op=PlanarOp.MAX))
    yield Case("minimum", "extreme", binary(x, z, op=PlanarOp.MIN))
    yield Case("abs", "abs", unary(x, absolute=True))
    yield Case("output-relu", "output-relu", unary(x, scale=-2, relu=True), {"ahead of the scale": 0 - 2 * x.clip(0)})
    last = {"the bias comes last": unary(x, pre_scale=6, bias=0.25)}
    yield Case("mixed-constants", "mixed-constants", unary(x, pre_scale=3, bias=0.25, scale=2), last)
    a, b = CONTROL.trial.inputs.values()
    orders = {"on source 1": -abs(a) - b + 0.0, "ahead of the scale": 0 - abs(a + b)}
    yield Case("abs-of-a-sum", "stage-order", binary(a, b, absolute=True, scale=-1), orders)
    gains = single(Planar(PlanarKind.GAIN_OFFSET, second=Second.SRC2, scale=0.3), x, noise(1, 4, 2, 1))
    yield Case("gain-beside-scale", "stage-order", gains, {"no scale": gains.edited(scale=1)})
    for rule, low in (("clamp", 0), ("clamp-low", -0.5)):
        clamped = unary(x, relu=True, clamp=(low, 1))
        yield Case(rule, rule, clamped, {"a plain ReLU": unary(x, relu=True)}, has_field(CLAMP_LOW))

    for name, rule, values, gather, fill in (
        ("max-pool", "pool", -positive, Gather.MAX, Fill.NEGATIVE),
        ("min-pool", "minimum-pool", positive, Gather.MIN, Fill.POSITIVE),
    ):
        yield Case(name, rule, pool(values, gather, fill), {"the padding is 0": pool(values, gather)})
    whole = integers(*SHAPE) * np.float16(36)  # whose every average is exact, so that only the divisor shows
    inside, padded = pool(whole, Gather.AVG), pool(whole, Gather.PADDED_AVG)
    yield Case("average-pool", "average-pool", inside, {"the padding counts": padded})
    yield Case("padded-average-pool", "average-pool", padded, {"the padding does not count": inside})
    yield Case("pool-scale", "pool-scale", padded.edited(pre_scale=9), {"no effect": padded})
    yield Case("pool-final-scale", "pool-scale", padded.edited(final_scale=9), {"it scales": padded.edited(scale=9)})
    yield Case("minimum-reduction", "minimum-reduction", reduction(x, gather=Gather.MIN))
    roots = abs(noise(1, 64, 1, 1, scale=8))
    by_lines = roots * finish(Finish.RSQRT, roots.astype(float))
    yield Case("square-root", "square-root", reduction(roots, finish=Finish.SQRT), {"x times rsqrt": by_lines})
