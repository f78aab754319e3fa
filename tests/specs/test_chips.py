"""A chip is one record, and answers to its products' names."""

import re

import numpy as np
import pytest

import anetools
from anetools.isa.targets import target
from anetools.specs.generations import KNOWN, Evidence
from support.common import ROOT


@pytest.fixture
def h19(monkeypatch):
    like = {"evidence": Evidence.NONE, "verdicts_from": "h18"}
    monkeypatch.setitem(KNOWN, "h19", KNOWN["h18"]._replace(name="h19", cpusubtype=1900, chips="A20", **like))


def test_a_sibling_chip_is_one_record(h19, ane, tmp_path):
    random = np.random.default_rng(0)
    x, weights = (random.integers(-3, 4, shape).astype(np.float16) for shape in ((1, 4, 6, 6), (8, 4, 3, 3)))
    net = anetools.Builder(generation="a20")
    net.output("y", net.conv(net.input("x", x.shape), weights))
    anetools.save(net.build(), tmp_path / "conv.hwx")

    program = anetools.load(tmp_path / "conv.hwx")
    assert program.generation == "h19"
    assert not anetools.check(program)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    with pytest.warns(anetools.AneWarning, match="inferred"):  # nothing is published of this chip
        y = anetools.run(program, {"x": x})["y"]
    assert np.array_equal(y, np.einsum("nchwij,ocij->nohw", windows, weights))

    ane("disasm", tmp_path / "conv.hwx", "-o", tmp_path / "conv.yaml")
    ane("asm", tmp_path / "conv.yaml", "-o", tmp_path / "again.hwx")
    assert (tmp_path / "again.hwx").read_bytes() == (tmp_path / "conv.hwx").read_bytes()


def test_a_sibling_chip_has_inferred_verdicts(h19, tmp_path):
    (tmp_path / "m.mil").write_text(
        "program(1.0) { func main<ios16>(tensor<fp16, [1, 8]> x) {"
        " tensor<fp16, [1, 8]> a = relu(x = x); tensor<fp16, [1, 8]> y = tan(x = a); } -> (y); }"
    )
    relu, tan = (layer.verdicts["h19"] for layer in anetools.plan(tmp_path / "m.mil").layers)
    assert (relu.verdict, tan.verdict) == ("eligible", "refused")
    assert "inferred" in relu.message and "inferred" in tan.message


def test_products_name_their_generations_as_in_the_readme():
    rows = re.findall(r"^\| (H\d\d) \| ([^|]*) \|", (ROOT / "README.md").read_text(), re.M)
    products = {product: name.lower() for name, cell in rows for product in re.findall(r"[AM]\d+", cell)}
    assert (len(products), products["A15"]) == (11, "h14")
    for product, name in products.items():
        assert target(product).name == name


@pytest.mark.parametrize("name", ["a13", "m15"])
def test_no_other_chip_is_suggested_for_an_unknown_one(ane, tmp_path, name):
    (tmp_path / "p.yaml").write_text(f"generation: {name}\ntasks: []\n")
    for arguments in (("regs", "--generation", name), ("info", tmp_path / "p.yaml")):
        message = ane(*arguments, status=2).stderr
        assert "a19" in message and "did you mean" not in message
