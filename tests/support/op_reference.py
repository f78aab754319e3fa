"""What each op computes, in plain NumPy and float64. Arguments have the builder's names."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def gelu(x):
    return x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


FUNCTIONS = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x: np.where(x < 0, x / 100, x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "gelu": gelu,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "exp": np.exp,
    "exp2": np.exp2,
    "log": np.log,
    "log2": np.log2,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": lambda x: 1 / x,
}
GATHER = {"sum": np.sum, "mean": np.mean, "average": np.mean, "max": np.max, "min": np.min}


def four(x):
    return x.reshape((1,) * (4 - x.ndim) + x.shape)


def _stored(y, activation="none", dtype="float16", **_):
    y = FUNCTIONS[activation](y)
    if dtype == "float16":
        return y
    return np.clip(np.sign(y) * np.floor(np.abs(y) + 0.5), np.iinfo(dtype).min, np.iinfo(dtype).max)


def _finished(sums, bias=0, scale=1, bias_shift=0, right_shift=0, trailing=2, **options):
    bias, scale = (np.reshape(each, (-1,) + (1,) * trailing).astype(float) for each in (bias, scale))
    return _stored((sums + bias * 2.0**bias_shift) * scale / 2.0**right_shift, **options)


def _fetched(x, options):
    return np.maximum(x, 0) if options.get("input_relu") else x


def _windows(x, size, stride, padding, **fill):
    top, bottom, left, right = np.repeat(padding, 4 // np.size(padding))
    down, across = np.broadcast_to(stride, 2)
    x = np.pad(four(x), [(0, 0), (0, 0), (top, bottom), (left, right)], **fill)
    return sliding_window_view(x, np.broadcast_to(size, 2), (2, 3))[:, :, ::down, ::across]


def conv(x, weights, stride=1, padding=0, dilation=1, groups=1, padding_mode="zero", **options):
    size = (np.array(weights.shape[2:]) - 1) * dilation + 1
    mode = "edge" if padding_mode == "replicate" else "constant"
    windows = _windows(_fetched(x, options), size, stride, padding, mode=mode)[..., ::dilation, ::dilation]
    windows = windows.reshape(len(windows), groups, -1, *windows.shape[2:])
    sums = np.einsum("ngiyxhw,goihw->ngoyx", windows, weights.reshape(groups, -1, *weights.shape[1:]))
    return _finished(sums.reshape(len(sums), -1, *sums.shape[3:]), **options)


def conv_transpose(x, weights, stride=1, padding=0, output_padding=0, groups=1, **options):
    batch, _, rows, columns = x.shape
    high, wide = ((n - 1) * stride + k + output_padding for n, k in zip(x.shape[2:], weights.shape[2:], strict=True))
    y = np.zeros((batch, groups * weights.shape[1], high, wide))
    x = _fetched(x, options).reshape(batch, groups, -1, rows, columns)
    for i, j in np.ndindex(weights.shape[2:]):
        tap = np.einsum("ngiyx,gio->ngoyx", x, weights[:, :, i, j].reshape(groups, -1, weights.shape[1]))
        y[:, :, i::stride, j::stride][:, :, :rows, :columns] += tap.reshape(batch, -1, rows, columns)
    return _finished(y[:, :, padding : high - padding, padding : wide - padding], **options)


def linear(x, weights, **options):
    return _finished(_fetched(x, options) @ weights.T.astype(float), trailing=0, **options)


def pool(x, function, size, stride=None, padding=0, count_padding=True):
    is_zero = function == "sum" or (function == "average" and count_padding)
    windows = _windows(x, size, stride or size, padding, constant_values=0 if is_zero else np.nan)
    return {"sum": np.sum, "average": np.nanmean, "max": np.nanmax, "min": np.nanmin}[function](windows, (4, 5))


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def layer_norm(x, weights=1, bias=0, axes=(-1,), epsilon=1e-5):
    centred = x - x.mean(tuple(axes), keepdims=True)
    return centred / np.sqrt(x.var(tuple(axes), keepdims=True) + epsilon) * weights + bias


def _arithmetic(function):
    return lambda a, b, **options: _stored(function(_fetched(a, options), _fetched(b, options)), **options)


OPS = {
    "conv": conv,
    "conv_transpose": conv_transpose,
    "linear": linear,
    "matmul": np.matmul,
    "add": _arithmetic(np.add),
    "sub": _arithmetic(np.subtract),
    "mul": _arithmetic(np.multiply),
    "max": _arithmetic(np.maximum),
    "min": _arithmetic(np.minimum),
    "activation": lambda x, function, **options: _stored(x, function, **options),
    "pool": pool,
    "upsample": lambda x, factor: x.repeat(factor[0], -2).repeat(factor[1], -1),
    "reduce": lambda x, function, axes: GATHER[function](x, tuple(axes), keepdims=True),
    "softmax": softmax,
    "layer_norm": layer_norm,
    "concat": lambda *values, axis: np.concatenate(values, axis),
    "slice": lambda x, axis, start=0, stop=None, step=1: x.take(range(x.shape[axis])[start:stop:step], axis),
    "transpose": lambda x, axes: x.transpose(axes),
    "reshape": lambda x, shape: x.reshape(shape),
}
