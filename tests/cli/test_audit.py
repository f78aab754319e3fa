import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.faulty_models import FAULTS
from support.onnx_models import model

PLANTED = FAULTS["large sums"]


@pytest.fixture(autouse=True)
def files(ane):
    PLANTED.as_onnx("m.onnx")
    np.save("x.npy", PLANTED.inputs()["x"])


def test_the_report_in_each_form(ane):
    text = ane("audit", "m.onnx", "-i", "x.npy", status=1).stdout
    assert " 1. bad: accumulator overflow, adds 0.6" in text
    assert "to repair: divide its weights and bias" in text
    report = json.loads(ane("audit", "m.onnx", "-i", "x.npy", "--json", status=1).stdout)
    assert report["outputs"]["last_bias_out"]["relative_l2"] > 0.5
    assert {"layer": "bad", "cause": "accumulator overflow"}.items() <= report["findings"][0].items()
    assert "32768" in report["findings"][0]["message"]
    assert report["headroom"][0]["headroom"] < 1
    assert (
        "| bad | accumulator overflow | 0.6 |" in ane("audit", "m.onnx", "-i", "x.npy", "--markdown", status=1).stdout
    )
    assert "passed" in ane("audit", "m.onnx", "-i", "x.npy", "--rtol", 0.7).stdout


def test_each_chip_has_its_report_and_one_repair_serves_all(ane):
    chips = "--generation", "m1", "--generation", "m4"
    report = json.loads(ane("audit", "m.onnx", "-i", "x.npy", *chips, "--json", status=1).stdout)
    assert (report["passed"], [each["generation"] for each in report["generations"]]) == (False, ["h13", "h16"])
    ane("audit", "m.onnx", "-i", "x.npy", *chips, "--fix", "-o", "fixed.onnx")
    result = ane("audit", "fixed.onnx", "-i", "x.npy", *chips)
    assert [line[-6:] for line in result.stdout.splitlines() if line.startswith("passed")] == ["on h13", "on h16"]
    assert (result.stdout.count("grade: "), result.stderr) == (2, "")


def test_a_repair_serves_every_input_of_a_folder(ane):
    Path("inputs").mkdir()
    for name, gain in (("loud", 30), ("quiet", 0.01)):
        np.save(f"inputs/{name}.npy", PLANTED.inputs()["x"] * gain)
    arguments = "--fix", "-o", "fixed.onnx", "-o", "layers.svg", "--json"
    report = json.loads(ane("audit", "m.onnx", "-i", "inputs", *arguments).stdout)
    assert (report["passed"], report["findings"][0]["case"], report["repair"]["audit"]["passed"]) == (
        False,
        "loud",
        True,
    )
    assert report["repair"]["changes"][0]["layer"] == "bad"
    ane("audit", "fixed.onnx", "-i", "inputs")
    assert "Error by layer, repaired" in Path("layers.svg").read_text()
    assert not list(Path().glob(".ane-*"))


def test_what_cannot_be_repaired_is_said(ane):
    built = model("(float[1, 16, 64] x) => (y) { shifted = Add(x, big) y = Sub(shifted, big) }", big=np.full(64, 2e3))
    onnx.save(built, "m.onnx")
    text = ane("audit", "m.onnx", "-i", "x.npy", "--fix", "-o", "fixed.onnx", status=1).stdout
    assert "wrote fixed.onnx unchanged, as no change that was tried helps" in text
    assert "not repaired: shifted" in text
    assert [node.op_type for node in onnx.load("fixed.onnx").graph.node] == ["Add", "Sub"]


def test_names_stay_text(ane):
    built = onnx.load("m.onnx")
    next(node for node in built.graph.node if node.name == "bad").name = "<b>|$x^$\x1b[2J\n[a](b)"
    onnx.save(built, "m.onnx")
    assert "\x1b" not in ane("audit", "m.onnx", "-i", "x.npy", "-o", "p.png", status=1).stdout
    markdown = ane("audit", "m.onnx", "-i", "x.npy", "--markdown", "--fix", "-o", "f.onnx").stdout
    assert "\\<b\\>\\|" in markdown
    assert "<b>" not in markdown
    assert "[a](b)" not in markdown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m.onnx --fix", "--fix needs one -o"),
        ("m.onnx -o out.onnx", "expected a name that ends in .svg or .png, or else --fix"),
        ("m.onnx --fix -o out.mlpackage", "expected a name that ends in .onnx"),
        ("m.onnx --fix -o m.onnx", "which is the input"),
        ("m.onnx --fix -o folder.onnx", "found no model at folder.onnx"),
        ("m.onnx --fix -o absent/out.onnx", "absent/out.onnx: cannot write"),
        ("m.mil --fix -o out.mil", "expected an .onnx or an .mlpackage"),
        ("absent.onnx --fix -o out.onnx", "absent.onnx: No such file"),
        ("m.onnx --json --markdown", "exclude each other"),
    ],
)
def test_refusals_write_nothing(ane, arguments, message):
    Path("folder.onnx").mkdir()
    before = sorted(Path().iterdir())
    assert message in ane("audit", *arguments.split(), "-i", "x.npy", status=2).stderr
    assert sorted(Path().iterdir()) == before
