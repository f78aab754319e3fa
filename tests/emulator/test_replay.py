"""A replay gives what stepping through the NumPy definitions gives, and leaves to Python only what it must."""

import warnings

import numpy as np
import pytest

import anetools
from anetools.emulator import context, executor
from anetools.emulator.executor import Executor
from anetools.emulator.replay import library, moves, tape
from anetools.runtime.execution import session_for
from support.random_graphs import GENERATIONS, VIEWS, NotInFormatError, RandomGraph
from support.random_ops import OPS, outputs_of


@pytest.fixture
def both_ways(monkeypatch):
    """Runs a model in NumPy and then replays it. Gives the warnings, and the tasks that the replay stepped."""
    stepped, step = [], Executor.step
    monkeypatch.setattr(Executor, "step", lambda self, index, *rest: stepped.append(index) or step(self, index, *rest))
    monkeypatch.setattr(tape, "_WORTH_SHARING", 0)  # so that even small tasks run side by side
    monkeypatch.setattr(tape, "_WORTH_WAKING", 1)
    monkeypatch.setattr(tape, "_CALL", 100)

    def run(model, inputs):
        found = []
        for seconds in np.inf, 0, 0:  # the second replay knows which infinities are a mask's
            monkeypatch.setattr(context.POLICY, "seconds_left", seconds)
            stepped.clear()
            with warnings.catch_warnings(record=True) as said:
                warnings.simplefilter("always")
                outputs = anetools.run(model, inputs)
            found.append(({name: y.tobytes() for name, y in outputs.items()}, [str(each.message) for each in said]))
        assert found[0] == found[1] == found[2]
        return [message for message in found[0][1] if "overflow" in message], stepped

    return run


def built(shape, body, generation="h13"):
    net = anetools.Builder(generation=generation)
    net.output("y", body(net, net.input("x", shape)))
    return net.build()


@pytest.mark.filterwarnings("ignore::anetools.AneWarning")
@pytest.mark.parametrize("op", OPS)
def test_every_op(both_ways, op, tmp_path):
    number = list(OPS).index(op)
    graph = RandomGraph(number, "onnx", list(VIEWS)[number % len(VIEWS)])
    try:
        outputs = outputs_of(graph, op)
    except NotInFormatError:
        graph = RandomGraph(number, "mil", "tokens")
        outputs = outputs_of(graph, op)
    generation = GENERATIONS[number % len(GENERATIONS)]
    both_ways(anetools.load(graph.save(tmp_path, outputs), generation=generation, partition="engine"), graph.inputs)


@pytest.mark.parametrize("positions", [1, 3, 70])
@pytest.mark.parametrize("outputs", [5, 64, 530])
@pytest.mark.parametrize(
    "form",
    [
        {},
        {"weight_format": "int8"},
        {"weight_format": "uint8"},
        {"palette_bits": 4},
        {"palette_bits": 4, "weight_format": "int8"},
    ],
    ids=str,
)
def test_weights_are_read_as_they_are_stored(both_ways, form, outputs, positions):
    rng = np.random.default_rng(outputs)
    values = {"int8": rng.integers(-128, 128, 16), "uint8": rng.integers(0, 256, 16)}.get(form.get("weight_format"))
    weights = rng.choice(rng.normal(size=16) / 8 if values is None else values, (outputs, 83, 1, 1))
    bias, shape = rng.normal(size=outputs), (1, 83, 1, positions)
    program = built(shape, lambda net, x: net.conv(x, weights, bias, **form), GENERATIONS[outputs % len(GENERATIONS)])
    x = rng.normal(size=shape) * 2.0 ** rng.integers(-12, 0, shape)
    assert both_ways(program, {"x": x.astype(np.float32)}) == ([], [])
    x[0, 40] = 200 / abs(weights).max()  # too large a product for an anchored sum
    assert both_ways(program, {"x": x}) == ([], [])
    kept = [plan.coefficients for plan in session_for(program).plans if plan.operation.multiply_adds]
    assert kept and all(each.weights is None for each in kept)


def attention(net, x):
    heads = net.reshape(x, (4, 16, 16))
    mask = np.triu(np.full((16, 16), -65504.0), 1)
    scores = net.add(net.matmul(heads, net.transpose(heads, (0, 2, 1))), mask)
    return net.matmul(net.softmax(scores), heads)


def test_a_masks_infinities_do_not_stop_a_replay(both_ways):
    x = np.random.default_rng(0).normal(0, 4, (1, 4, 16, 16))
    assert both_ways(built(x.shape, attention), {"x": x}) == ([], [])


@pytest.mark.parametrize("size", [80, 3000])
def test_an_overflow_among_tasks_that_run_side_by_side(both_ways, size):
    x = np.random.default_rng(0).normal(0, 1, (1, 4, 16, 16))
    x[0, 2] *= size
    (message,), stepped = both_ways(built(x.shape, attention), {"x": x})
    assert "accumulator" in message and stepped


@pytest.mark.parametrize("op", ["square", "exp"])
def test_a_task_that_overflows_in_place_is_explained_from_its_operands(both_ways, op):
    def body(net, x):
        x = net.activation(x, "relu")
        net.set(x, {})
        return net.add(net.mul(x, x) if op == "square" else net.activation(x, "exp"), -1)

    x = np.linspace(0, 300 if op == "square" else 12, 1 << 15).reshape(1, 8, 64, 64)
    (message,), stepped = both_ways(built(x.shape, body), {"x": x})
    assert "became infinite" in message and len(stepped) == 1


@pytest.mark.parametrize("is_aliased", [False, True])
def test_tasks_wait_for_each_other_only_if_they_may_share_bytes(is_aliased, monkeypatch):
    monkeypatch.setattr(executor, "thread_count", lambda: 2)
    net = anetools.Builder()
    for name in "ab":
        net.output(f"{name}2", net.add(net.input(name, (1, 1, 1, 64)), 1))
    program = net.build()
    bars = frozenset(tensor.bar for tensor in program.tensors if is_aliased)
    assert library.is_available()
    recording = Executor(program.chip, program.decoded, executor.Constants({}), bars)._recording
    assert sorted(recording.stretches) == ([0, 1] if is_aliased else [0])


def test_ctrl_c_leaves_no_helper_at_work(monkeypatch):
    def interrupted():
        raise KeyboardInterrupt

    x, out, recorded = np.ones(1 << 20, np.float16), np.zeros(1 << 20, np.float16), tape.Tape()
    moves.move(recorded, x, out)
    monkeypatch.setattr(tape, "thread_count", lambda: 2)
    monkeypatch.setattr(tape, "_WORTH_WAKING", 1)
    monkeypatch.setattr(tape, "_helpers", interrupted)
    with pytest.raises(KeyboardInterrupt):
        recorded.run_now()
    assert out.all()
