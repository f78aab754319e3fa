"""No large values, few or many, hide the rest; and ordinary outputs are not taken apart."""

import numpy as np
import pytest

import anetools
from anetools.tools.audit.metrics import Metric
from support.onnx_models import model, saved

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.filterwarnings("error::RuntimeWarning")]
COLUMNS = np.arange(64)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def audited(tmp_path, body, x=None, **weights):
    path = saved(model(f"(float[8, 64] x) => (y) {{ {body} }}", **weights), tmp_path)
    return anetools.audit(path, {"x": noise(8, 64) if x is None else x})


LARGE = {
    "a masked logit": (32, np.s_[0, 3], 1, -1e4),
    "most logits masked": (32, np.s_[:, 4:], 1, -1000),
    "most logits raised": (32, np.s_[:, 4:], 1, 2000),
    "all but one masked": (1, np.s_[:, 1:], 1, -100),
    "masks of several levels": (32, np.s_[:, 4:], 1, np.resize([-100, -1e3, -3e4], 60)),
    "a scattered mask": (32, noise(32, 64, seed=1) > -1.5, 1, -500),
    "a loud token": (32, np.s_[0], 30, 0),
    "one loud token of two": (2, np.s_[0], 100, 0),
    "all tokens loud but one": (32, np.s_[1:], 100, 0),
    "a loud channel": (32, np.s_[:, 5], 1e3, 0),
    "most channels loud": (8, np.s_[:, 4:], 1e3, 0),
    "half of a vector loud": (1, np.s_[:, 32:], 100, 0),
    "three values": (32, np.s_[2, :3], 0, 900),
}


@pytest.mark.parametrize(("rows", "where", "factor", "offset"), LARGE.values(), ids=LARGE)
def test_no_large_values_hide_the_rest(rows, where, factor, offset):
    true = noise(rows, 64)
    true[where] = true[where] * factor + offset
    found = true * 1.05
    found[where] = true[where]
    error = Metric(true, False).of(found)
    assert error.relative_l2 < 0.01
    assert error.error == pytest.approx(0.05, rel=0.05)


@pytest.mark.parametrize("masked", [1, 32, 56])
def test_a_mask_does_not_take_its_row_with_it(masked):
    true = noise(4, 64)
    true[0, :masked] -= 1e4
    found = true.copy()
    found[0, masked:] *= 1.5
    assert Metric(true, False).of(found).error > 0.05


@pytest.mark.parametrize("offset", [-300, 2000, 500 * noise(8, 1), np.where(COLUMNS < 32, 300, -3e4)])
def test_an_offset_on_logits_hides_nothing(offset):
    true = noise(8, 64) + offset
    assert Metric(true, False).of(true + 0.3 * noise(8, 64, seed=1)).error > 0.02
    assert Metric(true, False).of(true * 1.001).error < 0.002


ORDINARY = {
    "logits": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "sparse": lambda x: np.maximum(x - 1.5, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(9 - 4 * x)),
    "softmax": lambda x: np.exp(9 * x) / np.exp(9 * x).sum(-1, keepdims=True),
    "log-softmax": lambda x: 9 * x - np.log(np.exp(9 * x).sum(-1, keepdims=True)),
    "silu": lambda x: 3 * x / (1 + np.exp(-3 * x)),
    "leaky": lambda x: np.maximum(9 * x, 0.09 * x),
    "large sums": lambda x: 20000 + 3 * x,
}


@pytest.mark.parametrize("function", ORDINARY.values(), ids=ORDINARY)
@pytest.mark.parametrize("shape", [(1, 100), (4, 30), (8, 500), (1, 16, 8, 8)])
def test_ordinary_outputs_pass(function, shape):
    for seed in range(10):
        x = noise(*shape, seed=seed)
        found = function(x + 5e-4 * noise(*shape, seed=99)).astype(np.float16)
        assert Metric(function(x), False).of(found).error < 0.01


@pytest.mark.parametrize("level", [-1000, 2000, -1e9])
@pytest.mark.parametrize(("size", "cause"), [(0.2, None), (1e-5, "dropped products"), (1e-8, "weights round to 0")])
def test_the_cause_behind_a_mask(level, size, cause, tmp_path):
    weights = {"w": size * noise(64, 64, seed=1), "m": np.where(COLUMNS < 4, 0.0, level), "k": min(0.1 / size, 1e4)}
    audit = audited(tmp_path, "s = MatMul(x, w) r = Abs(s) t = Mul(r, k) y = Add(t, m)", **weights)
    assert (audit.passed, [(x.layer, x.cause) for x in audit.findings[:1]]) == (not cause, [("s", cause)] * bool(cause))


@pytest.mark.parametrize("level", [-1e4, -1e9, -3e38, -np.inf])
def test_a_mask_passes_through_a_log_softmax(level, tmp_path):
    mask = np.where(COLUMNS < 40, 0, level)
    assert audited(tmp_path, "s = Add(x, m) y = LogSoftmax(s)", 9 * noise(8, 64), m=mask).passed


@pytest.mark.parametrize(("offset", "passes"), [(-100.0, True), (1000.0, False), (-1e4, False)])
def test_logits_that_an_offset_rounds_away(offset, passes, tmp_path):
    assert audited(tmp_path, "s = MatMul(x, w) y = Add(s, k)", w=noise(64, 64, seed=1) / 8, k=offset).passed == passes


def test_tiny_factors_beside_large_ones_are_named(tmp_path):
    """Their error is far under the rounding of the others, until the next layer scales it up."""
    x, w, v = (np.where(COLUMNS < 8, *pair) for pair in [(1e4, 1e-3), (2e-8, 1e3), (1e4, 1.0)])
    first = audited(tmp_path, "t = Mul(x, w) y = Mul(t, v)", noise(8, 64) * x, w=w, v=v).findings[0]
    assert (first.layer, first.cause, "only these weights" in first.advice) == ("t", "weights round to 0", True)


def test_tiny_factors_that_send_a_layer_to_the_cpu_are_named(tmp_path):
    audit = audited(tmp_path, "y = Mul(x, w)", 1e4 * noise(8, 64), w=1e-9 * noise(64))
    (only,) = audit.findings
    assert (audit.passed, only.cause, "on the CPU" in only.message) == (True, "weights round to 0", True)
