"""What coremltools would fuse becomes one node that means the same, and nothing else does."""

import numpy as np
import pytest

from anetools.frontends.onnx import read
from anetools.graph.reference import evaluate
from support.onnx_models import by_onnxruntime, keywords, model, relative_error, sample_inputs, saved

WEIGHTS = {
    **{"half": 0.5, "one": 1.0, "minus": -1.0, "two": 2.0, "three": 3.0, "six": 6.0, "eps": 1e-5},
    **{"root2": 2**0.5, "cubic": 0.044715, "k": (2 / np.pi) ** 0.5},
    **{"w": (4, 4, 3, 3), "wt": (4, 2, 3, 3), "w1": (4, 4, 3), "m": (6, 6), "last": [-1], "rows": [2, 4, 30]},
    **{"by_channel": (4, 1, 1), "g": (6,), "b": (6,), "c": (4,), "variance": [0.5, 1.0, 2.0, 0.1], "whole": (5, 6)},
    **{"around": [0, 0, 1, 2, 0, 0, 0, 1], "ends": [0, 0, 2, 0, 0, 1], "deeper": [0, 0, 0, 0, 1, 0, 0, 0]},
}
CENTRED = (
    "u = ReduceMean<axes={0}>(x) d = Sub(x, u) q = Pow(d, two) v = ReduceMean<axes={0}>(q) e = Add(v, eps) s = Sqrt(e)"
)
LAST, PLANE = CENTRED.format([-1]), CENTRED.format([2, 3])
TANH = "p = Pow(x, three) q = Mul(p, cubic) r = Add(x, q) s = Mul(r, k) t = Tanh(s) gate = Add(t, one)"

FUSED = {
    "a = Conv(x, w, c) y = BatchNormalization(a, c, c, c, variance)": ["conv"],
    "a = ConvTranspose<group=2>(x, wt) y = BatchNormalization(a, c, c, c, variance)": ["conv_transpose"],
    "r = Reshape(x, rows) p = Pad(r, ends) a = Conv(p, w1) y = BatchNormalization(a, c, c, c, variance)": ["conv"],
    "a = Conv(x, w, c) s = Div(a, by_channel) y = Sub(by_channel, s)": ["conv"],
    "a = Conv(x, w) t = Transpose<perm=[0,2,3,1]>(a) y = Add(t, c)": ["conv", "transpose"],
    "p = Pad(x, around) y = Conv<pads=[1,1,1,1]>(p, w)": ["conv"],
    "a = MatMul(x, m) y = Add(b, a)": ["linear"],
    "y = Div(x, g)": ["mul"],
    "s = ReduceSum<keepdims=0>(x, last) y = Div(s, six)": ["reduce"],
    f"{LAST} n = Div(d, s) z = Mul(n, g) y = Add(z, b)": ["layer_norm"],
    f"{LAST} r = Reciprocal(s) n = Mul(r, d) z = Add(n, b) y = Mul(z, g)": ["layer_norm"],
    f"{LAST} r = Div(one, s) f = Mul(r, g) l = Mul(x, f) n = Mul(u, f) o = Sub(b, n) y = Add(l, o)": ["layer_norm"],
    "u = ReduceMean<axes=[3]>(x) q = Mul(x, x) a = ReduceMean<axes=[3]>(q) uu = Mul(u, u) v = Sub(a, uu)"
    " e = Add(v, eps) s = Pow(e, half) d = Sub(x, u) y = Div(d, s)": ["layer_norm"],
    f"{PLANE} n = Div(d, s) y = Mul(n, by_channel)": ["layer_norm", "mul"],
    "a = Div(x, root2) e = Erf(a) gate = Add(e, one) p = Mul(x, gate) y = Mul(p, half)": ["activation"],
    "a = Div(x, root2) e = Erf(a) gate = Add(one, e) p = Mul(half, gate) y = Mul(x, p)": ["activation"],
    f"{TANH} h = Mul(x, half) y = Mul(h, gate)": ["activation"],
    "a = Mul(x, half) y = Max(a, x)": ["activation"],
    "p = Relu(x) n = Mul(x, minus) r = Relu(n) s = Mul(r, by_channel) y = Add(p, s)": ["prelu"],
}

KEPT = {
    "a = Conv(x, w) s = Mul(a, by_channel) y = Add(s, a)": ["conv", "mul", "add"],
    "a = Conv(x, w) y = Add(a, c)": ["conv", "add"],  # along the four columns, not the four channels
    "p = Pad(x, around, one) y = Conv(p, w)": ["pad", "conv"],
    "p = Pad(x, deeper) y = Conv(p, w)": ["pad", "conv"],
    "a = MatMul(x, m) y = Mul(a, g)": ["linear", "mul"],
    "a = MatMul(x, m) y = Add(a, whole)": ["linear", "add"],
    "n = LayerNormalization(x, g) y = Add(n, b)": ["layer_norm", "add"],
    "s = ReduceSum(x, last) y = Div(s, three)": ["reduce", "mul"],
    "s = Sigmoid(x) y = Mul(x, s)": ["activation", "mul"],
    "a = Mul(x, two) y = Max(a, x)": ["mul", "max"],
    "e = Erf(x) gate = Add(e, one) p = Mul(x, gate) y = Mul(p, half)": ["erf", "add", "mul", "mul"],
    f"{LAST} y = Div(x, s)": ["reduce", "sub", "pow", "reduce", "add", "activation", "div"],
}


def built(body):
    return model(f"(float[2,4,5,6] x) => (y) {{ {body} }}", 17, **WEIGHTS)


@pytest.mark.parametrize(("body", "expected"), (FUSED | KEPT).items())
def test_a_fusion_keeps_the_meaning(body, expected, tmp_path):
    small = built(body)
    graph, inputs = read(saved(small, tmp_path)), sample_inputs(small)
    assert keywords(graph) == expected
    assert relative_error(evaluate(graph, inputs)["y"], by_onnxruntime(small, inputs)["y"]) < 1e-5


def test_a_fused_node_names_the_layers_that_it_took(tmp_path):
    body = "[pad] p = Pad(x, around) [conv] a = Conv(p, w) [norm] y = BatchNormalization(a, c, c, c, variance)"
    (conv,) = (node for node in read(saved(built(body), tmp_path)).nodes if node.op.keyword == "conv")
    assert (conv.source.layer, conv.source.fused_layers) == ("conv", ("pad", "norm"))
