"""Branches, loops and lists, against the same steps in Python."""

import numpy as np
import pytest

import anetools
from anetools import AneError
from support.mil import converted, mil_text

pytestmark = pytest.mark.filterwarnings("ignore")
X, W = np.float32([[1, -2, 3, 0.5]]), np.arange(16, dtype=np.float32).reshape(4, 4) / 8 - 1


def forked(gain=2.0, first=1.0):
    def build(mb, x):
        a = mb.mul(x=mb.relu(x=mb.mul(x=x, y=first, name="wide")), y=1 / first, name="a")
        is_positive = mb.greater(x=mb.reduce_sum(x=x), y=0.0)
        b = mb.cond(
            pred=is_positive,
            _true_fn=lambda: mb.linear(x=a, weight=W, name="dense"),
            _false_fn=lambda: mb.mul(x=a, y=gain),
            name="fork",
        )
        return mb.add(x=b, y=a, name="y")

    return converted(build, {"x": (1, 4)})


@pytest.mark.parametrize("partition", ["coreml", "engine"])
def test_a_branch_runs_on_the_cpu_between_programs(partition):
    model = anetools.load(forked(), generation="m4", partition=partition)
    assert len(model.programs) == 2 and any(each.op == "cond" for each in model.cpu_layers)
    for x, expected in [(X, X.clip(0) @ W.T + X.clip(0)), (-X, 3 * (-X).clip(0))]:
        assert np.array_equal(model.predict({"x": x})["y"], expected)
        assert np.array_equal(anetools.run(model, {"x": x}, arithmetic="reference")["y"], expected)


def test_the_commands_take_a_branch_and_see_into_it(ane):
    for name, gain in (("a", 2.0), ("same", 2.0), ("b", 3.0)):
        forked(gain).save(f"{name}.mlpackage")
    np.save("x.npy", X)
    for command in (["info"], ["check"], ["cost"], ["audit", "--input", "x.npy"], ["diff", "same.mlpackage"]):
        ane(command[0], "a.mlpackage", *command[1:])
    assert "fork" in ane("diff", "a.mlpackage", "b.mlpackage", status=1).output
    (summary,) = anetools.plan("a.mlpackage", "m4").summaries
    assert (summary.segments, summary.eligible_share) == (2, 0)
    assert {"fork", "dense_cast_fp16"} <= {name for each in summary.refusals for name in each.layers}


def test_a_repair_keeps_what_a_branch_reads(ane):
    forked(first=4096.0).save("m.mlpackage")
    np.save("x.npy", 16 * X)
    ane("audit", "m.mlpackage", "--input", "x.npy", "--fix", "-o", "fixed.mlpackage")
    y = anetools.load("fixed.mlpackage").predict({"x": 16 * X})["y"]
    assert np.allclose(y, 16 * (X.clip(0) @ W.T + X.clip(0)), rtol=0.01)


BRANCH = """tensor<fp16, [2]> y = cond(pred = {})
      block0() {{ tensor<fp16, [2]> t = relu(x = x); write_state(data = t, input = s); }} -> (t),
      block1() {{ tensor<fp16, [2]> t = read_state(input = s); }} -> (t)"""
COUNT = """int32 n, tensor<fp16, [2]> y = while_loop(loop_vars = (int32(0), x))
      test(int32 i, tensor<fp16, [2]> v) {{ bool c = less(x = i, y = turns); }} -> (c),
      body(int32 i, tensor<fp16, [2]> v) {{
        int32 j = add(x = i, y = int32({})); tensor<fp16, [2]> w = add(x = v, y = x); write_state(data = w, input = s);
      }} -> (j, w)"""


def loaded(tmp_path, inputs, *statements, **options):
    text = mil_text(f"tensor<fp16, [2]> x, state<tensor<fp16, [2]>> s{inputs}", *statements)
    (tmp_path / "m.mil").write_text(text)
    return anetools.load(tmp_path / "m.mil", **options)


def test_a_constant_predicate_inlines_its_branch(tmp_path):
    model = loaded(tmp_path, "", BRANCH.format("true"), partition="engine")
    state = model.make_state()
    assert not model.cpu_layers and model.predict({"x": [-1, 2]}, state)["y"].tolist() == [0, 2]
    assert state.read_state("s").tolist() == [0, 2]


def test_blocks_write_states(tmp_path):
    model = loaded(tmp_path, ", bool p", BRANCH.format("p"))
    state = model.make_state()
    results = model.predict([{"x": [1, 2], "p": False}, {"x": [3, 4], "p": True}, {"x": [5, 6], "p": False}], state)
    assert [each["y"].tolist() for each in results] == [[0, 0], [3, 4], [3, 4]]
    model = loaded(tmp_path, ", int32 turns", COUNT.format(1))
    for turns, stored in ((0, [3, 4]), (3, [4, 8])):
        assert model.predict({"x": [1, 2], "turns": turns}, state)["y"].tolist() == [turns + 1, 2 * turns + 2]
        assert state.read_state("s").tolist() == stored


def test_an_endless_loop_meets_the_work_limit(tmp_path):
    model = loaded(tmp_path, ", int32 turns", COUNT.format(0))
    with anetools.limits(work=10**10), pytest.raises(AneError, match="line 5: n: work of the loop.*work limit"):
        anetools.run(model, {"x": [1, 2], "turns": 1})


def test_a_loop_may_not_change_a_shape(tmp_path):
    growing = COUNT.format(1).replace("[2]> w = add(x = v, y = x)", "[?]> w = concat(values = (v, x), axis = 0)")
    with pytest.raises(AneError, match=r"data-dependent shape.*\[2\] and \[4\]"):
        loaded(tmp_path, ", int32 turns", growing.replace("write_state(data = w, input = s);", ""))


@pytest.mark.parametrize(
    "statement",
    [
        "tensor<fp16, [2]> y = relu(x = items)",
        "tensor<fp16, [2]> y = list_read(ls = x, index = 0)",
        "tensor<fp16, [2]> y = cond(pred = p) a() {} -> (items), b() {} -> (x)",
        "tensor<fp16, [2]> y = cond(pred = p) a() {} -> (items), b() {} -> (items)",
        "list<> y = while_loop(loop_vars = x) a(list<> v) {} -> (p), b(list<> v) {} -> (v)",
    ],
)
def test_a_list_is_no_tensor(statement, tmp_path):
    with pytest.raises(AneError, match="line 6: y: .*(a list|a tensor)"):
        loaded(tmp_path, ", bool p", "list<tensor<fp16, [2]>, 1> items = make_list(elem_shape = [2])", statement)


def test_a_list_grows_in_nested_loops(ane):
    def build(mb, x, turns):
        def body(i, items):
            _, power = mb.while_loop(
                _cond=lambda k, p: mb.less(x=k, y=i),
                _body=lambda k, p: (mb.add(x=k, y=1), mb.mul(x=p, y=x)),
                loop_vars=(0, x),
            )
            return mb.add(x=i, y=1), mb.list_write(ls=items, index=i, value=power)

        empty, count = mb.make_list(init_length=1, elem_shape=(1, 4)), mb.cast(x=mb.squeeze(x=turns), dtype="int32")
        _, items = mb.while_loop(_cond=lambda i, _: mb.less(x=i, y=count), _body=body, loop_vars=(0, empty))
        items = mb.list_scatter(ls=items, indices=[1], value=W[None, :1])
        y = mb.relu(x=mb.list_gather(ls=items, indices=[3, 1, 0]), name="y")
        return y, mb.list_length(ls=items, name="length")

    converted(build, {"x": (1, 4), "turns": (1,)}).save("m.mlpackage")
    model = anetools.load("m.mlpackage")
    result = model.predict({"x": X, "turns": 5})
    assert np.array_equal(result["y"], np.stack([X**4, W[:1], X]).clip(0)) and result["length"] == 5
    with pytest.raises(AneError, match="index: found 3, expected one within the list of 2"):
        model.predict({"x": X, "turns": 2})
    np.savez("in.npz", x=X, turns=[5])
    for command in (["info"], ["check"], ["audit", "--input", "in.npz"], ["diff", "m.mlpackage"]):
        ane(command[0], "m.mlpackage", *command[1:])
