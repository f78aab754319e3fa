"""Compressed weights and integer activations, against NumPy's and onnxruntime's reading of the same models."""

import warnings

import numpy as np
import pytest

import anetools
from support import onnx_models
from support.mil import Mil
from support.onnx_models import relative_error

pytestmark = pytest.mark.filterwarnings("ignore:the result rests on inferred rules")


def layouts(model):
    kernels = (each.kernel for each in model.program.decoded)
    return [kernel.layout for kernel in kernels if kernel and kernel.layout.weights]


def result_of(model, x):
    assert not model.cpu_layers and not [each for each in anetools.check(model.program) if each.severity == "error"]
    (y,) = anetools.run(model, {"x": x}).values()
    return y


# Each form, and how every task must store it: the type of a weight, the bits of an index, and whether it is sparse.
FORMS = {
    "palettes for 16 outputs": ({"group": 16}, ("float16", 4, False)),
    "palettes for 12 outputs": ({"group": 12}, ("float16", 4, False)),
    "a palette for each output": ({"group": 1}, ("float16", 4, False)),
    "scaled palettes": ({"group": 32, "scaled": True}, ("float16", 4, False)),
    "int8": ({"codes": "int8"}, ("int8", 0, False)),
    "int4": ({"codes": "int4"}, ("int8", 4, False)),
    "pruned": ({"pruned": True}, ("float16", 0, True)),
    "pruned int8": ({"codes": "int8", "pruned": True}, ("int8", 0, True)),
    "pruned uint4": ({"codes": "uint4", "pruned": True}, ("int8", 4, True)),
    "pruned scaled palettes": ({"group": 16, "scaled": True, "pruned": True}, ("float16", 4, True)),
}


@pytest.mark.parametrize("generation", ["h13", "h17"])
@pytest.mark.parametrize("form", FORMS)
def test_compressed_weights_stay_compressed(tmp_path, form, generation):
    rng, mil, (options, stored) = np.random.default_rng(0), Mil(tmp_path), FORMS[form]
    name, weights = mil.compressed(rng, (288, 40), **options)
    x, bias = (rng.normal(size=shape).astype(np.float16) for shape in ((5, 40), 288))
    mil.add((5, 288), f"linear(x = x, weight = {name}, bias = {mil.blob('fp16', bias)})")
    model = mil.load(x.shape, generation)
    assert {(each.weights, each.palette_bits, each.sparse_slots > 0) for each in layouts(model)} == {stored}
    assert relative_error(result_of(model, x), x @ weights.T + bias) < 1e-3


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(n, marks=pytest.mark.large) for n in range(12, 400))])
def test_a_random_convolution_with_compressed_weights(tmp_path, seed):
    torch = pytest.importorskip("torch")
    rng, mil = np.random.default_rng(seed), Mil(tmp_path)
    options = rng.choice([*(form for form, _ in FORMS.values()), {"codes": "uint4"}, {"codes": "uint8"}, {"group": 96}])
    outputs, groups, size = 96 * int(rng.integers(1, 4)), int(rng.choice([1, 1, 3, 96])), int(rng.choice([1, 2, 3, 9]))
    stride, dilation, fan_in, is_transposed = *map(int, rng.choice([1, 1, 2, 3], 3)), rng.random() < 0.2
    x = rng.normal(size=(rng.integers(1, 3), outputs if is_transposed else groups * fan_in, 19, 27)).astype(np.float16)
    name, weights = mil.compressed(rng, (outputs, fan_in, min(size, 3), size), **options)
    function = torch.conv_transpose2d if is_transposed else torch.conv2d
    expected = function(torch.tensor(x).double(), torch.tensor(weights), None, stride, dilation=dilation, groups=groups)
    pairs = f"strides = tensor<int32, [2]>({[stride] * 2}), dilations = tensor<int32, [2]>({[dilation] * 2})"
    op = "conv_transpose" if is_transposed else "conv"
    mil.add(expected.shape, f"{op}(x = x, weight = {name}, groups = int32({groups}), {pairs})")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore" if is_transposed else "error", ".*expanded")  # whose outputs lie on axis 1
        model = mil.load(x.shape, f"h{rng.integers(13, 19)}")
    assert relative_error(result_of(model, x), expected.numpy()) < 2e-3


def test_weights_that_cannot_stay_compressed_are_a_warning(tmp_path):
    mil = Mil(tmp_path)
    codes, scales = mil.blob("int4", np.ones((2, 64))), mil.blob("fp16", np.array([[1, 2], [3, 4]]))
    name = mil.add((2, 64), f"constexpr_blockwise_shift_scale(data = {codes}, scale = {scales})")
    mil.add((1, 2), f"linear(x = x, weight = {name})")
    with pytest.warns(anetools.AneWarning, match="expanded to float16"):
        model = mil.load((1, 64), "h16")
    assert result_of(model, np.ones((1, 64))).tolist() == [[96, 224]]


def int8_layer(tmp_path, generation, codes, scale, bias, rows):
    mil = Mil(tmp_path)
    stored = f"quantized_data = {mil.blob('int8', codes)}, scale = {mil.blob('fp16', scale)}"
    name = mil.add(codes.shape, f"constexpr_affine_dequantize()[axis = int32(0), {stored}, zero_point = int8(0)]")
    mil.add((rows, len(codes)), f"linear(x = x, weight = {name}, bias = {mil.blob('fp16', bias)})")
    return mil.load((rows, codes.shape[1]), generation)


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("seconds_left", [0, np.inf], ids=["compiled", "numpy"])
def test_on_the_m5_a_code_stands_for_a_64th_and_no_product_is_dropped(tmp_path, monkeypatch, rows, seconds_left):
    def nearest(values, step):
        return np.trunc(values / step + np.copysign(0.5, values)) * step

    def to_11_bits(values):
        return nearest(values, 2.0 ** (np.frexp(values)[1] - 11))

    monkeypatch.setattr(anetools.emulator.context.POLICY, "seconds_left", seconds_left)
    rng = np.random.default_rng(0)
    codes, x = rng.integers(-127, 128, (16, 200)), (rng.normal(size=(rows, 200)) * 3e-4).astype(np.float16)
    scale, bias = rng.uniform(1, 2, 16).astype(np.float16), rng.normal(0, 0.1, 16).astype(np.float16)
    unit = 64 * scale.astype(float)
    sums = nearest(x[:, None].astype(float) * codes / 64, 2.0**-16).sum(-1)
    sums += nearest((bias / unit).astype(np.float16).astype(float), 2.0**-16)
    found = result_of(int8_layer(tmp_path, "h17", codes, scale, bias, rows), x)
    assert np.array_equal(found, to_11_bits(to_11_bits(sums) * unit))


@pytest.mark.parametrize("generation", ["h13", "h16"])
def test_a_sum_of_codes_overflows_only_where_the_chips_does(tmp_path, generation):
    model = int8_layer(tmp_path, generation, np.full((2, 512), 127), np.full(2, 0.01 / 127), np.zeros(2), 1)
    assert result_of(model, np.full((1, 512), 0.6))[0] == pytest.approx(3.07, abs=0.01)
    assert all(each.engine.scale == 1 or each.kernel for each in model.program.decoded)  # no task shrinks the input
    with warnings.catch_warnings(action="ignore"):  # Apple's compiler gives the M1 fp16 weights, which have more room
        large = result_of(model, np.full((1, 512), 40))[0]
    assert large == (pytest.approx(204.8, abs=0.3) if generation == "h13" else pytest.approx(np.inf))


def test_an_overflow_of_int8_weights_is_told_in_the_layers_own_units(tmp_path):
    """The limit is 32768 times 64 times the scale."""
    model = int8_layer(tmp_path, "h17", np.full((2, 512), 125), np.full(2, 2.0**-13), np.zeros(2), 1)
    small, large = ({"x": np.full((1, 512), value, np.float16)} for value in (0.5, 40))
    with pytest.warns(anetools.AneWarning, match=r"true value is \+312.5: the sum .* ends at 256$"):
        anetools.run(model, large)
    numbers, least = anetools.audit(model, large).findings[0].numbers, anetools.audit(model, small).headroom[0]
    assert (numbers["true_value"], numbers["limit"]) == pytest.approx((312.5, 256))
    assert (least.peak, least.limit) == pytest.approx((312.5 / 80, 256))


@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
def test_a_quantised_layer_of_mil_is_one_task_between_integer_tensors(tmp_path, activation):
    rng, mil, shape = np.random.default_rng(0), Mil(tmp_path), (1, 32, 6, 6)
    x = expected = rng.integers(-128, 128, shape, np.int8)
    name, scale = "x", 2.0**-6
    for _ in range(2):
        weights, values = mil.compressed(rng, (32, 32, 1, 1), codes="int8")
        name = mil.add(shape, f"dequantize(input = {name}, scale = fp16({scale}))")
        name = mil.add(shape, f"{activation}(x = {mil.add(shape, f'conv(x = {name}, weight = {weights})')})")
        name = mil.add(shape, f'quantize(input = {name}, scale = fp16({scale}), output_dtype = string("int8"))', "int8")
        y = np.einsum("oi,nihw->nohw", values[:, :, 0, 0], expected * scale)
        expected = np.rint((np.maximum(y, 0) if activation == "relu" else 1 / (1 + np.exp(-y))) / scale).clip(-128, 127)
    model = mil.load(shape, "h16", "int8")
    assert [(each.sources[0].view.dtype, each.result.dtype) for each in model.program.decoded] == [("int8", "int8")] * 2
    errors = np.abs(result_of(model, x) - expected)
    assert errors.max() <= 1 and errors.mean() < 0.15


LAYERS = {
    "conv": "Conv<pads=[1,1,1,1]>({0}, w, b)",
    "pointwise": "Conv({0}, p, b)",
    "strided": "Conv<pads=[1,1,1,1], strides=[2,2]>({0}, w)",
    "wide": "Conv<pads=[7,7,7,7], dilations=[7,7]>({0}, w, b)",
    "transposed": "ConvTranspose({0}, p, b)",
    "pool": "MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>({0})",
    "swap": "Transpose<perm=[0,1,3,2]>({0})",
    "skipping": "Conv<strides=[2,2]>({0}, p, b)",
    "upsample": "Resize({0}, , twice)",
    "concat": "Concat<axis=1>({0}, {1})",
    "add": "Add({0}, {1})",
    "mul": "Mul({0}, {1})",
    "nothing": "Identity({0})",
}
ACTIVATIONS = ("Identity({})", "Relu({})", "Sigmoid({})", "Tanh({})", "Clip({}, zero, six)", "LeakyRelu({})", "Exp({})")


def quantised_onnx(rng, layer, activation, types, zero_points):
    """Codes in and codes out, with the conversions that onnxruntime's quantiser writes."""
    weights = {"w": (24, 24, 3, 3), "p": (24, 24, 1, 1)}
    weights = {f"{name}q": rng.integers(-127, 128, shape, np.int8) for name, shape in weights.items()}
    zeros = {f"z{at}": np.array(zero, dtype) for at, (zero, dtype) in enumerate(zip(zero_points, types, strict=True))}
    text = f"""({types[0]}[1,24,9,9] x, {types[1]}[1,24,9,9] u) => ({types[2]}[a,b,c,d] y) {{
        w = DequantizeLinear<axis=0>(wq, ws) p = DequantizeLinear<axis=0>(pq, ws)
        a = DequantizeLinear(x, s0, z0) c = DequantizeLinear(u, s1, z1)
        l = {LAYERS[layer].format("a", "c")} f = {activation.format("l")} y = QuantizeLinear(f, s2, z2) }}"""
    scales = {f"s{at}": rng.uniform(0.01, 0.03) for at in range(3)}
    numbers = {"ws": rng.uniform(3e-4, 8e-4, 24), "b": (24,), "zero": 0.0, "six": 6.0, "twice": [1.0, 1.0, 2.0, 2.0]}
    return onnx_models.model(text, **weights, **zeros, **scales, **numbers)


def run_beside_onnxruntime(built, folder, rng, types, generation, steps=1):
    """The model, once its codes are onnxruntime's but for some that lay near a half."""
    bounds = [(np.iinfo(each).min, np.iinfo(each).max + 1) for each in types]
    inputs = {name: rng.integers(*bounds[at], (1, 24, 9, 9), types[at]) for at, name in enumerate("xu")}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*expanded")
        model = anetools.load(onnx_models.saved(built, folder), generation=generation)
    assert not model.cpu_layers and not [each for each in anetools.check(model.program) if each.severity == "error"]
    found, expected = anetools.run(model, inputs)["y"], onnx_models.by_onnxruntime(built, inputs)["y"]
    errors = np.abs(found.astype(int) - expected)
    assert found.dtype == expected.dtype and errors.max() <= steps and errors.mean() < 0.2
    return model


@pytest.mark.parametrize(
    ("layer", "activation", "dtype", "zero_points"),
    [
        ("conv", "Relu({})", "int8", (0, 0, 0)),
        ("conv", "Relu({})", "uint8", (0, 0, 128)),
        ("pointwise", "Relu({})", "int8", (-20, 0, -128)),
        ("pointwise", "Clip({}, zero, six)", "uint8", (114, 0, 31)),
        ("add", "Relu({})", "uint8", (0, 0, 0)),
        ("nothing", "Sigmoid({})", "int8", (5, 0, -128)),
    ],
)
def test_a_quantised_layer_of_onnx_is_one_task(tmp_path, layer, activation, dtype, zero_points):
    rng = np.random.default_rng(0)
    built = quantised_onnx(rng, layer, activation, [dtype] * 3, zero_points)
    assert len(run_beside_onnxruntime(built, tmp_path, rng, [dtype] * 3, "h13").tasks) == 1


@pytest.mark.parametrize(
    ("layer", "activation", "zero_points", "results"),
    [
        ("add", "Identity({})", (-7, 21, 13), ["float16", "int8"]),
        ("add", "Relu({})", (-7, 21, -128), ["float16", "int8"]),
        ("upsample", "Identity({})", (5, 0, 9), ["int8"] * 2),
        ("concat", "Identity({})", (5, -40, 9), ["int8"] * 4),
    ],
)
def test_zero_points_cost_at_most_one_tensor_of_reals(tmp_path, layer, activation, zero_points, results):
    rng = np.random.default_rng(0)
    built = quantised_onnx(rng, layer, activation, ["int8"] * 3, zero_points)
    model = run_beside_onnxruntime(built, tmp_path, rng, ["int8"] * 3, "h15")
    assert [each.result.dtype for each in model.program.decoded] == results


@pytest.mark.parametrize("stride", [(2, 2), (2, 1), (1, 3), (4, 4)])
def test_a_strided_1x1_kernel_stores_no_weights_for_the_inputs_that_it_skips(stride):
    rng, b = np.random.default_rng(0), anetools.Builder("h15")
    x, weights = rng.integers(-4, 5, (2, 64, 14, 15)), rng.integers(-4, 5, (128, 64))
    b.output("y", b.conv(b.input("x", x.shape), weights[:, :, None, None].astype(float), stride=stride))
    program = b.build()
    assert max(each.kernel_dma_bytes for each in anetools.cost(program).tasks) == 2 * weights.size
    expected = np.einsum("oi,nihw->nohw", weights, x[:, :, :: stride[0], :: stride[1]])
    assert np.array_equal(anetools.run(program, {"x": x})["y"], expected)


@pytest.mark.parametrize("seed", [*range(30), *(pytest.param(n, marks=pytest.mark.large) for n in range(30, 1000))])
def test_a_random_quantised_layer(tmp_path, seed):
    rng = np.random.default_rng(seed)
    types = [str(each) for each in rng.choice(["int8", "uint8"], 3)]
    zero_points = [np.iinfo(each).min + rng.choice([0, 128, rng.integers(64, 192)]) for each in types]
    built = quantised_onnx(rng, rng.choice(list(LAYERS)), rng.choice(ACTIVATIONS), types, zero_points)
    run_beside_onnxruntime(built, tmp_path, rng, types, f"h{rng.integers(13, 19)}")


@pytest.mark.parametrize(("is_also_read", "tasks"), [(False, 1), (True, 3)])
def test_a_relu_between_equal_codes_joins_the_layer_before_it(tmp_path, is_also_read, tasks):
    """onnxruntime's quantiser leaves it there under symmetric scales."""
    last = (
        "t = DequantizeLinear(k, s, z) e = Add(t, d) y = QuantizeLinear(e, s, z)" if is_also_read else "y = Identity(k)"
    )
    text = f"""(int8[1,24,9,9] x, int8[1,24,9,9] u) => (int8[1,24,9,9] y) {{
        w = DequantizeLinear(codes, step) a = DequantizeLinear(x, s, z) c = Conv(a, w) q = QuantizeLinear(c, s, z)
        d = DequantizeLinear(q, s, z) r = Relu(d) k = QuantizeLinear(r, s, z) {last} }}"""
    rng = np.random.default_rng(0)
    built = onnx_models.model(
        text, codes=rng.integers(-127, 128, (24, 24, 1, 1), np.int8), step=2**-9, s=2**-5, z=np.int8(0)
    )
    assert len(run_beside_onnxruntime(built, tmp_path, rng, ["int8"] * 3, "h16", 1 + is_also_read).tasks) == tasks


def test_a_maximum_pool_of_codes_is_one_task(tmp_path):
    text = """(int8[1,24,9,9] x, int8[1,24,9,9] u) => (int8[a,b,c,d] y) {
        y = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x) }"""
    rng = np.random.default_rng(0)
    assert len(run_beside_onnxruntime(onnx_models.model(text), tmp_path, rng, ["int8"] * 2, "h13", 0).tasks) == 1


@pytest.mark.parametrize("kind", ["fp16", "int8"])
def test_scales_that_coremltools_moved_to_the_palettes_are_scales_again(tmp_path, kind):
    rng, mil = np.random.default_rng(0), Mil(tmp_path)
    lut, indexes = rng.integers(-99, 99, (4, 16)).repeat(16, 0), rng.integers(0, 16, (64, 40))
    scale, x = rng.uniform(0.002, 0.01, (64, 1)).astype(np.float16), rng.normal(size=(1, 40)).astype(np.float16)
    stored = f"data = {mil.blob(kind, lut.reshape(64, 1, 16, 1))}, scale = {mil.blob('fp16', scale[..., None, None])}"
    name = mil.add((64, 1, 16, 1), f"constexpr_blockwise_shift_scale({stored})")
    name = mil.add((64, 40), f"constexpr_lut_to_dense(indices = {mil.blob('uint4', indexes)}, lut = {name})")
    mil.add((1, 64), f"linear(x = x, weight = {name})")
    model = mil.load(x.shape, "h16")
    assert [(each.palette_bits, each.scale) for each in layouts(model)] == [(4, True)]
    assert relative_error(result_of(model, x), x @ (np.take_along_axis(lut, indexes, 1) * scale).T) < 1e-3
    anetools.save(model, tmp_path / "m.yaml")
    assert np.array_equal(
        anetools.run(anetools.load(tmp_path / "m.yaml"), {"x": x})["t2"].ravel(), result_of(model, x)[0]
    )


def test_a_channel_of_zeros_keeps_its_bias_and_its_layer_compressed(tmp_path):
    model = int8_layer(tmp_path, "h17", np.array([[0, 0], [100, 20]]), np.array([0, 0.25]), np.array([3, 1]), 1)
    assert [each.weights for each in layouts(model)] == ["int8"]
    assert result_of(model, np.ones((1, 2))).tolist() == [[3, 31]]


def test_a_bias_that_fills_32_bits_leaves_its_layer_in_integers(tmp_path):
    text = """(uint8[1,24,9,9] x, uint8[1,24,9,9] u) => (uint8[1,2,9,9] y) {
        w = DequantizeLinear<axis=0>(codes, steps) a = DequantizeLinear(x, s) c = Conv(a, w, b)
        y = QuantizeLinear(c, s) }"""
    rng = np.random.default_rng(0)
    codes = rng.integers(-127, 128, (2, 24, 1, 1), np.int8)
    built = onnx_models.model(text, codes=codes, steps=[2e-8, 1e-3], s=0.02, b=[0.84, 2.0])
    model = run_beside_onnxruntime(built, tmp_path, rng, ["uint8"] * 2, "h16")
    assert [each.weights for each in layouts(model)] == ["int8"]
