"""The ranking, and the numbers of the findings."""

import numpy as np
import pytest

import anetools
from anetools.tools.audit import reference as injection
from anetools.tools.audit.attribution import attribute
from support.onnx_models import model, saved

pytestmark = pytest.mark.filterwarnings("ignore")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(8, 64)).astype(np.float16)


def audit_of(tmp_path, body, x=X, **weights):
    built = model(f"(float[8, 64] x) => (y) {{ {body} }}", **weights)
    return anetools.audit(saved(built, tmp_path), {"x": x})


def log_of_sum():
    b = anetools.Builder()
    powers = b.activation(b.input("x", (1, 32, 1, 1)), function="exp", name="powers")
    b.output("y", b.activation(b.reduce(powers, function="sum", axes=[1], name="total"), function="log"))
    return b.build(), {"x": np.full((1, 32, 1, 1), 7.7, np.float16)}


def test_ops_have_their_names_and_the_true_value():
    audit = anetools.audit(*log_of_sum())
    (finding,) = audit.findings
    true = 32 * np.exp(float(np.float16(7.7)))
    assert (audit.against, finding.layer, finding.cause) == ("reference", "total", "fp16 range")
    assert finding.numbers["true_value"] == pytest.approx(true, rel=1e-3)
    assert audit.outputs["y"].relative_l2 == finding.adds == 1  # the chip gives 0
    assert audit.headroom[0].layer == "total"
    assert audit.headroom[0].headroom == pytest.approx(65504 / true, rel=1e-3)


def test_a_binary_is_compared_with_ideal_arithmetic_and_says_what_that_hides(tmp_path):
    program, inputs = log_of_sum()
    anetools.save(program, tmp_path / "p.hwx")
    audit = anetools.audit(tmp_path / "p.hwx", inputs)
    assert (audit.against, audit.passed) == ("ideal", False)
    assert [each.cause for each in audit.findings] == ["fp16 range"]
    assert "cannot see table error" in audit.notes[0]


def test_a_binary_shows_dropped_products_but_not_its_table(tmp_path):
    def audited(weights, activation):
        b = anetools.Builder()
        b.output("y", b.linear(b.input("x", (8, 64)), weights=weights, activation=activation))
        anetools.save(b.build(), tmp_path / "p.hwx")
        return anetools.audit(b.build(), {"x": X}), anetools.audit(tmp_path / "p.hwx", {"x": X})

    weights = RNG.normal(size=(64, 64))
    assert [each.findings[0].cause for each in audited(weights * 1e-4, None)] == ["dropped products"] * 2
    as_ops, as_binary = audited(weights * 0.02, "gelu")
    assert (as_ops.findings[0].cause, as_ops.passed, as_binary.passed) == ("table error", False, True)


def test_the_ranking_is_by_the_output_and_not_by_a_layers_own_error(tmp_path):
    """`ruined` loses all of a branch that hardly counts. `shifted` only rounds, but its offset then cancels."""
    body = "ruined = MatMul(x, tiny) shifted = Add(x, big) back = Sub(shifted, big) y = Add(back, ruined)"
    audit = audit_of(tmp_path, body, tiny=RNG.normal(size=(64, 64)) * 1e-6, big=np.full(64, 1500.0))
    (finding,) = audit.findings
    assert (finding.layer, finding.cause) == ("shifted", "rounding")
    assert finding.adds == pytest.approx(12**-0.5 / X.astype(float).std(), rel=0.1)  # steps of 1
    assert finding.local_error < 1e-3 < 0.9 < next(each.local_error for each in audit.errors if each.layer == "ruined")


def test_one_fault_neither_hides_another_nor_blames_what_follows(tmp_path):
    body = """big = Mul(x, k) sum = Add(big, x) norm = LayerNormalization(sum, one)
        small = MatMul(norm, tiny) act = Relu(small) y = Mul(act, k)"""
    audit = audit_of(tmp_path, body, k=np.full(64, 6e4), one=np.ones(64), tiny=RNG.normal(size=(64, 64)) * 3e-5)
    assert {each.layer: each.cause for each in audit.findings} == {"big": "fp16 range", "small": "dropped products"}


def test_a_sum_that_overflows_only_on_its_way(tmp_path):
    weights = np.repeat([[1500.0], [-1499.0]], 32, 0) * np.ones(64)
    audit = audit_of(tmp_path, "y = MatMul(x, w)", np.ones((8, 64), np.float16), w=weights)
    assert audit.findings[0].cause == "accumulator overflow"
    assert (audit.findings[0].numbers["true_value"], audit.findings[0].numbers["bound"]) == (32, 32 * 2999)
    assert audit.outputs["y"].not_finite == 8 * 64


def test_a_division_of_0_by_0_is_harmless_on_the_chip(tmp_path):
    audit = audit_of(tmp_path, "r = Relu(x) padded = Add(r, tiny) y = Div(r, padded)", tiny=1e-12)
    assert (audit.passed, audit.findings) == (True, ())


def test_a_table_of_straight_lines_only_rounds():
    b = anetools.Builder()
    b.output("y", b.activation(b.input("x", (8, 64)), function=anetools.Activation.clamp(0.1, 0.1003)))
    assert [each.cause for each in anetools.audit(b.build(), {"x": X}, rtol=0).findings] == ["rounding"]


def test_an_input_beyond_fp16_is_to_blame_itself(tmp_path):
    audit = audit_of(tmp_path, "y = Mul(x, k)", X.astype(np.float32) * 1e5, k=np.array(1e-3))
    assert [(each.layer, each.cause) for each in audit.findings] == [("x", "fp16 range")]


def test_several_inputs_give_the_worst_of_each_figure():
    program, inputs = log_of_sum()
    harmless = {"x": inputs["x"] / 2}
    assert anetools.audit(program, harmless).passed
    audit = anetools.audit(program, [harmless, inputs, harmless])
    assert (audit.passed, audit.outputs["y"].case, audit.findings[0].case) == (False, "1", "1")


class Sum:
    """Independent errors of known sizes."""

    def __init__(self, sizes):
        self.sizes, self.runs = sizes, 0

    def cost(self, layers):
        return 1.0

    def effect(self, layers):
        self.runs += 1
        return [np.where(np.isin(np.arange(len(self.sizes)), layers), self.sizes, 0)]


@pytest.mark.parametrize("culprit", [0, 77, 199])
def test_the_search_finds_one_layer_of_200_that_nothing_points_to(culprit):
    experiment = Sum(np.where(np.arange(200) == culprit, 0.02, 1e-4))
    shares = attribute([3e-4] * 200, experiment, runs=10, error=0.02, rtol=0.01)
    assert (np.argmax(shares.adds), shares.is_estimate[culprit]) == (culprit, False)
    assert shares.adds[culprit] == pytest.approx(0.02)
    assert experiment.runs <= 10


def test_the_work_does_not_grow_with_the_square_of_the_depth(tmp_path, monkeypatch):
    depth, evaluated = 40, []
    walk = injection.walk
    monkeypatch.setattr(injection, "walk", lambda nodes, *rest: (evaluated.append(len(nodes)), walk(nodes, *rest))[1])
    names = ["x", *(f"h{at}" for at in range(depth - 1)), "y"]
    body = " ".join(f"{after} = Tanh({before})" for before, after in zip(names, names[1:], strict=False))
    assert audit_of(tmp_path, body).findings
    assert sum(evaluated) <= 10 * (depth + 2)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([], {}, "inputs: found a list, expected a mapping"),
        (np.zeros(3), {}, "inputs: found a ndarray"),
        ({}, {}, "found no array for x"),
        (None, {"rtol": float("nan")}, "rtol: found nan"),
        (None, {"fix": "out.onnx"}, "fix: found a loaded model"),
    ],
)
def test_refusals(inputs, options, message):
    program, sound = log_of_sum()
    with pytest.raises(anetools.AneError, match=message):
        anetools.audit(program, sound if inputs is None else inputs, **options)


@pytest.mark.parametrize("value", [1000, 3000])
def test_a_binarys_headroom_is_its_accumulators_where_a_scale_hides_the_sum(tmp_path, value):
    b = anetools.Builder()
    b.output("y", b.conv(b.input("x", (1, 16, 1, 1)), np.ones((1, 16, 1, 1))))
    anetools.save(b.build().set({"tasks[0].ne.post_scale.scale": 2**-10}), tmp_path / "p.hwx")
    least = anetools.audit(tmp_path / "p.hwx", {"x": np.full((16, 1, 1), value)}).headroom[0]
    assert (least.limit_of, least.headroom) == ("accumulator", pytest.approx(32768 / (16 * value)))
