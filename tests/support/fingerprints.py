"""Fingerprints: the relative L2 error of a device's whole output on seeded input, which acts as its checksum.

Each network takes the drawn arrays, and gives what `chip` makes of them beside the reference that its source used.
"""

import numpy as np

from support import op_reference

EPSILON = 1e-5


def draws(setup):
    rng, arrays = np.random.default_rng(setup["default_rng"]), {}
    for draw in setup["draws"]:
        array = rng.standard_normal(draw["shape"]).astype(draw["cast"])
        if "divide_by_sqrt" in draw:
            array = array / np.float32(np.sqrt(draw["divide_by_sqrt"]))
        if "divide_by_sqrt_float64" in draw:
            array = array.astype(float) / np.sqrt(draw["divide_by_sqrt_float64"])
        if "times_sqrt_2_over" in draw:
            array = array.astype(float) * np.sqrt(2 / draw["times_sqrt_2_over"])
        if "times" in draw:
            array = array * np.float32(draw["times"]) + np.float32(draw.get("plus", 0))
        if "first_fp16" in draw:
            words = array.ravel()[:4].astype(np.float16).view(np.uint16)
            assert [f"{word:04x}" for word in words] == draw["first_fp16"], "NumPy's random stream has changed"
        if not draw["name"].startswith("skip"):
            arrays[draw["name"]] = array
    return arrays


def _linear(chip, setup, x, w):
    x = x[: setup.get("rows_scored")]
    return chip(lambda b, x: b.linear(x, w), x), x.astype(float) @ w.astype(float).T


def _convolved(x, weights, relu):
    """3x3 layers in float64, each on its input in float32."""
    for w in weights:
        padded, (rows, columns) = np.pad(x.astype(np.float32).astype(float), [(0, 0), (1, 1), (1, 1)]), x.shape[1:]
        x = sum(np.tensordot(w[:, :, i, j], padded[:, i : i + rows, j : j + columns], 1) for i, j in np.ndindex(3, 3))
        x = np.maximum(x, 0) if relu else x
    return x


def _conv_layers(builder, x, weights, relu):
    for w in weights:
        x = builder.conv(x, w, padding=1, activation="relu" if relu else "none")
    return x


def _conv_stack(chip, setup, x, **weights):
    layers = list(weights.values()), setup["relu"]
    return chip(lambda b, x: _conv_layers(b, x, *layers), x[0]), _convolved(x[0], *layers)


def _conv_mean_linear(chip, setup, x, fc, **weights):
    layers = list(weights.values()), True

    def network(b, x):
        means = b.reduce(_conv_layers(b, x, *layers), "mean", ("h", "w"))
        return b.linear(b.reshape(means, means.shape[:2]), fc)

    return chip(network, x), np.stack([_convolved(each, *layers).mean((1, 2)) for each in x]) @ fc.T


def _stencil(chip, setup, x):
    kernel = np.float32([[0, 0.1, 0], [0.1, 0.6, 0.1], [0, 0.1, 0]])
    expected, size = x[0, 0], x.shape[-1]
    for _ in range(32):
        padded, expected = np.pad(expected, 1).astype(float), np.zeros_like(expected)
        for (i, j), weight in np.ndenumerate(kernel):  # float64 holds the product, as a fused multiply-add does
            expected = (padded[i : i + size, j : j + size] * float(weight) + expected).astype(np.float32)
    return chip(lambda b, x: _conv_layers(b, x, [kernel[None, None]] * 32, False), x), expected


def _jacobi(chip, setup, m, b):
    matrix = m @ m.T / np.float32(len(m)) + len(m) * np.eye(len(m), dtype=np.float32)
    diagonal = np.diag(matrix)
    rest, expected = matrix - np.diag(diagonal), np.zeros(len(m))
    for _ in range(setup["iterations"]):
        expected = (b - rest.astype(float) @ expected) / diagonal

    def iterate(builder, x, b):
        for _ in range(setup["iterations"]):
            x = builder.mul(builder.sub(b, builder.linear(x, rest)), 1 / diagonal)
        return x

    return chip(iterate, np.zeros_like(b), b), expected


def _tanh_gelu(x, inner=None):
    inner = x + 0.044715 * x**3 if inner is None else inner
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * inner))


def _gelu(chip, setup, x):
    found = chip(lambda b, x: b.activation(x, "gelu"), x)
    if "wholly in float64" in setup.get("recipe", ""):
        return found, _tanh_gelu(x.astype(float))
    cube = (x.astype(float) ** 3).astype(np.float32)  # NumPy's float32 power differs from one processor to the next
    return found, _tanh_gelu(x, (x + np.float32(0.044715) * cube).astype(float))


def _normalised(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPSILON)


def _layer_norm(chip, setup, x, gain=None, offset=None):
    if gain is None:
        gain, offset = np.random.default_rng(13).standard_normal((2, x.shape[-1])).astype(np.float32) * 0.1
        gain += 1
    return chip(lambda b, x: b.layer_norm(x, gain, offset), x), _normalised(x) * gain + offset


def _rms_norm(chip, setup, x, gain, offset):
    def network(b, x):
        power = b.add(b.mul(b.reduce(b.square(x), "sum", "c"), 1 / len(gain)), EPSILON)
        return b.mul(b.mul(x, b.activation(power, "rsqrt")), gain[:, None, None])

    return chip(network, x[..., None, None]), x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON) * gain


def _group_normalised(x, gain, offset):
    return _normalised(x.reshape(32, -1)).reshape(x.shape) * gain[:, None, None] + offset[:, None, None]


def _group_norm(chip, setup, x, gain, offset):
    return chip(lambda b, x: b.group_norm(x, gain, offset, groups=32), x), _group_normalised(x, gain, offset)


def _conv_group_norm_gelu(chip, setup, w, gain, offset):
    side = {256: 32, 512: 16}[len(w)]
    x = np.random.default_rng(2).standard_normal((1, len(w), side, side)).astype(np.float32)

    def network(b, x):
        return b.activation(b.activation(b.group_norm(b.conv(x, w), gain, offset, groups=32), "gelu"), "gelu")

    expected = _group_normalised(np.tensordot(w[:, :, 0, 0], x[0].astype(float), 1), gain, offset)
    return chip(network, x), _tanh_gelu(_tanh_gelu(expected))


def _softmax_of_folded_rows(b, x):
    """Softmax whose sum takes each row as a plane of 4 rows."""
    powers = b.activation(b.mul(b.sub(x, b.reduce(x, "max")), np.log2(np.e)), "exp2")
    sums = b.reduce(b.reshape(powers, (*x.shape[:-1], 4, -1)), "sum", (-2, -1))
    return b.mul(b.reshape(b.activation(sums, "reciprocal"), (*x.shape[:-1], 1)), powers)


def _attention_ops(b, x, p, softmax):
    q, k, v = (b.transpose(b.reshape(b.linear(x, p[f"w{n}"], p[f"b{n}"]), (-1, 12, 64)), (1, 0, 2)) for n in "qkv")
    heads = b.matmul(softmax(b, b.mul(b.matmul(q, b.transpose(k)), 1 / 8)), v)
    return b.linear(b.reshape(b.transpose(heads, (1, 0, 2)), x.shape), p["wo"], p["bo"])


def _attended(x, p):
    q, k, v = ((x @ p[f"w{n}"].T + p[f"b{n}"]).reshape(-1, 12, 64).swapaxes(0, 1) for n in "qkv")
    heads = op_reference.softmax(q @ k.swapaxes(1, 2) / 8) @ v
    return heads.swapaxes(0, 1).reshape(x.shape) @ p["wo"].T + p["bo"]


def _attention(chip, setup, x, **p):
    softmax = _softmax_of_folded_rows if "4 rows of 128" in setup.get("recipe", "") else lambda b, x: b.softmax(x)
    return chip(lambda b, x: _attention_ops(b, x, p, softmax), x), _attended(x.astype(float), p)


def _encoder_block(chip, setup, x, **p):
    def network(b, x):
        z = b.add(x, _attention_ops(b, b.layer_norm(x, p["gain1"], p["offset1"]), p, lambda b, x: b.softmax(x)))
        hidden = b.linear(b.layer_norm(z, p["gain2"], p["offset2"]), p["w1"], p["b1"], activation="gelu")
        return b.add(z, b.linear(hidden, p["w2"], p["b2"]))

    z = x + _attended(_normalised(x.astype(float)) * p["gain1"] + p["offset1"], p)
    hidden = _tanh_gelu((_normalised(z) * p["gain2"] + p["offset2"]) @ p["w1"].T + p["b1"])
    return chip(network, x), z + hidden @ p["w2"].T + p["b2"]


_NETWORKS = {
    "linear": _linear,
    "conv_stack": _conv_stack,
    "conv_mean_linear": _conv_mean_linear,
    "stencil": _stencil,
    "jacobi": _jacobi,
    "gelu": _gelu,
    "relu": lambda chip, _, x: (chip(lambda b, x: b.activation(x, "relu"), x), np.maximum(x, 0)),
    "row_sum": lambda chip, _, x: (chip(lambda b, x: b.reduce(x, "sum"), x), x.sum(-1)),
    "row_softmax": lambda chip, _, x: (chip(lambda b, x: b.softmax(x), x), op_reference.softmax(x)),
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
    "conv_group_norm_gelu": _conv_group_norm_gelu,
    "attention": _attention,
    "encoder_block": _encoder_block,
}


def fingerprint(chip, setup):
    """The relative L2 error of the program's output against the probe's reference."""
    found, expected = (each.astype(float).ravel() for each in _NETWORKS[setup["op"]](chip, setup, **draws(setup)))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
