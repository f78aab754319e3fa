"""Published device probes as programs: each is built from ops, assembled, and executed from its bytes."""

import hashlib
import json
from functools import cache

import numpy as np

from support import op_reference
from support.common import SHARED
from support.op_models import apply


@cache
def published():
    path = SHARED / "silicon" / "probes.json"
    return json.loads(path.read_text()) if path.is_file() else {"probes": [], "tables": {}}


def halves(words):
    return np.array([int(word, 16) for word in words], np.uint16).view(np.float16)


def operand(runs):
    return np.concatenate([np.tile(halves(run["hex"]), run["repeat"]) for run in runs])


def _scaled_relu(builder, x, word):
    y = builder.activation(x, "relu")
    builder.set(y, {"ne.post_scale.scale": f"0x{word}"})
    return y


def result(setup):
    """What a probe with operands gives."""
    op = setup["op"]
    x, *others = (operand(setup[name]) for name in "xab" if name in setup)
    match op:
        case "dot":
            return apply(lambda b, x: b.linear(x, others[0]), x)
        case "dot_each":
            return apply(lambda b, x: b.linear(x, others[0]), x[:, None])
        case "table" | "function":
            return apply(lambda b, x: b.activation(x, setup[op]), x)
        case "relu" | "copy":
            return apply(lambda b, x: b.activation(x, "relu" if op == "relu" else "none"), x)
        case "add" | "mul":
            return apply(lambda b, x, y: getattr(b, op)(x, y), x, *others)
        case "post_scale":
            return apply(lambda b, x: _scaled_relu(b, x, setup["b"][0]["hex"][0]), x)
        case "sum":
            return apply(lambda b, x: b.reduce(x, "sum"), x)
        case "softmax":
            return apply(lambda b, x: b.softmax(x), x)
        case "concat":
            return apply(lambda b, *values: b.concat(values), *(each[:, None, None] for each in (x, *others)))
        case "slice" if setup["width_offset"] == "nonzero":
            return apply(lambda b, x: b.slice(x, "w", 1), np.pad(x, (1, 0)))
        case "slice":
            return apply(lambda b, x: b.slice(x, "w", setup["width_offset"]), x)
    raise ValueError(op)


def draws(setup):
    rng, arrays = np.random.default_rng(setup["default_rng"]), {}
    for draw in setup["draws"]:
        array = rng.standard_normal(draw["shape"]).astype(draw["cast"])
        if "divide_by_sqrt" in draw:
            array = array / np.float32(np.sqrt(draw["divide_by_sqrt"]))
        if "times_sqrt_2_over" in draw:
            array = array.astype(float) * np.sqrt(2 / draw["times_sqrt_2_over"])
        if "first_fp16" in draw:
            assert array.ravel()[:4].astype(np.float16).tolist() == halves(draw["first_fp16"]).tolist(), (
                "NumPy's stream"
            )
        if not draw["name"].startswith("skip"):
            arrays[draw["name"]] = array
    return arrays


def _linear(setup, x, w):
    x = x[: setup["rows_scored"]]
    return apply(lambda b, x: b.linear(x, w), x), x.astype(float) @ w.astype(float).T


def _conv_stack(setup, x, w0):
    activation, (rows, columns) = "relu" if setup["relu"] else "none", x.shape[2:]
    padded = np.pad(x[0].astype(float), [(0, 0), (1, 1), (1, 1)])
    sums = sum(np.tensordot(w0[:, :, i, j], padded[:, i : i + rows, j : j + columns], 1) for i, j in np.ndindex(3, 3))
    found = apply(lambda b, x: b.conv(x, w0, padding=1, activation=activation), x[0])
    return found, op_reference.FUNCTIONS[activation](sums)


def _jacobi(setup, m, b):
    matrix = m @ m.T / np.float32(len(m)) + len(m) * np.eye(len(m), dtype=np.float32)
    diagonal = np.diag(matrix)
    rest, expected = matrix - np.diag(diagonal), np.zeros(len(m))
    for _ in range(setup["iterations"]):
        expected = (b - rest.astype(float) @ expected) / diagonal

    def iterate(builder, x, b):
        for _ in range(setup["iterations"]):
            x = builder.mul(builder.sub(b, builder.linear(x, rest)), 1 / diagonal)
        return x

    return apply(iterate, np.zeros_like(b), b), expected


def _gelu(setup, x):
    cube = (x.astype(float) ** 3).astype(np.float32)  # NumPy's float32 power differs from one processor to the next
    inner = (x + np.float32(0.044715) * cube).astype(float)
    return apply(lambda b, x: b.activation(x, "gelu"), x), 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * inner))


_FINGERPRINTS = {
    "linear": _linear,
    "conv_stack": _conv_stack,
    "jacobi": _jacobi,
    "gelu": _gelu,
    "relu": lambda _, x: (apply(lambda b, x: b.activation(x, "relu"), x), np.maximum(x, 0)),
    "row_sum": lambda _, x: (apply(lambda b, x: b.reduce(x, "sum"), x), x.sum(-1, keepdims=True)),
    "row_softmax": lambda _, x: (apply(lambda b, x: b.softmax(x), x), op_reference.softmax(x)),
}


def fingerprint(setup):
    """The relative L2 error of the program's output against the probe's reference."""
    found, expected = (each.astype(float) for each in _FINGERPRINTS[setup["op"]](setup, **draws(setup)))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def agrees(probe):
    observed = probe["observed"]
    if probe["kind"] == "fingerprint":
        return abs(fingerprint(probe["setup"]) / observed["relative_l2_error"] - 1) <= observed["rel_tolerance"]
    found = result(probe["setup"]).ravel()
    if "finite" in observed:
        return np.isfinite(found).all() == observed["finite"]
    if "sha256" in observed:
        return hashlib.sha256(found.astype("<f2").tobytes()).hexdigest() == observed["sha256"]
    if "approx" in observed:
        return abs(float(found[0]) - observed["approx"]) <= observed["abs_tolerance"]
    return found.tobytes() == (operand(observed["runs"]) if "runs" in observed else halves(observed["hex"])).tobytes()
