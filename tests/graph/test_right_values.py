"""Constants beyond fp16, integers, powers and cut transposed convolutions, against onnxruntime or NumPy."""

from itertools import product

import numpy as np
import pytest

import anetools
from support.mil import mil_text
from support.onnx_models import by_onnxruntime, checked, model, saved

pytestmark = pytest.mark.filterwarnings("ignore::anetools.AneWarning")
LOWEST = np.finfo(np.float32).min


def run(text, x, folder, **weights):
    """The loaded model, once each element agrees with onnxruntime's."""
    x = np.asarray(x, np.float32)
    built = model(f"(float{list(x.shape)} x) => (y) {{ {text} }}", **weights)
    loaded = anetools.load(saved(built, folder))
    np.testing.assert_allclose(anetools.run(loaded, {"x": x})["y"], by_onnxruntime(built, {"x": x})["y"], rtol=1e-2)
    return loaded


@pytest.mark.parametrize(
    ("text", "x", "k"),
    [
        ("t = Mul(x, k) y = Softmax(t)", [1e-5, 2e-5, 4e-5], -2e5),
        ("t = Mul(x, k) s = Add(t, x) y = Softmax(s)", [1e-9, 2e-9, 4e-9], -1e9),
        ("t = Neg(x) s = Mul(t, k) y = Tanh(s)", [1e-12, 2e-12], 1e11),
        ("t = Div(x, k) y = Softmax(t)", [-6e4, 0, 6e4], -1e5),
        ("t = Add(x, k) s = Sub(t, k) y = Relu(s)", [1, 2], 1e6),
        ("y = Mul(x, k)", [0.25, -0.5], 1e32),
        ("y = Mul(x, k)", [3e4, 6e4], 1e-8),
        ("y = Div(x, k)", [1e3, 6e4], 3e7),
        ("y = Div(x, k)", [6e4, 1e-3], [3e7, 1]),
        ("y = Div(x, k)", [1e-3, 2e-3], 4e-6),
        ("y = Div(x, k)", [1e-9, 2e-9], 1e-12),
        ("y = Div(k, x)", [1e3, 2e3], 1e6),
        ("y = Max(x, k)", [1, 2], 1e6),
        ("y = PRelu(x, k)", [-1e-3, 2], 1e6),
        ("y = MatMul(x, k)", [[1e-3, 2e-3]], [[1e6], [1.0]]),
        ("c = Less(x, k) y = Where(c, k, x)", [1, 2], 1e31),
        ("c = Less(x, k) y = Cast<to=1>(c)", [0, 1e-6, -1e-6], 1e-9),
        ("c = Greater(x, k) y = Cast<to=1>(c)", [0, 0, -1e-6], [-1e-9, 1e-9, -1e-9]),
    ],
)
def test_a_constant_beyond_fp16_that_is_no_mask_keeps_its_value(text, x, k, tmp_path):
    run(text, x, tmp_path, k=k)


@pytest.mark.parametrize("op", ["LeakyRelu<alpha=1e6>", "LeakyRelu<alpha=1e-8>", "Elu<alpha=1e5>"])
def test_an_attribute_beyond_fp16_keeps_its_value(op, tmp_path):
    run(f"y = {op}(x)", [-0.01, 2], tmp_path)


def test_a_factor_beyond_fp16_stays_out_of_the_weights(tmp_path):
    loaded = run("c = Conv(x, w) y = Mul(c, k)", [[[[3e3, 5e3]]]], tmp_path, w=[[[[2.0]]]], k=1e-8)
    assert [task.layer for task in loaded.tasks] == ["c"]


def test_a_bound_that_fp16_never_reaches_stays_on_the_engine(tmp_path):
    assert not run("y = Max(x, k)", [1, -2], tmp_path, k=LOWEST).cpu_layers


@pytest.mark.parametrize(
    "masking",
    [
        "m = Add(s, row)",
        "n = Neg(row) m = Sub(s, n)",
        "a = Add(s, row) m = Mul(a, half)",
        "c = Cast<to=9>(keep) m = Where(c, s, lowest)",
        "h = Sub(one, keep) b = Mul(h, lowest) m = Add(s, b)",
        "h = Sub(one, keep) b = Mul(h, lowest) e = Equal(b, one) k = Where(e, one, b) m = Add(s, k)",
        "h = Sub(keep, one) b = Mul(h, lowest) m = Sub(s, b)",
    ],
)
def test_a_mask_leaves_attention_one_program_that_takes_only_finite_numbers(masking, tmp_path, recwarn):
    text = f"""(float[4,8] x, float[4] keep) => (y) {{
        t = Transpose(x) s = MatMul(x, t) {masking} p = Softmax(m) y = MatMul(p, x) }}"""
    built = model(text, row=np.float32([0, 0, -1e9, LOWEST]), lowest=LOWEST, one=1.0, half=0.5)
    x = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
    loaded = checked(built, tmp_path, {"x": x, "keep": np.float32([1, 1, 0, 0])})
    assert len(loaded.programs) == 1 and {"s", "p", "y"} <= {task.layer for task in loaded.tasks}
    assert not [each for each in recwarn if "infinit" in str(each.message)]


def test_a_mask_that_is_also_compared_keeps_its_value_there(tmp_path):
    text = """c = Greater(x, zero) b = Where(c, zero, lowest) m = Add(x, b) p = Softmax(m)
        e = Equal(b, lowest) f = Cast<to=1>(e) y = Add(p, f)"""
    run(text, [1, -1, 2], tmp_path, zero=0.0, lowest=LOWEST)


@pytest.mark.parametrize(
    ("text", "x", "k"),
    [
        ("y = Pow(x, k)", [-3, 9, -2, -2, 0], [2, 0.5, 3, -1, 1.5]),
        ("y = Pow(k, x)", [-0.5, 0, 0.25], 5e5),
        ("y = Pow(k, x)", [0.25, -1, 2], [1e-9, 2, 0]),
        ("y = Pow(k, x)", [2, 3, -1], -2.0),
    ],
)
def test_a_power_with_a_constant_operand(text, x, k, tmp_path):
    run(text, x, tmp_path, k=k)


X, W = np.int32([[4097, -46], [45, 301]]), np.int32([[45, 3], [46, -7]])
WEIGHTS = f"tensor<int32, [2, 2]>({W.tolist()})"


@pytest.mark.parametrize(
    ("in_mil", "in_onnx", "expected"),
    [
        (f"matmul(x = x, y = {WEIGHTS})", "MatMul(x, w)", X @ W),
        ("matmul(x = x, y = x)", 'Einsum<equation="ij,jk">(x, x)', X @ X),
        (f"linear(x = x, weight = {WEIGHTS}, bias = tensor<int32, [2]>([1, 1]))", None, X @ W.T + 1),
        ("reduce_sum(x = x, keep_dims = true)", "ReduceSum(x)", X.sum(keepdims=True)),
        ("reduce_sum_square(x = x, keep_dims = true)", "ReduceSumSquare(x)", (X * X).sum(keepdims=True)),
        ("reduce_l1_norm(x = x, keep_dims = true)", "ReduceL1(x)", abs(X).sum(keepdims=True)),
    ],
)
def test_integer_products_and_sums_are_exact(in_mil, in_onnx, expected, tmp_path):
    statement = f"tensor<int32, {list(expected.shape)}> y = {in_mil}"
    (tmp_path / "m.mil").write_text(mil_text("tensor<int32, [2, 2]> x", statement))
    paths = [tmp_path / "m.mil"]
    if in_onnx:
        paths.append(saved(model(f"(int32[2,2] x) => (y) {{ y = {in_onnx} }}", w=W), tmp_path))
    for path in paths:
        y = anetools.run(anetools.load(path), {"x": X})["y"]
        assert (y.dtype, y.tolist()) == (np.int32, expected.tolist())


@pytest.mark.parametrize(("dilation", "taps"), [(1, 1), (2, 1), (2, 2)])
def test_a_transposed_convolution_may_be_cut_past_its_input(dilation, taps, tmp_path):
    x, w = np.float32([[[[1, 2]]]]), np.arange(1.0, taps + 1).reshape(1, 1, -1, 1)
    for before, after in product((0, 1, 3), (0, 1)):
        keys = f"dilations=[{dilation},1], strides=[5,1], output_padding=[4,0], pads=[{before},0,{after},0]"
        run(f"y = ConvTranspose<{keys}>(x, w)", x, tmp_path, w=w)


def test_same_padding_does_not_extend_a_transposed_convolution(tmp_path):
    text = 'y = ConvTranspose<auto_pad="SAME_UPPER", strides=[4], dilations=[2]>(x, w)'
    run(text, [[[1, 2]]], tmp_path, w=[[[1.0, 3.0]]])


@pytest.mark.parametrize(
    ("op", "x", "k", "swapped"),
    [
        ("mul", [3e4, 2, 6e4], [1e-8, 3, -3e-7], False),
        ("add", [-6e4, 2], [7e4, 1], False),
        ("sub", [6e4, 5e4], 1e5, False),
        ("sub", [6e4, 5e4], 1e5, True),
    ],
)
def test_a_written_op_keeps_a_constant_that_fp16_would_lose(op, x, k, swapped, recwarn):
    builder, order = anetools.Builder(), -1 if swapped else 1
    builder.output("y", getattr(builder, op)(*(builder.input("x", [len(x)]), k)[::order]))
    expected = {"mul": np.multiply, "add": np.add, "sub": np.subtract}[op](*(x, k)[::order])
    np.testing.assert_allclose(anetools.run(builder.build(), {"x": x})["y"].ravel(), expected, rtol=2e-3)
    assert not [each for each in recwarn if "float16" in str(each.message)]


@pytest.mark.parametrize("fill", [0.0, 0.5])
@pytest.mark.parametrize(
    "masking",
    [
        "c = Less(x, ten) b = Where(c, zero, low) m = Add(s, b)",
        "c = Less(x, ten) m = Where(c, s, low)",
        "c = Less(rows, ten) m = Where(c, s, low)",
        "c = Less(rows, ten) b = Where(c, zero, low) m = Add(b, s)",
    ],
)
def test_a_row_that_is_masked_whole_takes_the_guards_value(masking, fill, tmp_path):
    text = f"s = MatMul(x, w) {masking} p = Softmax(m) n = IsNaN(p) y = Where(n, fill, p)"
    x = [[1, 2, 20], [20, 30, 40], [3, 2, 1]]
    run(text, x, tmp_path, w=np.eye(3) / 2, rows=np.array(x, float), ten=10.0, zero=0.0, low=-np.inf, fill=fill)


@pytest.mark.parametrize("size", [3, 5])
def test_a_local_response_norm_of_large_values_runs_on_the_engine(size, tmp_path):
    x = np.random.default_rng(0).uniform(1, 2000, (2, 7, 3, 2))
    assert not run(f"y = LRN<size={size}, alpha=0.0005, bias=2.0>(x)", x, tmp_path).cpu_layers
