"""A repair keeps the function whatever it is asked for, by onnxruntime's account."""

from collections import defaultdict

import numpy as np
import onnx
import pytest

import anetools
from anetools.tools.audit.repair.onnx_file import OnnxEditor
from anetools.tools.audit.repair.package_file import PackageEditor
from anetools.tools.audit.repair.ranges import Exponents, LayerRanges, RangesByLayer, scale_powers
from anetools.tools.audit.repair.scaling import rescale
from anetools.tools.audit.report import Change
from support.faulty_models import Planted
from support.onnx_models import by_onnxruntime, model, relative_error, sample_inputs, saved

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.filterwarnings("error::RuntimeWarning")]

EVERY_KIND = """(float[2, 4, 6, 6] x) => (y, z, again) {
    c = Conv<pads = [1, 1, 1, 1]>(x, w, b)
    n = BatchNormalization(c, gain, b, b, variance)
    p = Pad(n, pads, half)
    pooled = MaxPool<kernel_shape = [3, 3]>(p)
    held = Clip(pooled, , half)
    first, second = Split<axis = 1, num_outputs = 2>(held)
    joined = Concat<axis = 1>(second, first)
    is_above = Greater(joined, x)
    chosen = Where(is_above, joined, x)
    extents = Shape(chosen)
    same = Reshape(chosen, extents)
    wide = Cast<to = 1>(same)
    square = Mul(wide, wide)
    shifted = Add(square, half)
    root = Sqrt(shifted)
    cube = Pow(root, three)
    inverse = Reciprocal(cube)
    ratio = Div(c, root)
    norm = LayerNormalization<epsilon = 0.1>(ratio, row, row)
    instance = InstanceNormalization(norm, gain, b)
    product = MatMul(instance, inverse)
    bent = Tanh(product)
    powers = Exp(bent)
    total = ReduceSumSquare(powers)
    y = Log(total)
    flat = Flatten<axis = 3>(product)
    z = Gemm(flat, matrix, row)
    again = Sub(z, flat)
}"""


@pytest.mark.parametrize("seed", range(12))
def test_any_ranges_keep_the_function(seed, tmp_path):
    weights = {"w": (4, 4, 3, 3), "b": (4,), "gain": (4,), "variance": np.ones(4), "row": (6,), "matrix": (6, 6)}
    built = model(EVERY_KIND, half=0.5, three=3.0, pads=np.array([0, 0, 1, 1] * 2), **weights)
    rng, editor = np.random.default_rng(seed), OnnxEditor(saved(built, tmp_path))
    powers = scale_powers(anetools.load(saved(built, tmp_path)).graph)
    assert [powers[each] for each in ("pooled", "first", "total", "bent", "p")] == [1, 1, 2, None, None]
    ranges = defaultdict(LayerRanges, {layer: LayerRanges(power=power) for layer, power in powers.items()})
    for step in editor.steps:
        for key in ("result", "gain", "entry") if step.layer not in ("is_above", "extents") else ():
            if rng.random() < 0.4:
                setattr(ranges[step.layer], key, Exponents(*[int(rng.integers(-6, 7))] * 2))
    assert len(rescale(editor, RangesByLayer(ranges))) > 10
    editor.save(tmp_path / "scaled.onnx")
    inputs = sample_inputs(built)
    old, new = by_onnxruntime(built, inputs), by_onnxruntime(onnx.load(tmp_path / "scaled.onnx"), inputs)
    assert max(relative_error(new[name], old[name]) for name in old) < 1e-5


def check_repair(tmp_path, built, x, tolerance=1e-5):
    audit = anetools.audit(saved(built, tmp_path), {"x": x}, fix=tmp_path / "fixed.onnx")
    expected = by_onnxruntime(built, {"x": x})["y"]
    assert relative_error(by_onnxruntime(onnx.load(tmp_path / "fixed.onnx"), {"x": x})["y"], expected) < tolerance
    assert relative_error(anetools.run(anetools.load(tmp_path / "fixed.onnx"), {"x": x})["y"], expected) < 1e-2
    assert not audit.passed
    return audit


def noise(scale, shape=(8, 64), offset=0):
    return (np.random.default_rng(0).normal(size=shape) * scale + offset).astype(np.float16).astype(np.float32)


SPELLED_GELU = "a = Div(x, root) e = Erf(a) s = Add(e, one) p = Mul(x, s) y = Mul(p, half)"
SPELLED_NORM = """h = Mul(x, small) m = ReduceMean<axes = [-1]>(h) d = Sub(h, m) q = Pow(d, two)
    v = ReduceMean<axes = [-1]>(q) s = Add(v, tiny) r = Sqrt(s) n = Div(d, r) g = Mul(n, row) y = Add(g, row)"""
NUMBERS = {"root": 2**0.5, "one": 1.0, "half": 0.5, "two": 2.0, "small": 2.0**-13, "tiny": 1e-8, "row": (64,)}


@pytest.mark.parametrize(
    ("body", "opset", "x"),
    [
        (SPELLED_GELU, 13, noise(0.1)),
        (SPELLED_NORM, 13, noise(1)),
        ('y = Gelu<approximate = "tanh">(x)', 20, noise(0.1)),
        ("y = Elu<alpha = 0.5>(x)", 13, noise(0.03, offset=-0.1)),
        ("s = Softmax(x) y = Log(s)", 13, noise(8)),
        ("s = Sigmoid(x) y = Log(s)", 13, noise(0.3, offset=-10)),
        ("e = Exp(x) s = Add(e, one) y = Log(s)", 13, noise(8)),
        ("e = Exp(x) s = ReduceSum<axes = [1], keepdims = 0>(e) y = Log(s)", 11, noise(8)),
    ],
)
def test_other_formulas(body, opset, x, tmp_path):
    built = model(f"(float[8, 64] x) => (y) {{ {body} }}", opset, **NUMBERS)
    check_repair(tmp_path, built, x, 1e-3 if "Sigmoid" in body else 1e-5)


def test_a_factor_after_a_convolution_stays_out_of_its_weights(tmp_path):
    """The sums fit fp16 but not the accumulator, and no later layer can take the factor."""
    built = model("(float[1, 4, 4, 4] x) => (y) { y = Conv(x, w) }", w=np.full((4, 4, 1, 1), 10000.0))
    check_repair(tmp_path, built, noise(0.05, (1, 4, 4, 4), 1))


@pytest.mark.parametrize("first", ["MatMul(x, w)", "Add(x, x)"])
def test_factors_near_the_end_of_fp16(first, tmp_path):
    body = f"a = {first} big = Mul(a, k) act = Relu(big) y = Div(act, k)"
    audit = check_repair(
        tmp_path, model(f"(float[8, 64] x) => (y) {{ {body} }}", w=(64, 64), k=np.linspace(5e4, 6e4, 64)), noise(1)
    )
    assert (audit.findings[0].layer, audit.findings[0].cause) == ("big", "fp16 range")


def test_shared_weights_change_only_for_the_layer_that_needs_it(tmp_path):
    body = "a = MatMul(x, w) big = Mul(x, k) b = MatMul(big, w) n = LayerNormalization(b, row) y = Add(a, n)"
    audit = check_repair(
        tmp_path, model(f"(float[8, 64] x) => (y) {{ {body} }}", w=(64, 64), k=4e3, row=(64,)), noise(1)
    )
    assert "a" not in [each.layer for each in audit.repair.changes]


LARGE = "(float[8, 64] x) => (y) { big = Mul(x, k) act = Relu(big) y = Div(act, k) }"


def test_an_attempt_that_changes_the_function_is_dropped(tmp_path, monkeypatch):
    def replace_weights(editor, ranges):
        editor.steps[0].operands["1"] = editor.scaled_literal("k", -8)  # sound on the chip, and another function
        return [Change("big", "spoilt")]

    monkeypatch.setattr("anetools.tools.audit.repair.rescale", replace_weights)
    source = saved(model(LARGE, k=np.full(64, 6e4)), tmp_path)
    repair = anetools.audit(source, {"x": noise(1)}, fix=tmp_path / "fixed.onnx").repair
    assert (repair.changes, repair.audit.passed) == ((), False)


@pytest.mark.parametrize("op", ["rsqrt", "inverse", "sqrt", "square"])
def test_a_scale_passes_through_a_packages_powers(op, tmp_path):
    planted = Planted(lambda m, x: m.apply(op, "power", m.apply("add", "sum", m.apply("abs", "size", x), 1.0)), None)
    source, inputs = planted.as_package(tmp_path / "m.mlpackage", "FLOAT32"), planted.inputs()
    editor = PackageEditor(source)
    power = LayerRanges(power=scale_powers(anetools.load(source).graph)["power"])
    changes = rescale(editor.functions[""], RangesByLayer(sum=LayerRanges(result=Exponents(4, 4)), power=power))
    assert changes
    assert not [each for each in changes if each.layer == "power" and "input" in each.change]
    editor.save(tmp_path / "scaled.mlpackage")
    old, new = (
        anetools.run(anetools.load(each), inputs, arithmetic="reference")
        for each in (source, tmp_path / "scaled.mlpackage")
    )
    assert max(relative_error(new[name], old[name]) for name in old) < 1e-6


def test_a_layer_is_scaled_up_no_further_than_it_needs(tmp_path):
    built = model("(float[8, 64] x) => (y) { a = MatMul(x, w) r = Relu(a) y = Mul(r, k) }", w=(64, 64), k=64.0)
    repair = check_repair(tmp_path, built, noise(2e-4)).repair
    assert repair.audit.error > repair.audit.rtol / 25  # two bits more would not have shown
    assert anetools.audit(tmp_path / "fixed.onnx", {"x": noise(2)}).passed
    assert 0 < repair.seconds_before <= repair.seconds_after


@pytest.mark.parametrize(("source_mode", "former_mode"), [(0o600, None), (0o644, 0o600)])
def test_permissions_stay(source_mode, former_mode, tmp_path):
    source, target = saved(model(LARGE, k=np.full(64, 6e4)), tmp_path), tmp_path / "fixed.onnx"
    source.chmod(source_mode)
    if former_mode:
        target.touch(former_mode)
    anetools.audit(source, {"x": noise(1)}, fix=target)
    assert target.stat().st_mode & 0o777 == 0o600


def test_external_data_stays_in_branches_and_functions_and_is_no_output(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 17, "own": 1]> net (float[8, 64] x) => (float[8, 64] y)
        <float k = {60000}, bool yes = {1}> { big = Mul(x, k) act = Relu(big) back = Div(act, k) f = own.Shift(back)
        y = If(yes) <then_branch = a () => (float[8, 64] p) <float b = {2}> { p = Add(f, b) },
                     else_branch = b () => (float[8, 64] q) { q = Neg(f) }> }
        <domain: "own", opset_import: ["": 17]> Shift (u) => (v) { c = Constant<value = float {3}>() v = Add(u, c) }"""
    built = onnx.parser.parse_model(text)
    expected = by_onnxruntime(built, {"x": noise(1)})["y"]
    for tensor in (built.graph.node[-1].attribute[0].g.initializer[0], built.functions[0].node[0].attribute[0].t):
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    (tmp_path / "in").mkdir()
    source = tmp_path / "in" / "m.onnx"
    onnx.save(built, source, save_as_external_data=True, location="data.onnx", size_threshold=0, convert_attribute=True)
    assert anetools.audit(source, {"x": noise(1)}, fix=tmp_path / "fixed.onnx").repair.audit.passed
    assert relative_error(by_onnxruntime(onnx.load(tmp_path / "fixed.onnx"), {"x": noise(1)})["y"], expected) < 1e-6
    with pytest.raises(anetools.AneError, match="which is the input"):
        anetools.audit(source, {"x": noise(1)}, fix=source.with_name("data.onnx"))
