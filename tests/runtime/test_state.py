"""A cache that is written at a run-time position, against the same decoder in NumPy."""

import json
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import anetools
from support import stateful
from support.mil import mil_text
from support.stateful import CACHE, CONTEXT, inputs

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return stateful.package(tmp_path_factory.mktemp("state") / "decoder.mlpackage")


def close(found, expected, tolerance=0.01):
    return np.abs(found - expected).max() <= tolerance * np.abs(expected).max()


@pytest.mark.parametrize("generation", ["m1", "m2", "m4", "m5"])
def test_prefill_and_decode_share_a_cache(package, generation):
    decode, prefill = (anetools.load(package, generation=generation, function=name) for name in (None, "prefill"))
    assert decode.functions == ("decode", "prefill")
    state, cache = decode.make_state(), np.zeros(CACHE)
    for model, given in [
        (prefill, inputs(0, 4)),
        (decode, inputs(4, 1)),
        (prefill, inputs(5, 4)),
        (decode, inputs(9, 1)),
    ]:
        assert close(model.predict(given, state)["y"], stateful.step(cache, **given))
        assert close(state.read_state("cache"), cache)
        assert len(model.programs) == 1
    assert not [each for each in anetools.check(decode) if each.severity == "error"]


def test_the_cache_is_not_copied(package):
    model = anetools.load(package)
    state = model.make_state()
    model.predict(inputs(0, 1), state)
    before = state.arrays["cache"]
    model.predict(inputs(1, 1), state)
    assert np.shares_memory(before, state.arrays["cache"])
    assert max(step.result.size for step in anetools.trace(model, inputs(2, 1), state=state)) < np.prod(CACHE) / 2


@pytest.mark.parametrize(("arithmetic", "tolerance"), [("ideal", 0.002), ("reference", 1e-9)])
def test_the_other_arithmetics_keep_a_state(package, arithmetic, tolerance):
    model, cache = anetools.load(package), np.zeros(CACHE)
    state = model.make_state()
    for position in range(3):
        y = anetools.run(model, inputs(position, 1), arithmetic=arithmetic, state=state)["y"]
        assert close(y, stateful.step(cache, **inputs(position, 1)), tolerance)


def test_a_position_beyond_the_cache_is_refused_before_anything_is_written(package):
    model = anetools.load(package, function="prefill")
    state = model.make_state()
    with pytest.raises(anetools.AneError, match=f"position: found {CONTEXT - 3}, expected 0 to {CONTEXT - 4}"):
        model.predict(inputs(CONTEXT - 3, 4), state)
    assert not state.read_state("cache").any()
    with pytest.raises(anetools.AneError, match="make_state"):
        model.predict(inputs(0, 4))
    with pytest.raises(anetools.AneError, match=r"expected \[4, 2, 16, 32\]"):
        state.write_state("cache", np.zeros(3))


def test_a_written_state_is_read_and_stays_the_callers(package):
    model, cache = pickle.loads(pickle.dumps(anetools.load(package))), np.random.default_rng(1).normal(size=CACHE)
    state, given = model.make_state(), cache.astype(np.float16)
    state.write_state("cache", given)
    y = model.predict(inputs(7, 1), state)["y"]
    assert np.array_equal(given, cache.astype(np.float16))
    assert close(y, stateful.step(cache, **inputs(7, 1)))


def test_the_command_carries_a_state_through_cases_and_files(ane, package, tmp_path):
    (tmp_path / "cases").mkdir()
    cache = np.zeros(CACHE)
    for position in (0, 1, 2):
        np.savez(f"cases/{position}.npz" if position < 2 else "last.npz", **inputs(position, 1))
        expected = stateful.step(cache, **inputs(position, 1))
    ane("run", package, "-i", "cases", "--save-state", "two.npz")
    report = ane(
        "run", package, "-i", "last.npz", "--state", "two.npz", "--save-state", "three.npz", "-o", "y.npy", "--json"
    )
    assert close(np.load("y.npy"), expected) and close(np.load("three.npz")["cache"], cache)
    assert json.loads(report.stdout)["grade"] == "inferred"


def test_every_command_takes_the_model(ane, package):
    np.savez("x.npz", **inputs(0, 1))
    assert "prefill" in ane("info", package).stdout and "state" in ane("info", package).stdout
    findings = json.loads(ane("check", package, "--json").stdout)["findings"]
    assert {each["function"] for each in findings} == {"decode", "prefill"}
    assert "This is the function decode" in ane("cost", package).stdout
    ane("view", package, "-i", "x.npz", "-o", "page.html")
    ane("run", package, "-i", "x.npz", "--drift")
    assert "expected one of" in ane("info", package, "--function", "other", status=2).output
    ane("asm", package, "-o", "alone.hwx")
    assert "only its model can set" in ane("run", "alone.hwx", "-i", "x.npz", status=2).output


def test_diff_covers_every_function_and_the_state(ane, package, monkeypatch):
    assert not anetools.diff(package, package)
    monkeypatch.setitem(stateful.TOKENS, "prefill", 2)
    longer = stateful.package("longer.mlpackage")
    assert {each.function for each in anetools.diff(package, longer)} == {"prefill"}
    report = json.loads(ane("diff", package, longer, "--json", status=1).stdout)
    assert not report["equal"] and [each["equal"] for each in report["functions"]] == [True, False]
    result = ane("diff", package, longer, "--function", "decode", "--run")
    assert "run: grade: inferred (" in result.stdout and not result.stderr

    monkeypatch.delitem(stateful.TOKENS, "prefill")
    weights = stateful.WEIGHTS.copy()
    weights[-1, 1] *= 2  # the last layer's keys
    stdout = ane("diff", package, stateful.package("keys.mlpackage", weights), "--run", status=1).stdout
    assert "functions.prefill" in stdout and "run: cache: 64 of 4096 elements differ" in stdout


@pytest.mark.parametrize("command", ["asm", "disasm", "extract"])
def test_no_function_is_left_out_in_silence(ane, package, command):
    assert "only the function decode, without prefill" in ane(command, package, "-o", "one").stderr
    assert "only the function" not in ane(command, package, "-o", "other", "--function", "prefill").stderr


def test_a_digest_holds_every_function(ane, package, monkeypatch):
    ane("disasm", package, "--digest", "-o", "all.yaml")
    ane("diff", "all.yaml", package)
    ane("disasm", package, "--digest", "-o", "one.yaml", "--function", "prefill")
    ane("diff", "one.yaml", package, "--function", "prefill")
    original = stateful._function
    monkeypatch.setattr(stateful, "_function", lambda tokens, weights: original(tokens, weights * min(tokens, 2)))
    assert [each.path for each in anetools.diff("all.yaml", stateful.package("other.mlpackage"))] == [
        "host.functions.prefill"
    ]


def onnx_model(path, body, signature, opset=18):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {signature} {{ {body} }}')
    onnx.save(model, path)
    return anetools.load(path), onnxruntime.InferenceSession(path)


def agree(model, session, at):
    rng = np.random.default_rng(0)
    given = {x.name: rng.integers(-9, 9, x.shape).astype(np.float32) for x in model.inputs} | {"at": np.array([at])}
    kept = {name: array.copy() for name, array in given.items()}
    found = anetools.run(model, given)
    for output, expected in zip(session.get_outputs(), session.run(None, kept), strict=True):
        assert np.array_equal(found[output.name], expected), output.name
    assert all(np.array_equal(given[name], kept[name]) for name in kept)


ONE = "one = Constant<value_ints = [1]>() "
SCATTER = ONE + "i = Unsqueeze(at, one) r = Relu(x) new = ScatterND(cache, i, r) "


@pytest.mark.parametrize("at", [0, 3, -2])
@pytest.mark.parametrize(
    "body",
    [
        SCATTER + "y = Add(new, new)",
        SCATTER + "y = Sub(new, cache)",  # the old value is read after the update
        SCATTER + "n = Neg(x) again = ScatterND(new, i, n) y = Sub(new, again)",
        SCATTER + "n = Neg(x) other = ScatterND(cache, i, n) y = Sub(new, other)",
        SCATTER + "end = Add(at, one) row = Slice(new, at, end) y = Mul(new, row)",
        SCATTER
        + "c = CumSum(new, one) s = Slice(c, at, end) again = ScatterND(new, i, s) y = Sub(again, cache)".replace(
            "c = ", "end = Add(at, one) c = "
        ),
    ],
)
def test_onnx_updates_in_place_and_keeps_every_old_value(tmp_path, body, at):
    signature = "(float[8, 40] cache, float[1, 40] x, int64[1] at) => (float[8, 40] y, float[8, 40] new)"
    model, session = onnx_model(tmp_path / "m.onnx", body, signature)
    agree(model, session, at)
    assert len(model.programs) == 1 + ("CumSum" in body or "other" in body)


def test_onnx_slices_at_a_position_and_refuses_a_size_that_varies(tmp_path):
    signature = "(float[4, 40] x, int64[1] at) => (float[4, 1] y)"
    agree(*onnx_model(tmp_path / "m.onnx", ONE + "end = Add(at, one) y = Slice(x, at, end, one)", signature), 33)
    with pytest.raises(anetools.AneError, match="data-dependent shape"):
        onnx_model(tmp_path / "m.onnx", ONE + "y = Slice(x, one, at, one)", signature)


def test_extract_says_why_nothing_is_on_the_engine(ane, tmp_path):
    (tmp_path / "m.mil").write_text(mil_text("tensor<fp32, [4]> x", "tensor<fp32, [4]> y = relu(x = x)"))
    assert "--partition engine" in ane("extract", tmp_path / "m.mil", status=2).output


def test_a_range_may_start_at_a_position(tmp_path):
    lines = "int32 end = add(x = at, y = int32(3))", "tensor<int32, [?]> y = range_1d(start = at, end = end, step = 1)"
    (tmp_path / "m.mil").write_text(mil_text("int32 at", *lines))
    assert anetools.run(tmp_path / "m.mil", {"at": 5})["y"].tolist() == [5, 6, 7]
