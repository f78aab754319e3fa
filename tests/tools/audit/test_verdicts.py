"""What must not pass, what must, and whom the audit blames."""

import json
import tracemalloc

import numpy as np
import pytest

import anetools
from anetools.graph.ops.movement import Transpose
from anetools.graph.ops.reductions import Softmax
from anetools.graph.quantisation import Requantize
from anetools.tools.audit import wording
from anetools.tools.audit.metrics import Metric
from support.common import SHARED
from support.onnx_models import model, saved

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.filterwarnings("error::RuntimeWarning")]
FAULTS = SHARED / "faults"


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def audited(tmp_path, text, inputs, options=None, **weights):
    return anetools.audit(saved(model(text, **weights), tmp_path), inputs, **(options or {}))


@pytest.mark.parametrize("level", [-1e4, -65504, -np.inf])
def test_masked_logits_pass(level, tmp_path):
    mask = np.where(np.arange(16) > 11, level, 0)
    assert audited(tmp_path, "(float[4, 16] x) => (y) { y = Add(x, m) }", {"x": 20 * noise(4, 16)}, m=mask).passed


def test_a_mask_that_the_cpu_computes_passes(tmp_path):
    text = """(float[4, 8] x, int64[8] keep) => (y) { f = Cast<to = 1>(keep) g = CumSum(f, axis)
        m = Mul(g, low) a = MatMul(x, w) s = Add(a, m) y = Softmax(s) }"""
    inputs = {"x": noise(4, 8), "keep": np.arange(8) == 5}
    assert audited(tmp_path, text, inputs, low=-3e38, axis=np.array(0), w=(8, 8)).passed


def test_the_worst_row_and_the_top_class():
    true = noise(2, 5, 7)
    found = true.copy()
    found[1, 3] *= -1
    error = Metric(true, False).of(found)
    assert (error.worst_row, error.worst_row_error, error.top1_agreement) == ((1, 3), 2, 0.9)


@pytest.mark.parametrize("ending", ["y = ArgMax<axis = 1>(t)", "i = ArgMax<axis = 1>(t) y = Cast<to = 1>(i)"])
def test_a_class_is_right_or_wrong(ending, tmp_path):
    x = np.zeros((1, 1000), np.float32)
    x[0, 900:902] = 0.1, 0.2
    audit = audited(tmp_path, f"(float[1, 1000] x) => (y) {{ t = Add(x, b) {ending} }}", {"x": x}, b=np.full(1000, 1e3))
    assert (audit.passed, audit.outputs["y"].mismatches, audit.findings[0].layer) == (False, 1, "t")


@pytest.mark.parametrize(
    ("op", "x", "z", "cause"),
    [
        ("Div", 1, 0, "true value not finite"),
        ("Div", 0, 0, "true value not finite"),
        ("Pow", -2, 0.5, "pow through log2"),
        ("Pow", -2, 3, "pow through log2"),
        ("Pow", np.inf, -1, "pow through log2"),
    ],
)
def test_a_value_that_the_chip_does_not_have(op, x, z, cause, tmp_path):
    inputs = {"x": np.float32([1, 2, x]), "z": np.float32([1, 1, z])}
    audit = audited(tmp_path, f"(float[3] x, float[3] z) => (y) {{ t = {op}(x, z) y = Mul(t, h) }}", inputs, h=0.25)
    assert (audit.passed, audit.findings[0].layer, audit.findings[0].cause) == (False, "t", cause)


@pytest.mark.parametrize("ending", ["y = IsNaN(r)", "n = IsNaN(r) y = Where(n, zero, r)", "y = Neg(r)"])
def test_a_nan_input_is_to_blame_itself(ending, tmp_path):
    text, inputs = f"(float[3] x) => (y) {{ r = Relu(x) {ending} }}", {"x": np.float32([1, np.nan, 2])}
    findings = audited(tmp_path, text, inputs, zero=0.0).findings
    assert [(each.layer, each.cause) for each in findings] == [("x", "true value not finite")]


def test_a_bound_that_fp16_moves(tmp_path):
    audit = audited(tmp_path, "(float[16] x) => (y) { y = Equal(x, k) }", {"x": np.arange(2040.0, 2056)}, k=2049.0)
    assert {each.cause for each in audit.findings} == {"rounding"}
    assert "2049 is 2048" in next(each.message for each in audit.findings if each.layer == "y")


def test_a_true_negative_overflow_ahead_of_a_softmax(tmp_path):
    x = (-40000 + 1000 * noise(4, 8)).astype(np.float16)
    audit = audited(tmp_path, "(float[4, 8] x) => (y) { t = Add(x, x) y = Softmax(t) }", {"x": x})
    assert (audit.passed, audit.findings[0].layer, audit.findings[0].cause) == (False, "t", "fp16 range")


@pytest.mark.parametrize(
    ("ending", "pair", "passes"),
    [
        ("y = ArgMax<axis = 1>(t)", (1000.1, 1000.2), True),
        ("y = ArgMax<axis = 1>(t)", (66000, 90000), False),
        ("y = Greater(t, bound)", (1000.1, 1), True),
        ("r = Round(t) y = Cast<to = 7>(r)", (1000.51, 1), True),
        ("r = Round(t) y = Cast<to = 7>(r)", (3001.1, 1), False),
    ],
)
def test_one_wrong_id_among_many_fails_unless_it_is_a_near_tie(ending, pair, passes, tmp_path):
    x = np.tile(np.float32([2.25, 1.25]), (16000, 1))
    x[777] = pair
    audit = audited(tmp_path, f"(float[16000, 2] x) => (y) {{ t = Relu(x) {ending} }}", {"x": x}, bound=1000.0)
    assert (audit.outputs["y"].mismatches, audit.error < 0.01, audit.passed) == (1, True, passes)
    assert passes or "first at [777, 0]" in audit.findings[0].message


@pytest.mark.parametrize(
    ("body", "x", "z", "cause"),
    [
        ("t = Pow(x, z) y = Add(t, far)", -0.01, 3, "pow through log2"),
        ("t = Mul(x, z) y = Softmax(t)", -300, [[300], [400], [500], [600]], "fp16 range"),
    ],
)
def test_a_fault_that_this_input_hides_is_fatal(body, x, z, cause, tmp_path):
    inputs = {"x": np.ones((4, 8), np.float32), "z": np.ones((4, 8), np.float32)}
    inputs["x"][:, :1], inputs["z"][:, :1] = x, z
    audit = audited(tmp_path, f"(float[4, 8] x, float[4, 8] z) => (y) {{ {body} }}", inputs, far=500 * noise(8))
    assert (audit.error < 0.01, audit.passed, audit.findings[0].layer, audit.findings[0].cause) == (
        True,
        False,
        "t",
        cause,
    )


@pytest.mark.parametrize("level", [-33000, -40000, -59000])
@pytest.mark.parametrize(
    "body", ["a = Add(x, m) s = Add(a, m)", "a = Add(x, m) s = Mul(a, two)", "a = Add(m, m) s = Add(x, a)"]
)
def test_masks_that_add_up_beyond_fp16_are_no_fault(body, level, tmp_path, recwarn):
    path = saved(model(f"(float[8, 8] x, float[8, 8] m) => (y) {{ {body} y = Softmax(s) }}", two=2.0), tmp_path)
    inputs = {"x": noise(8, 8), "m": np.triu(np.full((8, 8), float(level)), 1)}
    anetools.run(anetools.load(path), inputs)
    assert not [each for each in recwarn if "overflow" in str(each.message)]
    assert anetools.audit(path, inputs).passed


@pytest.mark.parametrize(
    ("level", "chip", "passes"), [(-np.inf, "m4", False), (-1e9, "m4", False), (-65504, "m4", True), (-1e9, "m1", True)]
)
def test_an_infinite_mask_fails_where_it_is_a_known_defect(level, chip, passes, tmp_path):
    inputs = {"x": 9 * noise(8, 8), "m": np.triu(np.full((8, 8), float(level)), 1)}
    text = "(float[8, 8] x, float[8, 8] m) => (y) { s = Add(x, m) y = Softmax(s) }"
    assert audited(tmp_path, text, inputs, {"generation": chip}).passed
    audit = audited(tmp_path, text, inputs, {"generation": chip, "partition": "coreml"})
    assert audit.passed == passes
    assert passes or audit.findings[0].message.startswith("infinite-mask")


@pytest.mark.parametrize(("first", "passes"), [(1, True), (1501, False), (3001, False)])
def test_integers_that_pass_2048_on_the_engine(first, passes, tmp_path, recwarn):
    text = "(int32[2] ids) => (y) { real = Cast<to = 1>(ids) y = Add(real, offset) }"
    inputs = {"ids": np.int32([first, 2])}
    audit = audited(tmp_path, text, inputs, offset=1000.0)
    assert audit.error < 1e-3
    assert (audit.passed, [each.cause for each in audit.findings[:1]]) == (passes, ["integer overflow"] * (not passes))
    anetools.run(anetools.load(saved(model(text, offset=1000.0), tmp_path)), inputs)
    assert any("whole numbers that float16 cannot hold" in str(each.message) for each in recwarn) != passes


@pytest.mark.parametrize(("op", "body"), [(Softmax, "y = Softmax(r)"), (Transpose, "y = Transpose(r)")])
def test_a_miscompile_is_our_fault(op, body, tmp_path, monkeypatch):
    loaded = anetools.load(saved(model(f"(float[8, 8] x) => (y) {{ r = Relu(x) {body} }}"), tmp_path))
    meaning = op.evaluate
    monkeypatch.setattr(op, "evaluate", lambda self, x: meaning(self, x)[::-1])  # which its tasks now do not compute
    first = anetools.audit(loaded, {"x": noise(8, 8)}).findings[0]
    assert (first.layer, first.cause) == ("y", "our fault")


def test_after_set_the_graph_is_no_reference(tmp_path):
    b = anetools.Builder()
    b.output("y", b.conv(b.input("x", (1, 8, 1, 1)), noise(8, 8, 1, 1)))
    text = "(float[1, 8, 1, 1] x) => (y) { c = Conv(x, w) y = CumSum(c, one) }"
    loaded = anetools.load(saved(model(text, w=(8, 8, 1, 1), one=np.array(1)), tmp_path))
    for each in (b.build(), loaded):
        edited, inputs = each.set({"tasks[0].ne.post_scale.scale": 2}), {"x": noise(1, 8, 1, 1)}
        audit = anetools.audit(edited, inputs)
        assert (audit.against, audit.passed, anetools.audit(each, inputs).against) == ("ideal", True, "reference")
        with pytest.raises(anetools.AneError, match="tasks that were edited"):
            anetools.run(edited, inputs, arithmetic="reference")


def test_a_program_that_would_hang_fails():
    b = anetools.Builder()
    b.output("y", b.conv(b.input("x", (1, 8, 1, 1)), noise(8, 8, 1, 1)))
    audit = anetools.audit(b.build().set({"tasks[0].common.tile_cfg.tile_height": 0}), {"x": noise(1, 8, 1, 1)})
    assert (audit.passed, audit.error < 0.01, audit.findings[0].cause) == (False, True, "device hazard")


@pytest.mark.parametrize(
    ("value", "start", "chip", "met", "passes"),
    [(4096, 1, "h13", 1, False), (4000, 1, "h13", 1, True), (4096, 0, "h13", 0, True), (4096, 1, "h16", 0, True)],
)
def test_a_known_defect_is_listed_and_its_values_fail(value, start, chip, met, passes, tmp_path):
    text = f"""program(1.3) {{ func main<ios18>(tensor<fp16, [2, 9]> x) {{ tensor<fp16, [2, 4]> y = slice_by_size(x = x,
        begin = tensor<int32, [2]>([0, {start}]), size = tensor<int32, [2]>([2, 4])); }} -> (y); }}"""
    (tmp_path / "m.mil").write_text(text)
    audit = anetools.audit(
        anetools.load(tmp_path / "m.mil", generation=chip), {"x": np.full((2, 9), value, np.float16)}
    )
    assert (audit.passed, [each.name for each in audit.defects]) == (passes, ["column-slice"] * met)


def test_the_memory_limit_holds(tmp_path):
    text = "(float[256, 1024] x) => (y) { a = Tanh(x) b = Mul(a, x) c = Softmax(b) d = Add(c, a) y = Sigmoid(d) }"
    loaded, inputs = anetools.load(saved(model(text), tmp_path)), {"x": noise(256, 1024).astype(np.float32)}
    anetools.audit(loaded, inputs)
    tracemalloc.start()
    anetools.audit(loaded, inputs, rtol=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with anetools.limits(memory=peak), pytest.raises(anetools.AneError, match="bytes that an audit holds"):
        anetools.audit(loaded, inputs)
    with anetools.limits(memory=3 * peak):
        anetools.audit(loaded, inputs)


def test_advice_can_be_followed():
    assert "by 1024 " in wording.underflow(1, 1e-6, 1e-5).advice
    for each in (wording.underflow(1, 1e-22, 1e-20), wording.underflow(0.5, 1e-7, 1e4), wording.dropped(1, 64, 1e-19)):
        assert "keep the layer in float32" in each.advice


def quantised(weights, bits):
    scale = np.abs(weights).max() / (2 ** (bits - 1) - 0.5)
    return np.clip(np.rint(weights / scale), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1).astype(np.int8), scale


def network(path, bits=None, steps=None):
    """Five layers, whose names the quantised twin does not share. `steps` are those of their inputs."""
    from onnx import numpy_helper

    lines, weights, codes, x = [], {}, [], "x"
    for at in range(5):
        name, weights[f"w{at}"] = f"{'q' if bits else 'f'}{at}", noise(32, 32, seed=at) / 4
        if steps:
            lines += [f"c{at} = QuantizeLinear({x}, t{at}, zero) d{at} = DequantizeLinear(c{at}, t{at}, zero)"]
            x, weights[f"t{at}"] = f"d{at}", steps[at]
        if bits:
            values, weights[f"s{at}"] = quantised(weights.pop(f"w{at}"), bits[at])
            codes.append(numpy_helper.from_array(values, f"k{at}"))
            lines += [f"w{at} = DequantizeLinear(k{at}, s{at})"]
        lines += [f"{name} = MatMul({x}, w{at}) {(x := f'r{at}')} = Relu({name})"]
    built = model(f"(float[16, 32] x) => (y) {{ {' '.join(lines)} y = Identity({x}) }}", **weights)
    built.graph.initializer.extend([*codes, numpy_helper.from_array(np.int8(0), "zero")])
    path.write_bytes(built.SerializeToString())
    return path


@pytest.mark.parametrize("culprit", [0, 2, 4])
def test_against_names_the_layer_with_the_fewest_bits(culprit, ane, tmp_path):
    network(tmp_path / "f.onnx"), network(tmp_path / "q.onnx", [2 if at == culprit else 8 for at in range(5)])
    np.save("x.npy", noise(16, 32, seed=9))
    command = "audit", tmp_path / "q.onnx", "-i", "x.npy"
    assert "what quantisation loses is not counted" in ane(*command).stdout.splitlines()[-1]
    assert "quantisation" not in ane("audit", tmp_path / "f.onnx", "-i", "x.npy").stdout
    report = json.loads(ane(*command, "--against", tmp_path / "f.onnx", "--json", status=1).stdout)
    first, second = report["findings"][:2]
    assert (first["layer"], first["cause"], first["numbers"]["levels"] <= 4) == (f"q{culprit}", "quantisation", True)
    assert 10 * second["adds"] < first["adds"] == pytest.approx(report["outputs"]["y"]["error"], rel=0.1)
    assert report["quantisation"]["chip_error"] < 0.01 < report["quantisation"]["error"]


@pytest.mark.parametrize("chip", ["h13", "h17"])
@pytest.mark.parametrize("x", [np.full((16, 32), 0.49999 * 0.0625), noise(16, 32)], ids=["all at ties", "noise"])
def test_ties_in_a_quantiser_are_no_error(x, chip, tmp_path):
    loaded = anetools.load(network(tmp_path / "q.onnx", [8] * 5, [0.0625] * 5), generation=chip)
    chips, true = (anetools.run(loaded, {"x": x}, arithmetic=each)["y"] for each in ("exact", "reference"))
    audit = anetools.audit(loaded, {"x": x})
    assert audit.error < 0.002 < 0.01 < Metric(true, False).of(chips).error
    assert "tie between two codes" in audit.notes[0]


def test_codes_that_are_one_off_at_no_tie_fail(tmp_path, monkeypatch):
    loaded = anetools.load(network(tmp_path / "q.onnx", [8] * 5, [0.0625] * 5))
    meaning = Requantize.evaluate  # which its tasks now miss by a third of a step
    monkeypatch.setattr(Requantize, "evaluate", lambda self, x: meaning(self, x + 0.02 * (not self.input_codes)))
    audit = anetools.audit(loaded, {"x": noise(16, 32)})
    assert not audit.passed
    assert np.hypot.reduce([each.adds for each in audit.findings]) <= 1.05 * audit.error


def test_against_counts_a_coarse_input_to_its_layer(tmp_path):
    coarse = network(tmp_path / "q.onnx", [8] * 5, [0.0625, 0.0625, 0.0625, 1, 0.0625])
    audit = anetools.audit(coarse, {"x": noise(16, 32, seed=9)}, against=network(tmp_path / "f.onnx"))
    assert (audit.findings[0].layer, "input is quantised" in audit.findings[0].message) == ("q3", True)
    assert audit.findings[0].adds == pytest.approx(audit.quantisation.error, rel=0.2)


@pytest.mark.parametrize("chip", ["h13", "h17"])
def test_int8_weights_overflow_in_their_own_units(chip, tmp_path):
    """The true results are small. A headroom of 1 must lie where the chip starts to overflow."""
    from onnx import numpy_helper

    built = model("(float[1, 512] x) => (y) { w = DequantizeLinear(k, s) y = MatMul(x, w) }", s=2.0**-13)
    built.graph.initializer.append(numpy_helper.from_array(np.full((512, 16), 127, np.int8), "k"))
    loaded = anetools.load(saved(built, tmp_path), generation=chip)
    headroom = anetools.audit(loaded, {"x": np.full((1, 512), 0.125)}).headroom[0].headroom
    below, above = (anetools.audit(loaded, {"x": np.full((1, 512), 0.125 * headroom * x)}) for x in (0.9, 1.1))
    assert (below.passed, above.passed, above.findings[0].cause) == (True, False, "accumulator overflow")
    assert above.findings[0].adds == pytest.approx(above.error, rel=0.5)


def shared_cases(group):
    listed = json.loads((FAULTS / "manifest.json").read_text()) if FAULTS.exists() else []
    return [pytest.param(x, id=x["name"]) for x in listed if x["group"] == group]


def shared_audit(case, generation):
    return anetools.audit(FAULTS / case["file"], dict(np.load(FAULTS / f"{case['name']}.npz")), generation=generation)


@pytest.mark.parametrize("case", shared_cases("audit"))
def test_a_shared_fault_is_named_first(case):
    expected = {
        "masked_logit": ("a", "accumulator overflow"),
        "attention_sink": ("y", "table error"),
        "true_infinity": ("t", "true value not finite"),
        "wrong_class": ("t", "rounding"),
    }
    audit = shared_audit(case, case.get("generation"))
    assert (audit.passed, audit.findings[0].layer, audit.findings[0].cause) == (False, *expected[case["name"]])


@pytest.mark.parametrize("case", shared_cases("defect"))
def test_a_shared_defect_is_named(case):
    chip = {"column_slice": "h13", "half_argmax": "h18"}.get(case["name"], "h16" if "mask" in case["name"] else "h17")
    assert case["name"].replace("_", "-") in [each.name for each in shared_audit(case, chip).defects]
