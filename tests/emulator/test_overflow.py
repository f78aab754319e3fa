"""A plain run warns when finite values become infinite inside, and says where, how many and why."""

import math
import warnings

import numpy as np
import pytest

import anetools
from anetools.runtime.execution import Execution, Options
from support.handmade import CONV, pack, plain, program


def built(shapes, body):
    net = anetools.Builder()
    net.output("y", body(net, *(net.input(name, shape) for name, shape in zip("xz", shapes, strict=False))))
    return net.build()


def overflow_of(made, *arrays):
    execution = Execution(made, dict(zip("xz", arrays, strict=False)), Options())
    execution.finish()
    return execution.overflow


def log_sum_exp(net, x):
    total = net.reduce(net.activation(x, "exp"), "sum", "c", name="total")
    return net.activation(total, "log")


def test_a_sum_that_overflows_before_a_logarithm_is_not_silent():
    made = built([(1, 32, 1, 1)], log_sum_exp)
    with pytest.warns(anetools.AneWarning, match=r"overflow in layer \w+ .*1 finite value became infinite"):
        anetools.run(made, {"x": np.full((32, 1, 1), 7.7)})
    found = overflow_of(made, np.full((32, 1, 1), 7.7))
    assert found.true_value == pytest.approx(32 * math.exp(7.7), rel=0.01) and found.layer == "total"
    assert overflow_of(made, np.full((32, 1, 1), 5.0)) is None


@pytest.mark.parametrize("sign", [1, -1])
def test_the_message_has_the_layer_the_count_and_the_true_value_with_its_sign(sign):
    made = built([(1, 4)] * 2, lambda net, x, z: net.activation(net.add(x, z, name="residual"), "tanh"))
    x = sign * np.array([1.0, 40000, 60000, 30000])
    found = overflow_of(made, x, x)
    assert (found.values, found.true_value, found.element) == (2, sign * 120000, (0, 0, 0, 2))
    assert "layer residual" in found.describe() and f"{sign * 120000:+}: beyond fp16's range" in found.describe()


@pytest.mark.parametrize(
    ("x", "fields", "true", "cause"),
    [
        ([20000, 20000, 0], {"post_scale.scale": 0.5}, 40000, "the sum leaves"),  # the result is finite
        ([-20000, -20000, 48000], {"nonlinear_mode": "relu"}, 8000, "on the way there"),  # and here it is 0
        ([10000, 10000, 0], {"post_scale.scale": 4}, 80000, "beyond fp16"),
    ],
)
def test_each_stage_of_the_neural_engine_has_its_own_cause(x, fields, true, cause):
    shape = (1, 3, 1, 1)
    made = program(plain(shape) | CONV | fields, shape, streams=pack(np.ones((3, 3, 1, 1))))
    found = overflow_of(made, np.reshape(x, shape))
    assert (found.values, found.true_value) == (3, true) and found.cause.startswith(cause)


def test_a_table_gives_the_true_value_or_says_that_it_has_none():
    found = overflow_of(built([(2,)], lambda net, x: net.activation(x, "exp")), [1, 12])
    assert found.values == 1 and found.true_value == pytest.approx(math.exp(12), rel=0.01)
    found = overflow_of(built([(2,)], lambda net, x: net.activation(x, "reciprocal")), [1, 0])
    assert found.true_value == math.inf and "no finite value for 0" in found.cause


def test_infinite_inputs_and_constants_are_no_alarm_and_do_not_hide_one():
    made = built([(1, 3)], lambda net, x: net.add(net.add(x, x), np.array([0, -np.inf, 0])))
    assert overflow_of(made, [np.inf, 1, np.nan]) is None
    assert overflow_of(made, [np.inf, 1, 40000]).values == 1


@pytest.mark.parametrize("lowest", [-np.inf, -65504, -60000])
def test_an_attention_mask_is_no_alarm(lowest):
    made = built([(1, 2, 8, 8), (1, 1, 8, 8)], lambda net, x, z: net.softmax(net.add(x, z), "w"))
    scores, mask = np.random.default_rng(0).normal(0, 3000, (2, 8, 8)), np.triu(np.full((8, 8), lowest), 1)
    assert any(step.inf for step in anetools.trace(made, {"x": scores, "z": mask}))
    assert overflow_of(made, scores, mask) is None
    assert overflow_of(made, np.full((2, 8, 8), 60000), np.full((8, 8), 60000)).true_value == 120000


def test_only_the_chips_arithmetic_overflows():
    made = built([(1,)], lambda net, x: net.add(x, x))
    with warnings.catch_warnings(action="error"):
        for arithmetic in ("ideal", "reference"):
            assert anetools.run(made, {"x": [60000]}, arithmetic=arithmetic)["y"].item() == 120000


def test_an_overflow_in_a_fused_activation_is_not_blamed_on_the_sums():
    made = built([(1, 2, 1, 1)], lambda net, x: net.activation(net.conv(x, np.ones((1, 2, 1, 1)), name="sums"), "exp"))
    found = overflow_of(made, np.full((2, 1, 1), 6.0))
    assert found.layer == "sums" and "in the activation that follows" in found.cause


@pytest.mark.parametrize("op", ["add", "mul"])
def test_a_true_negative_overflow_ahead_of_a_softmax_is_no_mask(op):
    made = built([(1, 1, 2, 8)] * 2, lambda net, x, z: net.softmax(getattr(net, op)(x, z), "w"))
    x = np.linspace(-40000, -33024, 16).reshape(2, 8).round(-3)
    found = overflow_of(made, x, x if op == "add" else np.full((2, 8), 2))
    assert (found.values, found.true_value) == (16, -80000)
    assert overflow_of(made, np.tile([40000, -40000], (2, 4)), np.full((2, 8), 1)) is None  # only x - max overflows


@pytest.mark.parametrize(
    ("base", "gives"), [(-2, "no right value for -2"), (np.inf, "no right value for inf"), (0, None)]
)
def test_pow_says_where_its_logarithm_fails(base, gives):
    found = overflow_of(built([(4,), (4,)], lambda net, x, z: net.pow(x, z)), [1, 2, 3, base], [2] * 4)
    assert gives in found.describe() if gives else found is None
