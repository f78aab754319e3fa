"""Models with a state and with several functions."""

import json
from pathlib import Path

import numpy as np
import pytest

import anetools
from support import stateful
from support.onnx_models import relative_error

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.filterwarnings("error::RuntimeWarning")]
STEPS = [stateful.inputs(0, 4), stateful.inputs(4, 1), stateful.inputs(5, 1)]
LOUD = stateful.WEIGHTS * np.float16([[1, 1, 1], [1, 1, 9000]])[..., None, None]  # sums of v1 pass 32768


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return stateful.package(tmp_path_factory.mktemp("steps") / "sound.mlpackage")


@pytest.fixture(scope="module")
def loud(tmp_path_factory):
    return stateful.package(tmp_path_factory.mktemp("steps") / "loud.mlpackage", LOUD)


def errors_by_numpy(path, steps, weights):
    models = {tokens: anetools.load(path, function=name) for name, tokens in stateful.TOKENS.items()}
    state, cache = models[1].make_state(), np.zeros(stateful.CACHE)
    results = [(models[len(x["x"])].predict(x, state)["y"], stateful.step(cache, **x, weights=weights)) for x in steps]
    return max(relative_error(*each) for each in results), relative_error(state.read_state("cache"), cache)


def test_steps_run_in_order_on_the_functions_that_they_fit(sound):
    audit = anetools.audit(sound, STEPS)
    assert (audit.passed, audit.functions, audit.unaudited) == (True, ("prefill", "decode"), ())
    assert audit.outputs["y"].error == pytest.approx(errors_by_numpy(sound, STEPS, stateful.WEIGHTS)[0], rel=1e-3)
    assert 0 < audit.outputs["state cache"].error < 0.005


def test_a_folder_from_a_given_state(loud, ane):
    Path("steps").mkdir()
    quiet = stateful.inputs(4, 1) | {"x": stateful.inputs(4, 1)["x"] / 64}
    np.savez("steps/0.npz", **quiet)
    np.savez("full.npz", cache=np.full(stateful.CACHE, 40000, np.float16))
    result = ane("audit", loud, "-i", "steps")
    assert ("not audited, as no case ran on it: function prefill" in result.stdout, result.stderr) == (True, "")
    assert "accumulator overflow" in ane("audit", loud, "-i", "steps", "--state", "full.npz", status=1).stdout
    assert "expected [4, 64]" in ane("audit", loud, "-i", "steps", "--function", "prefill", status=2).stderr


def stateful_text(tmp_path, shape, body):
    kind = f"tensor<fp16, {shape}>"
    (tmp_path / "m.mil").write_text(
        f"program(1.3) {{ func main<ios18>({kind} x, state<{kind}> s) {{ {kind} old = read_state(input = s);"
        f" {body.replace('T', kind)} write_state(data = new, input = s); {kind} y = relu(x = x); }} -> (y); }}"
    )
    return tmp_path / "m.mil"


@pytest.mark.parametrize("edits", [{}, {"tasks[0].common.task_info.nid": 1}], ids=["graph", "tasks"])
def test_what_only_a_state_shows_fails(edits, tmp_path):
    """One layer's part of it underflows, beside others that are large and right."""
    body = "T small = mul(x = x, y = fp16(0.0001)); T tiny = relu(x = small); T new = add(x = tiny, y = old);"
    model, x = anetools.load(stateful_text(tmp_path, [4, 8, 32], body)), np.ones((4, 8, 32), np.float16)
    if edits:
        model = model.set(edits)
    x[2] = 2e-4
    audit = anetools.audit(model, {"x": x})
    assert (audit.passed, audit.outputs["y"].error, audit.outputs["state s"].worst_row[0]) == (False, 0, 2)
    assert (audit.against, bool(audit.findings)) == ("ideal" if edits else "reference", True)


def test_a_folders_steps_run_by_their_numbers(ane, tmp_path):
    Path("steps").mkdir()
    for at, x in {1: 40000, 2: -40000, 10: 40000}.items():  # 1, 10, 2 would overflow
        np.save(f"steps/{at}.npy", np.full((1, 32), x, np.float16))
    ane("audit", stateful_text(tmp_path, [1, 32], "T new = add(x = x, y = old);"), "-i", "steps")


def test_a_state_that_drifts(tmp_path):
    model = anetools.load(stateful_text(tmp_path, [1, 32], "T new = add(x = x, y = old);"))
    state = model.make_state()
    state.write_state("s", np.full((1, 32), 2048))
    steps = [{"x": np.full((1, 32), 0.9, np.float16)}] * 30  # each is rounded away
    assert anetools.audit(model, steps[:1], state=state).passed
    audit = anetools.audit(model, steps, state=state)
    assert (audit.passed, audit.findings[-1].cause, audit.findings[-1].case) == (False, "carried error", "29")
    assert audit.error == pytest.approx(27 / 2075, rel=0.01)
    assert (state.read_state("s") == 2048).all()


@pytest.mark.parametrize("steps", [STEPS, [stateful.inputs(at, 1) for at in range(4)]], ids=["both", "decode alone"])
def test_a_repair_reaches_every_function(steps, loud, tmp_path):
    fixed = tmp_path / "fixed.mlpackage"
    audit = anetools.audit(loud, steps, fix=fixed)
    assert (audit.passed, audit.findings[0].layer, audit.repair.audit.passed) == (False, "v1", True)
    assert {each.function for each in audit.repair.changes} == {"decode", "prefill"}
    assert max(errors_by_numpy(fixed, STEPS, LOUD)) < 0.01 < min(errors_by_numpy(loud, STEPS, LOUD))
    sizes = [sum(x.stat().st_size for x in path.rglob("*")) for path in (loud, fixed)]
    assert sizes[1] < sizes[0] + LOUD[0, 0].nbytes  # the new weights are still shared


def test_a_fault_that_only_prefill_meets_is_repaired_in_both(tmp_path):
    """The repaired layer feeds the cache, so the functions must still agree on what it holds."""
    weights = stateful.WEIGHTS * np.float16([[1, 1, 1], [1, 1, 6000]])[..., None, None]
    steps = [STEPS[0] | {"x": STEPS[0]["x"].copy()}, *STEPS[1:]]
    steps[0]["x"][0] = np.sign(weights[1, 2, 0])
    path, fixed = stateful.package(tmp_path / "m.mlpackage", weights), tmp_path / "fixed.mlpackage"
    assert anetools.audit(path, steps[1:]).passed
    audit = anetools.audit(path, steps, fix=fixed)
    assert (audit.findings[0].layer, audit.findings[0].case, audit.repair.audit.passed) == ("v1", "0", True)
    assert max(errors_by_numpy(fixed, steps, weights)) < 0.01 < min(errors_by_numpy(path, steps, weights))


def test_a_function_that_cannot_be_audited_keeps_a_repair_from_passing(loud, ane):
    step = stateful.inputs(15, 1)  # where prefill's four tokens have no room
    np.savez("x.npz", **step | {"x": np.sign(LOUD[1, 2, :1]) * np.float16(0.7)})
    report = json.loads(ane("audit", loud, "-i", "x.npz", "--fix", "-o", "f.mlpackage", "--json", status=1).stdout)
    after = report["repair"]["audit"]
    assert (after["passed"], after["unaudited"], after["outputs"]["y"]["error"] < 0.01) == (False, ["prefill"], True)
