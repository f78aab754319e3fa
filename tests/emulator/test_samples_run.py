"""Every sample meets its manifest's tolerance against a NumPy formula."""

import json
import re
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import anetools
from anetools.emulator.session import Run, Session
from anetools.verify.grades import INFERRED
from support.common import needs_shared
from support.handmade import correlate, integers
from support.op_reference import gelu, layer_norm, softmax
from support.programs import moved
from support.samples import SAMPLES, record_weights

pytestmark = needs_shared
MANIFEST = json.loads((SAMPLES / "manifest.json").read_text()) if SAMPLES.is_dir() else []
ENTRIES = [entry for entry in MANIFEST if not entry["path"].startswith("records")]


def rounded(x):
    """To 11 bits, ties away from zero."""
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.trunc(fraction * 2048 + np.copysign(0.5, x)), exponent - 11)


def atan2_tail(atan_0_ctx_tx_default__1, mul_0, mul_1, mul_2, mul_3, sub_0, sub_1):
    t = rounded(rounded(atan_0_ctx_tx_default__1 + mul_0 - mul_1) * sub_0)
    return rounded(rounded(t + mul_2) * sub_1) + mul_3


def conv(x, w, b=None, stride=1):
    padding = w.shape[-1] // 2 if stride == 1 else 0
    return correlate(x[0], w, b, stride, (padding, padding), (x.shape[2] // stride, x.shape[3] // stride))


# The first pattern that matches a file's name, less its generation. Operands come in the order of their names.
FORMULAS = {
    "abs": np.abs,
    "add": np.add,
    "atan2": atan2_tail,
    "atan": np.arctan,
    "ave": lambda a, b: (a + b) / 2,
    "batched": lambda w, x: x @ w,
    "ceil": np.ceil,
    "concat": lambda a, b: np.concatenate([a, b], axis=1),
    "conv1x1_3to2_threes_bias1": lambda x: 3 * x.sum() + 1,
    "conv1x1_3to._threes": lambda x: 3 * x.sum(),
    "conv1x1_3to2_zero": lambda x: np.float64(1),
    "conv1x1_3to3_index": lambda x: np.arange(9).reshape(3, 3) * 2.0**-24 @ x.reshape(3),
    "conv1x1_3to3_twos": lambda x: 2 * x.sum(),
    ".*stride2": lambda x, **weights: conv(x, **weights, stride=2),
    "conv|depthwise": conv,
    "cube": lambda x: x**3,
    "div": np.divide,
    "exp2": np.exp2,
    "exp": np.exp,
    "frac": lambda a, b: b - a * np.sign(b),
    "gelu": gelu,
    "gemm.*half": lambda x: x.sum() / 2,
    "gemm.*zero": np.zeros_like,
    "hardtanh": lambda x: x.clip(-1, 1),
    "inv": lambda x: 1 / (x + 1e-4),
    "layer_norm": lambda x: layer_norm(x, axes=range(4)),
    "leakyrelu": lambda x: np.maximum(x, 0.01 * x),
    "log10": np.log10,
    "log2": np.log2,
    "log_256x": lambda x: np.log(x + 1e-6),
    "log": np.log,
    "masked_softmax": lambda x, mask: softmax(x / 8 + mask),
    "matmul_5x8|runtime_matmul": np.matmul,
    "matmul_gelu": lambda x, w: gelu(x @ w.T),
    "matmul|matvec": lambda x, w: x @ w.T,
    "max_channels": lambda x: x.max(axis=1),
    "max": np.maximum,
    "mean_channels": lambda x: x.mean(axis=1),
    "mean_rows": lambda x: x.mean(axis=2),
    "min": np.minimum,
    "mul_channel": lambda x, z: x * z,
    "mul_scalar": lambda x: x / 2,
    "mul": np.multiply,
    "pow": np.power,
    "relu6": lambda x: x.clip(0, 6),
    "relu": lambda x: np.maximum(x, 0),
    "reshape": np.positive,
    "rrelu": lambda x: np.maximum(x, 0.2291 * x),
    "rsqrt_c64": lambda x: (x + 1e-6) ** -0.5,
    "rsqrt": lambda x: (x + 1e-4) ** -0.5,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sign": np.sign,
    "softmax": softmax,
    "sqrt": np.sqrt,
    "square": np.square,
    "sub_scalar": lambda x: x - 0.5,
    "sub": np.subtract,
    "tanh": np.tanh,
}


def drawn(rng, shape, low, high):
    """A large plane repeats its first 64 rows, so that the formula need be worked out only for those."""
    rows = shape[2] if shape[2] < 1024 else 64
    return rng.uniform(low, high, (*shape[:2], rows, shape[3])).astype(np.float16)


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["path"])
def test_sample_meets_its_check(entry):
    run = checked_run(entry)
    assert run.grade < INFERRED, run.inferred_rules()


def on_h13():
    for entry in ENTRIES:
        if "h13" in entry["path"]:
            is_large = np.prod(entry["outputs"][0]["shape"]) > 1 << 20
            yield pytest.param(entry, id=entry["path"], marks=[pytest.mark.large] * int(is_large))


@pytest.mark.parametrize("generation", ["h14", "h16"])
@pytest.mark.parametrize("entry", list(on_h13()))
def test_a_moved_sample_meets_its_check(entry, generation):
    checked_run(entry, generation)


def checked_run(entry, generation=None):
    original = anetools.load(SAMPLES / entry["path"])
    session, check, stem = Session(original), entry["check"], Path(entry["path"]).stem
    names, rng = {tensor.bar: tensor.name for tensor in session.program.tensors}, np.random.default_rng(0)
    operands, inputs = [], {}
    for each in sorted(entry["inputs"], key=lambda each: each["name"]):
        x = drawn(rng, each["shape"], *check["inputs"][each["name"]])
        inputs[names[each["bank"]]] = np.tile(x, (each["shape"][2] // x.shape[2], 1))
        operands.append(x.astype(np.float64))
    formula = next(each for pattern, each in FORMULAS.items() if re.match(pattern, re.sub(r"^h1\d_", "", stem)))
    true = np.ravel(formula(*operands, **record_weights(stem)))

    if generation:
        with warnings.catch_warnings(action="ignore"):  # that a raw stream's tensors are inferred
            session = Session(moved(original, generation))
        inputs = {each.name: inputs[each.name].reshape(each.shape) for each in session.program.inputs}
    run = Run(session, inputs)
    [y] = run.finish().values()
    assert list(y.shape) == entry["outputs"][0]["shape"] or original.form == "raw"
    assert y.size == np.prod(entry["outputs"][0]["shape"])
    first, *others = y.reshape(-1, true.size)
    assert (np.abs(first - true) <= check["atol"] + check["rtol"] * np.abs(true)).all()
    assert all(np.array_equal(first.view(np.uint16), each.view(np.uint16)) for each in others)
    return run


def first_outputs(name, values, program=None):
    program = program or anetools.load(SAMPLES / "h13" / name)
    x = np.zeros(program.inputs[0].shape)
    x.flat[: len(values)] = values
    [y] = anetools.run(program, {program.inputs[0].name: x}).values()
    return y.reshape(-1)[: len(values)]


def test_fixed_points():
    sigmoid = first_outputs("sigmoid_w77.hwx", [3, -10, -9, -1.25, 0, 0.25, 8.25])
    assert sigmoid.view(np.uint16).tolist() == [0x3B9F, 0, 0x0950, 0x3339, 0x3800, 0x387E, 0x3C00]
    assert first_outputs("relu_w77.hwx", [-3, 5]).tolist() == [0, 5]
    assert first_outputs("conv1x1_3to3_twos.hwx", [1, 2, 3]).tolist() == [12, 12, 12]
    subnormal = first_outputs("conv1x1_3to3_index_weights.hwx", [1024, 2048, 4096])
    assert subnormal.tolist() == [n * 2.0**-14 for n in (10, 31, 52)]


@pytest.mark.parametrize("n", [64, 512])
def test_gemm_with_distinct_weights(n):
    program, w, x = anetools.load(SAMPLES / f"h13/gemm_{n}to{n}_zero_weights.hwx"), integers(n, n), integers(n)
    stored = w.reshape(16, n // 16, n).transpose(0, 2, 1).astype("<f2").tobytes()
    assert np.array_equal(first_outputs("", x, replace(program, constants={1: stored})), w @ x)


def test_relu_is_a_short_text_that_can_be_edited(ane):
    text = ane("disasm", SAMPLES / "h13/relu_w77.hwx").stdout
    assert len(text.splitlines()) <= 90
    program = anetools.load(text.replace("nonlinear_mode: relu", "nonlinear_mode: none").encode())
    assert first_outputs("", [-3, 5], program).tolist() == [-3, 5]
