"""Nodes on the CPU: their attributes, their types, what onnxruntime lacks, and random numbers."""

import sys

import numpy as np
import pytest

import anetools
from anetools import AneError
from support.onnx_models import by_onnxruntime, checked, model, sample_inputs, saved

STEPS, IMAGE = "float[5,2,3] x", "float[2,3,7,6] x"


def one(inputs, body, opset=20, **weights):
    return model(f"({inputs}) => (y) {{ {body} }}", opset, **weights)


def gates(count):
    return {"w": (1, 4 * count, 3), "r": (1, 4 * count, 4)}


CASES = {
    "lengths": one(STEPS, "y = LSTM<hidden_size=4>(x, w, r, , n)", n=np.int32([2, 5]), **gates(4)),
    "clip": one(STEPS, "y = GRU<hidden_size=4, clip=0.2, linear_before_reset=1>(x, w, r)", **gates(3)),
    "activations": one(STEPS, 'y = RNN<hidden_size=4, activations=["Relu"]>(x, w, r)', **gates(1)),
    "batch norm": one(f"{IMAGE}, float[3] g", "y = BatchNormalization(x, g, b, b, v)", 13, b=(3,), v=[1.0, 2, 3]),
    "indices": one(IMAGE, "m, y = MaxPool<kernel_shape=[2,2], storage_order=1>(x)"),
    "ceil mode": one(IMAGE, "y = AveragePool<kernel_shape=[2,2], dilations=[2,2], strides=[3,2], ceil_mode=1>(x)"),
    "a last window in the padding": one(
        IMAGE, "y = LpPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)"
    ),
    "a constant of four bits": one(
        "float[4] x", "q = Cast<to=22>(w) r = Cast<to=1>(q) y = Add(x, r)", 21, w=[1.0, -3, 7, 0]
    ),
    "threshold": one(IMAGE, "r = Round(x) y = ThresholdedRelu(r)"),
}


@pytest.mark.parametrize("name", CASES)
def test_attributes_count(name, tmp_path, capfd):
    checked(CASES[name], tmp_path)
    assert not capfd.readouterr().err


def result(built, folder, inputs, **options):
    return anetools.run(anetools.load(saved(built, folder)), inputs, **options)["y"]


def test_the_batch_may_come_first(tmp_path):
    x = sample_inputs(usual := one(STEPS, "y = GRU<hidden_size=4>(x, w, r)", **gates(3)))["x"]
    built = one("float[2,5,3] x", "y = GRU<hidden_size=4, layout=1>(x, w, r)", **gates(3))
    found = result(built, tmp_path, {"x": x.swapaxes(0, 1)})
    np.testing.assert_allclose(found, by_onnxruntime(usual, {"x": x})["y"].transpose(2, 0, 1, 3), atol=1e-3)


def test_the_reference_is_float64_where_there_is_a_kernel(tmp_path):
    found = result(one("float[2] x", "y = CumSum(x, a)", a=0), tmp_path, {"x": [1, 2.0**-40]}, arithmetic="reference")
    assert found[1] == 1 + 2.0**-40


def test_a_version_or_a_type_without_a_kernel(tmp_path):
    assert result(one("float[1,1,2] x", "y = GlobalLpPool(x)", 22), tmp_path, {"x": [3, 4]}).item() == 5
    assert result(one("uint32[2] x", "y = ReduceSum(x)"), tmp_path, {"x": [1 << 31, 1]}).item() == (1 << 31) + 1


def test_an_op_that_onnxruntime_lacks_is_named(tmp_path):
    built = one("float[1,1,2,2,2,2] x, int64[1,1,2,2,2,2] i", "[up] y = MaxUnpool<kernel_shape=[1,1,1,1]>(x, i)")
    with pytest.raises(AneError, match="up: onnxruntime cannot run MaxUnpool"):
        result(built, tmp_path, sample_inputs(built))


def test_only_a_run_needs_onnxruntime(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    loaded = anetools.load(saved(one("float[2] x", "y = Tan(x)"), tmp_path))
    with pytest.raises(AneError, match=r"onnxruntime package.*pip install .*\[onnx\]"):
        anetools.run(loaded, {"x": [1, 2]})


def test_nodes_have_the_types_that_the_model_states(tmp_path):
    built = one("float[2] x", "a = Relu(x) h = Cast<to=10>(a) b = Tanh(h) d = Cast<to=11>(b) y = Floor(d)")
    types = {node.source.layer: node.dtype for node in anetools.load(saved(built, tmp_path)).graph.nodes}
    assert types == {"x": "float32", "a": "float32", "b": "float16", "y": "float64"}


@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        ("RandomNormal<shape=[1,4000], mean=2.0>()", 2),
        ("RandomUniformLike<high=3.0>(x)", 1.5),
        ("Bernoulli(p)", 0.125),
        ("Multinomial<sample_size=4000>(logits)", 0.75),
    ],
)
def test_random_ops_draw_in_each_run(draw, mean, tmp_path):
    weights = {"p": np.full((1, 4000), 0.125), "logits": np.log([[1, 3]])}
    built = one("float[1,4000] x", f"r = {draw} c = Cast<to=1>(r) y = Add(x, c)", **weights)
    loaded, inputs = anetools.load(saved(built, tmp_path)), {"x": np.zeros((1, 4000))}
    first, second = (anetools.run(loaded, inputs)["y"].astype(float) for _ in range(2))
    assert (first != second).any() and first.mean() == pytest.approx(mean, abs=0.1)
    assert anetools.audit(loaded, inputs).passed


def test_a_seed_fixes_the_sequence_of_draws(tmp_path):
    path = saved(one("float[8] x", "y = RandomNormalLike<seed=3.0>(x)"), tmp_path)
    models = anetools.load(path), anetools.load(path)
    a, b = ([anetools.run(each, {"x": np.ones(8)})["y"].tolist() for _ in range(2)] for each in models)
    assert a == b and a[0] != a[1]
