"""What `ane view` puts in its page. test_view_browser.py drives the page itself."""

import lzma
import random
import warnings
from pathlib import Path

import numpy as np
import pytest

import anetools
from anetools.tools.inspector.content import content
from anetools.tools.inspector.page import page
from support import mutation, onnx_models, stateful
from support.common import ROOT
from support.pages import content_of, overflowing, residual, tasks_of
from support.programs import TANH, X, edit, saved


@pytest.fixture
def view(ane):
    return lambda *arguments: content_of(ane("view", *arguments, "-o", "-").stdout)


def arcs_of(shown):
    names = [row.get("layer") or row["action"] for row in shown["rows"]]
    return {(names[writer], names[reader]) for writer, reader, *_ in shown["arcs"]}


def fields_of(shown, task):
    writes = (shown["writes"][write] for block in task["blocks"] for write in shown["blocks"][block]["writes"])
    return {
        f"{register['family']}.{field['name']}": value
        for write in writes
        for register in [shown["registers"][write["register"]]]
        for field, value in zip(register["fields"], write["values"], strict=True)
    }


def test_arcs_follow_the_ops():
    chain = {("x", "stem"), ("stem", "pooled"), ("pooled", "squashed"), ("squashed", "joined"), ("joined", "y")}
    assert arcs_of(content(residual(), "")) == chain | {("stem", "joined")}


def test_a_histogram_counts_the_weights():
    (weights,) = tasks_of(content(residual(), ""))[0]["histograms"]
    assert (weights["min"], weights["max"], weights["zeros"], weights["size"]) == (-1, 3, 8, 16)
    assert {at: count for at, count in enumerate(weights["counts"]) if count} == {0: 4, 12: 8, 18: 3, 47: 1}


def test_a_table_is_its_function(view):
    (table,) = view(TANH)["tables"]
    x, y = np.transpose(table["points"])
    assert table["name"] == "tanh" and x.min() < -4 and x.max() > 4
    assert np.abs(y - np.tanh(x)).max() < 3e-3


@pytest.mark.parametrize("generation", ["h13", "h14", "h18"])
def test_fields_have_their_values(generation):
    net = anetools.Builder(generation=generation)
    net.output("y", net.conv(net.input("x", (1, 3, 9, 11)), np.ones((32, 3, 1, 1)), activation="relu"))
    shown = content(net.build(), "")
    fields = fields_of(shown, tasks_of(shown)[0])
    assert fields["ne.mac_cfg.nonlinear_mode"] == "relu"
    assert fields["common.out_channels.channels"] == "32"
    assert all(field["description"] for register in shown["registers"] for field in register["fields"])


def test_a_run_gives_ranges_and_overflows(view):
    example = ROOT / "examples/overflow"
    results = {task["layer"]: task["result"] for task in tasks_of(view(f"{example}.yaml", "-i", f"{example}.npy"))}
    fits, overflows = results["sum_of_32"], results["sum_of_33"]
    assert (fits["histogram"]["max"], fits["overflow"]) == (32000, None)
    assert overflows["histogram"]["infinite"] == 1 and "+33000" in overflows["overflow"]


def test_a_model_has_all_its_programs_and_its_cpu_layers(view):
    built = onnx_models.model(
        """(int64[1, tokens] ids) => (float[1, tokens, 4] y) {
            rows = Gather(table, ids)
            squares = Mul(rows, rows)
            sums = CumSum(squares, one)
            y = Add(sums, squares)
        }""",
        table=np.arange(40.0).reshape(10, 4) // 4,
        one=1,
    )
    for node in built.graph.node:
        node.name = f"/{node.output[0]}"
    np.save("ids.npy", [[1, 2, 3]])
    shown = view(onnx_models.saved(built, Path()), "-i", "ids.npy")
    assert [row["layer"] for row in shown["rows"] if row["kind"] == "cpu" and row["reason"]] == ["/rows", "/sums"]
    chain = {("ids", "/rows"), ("/rows", "/squares"), ("/squares", "/sums"), ("/sums", "/y"), ("/y", "y")}
    assert arcs_of(shown) == chain | {("/squares", "/y")}
    assert [arc[4] for arc in shown["arcs"] if shown["rows"][arc[1]]["kind"] == "cpu"] == ["indices", "x"]
    found = [(task["task"], task["program"], task["result"]["histogram"]["max"]) for task in tasks_of(shown)]
    assert found == [(0, 0, 9), (1, 1, 1 + 4 + 9 + 9)]


def test_overflows_have_their_true_values():
    program, inputs = overflowing()
    results = {task["layer"]: task["result"] for task in tasks_of(content(program, "", inputs))}
    assert (results["hidden"]["sums"], results["lost"]["sums"]) == ([-81000, 24000], [40000, 40000])
    assert (results["squared"]["true_value"], results["squared"]["infinities"]) == (1e6, [False, True])


def test_a_state_is_read_and_written_and_its_function_is_named(ane, view):
    package = stateful.package(Path("decoder.mlpackage"))
    ane("asm", package, "-o", "alone.hwx")
    model = view(package, "--function", "prefill")
    assert (model["function"], model["functions"]) == ("prefill", ["decode", "prefill"])
    for shown in (model, view("alone.hwx")):
        rows, arcs = shown["rows"], {(writer, reader) for writer, reader, *_ in shown["arcs"]}
        read, written = (at for at, row in enumerate(rows) if row["kind"] == "state")
        assert (rows[read]["action"], rows[written]["action"]) == ("cache, read", "cache, written")
        assert not any("cache" in row["action"] for row in rows if row["kind"] in ("input", "output"))
        updates, readers = {a for a, b in arcs if b == written}, {b for a, b in arcs if a == read}
        assert len(updates) == 2 * stateful.LAYERS  # a key and a value each, which attention reads with the rest
        assert all(any((update, reader) in arcs for reader in readers) for update in updates)

    planned = anetools.plan(package, ["h13"], function="prefill").layers
    found = {(layer, each["verdict"]) for each in model["verdicts"] for layer in each["layers"]}
    assert found >= {(each.layer, each.verdicts["h13"].verdict) for each in planned} > {("q0", "eligible")}


def test_unknown_bits_open_and_run_only_if_taken_as_idle(ane, view):
    path = edit(ane, TANH, "ne.mac_cfg.unknown_bits=0x80000000")
    result = ane("view", path, "-i", X, "-o", "page.html")
    shown = content_of(Path("page.html").read_text(encoding="utf-8"))
    assert "no results" in result.stderr and "no results" in shown["notes"][0]
    assert [finding["rule"] for finding in tasks_of(shown)[0]["findings"]] == ["unknown-bits"]
    assert view(path, "-i", X, "--assume-idle")["run"]["grade"] == "guessed"


def test_damaged_programs_open():
    rng, faulty = random.Random(0), 0
    for _ in range(60):
        program = mutation.mutated(rng.randbytes(26))
        with anetools.limits(memory=8 << 20, work=300_000, array_size=1 << 20), warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            warnings.simplefilter("ignore", anetools.AneWarning)
            tasks = tasks_of(content_of(page(content(program, "")).decode()))
        assert len(tasks) == len(program.tasks)
        faulty += any("path" not in task for task in tasks)
    assert faulty > 5


def test_bad_arguments_leave_an_earlier_page(ane):
    path = saved("p.hwx", [(1, 4, 2, 2)], lambda net, a: net.add(a, a))
    Path("page.html").write_text("earlier")
    Path("cases").mkdir()
    np.save("cases/short.npy", [1.0])
    for arguments, problem in [
        (("-i", "cases/short.npy"), "expected"),
        (("-i", "cases"), "found a folder"),
        (("--assume-idle",), "needs --input"),
    ]:
        assert problem in ane("view", path, *arguments, "-o", "page.html", status=2).stderr
    assert Path("page.html").read_text() == "earlier"


def test_the_page_of_resnet_50_is_under_5_mb(ane, shared):
    ane("view", "-", "-o", "page.html", stdin=lzma.decompress((shared / "corpus/h13_resnet50.hwx.xz").read_bytes()))
    assert Path("page.html").stat().st_size < 5_000_000
    shown = content_of(Path("page.html").read_text(encoding="utf-8"))
    tasks = tasks_of(shown)
    assert all(task["histograms"] for task in tasks if task["action"].startswith("conv")) and len(tasks) == 80
    for task in tasks:  # Apple's compiler leaves the idle engine at its defaults, whose mode is conv
        writes = (shown["writes"][write] for block in task["blocks"] for write in shown["blocks"][block]["writes"])
        (mac_cfg,) = (each for each in writes if shown["registers"][each["register"]]["path"] == "ne.mac_cfg")
        assert mac_cfg["idle"] == (task["path"]["engine"] == "Planar engine")
