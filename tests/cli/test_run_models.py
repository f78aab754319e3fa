"""Running a model: its own names, ranks and types, with the CPU's work around the engine's."""

import json
import os

import numpy as np
import pytest

import anetools

onnx = pytest.importorskip("onnx")
TABLE = np.arange(40, dtype=np.float32).reshape(10, 4) / 8


@pytest.fixture
def model(ane):
    """A lookup on the CPU, a square on the engine, a running sum on the CPU, and a product on the engine."""
    made = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        net (int64[1, tokens] ids, float[1] gain) => (float[1, tokens, 4] y, int64[1, tokens] best) <int64 one = {1}> {
            rows = Gather(table, ids)
            squares = Mul(rows, rows)
            sums = CumSum(squares, one)
            y = Mul(sums, gain)
            best = ArgMax<axis = 2, keepdims = 0>(y)
        }
    """)
    made.graph.initializer.append(onnx.numpy_helper.from_array(TABLE, "table"))
    for node in made.graph.node:
        node.name = f"/{node.output[0]}"
    onnx.save(made, "m.onnx")
    return "m.onnx"


def expected(ids, gain):
    return np.cumsum(TABLE[ids].astype(np.float64) ** 2, axis=1) * gain


def test_shapes_come_from_each_cases_arrays(ane, model):
    os.mkdir("in")
    cases = {"short": np.array([[1, 2]]), "long": np.array([[9, 0, 3, 3, 7]])}
    for name, ids in cases.items():
        np.savez(f"in/{name}.npz", ids=ids, gain=[2.0])
    assert "on the CPU" in ane("run", model, "-i", "in", "-o", "out").stdout
    for name, ids in cases.items():
        with np.load(f"out/{name}.npz") as found:
            assert found["y"].shape == (*ids.shape, 4) and np.allclose(found["y"], expected(ids, 2), rtol=2e-3)
            assert found["best"].dtype == np.int64 and found["best"].tolist() == np.full(ids.shape, 3).tolist()


def test_arrays_go_by_the_models_names(ane, model):
    np.save("ids.npy", ids := np.array([[1, 2, 3]]))
    np.save("a=b.npy", [1 / 3])
    np.save("y.npy", expected(ids, 1 / 3))
    arguments = "run", model, "-i", "ids=ids.npy", "-i", "gain=a=b.npy"
    ane(*arguments, "--expect", "y=y.npy", "--rtol", "1e-12", "--arithmetic", "reference")
    ane(*arguments, "--expect", "y=y.npy", "--rtol", "1e-12", status=1)
    assert json.loads(ane(*arguments, "--json").stdout)["host_nodes"] >= 2
    assert "for: y, best" in ane(*arguments, "--expect", "y.npy", status=2).stderr
    assert "an .npz" in ane(*arguments, "-o", "out.npy", status=2).stderr
    assert "expected a program" in ane(*arguments, "--raw", status=2).stderr


def test_tasks_count_through_all_of_a_models_programs(ane, model):
    loaded, inputs = anetools.load(model, shapes={"ids": (1, 3)}), {"ids": [[9, 9, 9]], "gain": [1000.0]}
    assert len(loaded.programs) == 2
    last = len(loaded.tasks) - 1
    assert last >= len(loaded.programs[1].tasks)
    with pytest.warns(anetools.AneWarning, match=rf"overflow in layer /y \(task {last}\)"):
        steps = list(anetools.trace(loaded, inputs, drift=True))
    assert [(step.task, step.layer) for step in steps] == [(at, task.layer) for at, task in enumerate(loaded.tasks)]
    assert steps[last].overflow.true_value == pytest.approx(expected(np.array(inputs["ids"]), 1000).max(), rel=2e-3)
    np.savez("in.npz", **inputs)
    ane("run", model, "-i", "in.npz", "--until", "/squares", "-o", "squares.npy")
    assert np.allclose(np.load("squares.npy").reshape(3, 4), TABLE[[9, 9, 9]] ** 2, rtol=1e-3)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_infinity_from_the_host_gives_no_warning_of_numpys(ane):
    text = "(float[3] x) => (float[3] y) <int64 zero = {0}> { s = CumSum(x, zero) y = Relu(s) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> net {text}'), "sums.onnx")
    with pytest.warns(anetools.AneWarning, match="whole numbers"):
        anetools.run(anetools.load("sums.onnx"), {"x": np.array([4096, 1, np.inf], np.float32)})
