"""The ops of the random graphs. To add one, add a line to OPS."""

from functools import partial
from math import prod

import numpy as np

from support.random_graphs import Mil, Onnx

TABLE = 0.008  # Apple's gelu and our elu are off by up to 0.006


def unary(g, in_onnx, in_mil, error=TABLE, kind="any", mil=None, formula=None, x=None, **attributes):
    x = x or g.tensor(kind=kind)
    arguments = attributes if mil is None else mil
    value = formula and formula(x.value)
    return g.op(in_onnx and Onnx(in_onnx, x, **attributes), in_mil and Mil(in_mil, x=x, **arguments), error, value)


def binary(g, in_onnx, in_mil, error=0.0, kinds=("any", "any"), formula=None):
    shape, is_swapped = g.shape(), g.pick(False, False, True)
    a = g.tensor(g.pick(shape, g.broadcasting(shape)), kinds[is_swapped])
    b = g.operand(g.pick(g.broadcasting(shape), (1,)), kinds[not is_swapped])
    a, b = (b, a) if is_swapped else (a, b)
    value = formula and formula(*(getattr(each, "value", each) for each in (a, b)))
    return g.op(in_onnx and Onnx(in_onnx, a, b), in_mil and Mil(in_mil, x=a, y=b), error, value)


def as_real(g, truth):
    return g.op(Onnx("Cast", truth, to=1), Mil("cast", x=truth, dtype="fp16"))


def comparison(g, in_onnx, in_mil, formula=None):
    return as_real(g, binary(g, in_onnx, in_mil, None, ("halves", "halves"), formula))


def truth(g, shape):
    x = g.tensor(shape, "halves")
    return g.pick(
        lambda: g.op(Onnx("Less", x, 0.5), Mil("less", x=x, y=0.5)),
        lambda: g.op(Onnx("Cast", x, to=9), Mil("cast", x=x, dtype="bool")),
        lambda: g.input(x.value > 0),
    )()


def logic(g, in_onnx, in_mil, keys="xy"):
    shape = g.shape()
    operands = [truth(g, g.broadcasting(shape)) for _ in keys]
    return as_real(g, g.op(Onnx(in_onnx, *operands), Mil(in_mil, **dict(zip(keys, operands, strict=True)))))


def select(g):
    shape = g.shape()
    cond, a, b = truth(g, g.broadcasting(shape)), g.tensor(shape), g.operand(g.broadcasting(shape))
    return g.op(Onnx("Where", cond, a, b), Mil("select", cond=cond, a=a, b=b))


def power(g):
    x, exponent = g.tensor(), g.pick(2.0, 3.0, 4.0)
    return g.op(Onnx("Pow", x, exponent), Mil("pow", x=x, y=exponent), 0.0)


def clip(g):
    x, low, high = g.tensor(), g.pick(-1.5, 0.0, 0.25), g.pick(0.5, 6.0)
    return g.op(Onnx("Clip", x, low, high), Mil("clip", x=x, alpha=low, beta=high))


def by_channel(g, x, kind="any"):
    return g.numbers(x.shape[1:2], kind)


def prelu(g):
    x = g.tensor(g.shape(4))
    slope = by_channel(g, x)
    return g.op(Onnx("PRelu", x, slope.reshape(-1, 1, 1)), Mil("prelu", x=x, alpha=slope), 0.0)


def reduce(g, in_onnx, in_mil, kind="any", error=2e-3, x=None):
    x = x or g.tensor(
        g.shape(g.integer(1, 5)) if in_onnx in ("ReduceL1", "ReduceSumSquare", "ReduceLogSum") else None, kind
    )
    axes, keeps = g.axes(x), g.pick(True, False)
    keeps = keeps or len(axes) == x.rank
    if in_onnx == "ReduceSum":  # terms may cancel, and their roundings do not
        error *= prod(x.shape[axis] for axis in axes) ** 0.5
    return g.op(Onnx(in_onnx, x, axes, keepdims=keeps), Mil(in_mil, x=x, axes=axes, keep_dims=keeps), error)


def softmax(g, in_onnx, in_mil, error):
    x = g.tensor(g.shape(g.integer(1, 5)))
    return unary(g, in_onnx, in_mil, error, x=x, axis=g.axis(x))


def layer_norm(g):
    x = g.tensor()
    axis = g.axis(x)
    gain, offset, axes = g.numbers(x.shape[axis:]), g.numbers(x.shape[axis:]), list(range(axis, x.rank))
    in_mil = Mil("layer_norm", x=x, axes=axes, gamma=gain, beta=offset, epsilon=0.125)
    return g.op(Onnx("LayerNormalization", x, gain, offset, axis=axis, epsilon=0.125), in_mil, 0.01)


def layer_norm_of_any_axes(g):
    x = g.tensor()
    axes = g.axes(x)
    centred = x.value - x.value.mean(tuple(axes), np.float64, keepdims=True)
    value = centred / np.sqrt(np.square(centred).mean(tuple(axes), keepdims=True) + 0.125)
    return g.op(None, Mil("layer_norm", x=x, axes=axes, epsilon=0.125), 0.01, value)


def rms_norm(g):
    x = g.tensor()
    axis = g.axis(x)
    return g.op(Onnx("RMSNormalization", x, g.numbers(x.shape[axis:]), axis=axis, epsilon=0.125), None, 0.01)


def batch_norm(g):
    x = g.tensor(g.shape(g.integer(3, 5)))
    gain, offset, mean, variance = (by_channel(g, x, kind) for kind in ("any", "any", "any", "positive"))
    in_mil = Mil("batch_norm", x=x, mean=mean, variance=variance, gamma=gain, beta=offset)
    return g.op(Onnx("BatchNormalization", x, gain, offset, mean, variance), in_mil, 0.01)


def instance_norm(g):
    x = g.tensor(g.shape(g.integer(3, 4)))
    gain, offset = by_channel(g, x), by_channel(g, x)
    in_mil = Mil("instance_norm", x=x, gamma=gain, beta=offset, epsilon=0.125)
    return g.op(Onnx("InstanceNormalization", x, gain, offset, epsilon=0.125), in_mil, 0.01)


def local_response_norm(g):
    x, size = g.tensor(g.shape(4)), g.pick(1, 3, 5)
    in_mil = Mil("local_response_norm", x=x, size=size, alpha=0.5, k=2.0)
    return g.op(Onnx("LRN", x, size=size, alpha=0.5, bias=2.0), in_mil, 0.01)


def linear(g, x=None):
    x = x or g.tensor(g.shape(g.integer(1, 5)))
    weights = g.weights(g.pick(1, 3, 16, 33, 70) if x.value.size < 5000 else 2, x.shape[-1])
    return g.op(Onnx("MatMul", x, weights.T), Mil("linear", x=x, weight=weights), 4e-3)


def gemm(g):
    terms, rows, columns = g.shape(3, 40000)
    a, b, c = g.tensor((terms, rows)), g.operand((columns, terms)), g.operand(g.broadcasting((rows, columns)))
    return g.op(Onnx("Gemm", a, b, c, transA=1, transB=1, alpha=0.5, beta=2.0), None, 0.01)


def matmul(g):
    *batch, rows, terms, columns = g.shape(g.integer(3, 5), 20000)
    batches = [g.broadcasting(batch) if batch else () for _ in range(2)]
    makers = g.pick((g.tensor, g.operand), (g.operand, g.tensor))
    a, b = makers[0]((*batches[0], rows, terms)), makers[1]((*batches[1], terms, columns))
    return g.op(Onnx("MatMul", a, b), Mil("matmul", x=a, y=b), 0.01)


def einsum(g):
    equation = g.pick("a,az->az", "ab,ab->a", "abc,acd->abd", "ab,cb->ca", "abc,c->ab", "a,b->ab", "abcd,abed->ceba")
    extents = dict(zip("abcdez", g.shape(6, 20000), strict=True))
    a, b = (g.tensor([extents[label] for label in term]) for term in equation.split("->")[0].split(","))
    return g.op(Onnx("Einsum", a, b, equation=equation), None, 0.01)


def windows(g, axes, sizes, dilations=(1,)):
    """Sizes, strides, dilations, the padding before and after, and extents that they fit."""
    sizes = sizes if axes < 3 else (1, 2, 3)
    kernel, strides, steps = ([g.pick(*of) for _ in range(axes)] for of in (sizes, (1, 1, 2, 3, 4), dilations))
    before, after = ([g.integer(0, size - 1) for size in kernel] for _ in range(2))
    spare = g.shape(axes, 300)
    extents = [
        max((k - 1) * d - b - a, 0) + n for k, d, b, a, n in zip(kernel, steps, before, after, spare, strict=True)
    ]
    in_onnx = {"kernel_shape": kernel, "strides": strides, "pads": before + after}
    pad = [count for both in zip(before, after, strict=True) for count in both]
    return extents, steps, in_onnx, {"strides": strides, "pad_type": "custom", "pad": pad}


def conv(g, axes, is_transposed=False, is_constant=True):
    sizes = (1, 1, 2, 3, 3, 3, 5, 9, 15) if is_constant else (1, 2, 3)
    extents, steps, in_onnx, in_mil = windows(g, axes, sizes, (1, 1, 1, 2))
    groups, kernel = g.pick(1, 1, 2, 5), in_onnx["kernel_shape"]
    inputs, outputs = (g.pick(1, 1, 2, 3, 17 if prod(kernel) < 20 else 2) for _ in range(2))
    if is_transposed:
        extents = [extent + size for extent, size in zip(extents, kernel, strict=True)]
    x = g.tensor((g.pick(1, 1, 2, 17 if prod(extents) < 300 else 3), groups * inputs, *extents))
    shape = (groups * inputs, outputs, *kernel) if is_transposed else (groups * outputs, inputs, *kernel)
    weights, bias = g.weights(*shape) if is_constant else g.tensor(shape), g.numbers(groups * outputs)
    names = ("ConvTranspose", "conv_transpose") if is_transposed else ("Conv", "conv")
    in_mil = Mil(names[1], x=x, weight=weights, bias=bias, groups=groups, dilations=steps, **in_mil)
    return g.op(Onnx(names[0], x, weights, bias, group=groups, dilations=steps, **in_onnx), in_mil, 0.01)


def long_conv(g):
    """As an STFT, or a layer of WaveNet."""
    taps, stride, dilation = g.pick((64, 16, 1), (50, 20, 1), (15, 4, 1), (200, 5, 1), (3, 1, 40), (2, 2, 100))
    pads, channels = [g.pick(0, 7, 40), g.pick(0, 33)], g.pick(1, 2)
    x = g.tensor((g.pick(1, 2), channels, taps * dilation + g.pick(0, 1, 31, 129, 300)))
    weights, keys = g.weights(3, channels, taps), {"strides": [stride], "dilations": [dilation]}
    in_mil = Mil("conv", x=x, weight=weights, pad_type="custom", pad=pads, **keys)
    return g.op(Onnx("Conv", x, weights, pads=pads, **keys), in_mil, 0.01)


def pool(g, axes, is_max):
    extents, _, in_onnx, in_mil = windows(g, axes, (1, 2, 2, 3, 3, 5, 7, 12))
    x, in_mil = (
        g.tensor((*g.pick((1, 1), (2, 3), (1, 17), (17, 2)), *extents)),
        in_mil | {"kernel_sizes": in_onnx["kernel_shape"]},
    )
    if is_max:
        return g.op(Onnx("MaxPool", x, **in_onnx), Mil("max_pool", x=x, **in_mil))
    counts = g.pick(True, False)
    in_mil = Mil("avg_pool", x=x, exclude_padding_from_average=not counts, **in_mil)
    return g.op(Onnx("AveragePool", x, count_include_pad=counts, **in_onnx), in_mil, 2e-3)


def upsample(g):
    x, (down, across) = g.tensor(g.shape(4, 1000)), (g.pick(1, 2, 2, 3, 4, 5, 6) for _ in range(2))
    in_onnx = Onnx(
        "Resize", x, None, [1.0, 1, down, across], nearest_mode="floor", coordinate_transformation_mode="asymmetric"
    )
    return g.op(
        in_onnx, Mil("upsample_nearest_neighbor", x=x, scale_factor_height=down, scale_factor_width=across), 0.0
    )


def bilinear(g):
    x, aligns = g.tensor(g.shape(4, 1000)), g.pick(False, False, True)
    down, across = g.pick((2, 2), (2, 2), (3, 2), (1, 4))
    mode = "align_corners" if aligns else "half_pixel"
    in_mil = Mil("upsample_bilinear", x=x, scale_factor_height=down, scale_factor_width=across, align_corners=aligns)
    return g.op(
        Onnx("Resize", x, None, [1.0, 1, down, across], mode="linear", coordinate_transformation_mode=mode),
        in_mil,
        2e-3,
    )


def to_space(g, mode, in_mil, key):
    (n, c, h, w), side = g.shape(4, 600), g.pick(2, 3)
    x = g.tensor((n, c * side * side, h, w))
    return unary(g, "DepthToSpace", in_mil, None, mil={key: side}, x=x, blocksize=side, mode=mode)


def to_depth(g, is_by_channel):
    (n, c, h, w), side = g.shape(4, 600), g.pick(2, 3)
    x = g.tensor((n, c, h * side, w * side))
    if not is_by_channel:
        return unary(g, "SpaceToDepth", "space_to_depth", None, mil={"block_size": side}, x=x, blocksize=side)
    value = x.value.reshape(n, c, h, side, w, side).transpose(0, 1, 3, 5, 2, 4).reshape(n, -1, h, w)
    return g.op(None, Mil("pixel_unshuffle", x=x, downscale_factor=np.uint32(side)), value=value)


def pad(g, in_onnx, in_mil):
    x = g.tensor(g.shape(g.integer(1, 4), 1500))
    most = [extent - 1 if in_onnx in ("reflect", "wrap") else g.pick(3, 40) for extent in x.shape[-2:]]
    sides = [(0, 0)] * (x.rank - len(most)) + [(g.integer(0, n), g.integer(0, n)) for n in most]
    in_mil = in_mil and Mil("pad", x=x, pad=np.ravel(sides[-2:]), mode=in_mil, constant_val=1.5)
    return g.op(Onnx("Pad", x, np.transpose(sides).ravel(), 1.5, mode=in_onnx), in_mil)


def gather(g):
    x = g.tensor()
    axis = g.axis(x)
    indices = g.rng.integers(0, x.shape[axis], g.pick(1, 3, 6))
    return g.op(Onnx("Gather", x, indices, axis=axis), Mil("gather", x=x, indices=indices, axis=axis))


def quantised(g, x=None):
    """To codes and back. The chip takes a half away from zero, so there is none."""
    x, zero = x or g.tensor(kind="no ties"), g.pick(np.int8(0), np.int8(-128), np.uint8(128), np.uint8(3))
    in_mil = Mil("quantize", input=x, scale=1.0, zero_point=zero, output_dtype=zero.dtype.name)
    codes = g.op(Onnx("QuantizeLinear", x, 1.0, zero), in_mil)
    return g.op(
        Onnx("DequantizeLinear", codes, 0.25, zero), Mil("dequantize", input=codes, scale=0.25, zero_point=zero)
    )


def u(*names, **options):
    return partial(unary, in_onnx=names[0], in_mil=names[1], **options)


def _position(g, x, axis, extent, moves=True):
    """The start of a run along one axis, as MIL's begin and end."""
    begin = np.zeros(x.rank, np.int32)
    begin[axis] = g.integer(0, x.shape[axis] - extent)
    end = np.where(np.arange(x.rank) == axis, begin + extent, x.shape).astype(np.int32)
    if not moves:
        return begin, begin, end
    given = g.input(begin)
    return begin, given, g.op(Onnx("Add", given, end - begin), Mil("add", x=given, y=end - begin))


def update_at(g):
    """Of an input, which tasks change in place, or of any view."""
    x = g.pick(g.tensor, lambda: g.input(g.numbers(g.shape(g.integer(1, 5)))))()
    extent = g.integer(1, x.shape[axis := g.axis(x)])
    new = g.tensor((*x.shape[:axis], extent, *x.shape[axis + 1 :]))
    start, begin, end = _position(g, x, axis, extent, moves := g.pick(True, True, False))
    indices = np.indices(new.shape, np.int32)[axis]
    if g.form == "mil":
        value = x.value.copy()
        np.put_along_axis(value, indices + start[axis], new.value, axis)
        return g.op(None, Mil("slice_update", x=x, update=new, begin=begin, end=end), None, value)
    indices = g.op(Onnx("Add", g.input(start[axis, None]), indices), None) if moves else indices + start[axis]
    return g.op(Onnx("ScatterElements", x, indices, new, axis=axis), None)


def slice_at(g):
    x = g.pick(g.tensor, partial(update_at, g))()
    extent = g.integer(1, x.shape[axis := g.axis(x)])
    start, begin, end = _position(g, x, axis, extent)
    value = x.value.take(range(start[axis], start[axis] + extent), axis)
    if g.form == "mil":
        return g.op(None, Mil("slice_by_size", x=x, begin=begin, size=value.shape), None, value)
    return g.op(Onnx("Slice", x, begin, end), None)


OPS = {
    "slice_at": slice_at,
    "update_at": update_at,
    "identity": u("Identity", "identity", error=None),
    "relu": u("Relu", "relu", error=None),
    "abs": u("Abs", "abs", error=None),
    "neg": u("Neg", None, error=None),
    "sign": u("Sign", "sign", error=None, kind="halves"),
    "round": u("Round", "round", error=None, kind="no ties"),  # Apple's chip takes a half away from zero
    "round to even": u("Round", None, error=None, kind="halves"),
    "floor": u("Floor", "floor", error=None, kind="halves"),
    "ceil": u("Ceil", "ceil", error=None, kind="halves"),
    "square": u(None, "square", error=0.0, formula=np.square),
    "sigmoid": u("Sigmoid", "sigmoid"),
    "tanh": u("Tanh", "tanh"),
    "gelu": u("Gelu", "gelu"),
    "gelu_sigmoid": u(None, "gelu", mode="SIGMOID_APPROXIMATION", formula=lambda x: x / (1 + np.exp(-1.702 * x))),
    "silu": u(None, "silu", error=0.016, formula=lambda x: x / (1 + np.exp(-x))),
    "exp": u("Exp", "exp"),
    "exp2": u(None, "exp2", formula=np.exp2),
    "log": u("Log", "log", kind="positive"),
    "sqrt": u("Sqrt", "sqrt", kind="positive"),
    "rsqrt": u(None, "rsqrt", kind="positive", formula=lambda x: x**-0.5),
    "reciprocal": u("Reciprocal", "inverse", kind="divisors"),
    "erf": u("Erf", "erf"),
    "softplus": u("Softplus", "softplus"),
    "softsign": u("Softsign", "softsign"),
    "elu": u("Elu", "elu", alpha=0.75),
    "leaky_relu": u("LeakyRelu", "leaky_relu", error=0.0, alpha=0.25),
    "thresholded_relu": u("ThresholdedRelu", "thresholded_relu", error=None, kind="halves", alpha=0.75),
    "hard_sigmoid": u("HardSigmoid", "sigmoid_hard", alpha=0.25, beta=0.375),
    "hardswish": u("HardSwish", None),
    "sin": u("Sin", "sin"),
    "cos": u("Cos", "cos"),
    "atan": u("Atan", "atan", error=0.033),
    "clip": clip,
    "prelu": prelu,
    "add": lambda g: binary(g, "Add", "add"),
    "sub": lambda g: binary(g, "Sub", "sub"),
    "mul": lambda g: binary(g, "Mul", "mul"),
    "max": lambda g: binary(g, "Max", "maximum", None),
    "min": lambda g: binary(g, "Min", "minimum", None),
    "div": lambda g: binary(g, "Div", "real_div", kinds=("any", "divisors")),
    "floor_div": lambda g: binary(g, None, "floor_div", None, ("halves", "divisors"), np.floor_divide),
    "pow": lambda g: binary(g, "Pow", "pow", 0.02, ("positive", "any")),
    "whole power": power,
    "equal": lambda g: comparison(g, "Equal", "equal"),
    "not_equal": lambda g: comparison(g, None, "not_equal", np.not_equal),
    "less": lambda g: comparison(g, "Less", "less"),
    "less_equal": lambda g: comparison(g, "LessOrEqual", "less_equal"),
    "greater": lambda g: comparison(g, "Greater", "greater"),
    "greater_equal": lambda g: comparison(g, "GreaterOrEqual", "greater_equal"),
    "and": lambda g: logic(g, "And", "logical_and"),
    "or": lambda g: logic(g, "Or", "logical_or"),
    "xor": lambda g: logic(g, "Xor", "logical_xor"),
    "not": lambda g: logic(g, "Not", "logical_not", "x"),
    "select": select,
    "sum": lambda g: reduce(g, "ReduceSum", "reduce_sum"),
    "mean": lambda g: reduce(g, "ReduceMean", "reduce_mean"),
    "largest": lambda g: reduce(g, "ReduceMax", "reduce_max", error=None),
    "least": lambda g: reduce(g, "ReduceMin", "reduce_min", error=None),
    "l1_norm": lambda g: reduce(g, "ReduceL1", "reduce_l1_norm"),
    "l2_norm": lambda g: reduce(g, "ReduceL2", "reduce_l2_norm"),
    "sum_square": lambda g: reduce(g, "ReduceSumSquare", "reduce_sum_square"),
    "log_sum": lambda g: reduce(g, "ReduceLogSum", "reduce_log_sum", "positive"),
    "log_sum_exp": lambda g: reduce(g, "ReduceLogSumExp", "reduce_log_sum_exp", error=TABLE),
    "softmax": lambda g: softmax(g, "Softmax", "softmax", 1e-3),
    "log_softmax": lambda g: softmax(g, "LogSoftmax", None, TABLE),
    "layer_norm": layer_norm,
    "layer_norm of any axes": layer_norm_of_any_axes,
    "rms_norm": rms_norm,
    "batch_norm": batch_norm,
    "instance_norm": instance_norm,
    "local_response_norm": local_response_norm,
    "linear": linear,
    "quantize": quantised,
    "linear of codes": lambda g: linear(g, quantised(g, g.tensor(g.shape(g.integer(1, 4)), "no ties"))),
    "gemm": gemm,
    "matmul": matmul,
    "einsum": einsum,
    **{f"conv {axes}d": partial(conv, axes=axes) for axes in (1, 2, 3)},
    **{f"conv_transpose {axes}d": partial(conv, axes=axes, is_transposed=True) for axes in (1, 2, 3)},
    "long conv": long_conv,
    "conv of two tensors": lambda g: conv(g, 2, is_constant=False),
    **{f"max_pool {axes}d": partial(pool, axes=axes, is_max=True) for axes in (1, 2, 3)},
    **{f"avg_pool {axes}d": partial(pool, axes=axes, is_max=False) for axes in (1, 2, 3)},
    "upsample": upsample,
    "bilinear": bilinear,
    "depth_to_space": lambda g: to_space(g, "DCR", "depth_to_space", "block_size"),
    "pixel_shuffle": lambda g: to_space(g, "CRD", "pixel_shuffle", "upscale_factor"),
    "space_to_depth": lambda g: to_depth(g, False),
    "pixel_unshuffle": lambda g: to_depth(g, True),
    "constant pad": lambda g: pad(g, "constant", "constant"),
    "reflect pad": lambda g: pad(g, "reflect", "reflect"),
    "edge pad": lambda g: pad(g, "edge", "replicate"),
    "wrap pad": lambda g: pad(g, "wrap", None),
    "gather": gather,
}


def _with_constant(g, x, in_onnx, in_mil):
    axis = g.axis(x)
    shape = g.pick((1,), (x.shape[axis], *[1] * (x.rank - 1 - axis)))
    y = g.numbers(shape).clip(-2, 2)
    return g.op(Onnx(in_onnx, x, y), Mil(in_mil, x=x, y=y), 0.0)


READERS = (  # of an op's result: those that fuse with it, and those that want another layout. None magnifies an error
    lambda g, x: g.transpose(x, g.rng.permutation(x.rank).tolist()),
    lambda g, x: g.reshape(x, g.regrouped(x.shape)),
    lambda g, x: g.slice(x, axis := g.axis(x), range(g.integer(0, x.shape[axis] - 1), x.shape[axis], g.pick(1, 2))),
    lambda g, x: g.concat([x, x], g.axis(x)),
    lambda g, x: _with_constant(g, x, "Add", "add"),
    lambda g, x: _with_constant(g, x, "Mul", "mul"),
    lambda g, x: _with_constant(g, _with_constant(g, x, "Mul", "mul"), "Add", "add"),
    lambda g, x: unary(g, "Relu", "relu", None, x=x),
    lambda g, x: unary(g, "Tanh", "tanh", x=x),
    lambda g, x: reduce(g, "ReduceMean", "reduce_mean", x=x),
    lambda g, x: linear(g, x) if x.shape[-1] < 500 else x,
)


def outputs_of(g, op):
    """The op with up to two readers after it. At times its own result is an output too."""
    y = result = OPS[op](g)
    for _ in range(g.integer(0, 2)):
        y = g.pick(*READERS)(g, y)
    return [y] if y is result or g.pick(True, True, False) else [result, y]
