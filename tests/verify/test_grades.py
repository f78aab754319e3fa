"""Each inferred rule against an independent formula, with the grade that it reports."""

import re

import numpy as np
import pytest

import anetools
from anetools.emulator.machine import Machine, Run
from anetools.specs.generations import KNOWN, by_name
from anetools.verify.grades import APPROXIMATE, INFERRED, RULES, grade_of
from support.common import ROOT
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
from support.rule_cases import CASES, SHAPE, x


@pytest.mark.parametrize(("rule", "case"), CASES, ids=[rule for rule, _ in CASES])
def test_inferred_rule(rule, case):
    made, first, second, expected = case
    inputs = {"x": first} if second is None else {"x": first, "z": second}
    with pytest.warns(anetools.AneWarning, match=rf"[ :]{rule} \(tasks\[\d\]\)") as caught:
        y = anetools.run(made, inputs)["y"]
    assert len(caught) == 1
    assert np.array_equal(y, expected.reshape(y.shape).astype(y.dtype))
    np.testing.assert_allclose(output(made, **inputs, arithmetic="ideal"), expected.reshape(y.shape), rtol=1e-14)
    with pytest.raises(anetools.AneError, match=r"tasks\[\d\].*the inferred rule"):
        anetools.run(made, inputs, strict=True)


def test_every_inferred_rule_has_a_case():
    assert {rule for rule, _ in CASES} == {name for name, rule in RULES.items() if rule.grade is INFERRED}


@pytest.mark.parametrize(
    ("example", "fields", "grade"),
    [
        ("copy", {}, "exact"),
        ("table", {}, "exact"),
        ("binary", {"op": "mul"}, "exact"),
        ("copy", {"post_scale.scale": 2}, "approximate"),
        ("conv", {}, "approximate"),
        ("sparse", {}, "approximate"),
        ("chain", {}, "approximate"),
        ("reduce", {}, "approximate"),
        ("pool", {}, "inferred"),
    ],
)
def test_a_run_has_its_weakest_grade(example, fields, grade):
    made = edited(examples()[example], fields)
    assert str(Run(Machine(made), inputs_for(made)).grade) == grade


def test_a_table_is_exact_only_where_the_device_results_reach():
    for x_high, grade in ((4, "exact"), (8, "approximate")):
        data = table((0, x_high, 0, 1), np.linspace(0, 1, 33), scale=3, symmetry=3)
        made = program(plain(SHAPE) | COPY | {"nonlinear_mode": "lut"}, SHAPE, streams=[data])
        assert str(started(made, x).grade) == grade


def test_a_clamp_is_only_approximate():
    net = anetools.Builder()
    net.output("y", net.activation(net.input("x", SHAPE), "relu6"))
    assert str(started(net.build(), x).grade) == "approximate"


def test_the_manual_lists_every_rule_with_its_grades():
    rows = re.findall(r"^\| `([a-z0-9-]+)` \| (.*) \| (\w+) \| (.*) \|$", (ROOT / "docs/emulator.md").read_text(), re.M)
    later = [by_name(name) for name in KNOWN if name != "h13"]

    def approximate_on(rule):
        return ", ".join(chip.name.upper() for chip in later if grade_of(chip, rule) is APPROXIMATE) or "none"

    assert rows == [(name, rule.what, str(rule.grade), approximate_on(name)) for name, rule in RULES.items()]
