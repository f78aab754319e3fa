import json
import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import anetools
from support.mil import mil_text

IMAGE = "tensor<fp16, [1, 8, 32, 32]>"
WEIGHTS = "tensor<fp16, [8, 8, 1, 1]>(0.5)"
SPLIT = mil_text(
    f"{IMAGE} x",
    f"{IMAGE} a = conv(x = x, weight = {WEIGHTS})",
    f"{IMAGE} b = tan(x = a)",
    f"{IMAGE} c = tan(x = b)",
    f"{IMAGE} y = conv(x = c, weight = {WEIGHTS})",
)


def planned(folder, text, *generations, **options):
    (folder / "m.mil").write_text(text)
    return anetools.plan(folder / "m.mil", generations, **options)


def rules(report, generation):
    return {each.layer: each.verdicts[generation][:2] for each in report.layers}


def test_the_published_cases(shared, tmp_path):
    """The rules were written from these, so this is a regression test and no accuracy."""
    write = runpy.run_path(str(shared / "silicon/write_case.py"))["write"]
    write.__globals__["data"] = lambda weight: bytes(write.__globals__["size"](weight["dtype"], weight["shape"]))
    missed, false_alarms, faults = [], [], []
    for case in json.loads((shared / "silicon/verdicts.json").read_text())["cases"]:
        report = anetools.plan(write(case, tmp_path), [case["generation"]])
        refused = {each.op for each in report.layers if each.verdicts[case["generation"]].verdict == "refused"}
        if case["kind"] == "compiler fault":
            faults.append(bool(report.defects))
        elif case["verdict"] == "rejected" and case["op_at_fault"] not in refused:
            missed.append(case["id"])
        elif case["verdict"] != "rejected" and refused and case["kind"] != "fp32":
            false_alarms.append(case["id"])
    assert (missed, false_alarms, faults) == ([], [], [True] * 3)


@pytest.mark.parametrize(
    ("name", "generation"),
    [
        ("quantised_product", "h17"),
        ("infinite_mask", "h16"),
        ("attention_mask", "h16"),
        ("half_argmax", "h18"),
        ("block_scales", "h17"),
        ("column_slice", "h13"),
    ],
)
def test_a_known_defect_is_named_on_its_chip_alone(name, generation, shared):
    def named(chip):
        return {each.name for each in anetools.plan(shared / f"faults/{name}.mil", [chip]).defects}

    assert name.replace("_", "-") in named(generation) - named("h15")


def test_refusals_split_a_model_and_fold_into_one_row(tmp_path):
    report = planned(tmp_path, SPLIT, "m4", "m1")
    m4, m1 = report.summaries
    assert (m4.generation, m4.segments, m4.eligible_share, m4.too_small) == ("h16", 2, 1, True)
    assert [(each.layers, each.rule, each.splits) for each in m4.refusals] == [(("b", "c"), "op", True)]
    assert (m1.segments, m1.unknown, m1.refusals) == (1, 2, ())  # nothing is published for the M1
    assert report.layers[0].multiply_adds == 8 * 8 * 32 * 32


def test_the_status_and_the_reports(ane):
    Path("m.mil").write_text(SPLIT.replace("b = tan(x = a)", 'b = tan(x = a)[name = string("a|`<b>")]'))
    text = ane("plan", "m.mil", status=1).stdout
    assert "splits the model: a|`<b> and 1 more, on h16, h17, h18?, h18g" in text and "will run" not in text
    assert "| `` a\\|`<b> `` and 1 more |" in ane("plan", "m.mil", "--markdown", status=1).stdout
    ane("plan", "m.mil", "--allow", "c", status=1)
    ane("plan", "m.mil", "--allow", "c", "--allow", "a*")
    ane("plan", "m.mil", "--generation", "m1")
    report = json.loads(ane("plan", "m.mil", "--allow", "tan", "--generation", "m6", "--json").stdout)
    assert report["layers"][2]["verdicts"]["h18g"]["verdict"] == "refused" and report["defects"] == []


def test_every_function_is_judged_and_state_is_unknown(tmp_path):
    rows = "tensor<fp16, [4, 30]>"
    text = mil_text(
        f"state<{rows}> cache, tensor<int32, [2]> at, tensor<fp16, [1, 30]> x",
        f"{rows} old = read_state(input = cache)",
        f"{rows} y = slice_update(x = old, update = x, begin = at, end = at)",
        "write_state(input = cache, data = y)",
    )
    other = "func other<ios18>(tensor<fp32, [2]> x) { tensor<fp32, [2]> z = relu(x = x); } -> (z);"
    report = planned(tmp_path, f"{text.rstrip()[:-1]} {other} }}", "h16")
    unknown = dict.fromkeys(("old", "y", "write_state"), ("unknown", "state"))
    assert rules(report, "h16") == {**unknown, "z": ("refused", "float32")}
    assert "state-width" in [each.name for each in report.defects]


def test_open_extents_follow_from_the_inputs(tmp_path):
    text = mil_text("tensor<fp16, [1, ?]> x", "tensor<fp16, [1, ?]> y = concat(values = (x, x), axis = 1)")
    assert planned(tmp_path, text, "h16").assumed_shapes == {"x": (1, 1)}
    assert rules(planned(tmp_path, text, "h16", shapes={"x": (1, 40000)}), "h16") == {"y": ("refused", "extent")}


def onnx_plan(folder, nodes, inputs, **weights):
    ports = [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()]
    constants = [numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()]
    graph = helper.make_graph(nodes, "g", ports, [helper.make_empty_tensor_value_info("y")], constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("custom", 1)]
    (folder / "m.onnx").write_bytes(helper.make_model(graph, opset_imports=opsets).SerializeToString())
    return rules(anetools.plan(folder / "m.onnx", ["h16"]), "h16")


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), [output], **attributes)


def test_onnx_is_judged_as_coremltools_would_convert_it(tmp_path):
    nodes = [
        node("Gather", "table ids", "embedded"),
        node("Shape", "embedded", "shape"),
        node("Reshape", "embedded shape", "same"),
        node("Relu", "same", "float32_becomes_half"),
        node("DequantizeLinear", "codes scales", "w", axis=0, block_size=4),
        node("MatMul", "float32_becomes_half w", "blocks"),
        node("Mul", "blocks huge", "y"),
    ]
    weights = dict(table=np.ones((9, 8), np.float32), codes=np.ones((8, 8), np.int8), huge=np.float32(1e6))
    found = onnx_plan(tmp_path, nodes, {"ids": (TensorProto.INT64, [3])}, scales=np.ones((2, 8), np.float32), **weights)
    assert found == {
        "embedded": ("refused", "lookup"),
        "float32_becomes_half": ("eligible", None),
        "blocks": ("refused", "block-scales"),
        "y": ("refused", "float32"),
    }


def test_large_quantised_weights_are_not_expanded(tmp_path):
    nodes = [
        node("DequantizeLinear", "codes scales", "w", axis=0, block_size=32),
        node("MatMul", "x w", "blocks"),
        node("MatMulNBits", "blocks codes scales", "bits", domain="com.microsoft", K=2048, N=64, block_size=32),
        node("Relu", "bits", "y"),
    ]
    weights = dict(codes=np.ones((2048, 2048), np.int8), scales=np.ones((64, 2048), np.float32))
    tracemalloc.start()
    found = onnx_plan(tmp_path, nodes, {"x": (TensorProto.FLOAT, [1, 2048])}, **weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == {**dict.fromkeys(("blocks", "bits"), ("refused", "block-scales")), "y": ("eligible", None)}
    assert peak < 4 * 2048 * 2048


def test_a_model_that_we_cannot_run_gets_its_answer(tmp_path):
    nodes = [node("NonZero", "x", "a"), node("Strange", "x", "b", domain="custom"), node("Tan", "b", "y")]
    found = onnx_plan(tmp_path, nodes, {"x": (TensorProto.FLOAT, [4])})
    assert found == {"a": ("refused", "op"), "b": ("unknown", "open-extent"), "y": ("refused", "op")}
