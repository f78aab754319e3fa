"""Small models against onnxruntime, in the reference and on the emulator."""

import numpy as np
import pytest

import anetools
from support.onnx_models import checked, model, saved

IMAGE, ROW, CUBE = "float[2,4,7,6] x", "float[2,4,11] x", "float[2,4,5,4,6] x"


def one(inputs, node, opset=20, **weights):
    return model(f"({inputs}) => (y) {{ {node} }}", opset, **weights)


ON_THE_ENGINE = {
    "conv 1": one(ROW, "y = Conv<strides=[2], pads=[2,1], dilations=[2]>(x, w, b)", w=(6, 4, 3), b=(6,)),
    "conv same": one(IMAGE, 'y = Conv<auto_pad="SAME_LOWER", strides=[2,1], group=2>(x, w)', w=(6, 2, 2, 4)),
    "conv 3": one(CUBE, "y = Conv<strides=[2,1,2], pads=[1,0,1,0,1,1], group=2>(x, w, b)", w=(6, 2, 3, 2, 3), b=(6,)),
    "conv, weights at run time": one(
        f"{IMAGE}, float[6,2,3,2] w, float[6] b", "y = Conv<pads=[1,0,1,1], strides=[2,1], group=2>(x, w, b)"
    ),
    "conv_transpose 1": one(ROW, "y = ConvTranspose<strides=[4], pads=[2,2]>(x, w, b)", w=(4, 3, 8), b=(3,)),
    "conv_transpose, uneven": one(
        IMAGE,
        "y = ConvTranspose<strides=[2,3], pads=[1,0,0,2], output_padding=[1,0], group=2>(x, w, b)",
        w=(4, 3, 3, 3),
        b=(6,),
    ),
    "conv_transpose, dilated": one(IMAGE, "y = ConvTranspose<dilations=[2,1], strides=[2,2]>(x, w)", w=(4, 3, 2, 3)),
    "conv_transpose 3": one(CUBE, "y = ConvTranspose<strides=[2,1,2], group=2>(x, w)", w=(4, 3, 2, 1, 2)),
    "conv_transpose, weights at run time": one(f"{ROW}, float[4,3,3] w", "y = ConvTranspose<strides=[2]>(x, w)"),
    "gemm": one("float[5,3] x", "y = Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(x, w, c)", w=(4, 5), c=(3, 1)),
    "matmul by a vector": one(ROW, "y = MatMul(x, w)", w=(11,)),
    "matmul of a constant": one(ROW, "y = MatMul(w, x)", w=(3, 4)),
    "matmul of vectors": one("float[9] x, float[9] z", "y = MatMul(x, z)"),
    "einsum": one(f"{IMAGE}, float[2,5,7,6] z", 'y = Einsum<equation="bqhd,bkhd->bhqk">(x, z)'),
    "einsum, implicit": one(IMAGE, 'y = Einsum<equation="...ij,kj">(x, w)', w=(3, 6)),
    "attention": one(
        "float[1,4,5,8] q, float[1,2,5,8] k, float[1,2,5,8] v", "y = Attention<is_causal=1>(q, k, v)", opset=23
    ),
    "average to the end": one(
        IMAGE, "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(x)"
    ),
    "maximum 3": one(CUBE, "y = MaxPool<kernel_shape=[2,2,3], strides=[2,1,2], ceil_mode=1>(x)"),
    "old softmax": one(ROW, "y = Softmax(x)", opset=11),
    "old slice, clip and pad": one(
        ROW,
        "a = Slice<starts=[1], ends=[-2], axes=[2]>(x) b = Clip<min=-0.5>(a)"
        ' y = Pad<pads=[0,0,2,0,0,1], mode="reflect">(b)',
        opset=9,
    ),
    "old upsample": one(IMAGE, 'y = Upsample<mode="linear">(x, s)', opset=9, s=[1.0, 1, 2, 1.5]),
    "old resize": one(IMAGE, "y = Resize(x, s)", opset=10, s=[1.0, 1, 0.6, 2.5]),
    "bilinear": one(IMAGE, 'y = Resize<mode="linear">(x, , s)', s=[1.0, 1, 2, 2]),
    "cubic": one(IMAGE, 'y = Resize<mode="cubic", antialias=1>(x, , , n)', n=[2, 4, 4, 9]),
    "slice backward": one(ROW, "y = Slice(x, a, b, c, d)", a=[-2], b=[-100], c=[2], d=[-3]),
    "constant lookup": one(ROW, "y = Gather<axis=2>(x, i)", i=[[0, 2], [-1, 3]]),
    "comparison and choice": one(ROW, "m = Greater(x, t) n = Neg(x) y = Where(m, x, n)", t=0.25),
    "norm with a gain at run time": one(f"{ROW}, float[11] g", "y = LayerNormalization(x, g, b)", b=(11,)),
    "group norm": one(IMAGE, "y = GroupNormalization<num_groups=2>(x, g, b)", opset=21, g=(4,), b=(4,)),
    "selu by its definition": one(ROW, "y = Selu(x)", opset=9),
    "shapes are folded": one(
        IMAGE,
        "s = Shape(x) n = Gather(s, i) h = Div(n, two) t = Concat<axis=0>(h, rest) y = Reshape(x, t)",
        i=[1],
        two=2,
        rest=[-1],
    ),
    "a branch on a shape": one(
        ROW,
        "n = Size(x) c = Greater(n, one) y = If<then_branch=a () => (r) { r = Relu(x) },"
        " else_branch=b () => (t) { t = Tanh(x) }>(c)",
        one=1,
    ),
}


@pytest.mark.parametrize("name", ON_THE_ENGINE)
def test_an_op_runs_on_the_engine(name, tmp_path):
    loaded = checked(ON_THE_ENGINE[name], tmp_path)
    assert len(loaded.programs) == 1 and not loaded.cpu_layers


ON_THE_HOST = {
    "Gather": one("int64[2,3] i", "e = Gather(w, i) y = Relu(e)", w=(5, 8)),
    "CumSum": one(ROW, "r = Relu(x) s = CumSum(r, a) y = Tanh(s)", a=2),
    "Div": one("int32[4] i", "n = Sub(i, k) y = Div(n, two)", k=np.int32([5, 0, 3, -7]), two=np.int32(2)),
    "Hardmax": one(ROW, "y = Hardmax(x)", opset=11),
    "Scatter": one("float[3,3] x", "y = Scatter(x, i, u)", opset=9, i=[[1, 0, 2]], u=(1, 3)),
    "RoiAlign": one(IMAGE, "y = RoiAlign<output_height=2>(x, r, i)", opset=10, r=[[1.0, 1, 4, 5]], i=[1]),
    "GridSample": one(IMAGE, 'y = GridSample<mode="bilinear">(x, grid)', opset=16, grid=(2, 3, 3, 2)),
    "DFT": one("float[2,4,6,1] x", "y = DFT(x)", opset=17),
    "TopK": one(ROW, "v, y = TopK(x, k)", k=[3]),
}


@pytest.mark.parametrize("op_type", ON_THE_HOST)
def test_what_the_engine_lacks_runs_on_the_host(op_type, tmp_path):
    assert op_type in [each.op for each in checked(ON_THE_HOST[op_type], tmp_path).cpu_layers]


def test_functions_are_inlined_and_their_nodes_are_layers(tmp_path):
    built = model(
        """(float[2,8] x) => (y) { [first] a = own.Leaky<slope=0.25>(x) [second] y = own.Leaky(a) }
        <domain: "own", opset_import: ["" : 20]>
        Leaky <slope: float = 0.5> (v) => (r) { [act] r = LeakyRelu<alpha: float = @slope>(v) }"""
    )
    graph = checked(built, tmp_path).graph
    assert {node.source.layer for node in graph.nodes} == {"x", "first/act", "second/act"}


def test_tasks_know_their_layer_and_module(tmp_path):
    built = one(ROW, "[node_tanh] t = Tanh(x) y = Sigmoid(t)")
    built.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'h', 'h.0.mlp', 'tanh']")
    named = {(task.layer, task.module or "") for task in anetools.load(saved(built, tmp_path)).tasks}
    assert named == {("node_tanh", "h.0.mlp"), ("y", "")}


def attention(mask):
    return model(
        f"""(float[1,6,8] x, int64[1,6] keep) => (y) {{
            t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t) {mask} m = Add(s, bias)
            p = Softmax(m) n = IsNaN(p) q = Where(n, zero, p) y = MatMul(q, x) }}""",
        zero=0.0,
        one=1.0,
        lowest=np.finfo(np.float32).min,
        billion=-1e9,
    )


@pytest.mark.parametrize(
    "mask",
    [
        "k = Cast<to=1>(keep) h = Sub(one, k) bias = Mul(h, lowest)",
        "k = Cast<to=9>(keep) bias = Where(k, zero, lowest)",
        "k = Cast<to=9>(keep) bias = Where(k, zero, billion)",
    ],
)
def test_a_masked_attention_is_one_program_and_no_alarm(mask, tmp_path, recwarn):
    x = np.random.default_rng(0).normal(size=(1, 6, 8)).astype(np.float32)
    loaded = checked(attention(mask), tmp_path, {"x": x, "keep": np.array([[1, 1, 1, 1, 0, 0]])})
    assert len(loaded.programs) == 1
    assert not [str(each.message) for each in recwarn if "infinit" in str(each.message)]


def test_the_reference_keeps_the_guard_of_a_row_that_is_masked_whole(tmp_path):
    loaded = anetools.load(saved(attention("k = Cast<to=1>(keep) bias = Log(k)"), tmp_path))
    inputs = {"x": np.ones((1, 6, 8)), "keep": np.zeros((1, 6), np.int64)}
    assert not anetools.run(loaded, inputs, arithmetic="reference")["y"].any()


@pytest.mark.parametrize(
    ("inputs", "layer", "shape"),
    [
        ("float[1,64,4,4] x", "y = Conv(x, w)", (64, 64, 1, 1)),
        ("float[4,64] x", "t = Transpose(w) y = MatMul(x, t)", (64, 64)),
    ],
)
def test_dequantised_weights_stay_integers(inputs, layer, shape, tmp_path):
    rng = np.random.default_rng(0)
    codes, scale = rng.integers(-127, 128, shape).astype(np.int8), rng.uniform(0.002, 0.004, 64)
    built = one(inputs, f"w = DequantizeLinear<axis=0>(codes, scale) {layer}", codes=codes, scale=scale)
    formats = [task.fields.get("ne.kernel_cfg.kernel_fmt") for task in checked(built, tmp_path).tasks]
    assert "int8" in formats


def test_a_quantised_activation_stays_on_the_engine(tmp_path):
    text = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = Relu(d)"
    built = one("float[4] x", text, s=2.0**-6, z=np.uint8(200))
    loaded = checked(built, tmp_path, {"x": np.float32([-1, 0.3, 0.7, 2])}, tolerance=1e-6)
    assert not loaded.cpu_layers and len(loaded.tasks) == 2
    halves = np.array([0.5, 1.5, 2.5, 3.5])  # which ONNX rounds to even, and the chip away from zero
    assert (anetools.run(loaded, {"x": halves / 64})["y"] * 64).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(("op_type", "shape"), [("MatMulInteger", (6, 5)), ("ConvInteger", (3, 4, 3, 3))])
def test_a_dynamically_quantised_product_runs_on_the_engine(op_type, shape, tmp_path):
    text = f"""q, s, z = DynamicQuantizeLinear(x) sums = {op_type}(q, codes, z, zero)
        real = Cast<to=1>(sums) both = Mul(s, scale) y = Mul(real, both)"""
    codes = np.random.default_rng(0).integers(0, 256, shape).astype(np.uint8)
    loaded = checked(one(IMAGE, text, codes=codes, zero=np.uint8(120), scale=0.003), tmp_path)
    assert [each.op for each in loaded.cpu_layers] == ["DynamicQuantizeLinear"]


def test_a_quantised_convolution_stays_on_the_engine(tmp_path):
    """With signed weights, onnxruntime's sums saturate on some processors."""
    rng = np.random.default_rng(0)
    text = "q = QuantizeLinear(x, s, z) c = QLinearConv(q, s, z, w, ws, wz, t, z, b) y = DequantizeLinear(c, t, z)"
    weights = {"w": rng.integers(0, 256, (2, 4, 3, 3)).astype(np.uint8), "ws": 0.00213, "wz": np.uint8(125)}
    built = one(IMAGE, text, s=2.0**-5, t=2.0**-5, z=np.uint8(128), b=np.int32([9000, -20000]), **weights)
    assert not checked(built, tmp_path).cpu_layers


def test_whole_numbers_that_fp16_rounds_are_a_warning(tmp_path):
    loaded = anetools.load(saved(one("int64[3] i", "[position] r = Cast<to=1>(i) y = Sin(r)"), tmp_path))
    with pytest.warns(anetools.AneWarning, match="position: 1 whole numbers .* 2049 becomes 2048"):
        anetools.run(loaded, {"i": [2047, 2048, 2049]})


def test_a_cache_of_no_tokens_is_an_input(tmp_path):
    checked(one("float[2,0,4] past, float[2,3,4] x", "c = Concat<axis=1>(past, x) y = Relu(c)"), tmp_path)


@pytest.mark.parametrize(
    "node",
    [
        "QLinearAdd(q, s, z, q, t, z, t, z)",
        "QLinearConcat<axis=1>(t, z, q, s, z, q, t, z)",
        "QLinearLeakyRelu<alpha=0.25>(q, s, z, t, z)",
        "QLinearSoftmax<axis=-1, opset=13>(q, t, z, unit, zero)",
        "QGemm<transB=1, alpha=0.5>(q, s, z, w, ws, wz, b, t, z)",
    ],
)
def test_the_ops_of_onnxruntimes_quantiser(node, tmp_path):
    weights = {"w": np.random.default_rng(0).integers(-60, 60, (3, 8), np.int8), "wz": np.zeros(3, np.int8)}
    weights |= {"ws": [0.011, 0.023, 0.017], "b": np.int32([900, -2000, 50]), "unit": 1 / 256, "zero": np.uint8(0)}
    text = f"q = QuantizeLinear(x, s, z) r = com.microsoft.{node} y = DequantizeLinear(r, t, z)"
    built = one("float[4,8] x", text, s=2.0**-5, t=0.0437, z=np.uint8(128), **weights)
    built.opset_import.add(domain="com.microsoft", version=1)
    assert not checked(built, tmp_path, tolerance=0.02).cpu_layers
