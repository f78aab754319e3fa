"""`ane run --on-device` and `ane hwtest`, on our own driver emulator."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import anetools
from anetools.emulator import context, planar_engine
from anetools.emulator.session import Run, Session
from anetools.hwtest.runner import all_cases, is_risky, readings, shaped_inputs
from anetools.numerics import mac
from anetools.specs.generations import KNOWN, by_name
from anetools.verify.checker import findings_of
from anetools.verify.grades import EXACT, RULES, grade_of
from support.common import FIXTURES, ROOT
from support.handmade import integers

ANE = sys.executable, "-m", "anetools"
CHIPS = [name for name, traits in KNOWN.items() if traits.driver_abi]
BROKEN = ["ties", "average-pool", "dropped-products"]
THREE_ABIS = pytest.mark.parametrize("chip", ["m1", "m2", "m4"])

MANY_TENSORS = """
inputs: {a: [2, 5], b: [2, 5], c: [2, 5], d: {shape: [2, 5], dtype: uint8}}
outputs: [y, z]
tasks:
  - {op: sub, inputs: [a, b], output: y}
  - {op: select, inputs: [d, c, y], output: z}
"""


@THREE_ABIS
def test_ops_are_compiled_for_the_device_whatever_their_tensors(device, chip):
    Path("p.yaml").write_text(MANY_TENSORS)
    a, b, c, d = (integers(2, 5, seed=seed) for seed in range(4))
    np.savez("in.npz", a=a, b=b, c=c, d=d > 0)
    np.savez("want.npz", y=a - b, z=np.where(d > 0, c, a - b))
    command = *ANE, "run", "p.yaml", "--on-device", "-i", "in.npz", "--expect", "want.npz", "-o", "out.npz", "--json"
    lines, _ = device(*command, options=["--strict", "--generation", chip, "--record", "seen"])
    assert json.loads("".join(lines))["arithmetic"] == "device" and Path("seen/0001").is_dir()
    assert np.array_equal(np.load("out.npz")["z"][0, 0], np.load("want.npz")["z"])


def test_a_models_cpu_steps_run_between_its_programs(device, ane):
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 8, opset_import: ["": 17]> g (float[2, 8] x) => (float[2, 8] y) <int64 axis = {1}>
        { a = Relu(x) b = CumSum(a, axis) c = Hardmax(b) y = Add(b, c) }"""
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    assert len(anetools.load("m.onnx", generation="m2").programs) == 2
    np.save("x.npy", integers(2, 8))
    ane("run", "m.onnx", "--generation", "m2", "-i", "x.npy", "-o", "want.npy")
    command = *ANE, "run", "m.onnx", "--on-device", "-i", "x.npy", "--expect", "want.npy"
    device(*command, options=["--strict", "--generation", "m2", "--record", "seen"])
    assert len(list(Path("seen").iterdir())) == 2


def test_a_program_with_an_error_is_not_submitted(device):
    anetools.save(anetools.load(FIXTURES / "tanh.yaml").set({"tasks[0].common.tile_cfg.tile_height": 0}), "p.hwx")
    command = *ANE, "run", "p.hwx", "--on-device", "-i", FIXTURES / "x.npy"
    device(*command, options=["--record", "seen"], status=2, complaint="[zero-tile]")
    assert not list(Path("seen").iterdir())


@pytest.mark.parametrize("arguments", [["hwtest"], ["run", FIXTURES / "tanh.yaml", "--on-device"]])
def test_without_a_device_the_message_says_what_is_needed(ane, arguments, monkeypatch, tmp_path):
    monkeypatch.setattr("anetools.specs.driver.FOLDER", str(tmp_path))
    assert "`ane` kernel driver" in ane(*arguments, status=2).stderr and not list(tmp_path.iterdir())


def hwtest(device, chip, *options, status=0):
    lines, _ = device(*ANE, "hwtest", *options, options=["--strict", "--generation", chip], status=status)
    return json.loads(Path("hwtest.json").read_text()), lines


@THREE_ABIS
def test_hwtest_passes_on_the_emulated_device(device, chip):
    report, _ = hwtest(device, chip, *["--may-hang"] * (chip == "m2"))
    assert report["complete"] and all(case["agrees_with"] == ["the emulator"] for case in report["cases"])
    assert len(report["cases"]) + len(report["skipped"]) == len(all_cases()) < 125  # half of an M2's programs
    assert any(each["reason"] == "might hang" for each in report["skipped"]) == (chip != "m2")
    assert "/" not in Path("hwtest.json").read_text()


def ties_to_even(monkeypatch):
    formula = planar_engine.formula.Formula
    apply = formula.apply

    def to_even(values):
        fraction, exponent = np.frexp(values)
        return np.ldexp(np.round(fraction * 2048), exponent - 11)

    monkeypatch.setattr(formula, "apply", lambda self, numbers, _: apply(self, numbers, to_even))


def another_divisor(monkeypatch):
    monkeypatch.setattr(planar_engine.PlanarEngine, "_divisors", lambda _, window: np.full(window.positions, 9))


def no_dropped_products(monkeypatch):
    monkeypatch.setattr(mac, "DROP_BELOW", -99)


@pytest.mark.parametrize(
    ("break_it", "rule", "reading"),
    [
        (ties_to_even, "ties", "ties to even"),
        (another_divisor, "average-pool", "the padding counts"),
        (no_dropped_products, "dropped-products", "no product is dropped"),
    ],
)
@pytest.mark.parametrize(
    "rules", [["ties", "average-pool", "dropped-products"], pytest.param([], marks=pytest.mark.large)]
)
def test_hwtest_names_the_rule_that_a_device_breaks(device, monkeypatch, break_it, rule, reading, rules):
    """The device runs in this process, and hwtest's own emulator in another."""
    monkeypatch.setattr(context.POLICY, "seconds_left", np.inf)
    break_it(monkeypatch)
    report, lines = hwtest(device, "m1", *(f"--rule={each}" for each in rules), status=1)
    case = next(case for case in report["cases"] if case["rule"] == rule)
    assert not case["equal"] and reading in case["agrees_with"] and case["differences"]
    assert any(line.startswith(f"{rule} ") and reading in line for line in lines)
    differing = {case["rule"] for case in report["cases"] if not case["equal"]}
    assert differing & {"add", "copy", *BROKEN} == {rule}


def test_hwtest_stops_at_a_hang_and_has_saved_the_cases_before_it(device, monkeypatch):
    from anetools.driver.driver import Driver

    run, names = Driver.run, []

    def hangs_later(self, job):
        names.append(json.loads(Path("hwtest.json").read_text())["running"])
        return names[-1] != "multiply" and run(self, job)

    monkeypatch.setattr(Driver, "run", hangs_later)
    report, _ = hwtest(device, "m2", status=1)
    assert names == ["add"] * 3 + ["copy"] * 3 + ["multiply"]  # each case twice, and then the control
    assert [case["equal"] for case in report["cases"]] == [True, True, False] and not report["complete"]
    assert "timed out" in report["cases"][-1]["error"]


@pytest.mark.parametrize("generation", CHIPS)
def test_every_rule_below_exact_has_a_case(generation):
    """A case uses its rule, checks clean, and tells its rivals apart. One is left out only if it cannot be built."""
    chip, cases = by_name(generation), all_cases()
    below_exact = {rule for rule in RULES if grade_of(chip, rule) is not EXACT}
    assert below_exact <= {case.rule for case in cases}
    for case in cases:
        try:
            program = case.trial.program(chip)
            run = Run(Session(program), shaped_inputs(program, case.trial))
        except (anetools.AneError, KeyError):
            assert not case.runs_on(chip), case.name
            continue
        run.finish()
        assert case.runs_on(chip) and (case.rule in run.rules or case.rule not in RULES.keys() - {"state"}), case.name
        assert {each.rule for each in findings_of(program)} <= {"driver-surfaces", "pool-scale"}, case.name
        assert not case.rivals or readings(chip, case).keys() >= case.rivals.keys(), case.name
    assert sum(is_risky(chip, case) for case in cases) < 8


def test_every_unsettled_row_of_the_manual_has_a_case_with_a_rival():
    cases = {
        "Infinity times": ["infinity-in-the-mac", "infinity-in-the-pe"],
        "order of terms": ["overflow-order"],
        "A tie": ["product-ties"],
        "upper bound": ["table-bound"],
        "direction of 2^x": ["exp2-direction"],
        "copy of NaN": ["copy-of-nan"],
        "finish of 0": ["reciprocal-of-0", "rsqrt-of-0", "sqrt-of-a-negative", "rsqrt-of-a-negative"],
        "last patch": ["last-patch"],
        "Several rows": ["rows-under-patch-8", "rows-under-patch-9", "low-patch", "sum-over-depth"],
        "square root": ["square-root", "pool-rounding", "integer-result"],
        "Which register": ["binary-point"],
        "Winograd": ["winograd-bias", "winograd-overflow", "winograd-odd-width"],
    }
    section = (ROOT / "docs/accuracy.md").read_text().partition("What no measurement settles\n")[2].partition("\n#")[0]
    rows = re.findall(r"^\| (.*?) \|", section, re.M)[1:]
    assert rows and [row for row in rows if not any(words in row for words in cases)] == []
    assert {case.name for case in all_cases() if case.rivals} >= {name for names in cases.values() for name in names}
