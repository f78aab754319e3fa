"""What the plots draw, and the files that `ane plot` writes."""

import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import anetools
from anetools.tools.cost.survey import survey
from support.common import FIXTURES
from support.tool_cases import corpus_program, interrupted_model

matplotlib = pytest.importorskip("matplotlib")

from anetools.tools.plots import KINDS, dataflow, l2, roofline, tables  # noqa: E402
from anetools.tools.plots.render import render  # noqa: E402

TANH = FIXTURES / "tanh.yaml"
TITLES = {"tables": "Table of", "roofline": "Roofline", "dataflow": "Dataflow", "l2": "L2 occupancy"}
IMAGE = 16 * 32 * 32 * 2  # bytes


@pytest.fixture(scope="module")
def block():
    """Task 0's result waits in L2 for the addition in task 3."""
    b, weights = anetools.Builder(), np.ones((16, 16, 3, 3))
    skip = b.activation(b.input("x", (1, 16, 32, 32)), "tanh")
    b.output("y", b.add(skip, b.max(b.conv(skip, weights, padding=1), 2)))
    return b.build()


def activations(*functions):
    b = anetools.Builder()
    x = b.input("x", (32,))
    for at, function in enumerate(functions):
        b.output(f"y{at}", b.activation(x, function))
    return b.build()


def table_of(function):
    (table,) = tables.tables_of(survey(activations(function)))
    return table


def texts(svg):
    return [each.text for each in ElementTree.fromstring(svg).findall(".//{*}text")]


def kinds_in(svg):
    return [kind for text in texts(svg) for kind, title in TITLES.items() if text.startswith(title)]


def test_the_default_is_all_that_apply(ane, block):
    assert kinds_in(render(block, (), "svg")) == list(KINDS)
    assert kinds_in(ane("plot", TANH, "-o", "-").stdout_bytes) == ["tables", "roofline", "dataflow"]


def test_kinds_come_in_the_order_given(ane):
    svg = ane("plot", TANH, "-k", "l2", "-k", "roofline", "-k", "l2", "-o", "-").stdout_bytes
    assert kinds_in(svg) == ["l2", "roofline"]


def test_an_empty_plot_says_so():
    shown = " ".join(texts(render(activations("relu"), ("tables", "l2"), "svg")))
    assert "No task has a constant activation table" in shown and "No tensor stays in L2" in shown


def test_png(ane, tmp_path):
    ane("plot", TANH, "--kind", "tables", "-o", "a.PNG")
    assert (tmp_path / "a.PNG").read_bytes().startswith(b"\x89PNG")


def test_svg_depends_on_the_program_alone(block):
    first = render(block, ("roofline", "l2"), "svg")
    with matplotlib.rc_context({"lines.linewidth": 9, "axes.facecolor": "red"}):
        assert render(block, ("roofline", "l2"), "svg") == first


@pytest.mark.parametrize(
    ("name", "shown"),
    [("$a$ $\\b{$ [/b] <i>&", "$a$ $\\b{$ [/b] <i>&"), ("a\nb\x1b[31m\0", "a\\nb\\x1b[31m\\x00"), ("入力", "入力")],
)
@pytest.mark.filterwarnings("error")
def test_names_stay_text(name, shown):
    program = activations("relu")
    program = replace(program, tensors=(program.inputs[0]._replace(name=name), *program.outputs))
    assert f"input {shown}" in texts(render(program, ("dataflow",), "svg"))


@pytest.mark.parametrize(
    ("name", "function", "first", "last", "count"),
    [
        ("tanh", np.tanh, -4, 4, 65),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), -8, 8, 33),
        ("exp2", np.exp2, 0, 1, 33),
        ("sqrt", np.sqrt, 0.5, 2, 25),
        ("reciprocal", np.reciprocal, 0.5, 1, 33),
        ("log2", np.log2, 0.5, 1, 33),
    ],
)
def test_knots_lie_on_the_function(name, function, first, last, count):
    table = table_of(name)
    knots = tables.knots(table)
    np.testing.assert_array_equal(knots, np.linspace(first, last, count))
    np.testing.assert_allclose(tables.curve(table, knots), function(knots), atol=1e-3)


def test_two_straight_lines_meet_in_one_knot():
    assert tables.knots(table_of("leaky_relu")).tolist() == [0]


def test_equal_tables_are_drawn_once():
    assert list(tables.tables_of(survey(activations("tanh", "gelu", "relu", "tanh"))).values()) == [[0, 3], [1]]


def test_the_roofline_has_a_point_for_each_task(block):
    points = roofline.points_of(survey(block))
    assert [point.is_filled for point in points] == [False, True, False, False]
    operations, weights = 2 * 16 * 16 * 9 * 32 * 32, 16 * 320  # a core's 288 bytes are padded to a multiple of 64
    assert (points[1].intensity, points[2].intensity) == (operations / weights, None)
    drawn = ElementTree.fromstring(render(block, ("roofline",), "svg")).find(".//*[@id='tasks']")
    assert len(drawn.findall(".//{*}use")) == 4


def test_dataflow_edges(block):
    edges = dataflow.edges_of(survey(block))
    assert {edge.size for edge in edges} == {IMAGE}
    assert {edge[:3] for edge in edges} == {
        ("input x", 0, "through DRAM"),
        *((start, end, "in L2") for start, end in ((0, 1), (1, 2), (2, 3), (0, 3))),
        (3, "output y", "through DRAM"),
    }


def test_l2_occupancy(block):
    assert l2.occupancy(l2.residents_of(survey(block)), 4) == [IMAGE, 2 * IMAGE, 3 * IMAGE, 2 * IMAGE]


def test_a_result_over_its_source_counts_once():
    assert l2.occupancy([l2.Resident(0, 1, 0, 64), l2.Resident(1, 2, 32, 80)], 3) == [64, 80, 48]


def test_the_softmax_sample(shared):
    program = anetools.load(shared / "samples/h13/softmax_2560x1600.bin")
    surveyed, column = survey(program), 2559 * 16 + 2  # one element in each 16-byte row
    assert l2.occupancy(l2.residents_of(surveyed), 5) == [column, column, 0, column, column]
    between = {edge[:3] for edge in dataflow.edges_of(surveyed) if edge.start in range(5) and edge.end in range(5)}
    assert between == {
        (0, 1, "in L2"),
        (1, 2, "chained"),
        (2, 3, "through DRAM"),
        (2, 4, "through DRAM"),
        (3, 4, "in L2"),
    }
    assert kinds_in(render(program, (), "svg")) == list(KINDS)


def task_captions(svg):
    return [text for text in texts(svg) if "→" in text]


def test_a_long_program_names_what_stands_out():
    """Of 299 tasks, all but two are alike."""
    b = anetools.Builder()
    x = b.input("x", (1, 16, 8, 8))
    for step in range(300):
        if step == 100:
            x = b.conv(x, np.ones((16, 16, 3, 3)), padding=1, name="stem")
        else:
            x = b.activation(x, "sigmoid" if step == 200 else "tanh", name="same")
    b.output("y", x)
    svg = render(b.build(), ("dataflow",), "svg")
    tanh, *others = sorted(task_captions(svg), key=lambda text: "alike" not in text)
    assert "tanh → 16x8x8" in tanh and "(297 alike)" in tanh
    assert sorted(others) == ["100: conv 3x3 then tanh → 16x8x8  [stem]", "199: sigmoid → 16x8x8  [same]"]
    assert {"input x", "output y"} <= set(texts(svg))


def test_a_range_keeps_the_numbers_and_the_ends_of_its_arcs(ane, block):
    anetools.save(block, "block.hwx")
    svg = ane("plot", "block.hwx", "--tasks", "3:", "-o", "-").stdout_bytes
    assert [text.partition(":")[0] for text in task_captions(svg)] == ["0", "2", "3"]
    assert kinds_in(svg) == ["roofline", "dataflow", "l2"]
    assert len(ElementTree.fromstring(svg).find(".//*[@id='tasks']").findall(".//{*}use")) == 1


def test_a_model_is_drawn_with_what_the_host_passes_on(ane):
    svg = ane("plot", interrupted_model("model.onnx"), "-k", "dataflow", "-k", "tables", "-o", "-").stdout_bytes
    assert [text.partition(" →")[0] for text in task_captions(svg)] == ["0: tanh", "1: sigmoid"]
    assert {"input x", "output y", "Table of task 0 (tanh)", "Table of task 1 (sigmoid)"} <= set(texts(svg))
    assert [text.partition(":")[0] for text in texts(svg) if "the CPU" in text] == ["to the CPU", "from the CPU"]


def test_a_tensor_that_wraps_lies_at_both_ends_of_l2(shared):
    """Task 30 of ResNet-50 writes 0xe0700 bytes from 0x1c0e00."""
    residents = l2.residents_of(survey(corpus_program("h13_resnet50.hwx.xz")))
    (start, end), (zero, rest) = [(each.start, each.end) for each in residents if each.first == 30][-2:]
    assert (start, end, zero) == (0x1C0E00, 2 << 20, 0) and 0 <= 0xE0700 - (end - start + rest) < 0x100


def test_bad_outputs_are_refused(ane, tmp_path):
    assert "expected a name that ends in .svg or .png" in ane("plot", TANH, "-o", "a.pdf", status=2).stderr
    assert "cannot write" in ane("plot", TANH, "-k", "l2", "-o", "absent/a.svg", status=2).stderr
    assert not list(tmp_path.iterdir())


def test_without_matplotlib(ane, monkeypatch):
    monkeypatch.delitem(sys.modules, "anetools.tools.plots.render")
    for name in ("matplotlib", "matplotlib.style"):
        monkeypatch.setitem(sys.modules, name, None)
    assert 'pip install ".[plot]"' in ane("plot", TANH, "-o", "a.svg", status=2).stderr
