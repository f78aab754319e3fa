"""Whole numbers over every fp16 input, Apple's own steps where they are published, and factors beyond fp16."""

import numpy as np
import pytest

import anetools
from anetools import AneError, Builder
from anetools.numerics.fp16 import every_fp16
from support.mil import mil_text
from support.op_models import apply

FINITE = every_fp16()[np.isfinite(every_fp16())].reshape(-1, 64)


@pytest.mark.parametrize("name", ["floor", "ceil"])
def test_floor_and_ceil_are_exact(name):
    x = np.vstack([FINITE, np.resize(np.float16([np.inf, -np.inf]), 64)])
    np.testing.assert_array_equal(apply(getattr(Builder, name), x), getattr(np, name)(x))


def test_atan_keeps_its_bound():
    np.testing.assert_allclose(apply(Builder.atan, FINITE), np.arctan(FINITE.astype(float)), 0, 0.003)


@pytest.mark.filterwarnings("ignore::anetools.AneWarning")
@pytest.mark.parametrize("name", ["ceil", "atan"])
def test_a_mil_op_has_the_bits_of_apples_program(name, shared, tmp_path):
    x = np.resize(FINITE, (1, 1, 2560, 1600))
    (apples,) = anetools.run(anetools.load(shared / f"samples/h13/{name}_2560x1600.bin"), {"bar5": x}).values()
    tensor = f"tensor<fp16, {list(FINITE.shape)}>"
    (tmp_path / "m.mil").write_text(mil_text(f"{tensor} x", f"{tensor} y = {name}(x = x)"))
    assert anetools.run(tmp_path / "m.mil", {"x": FINITE})["y"].tobytes() == apples.ravel()[: FINITE.size].tobytes()


def test_whole_numbers_divide_exactly():
    a, b = np.arange(-1024.0, 1025)[:, None], np.float64([*range(-40, 0), *range(1, 41)])
    np.testing.assert_array_equal(apply(Builder.floor_div, a, b), a // b)
    np.testing.assert_array_equal(apply(lambda builder, x: builder.floor_div(x, b), a), a // b)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("op", "x", "constant"),
    [("mul", 1e-3, 1e6), ("mul", 3e4, -1e-8), ("mul", 2**-22, 1e11), ("div", 6e4, 1e6), ("div", 6e4, [3e8, 2, -1e5])],
)
def test_a_factor_or_divisor_beyond_fp16_is_applied_in_steps(op, x, constant):
    x = np.float16([x, 0, -x])
    expected = x.astype(float) * np.float64(constant) ** (1 if op == "mul" else -1)
    np.testing.assert_allclose(apply(lambda b, v: getattr(b, op)(v, constant), x), expected, 2e-3)
    text = f"{{inputs: {{x: [3]}}, outputs: [y], tasks: [{{op: {op}, inputs: [x, {constant}], output: y}}]}}"
    assert len(anetools.load(text.encode()).tasks) > 1


@pytest.mark.parametrize(
    "call",
    [
        lambda b, x: b.linear(x, [[1e6, 1]]),
        lambda b, x: b.linear(x, 1, scale=1e-12),
        lambda b, x: b.matmul(x, [[1e6], [1]]),
        lambda b, x: b.layer_norm(x, 1e6),
    ],
)
def test_weights_beyond_fp16_are_refused(call):
    b = Builder()
    with pytest.raises(AneError, match="expected one within float16's range"):
        call(b, b.input("x", (3, 2)))


@pytest.mark.filterwarnings("ignore::anetools.AneWarning")
@pytest.mark.parametrize("generation", ["h13", "h16"])
@pytest.mark.parametrize("op", ["add", "mul"])
def test_a_constant_nan_is_infinite_as_on_the_chip(op, generation):
    b = Builder(generation)
    b.output("y", getattr(b, op)(b.input("x", (1,)), np.nan))
    assert anetools.run(b.build(), {"x": [2]})["y"].item() == np.inf
