"""Each unmeasured rule against an independent formula, with the grade that it reports."""

import re

import numpy as np
import pytest

import anetools
from anetools.specs.generations import KNOWN
from anetools.verify.grades import INFERRED, RULES, grade_of
from support.handmade import (
    COPY,
    edited,
    examples,
    inputs_for,
    output,
    plain,
    program,
    started,
    table,
)
from support.rule_cases import CASES, SHAPE, built, x


@pytest.mark.parametrize(("rule", "case"), CASES, ids=[rule for rule, _ in CASES])
def test_a_rule_gives_its_formula_and_its_grade(rule, case):
    made, first, second, expected = case
    inputs = {"x": first} if second is None else {"x": first, "z": second}
    run = started(made, **inputs)
    y = run.finish()["y"]
    assert rule in run.rules
    assert np.array_equal(y, expected.reshape(y.shape).astype(y.dtype))
    np.testing.assert_allclose(output(made, **inputs, arithmetic="ideal"), expected.reshape(y.shape), rtol=1e-14)
    if grade_of(made.chip, rule) is INFERRED:
        with pytest.warns(anetools.AneWarning) as caught:
            anetools.run(made, inputs)
        assert len([each for each in caught if re.search(rf"[ :]{rule} \(tasks\[\d\]\)", str(each.message))]) == 1
        with pytest.raises(anetools.AneError, match=rf"the inferred rule {rule} "):
            anetools.run(made, inputs, strict=True)


def test_every_rule_without_evidence_has_a_case():
    tested = {rule for rule, _ in CASES} | {"state"}  # which takes a model: see runtime/test_state.py
    assert tested >= {name for name, rule in RULES.items() if not rule.measured + rule.shown}


def grade_on(generation, make, shape, fields=None):
    return str(started(built(generation, make, fields, shape), np.zeros(shape)).grade)


@pytest.mark.parametrize("generation", KNOWN)
@pytest.mark.parametrize("op", ["softmax", "layer_norm"])
def test_sums_are_exact_on_the_chips_with_published_figures(generation, op):
    expected = "approximate" if generation in ("h15", "h18") else "exact"
    assert grade_on(generation, lambda b, x: getattr(b, op)(x), (8, 768)) == expected


@pytest.mark.parametrize(
    ("shape", "patch", "expected"),
    [
        ((1, 768), (9, 0), "exact"),
        ((1, 769), (9, 0), "approximate"),
        ((1, 769), (8, 1), "exact"),
        ((8, 32), (5, 2), "exact"),
        ((8, 32), (5, 1), "approximate"),
        ((8, 256), (8, 1), "approximate"),
    ],
)
def test_a_sum_is_exact_only_in_a_measured_layout(shape, patch, expected):
    fields = dict(zip(("common.patch_cfg.patch_width", "common.patch_cfg.patch_height"), patch, strict=True))
    assert grade_on("h13", lambda b, x: b.reduce(x, "sum", (-2, -1)), shape, fields) == expected


@pytest.mark.parametrize(
    ("example", "fields", "grade"),
    [
        ("copy", {}, "exact"),
        ("table", {}, "exact"),
        ("binary", {"op": "mul"}, "exact"),
        ("copy", {"post_scale.scale": 2}, "approximate"),
        ("conv", {}, "exact"),
        ("sparse", {}, "approximate"),
        ("chain", {}, "approximate"),
        ("pool", {"pool_mode": "max", "padding_mode": "negative"}, "approximate"),
        ("pool", {"pool_mode": "min", "padding_mode": "positive"}, "inferred"),
    ],
)
def test_a_run_has_its_weakest_grade(example, fields, grade):
    made = edited(examples()[example], fields)
    assert str(started(made, **inputs_for(made)).grade) == grade


def test_a_table_is_exact_only_where_the_device_results_reach():
    for x_high, grade in ((4, "exact"), (8, "approximate")):
        data = table((0, x_high, 0, 1), np.linspace(0, 1, 33), scale=3, symmetry=3)
        made = program(plain(SHAPE) | COPY | {"nonlinear_mode": "lut"}, SHAPE, streams=[data])
        assert str(started(made, x).grade) == grade


def test_a_clamp_is_only_approximate():
    net = anetools.Builder()
    net.output("y", net.activation(net.input("x", SHAPE), "relu6"))
    assert str(started(net.build(), x).grade) == "approximate"
