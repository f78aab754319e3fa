"""A model's split between the engine and the CPU."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import anetools
from anetools import AneError
from support.mil import mil_text

pytestmark = pytest.mark.filterwarnings("ignore::anetools.AneWarning")
TABLE = np.arange(12.0).reshape(4, 3) - 5
LOOKUP = (
    f"tensor<fp16, [4, 3]> table = const()[val = tensor<fp16, [4, 3]>({TABLE.tolist()})]",
    "tensor<fp16, [2, 3]> rows = gather(x = table, indices = ids)",
    "tensor<fp16, [2, 3]> positive = relu(x = rows)",
)
ONE_PART = mil_text("tensor<int32, [2]> ids", *LOOKUP, "tensor<int32, [2]> y = reduce_argmax(x = positive)")
TWO_PARTS = mil_text(
    "tensor<int32, [2]> ids",
    *LOOKUP,
    "tensor<fp16, [2, 3]> sums = cumsum(x = positive, axis = 1)",
    "tensor<fp16, [2, 3]> y = mul(x = sums, y = positive)",
    outputs="y, positive, ids",
)


def load(folder, text):
    (folder / "m.mil").write_text(text)
    return anetools.load(folder / "m.mil")


@pytest.mark.parametrize("arithmetic", ["exact", "ideal", "reference"])
def test_the_host_works_around_and_between_programs(arithmetic, tmp_path):
    model = pickle.loads(pickle.dumps(load(tmp_path, TWO_PARTS)))
    assert len(model.programs) == 2
    assert [(task.index, task.layer) for task in model.tasks] == [(0, "positive"), (1, "y")]
    outputs, positive = anetools.run(model, {"ids": [3, 1]}, arithmetic=arithmetic), TABLE[[3, 1]].clip(0)
    assert np.array_equal(outputs["y"], positive.cumsum(1) * positive)
    assert np.array_equal(outputs["positive"], positive)
    assert (outputs["ids"].tolist(), outputs["ids"].dtype) == ([3, 1], np.int32)


def test_inputs_and_outputs_are_the_models_own(tmp_path):
    model = load(tmp_path, ONE_PART)
    assert [tuple(each) for each in (*model.inputs, *model.outputs)] == [("ids", (2,), "int32"), ("y", (2,), "int32")]
    assert anetools.run(model, {"ids": [3, 0]})["y"].tolist() == [2, 0]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"ids": [1.5, 0]}, "found 1.5, expected values of type int32"),
        ({"ids": [1, 2, 3]}, r"found shape \[3\], expected \[2\]"),
        ({"ids": [0, 9]}, "rows: .*9"),
        ({"id": [0, 1]}, "did you mean 'ids'"),
        ({}, "found no array"),
    ],
)
def test_a_wrong_input_is_named(inputs, message, tmp_path):
    with pytest.raises(AneError, match=message):
        anetools.run(load(tmp_path, ONE_PART), inputs)


def test_an_edit_reaches_the_engines_program(tmp_path):
    model = load(tmp_path, ONE_PART)
    assert model.get("tasks[0].ne.mac_cfg.nonlinear_mode") == "relu"
    edited = model.set({"tasks[0].ne.mac_cfg.nonlinear_mode": "none"})
    assert anetools.run(edited, {"ids": [3, 0]})["y"].tolist() == [2, 2]


def test_info_and_asm_say_what_the_host_does(ane):
    Path("m.mil").write_text(ONE_PART)
    report = json.loads(ane("info", "m.mil", "--json").stdout)
    assert [(each["layer"], each["op"]) for each in report["host"]] == [("rows", "gather"), ("y", "reduce_argmax")]
    assert "Core ML refuses a gather" in ane("info", "m.mil").stdout
    assert "a lookup by index" in ane("info", "m.mil", "--partition", "engine").stdout
    notes = ane("asm", "m.mil").stdout
    assert "the CPU must supply rows" in notes and "the CPU computes y" in notes
    assert anetools.run(anetools.load("m.hwx"), {"rows": TABLE[1:3]})["positive"].sum() == TABLE[1:3].clip(0).sum()


def test_several_programs_become_a_folder(ane):
    Path("m.mil").write_text(TWO_PARTS)
    ane("asm", "m.mil", "-o", "out")
    second = json.loads(Path("out/model.json").read_text())["programs"][1]
    assert (second["file"], second["from_host"], second["outputs"]) == ("part1.hwx", ["sums"], ["y"])
    assert {each.name for each in anetools.load("out/part1.hwx").inputs} == {"sums", "positive"}
    ane("check", "m.mil")
    assert "2 programs" in ane("asm", "m.mil", "-o", "-", status=2).stderr


def test_several_programs_are_listed_one_by_one(ane):
    Path("m.mil").write_text(TWO_PARTS)
    ane("asm", "m.mil", "-o", "out")
    ane("disasm", "m.mil", "-o", "out")
    for part in ("part0", "part1"):
        ane("asm", f"out/{part}.yaml", "-o", "again.hwx")
        assert Path("again.hwx").read_bytes() == Path(f"out/{part}.hwx").read_bytes()
    assert ane("disasm", "m.mil").stdout.count("---  # part") == 2
    assert ane("disasm", "m.mil", "--tasks", "1:2").stdout == ane("disasm", "out/part1.hwx").stdout


def test_the_weights_of_several_programs_are_numbered_through(ane):
    statements = [
        "tensor<fp16, [2, 2]> a = linear(x = x, weight = tensor<fp16, [2, 2]>(3))",
        "tensor<fp16, [2, 2]> b = cumsum(x = a)",
        "tensor<fp16, [2, 2]> y = linear(x = b, weight = tensor<fp16, [2, 2]>(5))",
    ]
    Path("m.mil").write_text(mil_text("tensor<fp16, [2, 2]> x", *statements))
    ane("extract", "m.mil", "-o", "w.npz")
    products = [task.index for task in anetools.load("m.mil").tasks if "conv" in task.summary]
    assert [np.load("w.npz")[f"tasks.{index}.weights"].max() for index in products] == [3, 5]


def test_more_tensors_than_bars_take_more_programs(tmp_path):
    statements = [f"tensor<fp16, [2]> y{n} = mul(x = x, y = fp16({n}))" for n in range(40)]
    model = load(tmp_path, mil_text("tensor<fp16, [2]> x", *statements, outputs=", ".join(f"y{n}" for n in range(40))))
    assert [each.tolist() for each in anetools.run(model, {"x": [1, 2]}).values()] == [[n, 2 * n] for n in range(40)]


def test_a_shape_for_what_is_no_model_is_noted(ane):
    Path("ops.yaml").write_text("inputs: {x: [4]}\noutputs: [y]\ntasks: [{op: abs, input: x, output: y}]")
    assert "keeps its shapes" in ane("info", "ops.yaml", "--shape", "x=8").stderr
