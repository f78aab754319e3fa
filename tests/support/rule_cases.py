"""A program for each rule that no device figure pins, with its result by an independent formula."""

import numpy as np

import anetools
from support.handmade import (
    BINARY,
    CONV,
    COPY,
    POOL,
    REDUCE,
    UNARY,
    Y,
    Z,
    correlate,
    dram,
    integers,
    l2,
    pack,
    plain,
    program,
    table,
    window,
    windows,
)

SHAPE = (1, 4, 6, 6)
x, w, per_channel = integers(*SHAPE), integers(4, 4, 3, 3), np.array([1.0, -2, 0.5, 3])
column, convolved = per_channel[:, None, None], correlate(x[0], w, padding=(1, 1))
SAME, BIAS = plain(SHAPE) | CONV | window(3, 1, 1), {"mac_cfg.bias_mode": 1}
SPARSE = {"kernel_cfg.sparse_fmt": 1}


def conv(fields, expected=convolved, weights=w, **packing):
    return program(SAME | fields, SHAPE, streams=pack(weights, 4, **packing)), x, None, expected


def task(fields, expected, z=None):
    shape = (1, *expected.shape[-3:])
    fields = plain(SHAPE, shape) | (dram("src2", Z, z.shape) if z is not None else {}) | fields
    return program(fields, SHAPE, shape, None if z is None else z.shape), x, z, expected


def integer_weights(dtype, slots=0):
    weights = (w * 40 if dtype == "int8" else abs(w) * 70).astype(dtype)
    fields = {"kernel_fmt": dtype, "binary_point": 0, "post_scale.scale": 0.5} | (SPARSE if slots else {})
    made, *_ = conv(fields, weights=weights, slots=slots)
    return made, x / 8, None, correlate(x[0] / 8, weights, padding=(1, 1)) / 2


def integer_activations(dtype):
    values, limits = x * 35 + 127 * (dtype == "uint8"), np.iinfo(dtype)
    expected = np.trunc(values * 1.5 + np.sign(values) / 2).clip(limits.min, limits.max)
    builder = anetools.Builder()
    builder.output("y", builder.mul(builder.input("x", SHAPE, dtype=dtype), 1.5), dtype=dtype)
    return builder.build(), values, None, expected


def palette(bits, slots=0):
    entries = np.arange((1 << bits) - 4, -4, -1).astype(np.float16)
    fields = {"palettized_en": 1, "palettized_bits": bits} | (SPARSE if slots else {})
    return conv(fields, palette=entries, slots=slots)


def uneven(outputs, cores, log2_block, slots=0):
    weights, shape = integers(outputs, 4, 3, 3), (1, outputs, 6, 6)
    fields = SAME | plain(SHAPE, shape) | {"ocg_size": log2_block} | (SPARSE if slots else {})
    made = program(fields, SHAPE, shape, streams=pack(weights, cores, 1 << log2_block, slots=slots))
    return made, x, None, correlate(x[0], weights, padding=(1, 1))


def strided(size, stride, padding):
    weights, n = integers(4, 4, size, size), (6 + 2 * padding - size) // stride + 1
    fields = plain(SHAPE, (1, 4, n, n)) | CONV | window(size, stride, padding)
    made = program(fields, SHAPE, (1, 4, n, n), streams=pack(weights, 4, stride=(stride, stride)))
    return made, x, None, correlate(x[0], weights, None, stride, (padding, padding), (n, n))


def upsampled():
    weights, shape, expected = integers(4, 6, 4, 3, 3), (1, 4, 12, 18), np.empty((4, 12, 18))
    for phase, (down, across) in enumerate(np.ndindex(2, 3)):
        expected[:, down::2, across::3] = correlate(x[0], weights[:, phase], per_channel, padding=(1, 1))
    fields = SAME | BIAS | dram("result", Y, shape) | {"oy": 2, "ox": 3, "ocg_size": 1}
    return program(fields, SHAPE, shape, streams=pack(weights, 2, 2, bias=per_channel)), x, None, expected


def pooled(fields, gather, **fill):
    return task(window(3, 2, 1) | fields, gather(windows(x, (3, 3), 2, (1, 1), (3, 3), **fill), axis=0))


def in_depth(fields, z, formula):
    shape, pair = (2, *SHAPE[1:]), integers(2, *SHAPE[1:])
    fields = plain(shape) | fields | {"num_groups": 1, "in_depth.depth": 2, "out_depth.depth": 2}
    fields |= {"tile_dma_src.src1_depth_stride.stride": 4 * 6 * 64, "tile_dma_dst.depth_stride.stride": 4 * 6 * 64}
    made = program(fields, shape, z=None if z is None else z.shape, streams=pack(w, 4) if z is None else ())
    return made, pair, z, np.stack([formula(each) for each in pair])


def interleaved(source):
    """One side is declared as its plain rows, in which two channels alternate."""
    rows, mixed = (1, 2, 6, 12), x.reshape(2, 2, 6, 6).transpose(0, 2, 3, 1).reshape(1, 2, 6, 12)
    fields = plain(SHAPE) | COPY | dram(*(("src1", 4) if source else ("result", Y)), SHAPE, interleave=2)
    return (program(fields, rows, SHAPE), mixed, None, x) if source else (program(fields, SHAPE, rows), x, None, mixed)


def two_groups(fields, weights, formula, **packing):
    shape = (2, 2, 6, 6)
    made = program(SAME | plain(shape) | fields, shape, streams=pack(weights, 2, **packing))
    return made, x.reshape(shape), None, formula(correlate(x[0], np.resize(weights, (4, 2, 3, 3)), padding=(1, 1)))


def kernel_reuse():
    weights = integers(4, 4, 3, 3, low=-1, high=1)
    second = SAME | l2("src1", 0, SHAPE) | {"use_prev_kernel": 1, "active_ne": 2}
    made = program([SAME | l2("result", 0, SHAPE) | {"keep_kernel": 1}, second], SHAPE, streams=pack(weights, 4))
    return made, x, None, correlate(correlate(x[0], weights, padding=(1, 1)), weights, padding=(1, 1))


def built(generation, make, fields=None, shape=SHAPE):
    """One op on a later generation, where hand-made tasks do not reach."""
    builder = anetools.Builder(generation=generation)
    y = make(builder, builder.input("x", shape))
    builder.set(y, fields or {})
    builder.output("y", y)
    return builder.build()


def clamped(low, high):
    fields = {"pe.output_clamp.low": low, "pe.output_clamp.high": high}
    return built("h14", lambda b, x: b.add(x, 1, activation="relu"), fields), x, None, (x + 1).clip(low, high)


def zero_point():
    """The codes 0 to 6, of which 3 stands for 0."""
    codes, fields = (w + 3).astype(np.uint8), {"ne.kernel_cfg.asym_quant_en": 1, "coefficients.zero_point": [3] * 4}
    made = built("h16", lambda b, x: b.conv(x, codes, padding=1, weight_format="uint8"))
    return made.set({f"tasks[0].{path}": value for path, value in fields.items()}), x, None, convolved


def runtime_blocks():
    z, shape = integers(1, 1, 4, 2), (1, 2, 6, 6)
    fields = plain(SHAPE, shape) | CONV | {"kbase0": Z, "kbe0": 1, "ocg_size": 1}
    fields |= {"coeff_dma_cfg_0.en": 1, "coeff_size_0.size": 64}
    return program(fields, SHAPE, shape, (1, 1, 1, 8)), x, z.reshape(8), np.einsum("uo,uyx->oyx", z[0, 0], x[0])


CLAMP = table((-8, 8, -8, 8), [0] * 33, (1, 0, 1, 0), scale=64, mode=1)
row, halves = integers(1, 4, 1, 6), integers(4, 2, 3, 3)
SUM_OF_SQUARES = REDUCE | {"op": "sum_sqr", "out_dim.width": 6, "out_dim.height": 6}
NE_MINIMUM = {"op_mode": "max", "max_pool_mode": 1, "padding_mode": "positive"}
WINOGRAD = {"common.cfg.winograd": 1, "common.cfg.small_source_mode": 0}
LOWEST = {"constant_values": -np.inf}
CASES = [
    ("integer-activations", integer_activations("int8")),
    ("integer-activations", integer_activations("uint8")),
    ("integer-weights", integer_weights("int8")),
    ("integer-weights", integer_weights("uint8")),
    ("integer-weights", integer_weights("int8", slots=2)),
    *[(rule, palette(bits, slots)) for rule, bits in (("palette", 4), ("palette-width", 8)) for slots in (0, 2)],
    ("sparse-lanes", uneven(6, 2, 2, slots=2)),
    ("channel-scale", conv({"post_scale_mode": 1, "post_scale.scale": 0}, convolved * column, scale=per_channel)),
    (
        "bias-before-scale",
        conv(BIAS | {"post_scale_mode": 1}, (convolved + 2 * column) * column, bias=2 * per_channel, scale=per_channel),
    ),
    (
        "bias-shift",
        conv(BIAS | {"acc_bias.bias": 3, "acc_bias.shift": -2}, convolved + (column + 3) / 4, bias=per_channel),
    ),
    ("right-shift", conv({"right_shift": 3}, convolved / 8)),
    *[("uneven-blocks", uneven(*dealing)) for dealing in ((24, 16, 1), (96, 16, 3), (23, 4, 2))],
    *[("padded-stride", strided(*geometry)) for geometry in ((3, 2, 1), (7, 2, 3))],
    ("stride-3", strided(4, 3, 0)),
    ("other-upsampling", upsampled()),
    (
        "upsampling",
        task(COPY | {"ox": 2, "oy": 2, "out_dim.width": 6, "out_dim.height": 6}, x.repeat(2, 2).repeat(2, 3)),
    ),
    ("replicate-padding", conv({"padding_mode": "replicate"}, correlate(x[0], w, padding=(1, 1), mode="edge"))),
    ("ne-pool", pooled(COPY | {"op_mode": "max", "padding_mode": "negative"}, np.max, **LOWEST)),
    ("ne-min", pooled(COPY | NE_MINIMUM, np.min, constant_values=np.inf)),
    ("ne-pool", pooled(COPY | {"op_mode": "conv"}, np.sum)),
    ("pool", pooled(POOL | {"pool_mode": "max", "padding_mode": "negative"}, np.max, **LOWEST)),
    ("minimum-pool", pooled(POOL | {"pool_mode": "min", "padding_mode": "positive"}, np.min, constant_values=np.inf)),
    ("minimum-pool", pooled(POOL | {"pool_mode": "min"}, np.min)),
    ("average-pool", pooled(POOL | {"pool_mode": 1, "padding_mode": "replicate"}, np.mean, mode="edge")),
    ("average-pool", pooled(POOL | {"pool_mode": 1}, np.mean)),
    ("pool-scale", pooled(POOL | {"pool_mode": 1, "pre_scale.pre_scale": 9}, np.sum)),
    ("pool-scale", pooled(POOL | {"pool_mode": 1, "final_scale.final_scale": 9}, np.mean)),
    ("average-pool", pooled(POOL | {"pool_mode": 0}, np.nanmean, constant_values=np.nan)),
    (
        "minimum-reduction",
        task(REDUCE | {"pool_mode": "min", "out_dim.width": 6, "out_dim.height": 6}, x.min((2, 3), keepdims=True)),
    ),
    ("row-broadcast", task(BINARY | {"src2_broadcast_h": 1}, x + row, row)),
    ("depth-broadcast", in_depth(BINARY | dram("src2", Z, SHAPE) | {"src2_broadcast_d": 1}, x, lambda a: a + x[0])),
    ("depth", in_depth(CONV | window(3, 1, 1), None, lambda a: correlate(a, w, padding=(1, 1)))),
    ("source-interleave", interleaved(source=True)),
    ("result-interleave", interleaved(source=False)),
    ("input-relu", task(UNARY | {"src1_relu": 1, "first_source": 1}, -x.clip(0))),
    ("input-relu", conv({"src1_relu": 1}, correlate(x[0].clip(0), w, padding=(1, 1)))),
    ("output-relu", task(UNARY | {"output_relu": 1, "bias_scale.scale": -2}, (-2 * x).clip(0))),
    (
        "mixed-constants",
        task(UNARY | {"pre_scale.pre_scale": 3, "bias_scale.bias": 1, "bias_scale.scale": 2}, (3 * x + 1) * 2),
    ),
    ("stage-order", task(BINARY | {"condition": 1, "src2_broadcast_h": 1}, abs(x + row), row)),
    ("group-head", two_groups({"nonlinear_mode": "lut"}, halves, lambda y: y.clip(-8, 8), groups=2, head=CLAMP)),
    ("group-reuse", two_groups({"kernel_cfg.group_kernel_reuse": 1}, halves[:2], lambda y: y)),
    ("kernel-reuse", kernel_reuse()),
    ("runtime-blocks", runtime_blocks()),
    ("square-root", task(SUM_OF_SQUARES | {"nl_mode": "sqrt"}, np.sqrt((x * x).sum((2, 3), keepdims=True)))),
    ("clamp", clamped(0, 2)),
    ("clamp-low", clamped(-1, 2)),
    ("zero-point", zero_point()),
    ("winograd", (built("h17", lambda b, x: b.conv(x, w, padding=1), WINOGRAD), x, None, convolved)),
]
