"""`Program.tasks`, `get` and `set`, and what a program keeps through files, edits and pickling."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import anetools
from anetools.formats.yaml import parser, writer
from anetools.isa.coefficients import packing
from support import macho
from support.common import FIXTURES
from support.programs import TANH, bytes_of, text_of

FROZEN = FIXTURES / "format-1"
MODE = "tasks[0].ne.mac_cfg.nonlinear_mode"
CONV = b"""
inputs: {x: [2, 1, 8]}
outputs: y
tasks:
  - {op: conv, name: "stem/conv: 1", input: x, output: h, weights: [[1, 2], [3, 4]], bias: [0.5, -1]}
  - {op: softmax, input: h, output: y}
"""


def test_an_edit_is_read_run_and_compared_without_yaml(shared, monkeypatch):
    monkeypatch.delattr(parser, "parse")
    monkeypatch.delattr(writer, "yaml_lines")
    relu = anetools.load(shared / "samples/h13/relu_w77.hwx")
    plain = relu.set({MODE: "none"})
    assert (relu.get(MODE), plain.get(MODE)) == ("relu", "none")
    x = np.arange(77) - 38
    assert np.array_equal(anetools.run(relu, {"image": x})["probs"].ravel(), np.maximum(x, 0))
    assert np.array_equal(anetools.run(plain, {"image": x})["probs"].ravel(), x)
    assert [(each.path, each.old, each.new) for each in anetools.diff(relu, plain)] == [(MODE, "relu", "none")]


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (MODE, "lut"),
        ("Tasks[-1].Common.in_dim.width", 77),
        ("tasks[*].common.in_dim.width", [77]),
        ("tasks[0].header.id.eon", True),  # derived
        ("tasks[0].kernel_dma_src.coeff_size_0.size", 0x80),
        ("tasks[0].ne.post_scale.scale", 1.0),
        ("tasks[0].coefficients.table.x_high", 4.0),
        ("tasks[0].layer", ""),
        ("inputs.x.shape", [1, 1, 1, 77]),
        ('outputs["y"].dtype', "float16"),
        ("scratch", 0),
    ],
)
def test_get_gives_plain_values(path, value):
    found = anetools.load(TANH).get(path)
    assert found == value and type(found) is type(value)


def test_arrays_by_whole_row_and_element():
    program, path = anetools.load(CONV), "tasks[0].coefficients.weights"
    assert program.get(path).tolist() == [[1, 2], [3, 4]] and program.get(f"{path}[1][-2]") == 3
    program.get(path)[:] = 0
    row = np.array([5.0, 6.0])
    edited = program.set({f"{path}[0]": row, f"{path}[1][1]": np.float32(0.25), "tasks[0].coefficients.bias": (7, 8)})
    row[:] = 0
    assert edited.get(path).tolist() == [[5, 6], [3, 0.25]] and program.get(path).tolist() == [[1, 2], [3, 4]]
    assert edited.get("tasks[0].coefficients.bias").tolist() == [7, 8]


@pytest.mark.parametrize("name", ["constants", "h14", "add-raw"])
def test_setting_each_field_to_its_value_changes_no_byte(name):
    program = anetools.load(FROZEN / f"{name}.yaml")
    edits = {f"tasks[{task.index}].{path}": value for task in program.tasks for path, value in task.fields.items()}
    assert len(edits) > 50 and all(program.get(path) == edits[path] for path in list(edits)[::40])
    assert bytes_of(program.set(edits)) == bytes_of(program)


def test_every_task_at_once_without_packing_again(ane, monkeypatch):
    program, path = anetools.load(CONV), "tasks[*].header.size.exe_cycles"
    assert program.relocatable
    with monkeypatch.context() as patch:
        patch.delattr(packing, "pack")
        edited = program.set({path: 9})
    assert [words[1] & 0xFFFF for _, words in macho.valid(bytes_of(edited)).tasks] == [9] * len(program.tasks)
    assert ane("asm", "-", "--set", f"{path}=9", stdin=CONV).stdout_bytes == bytes_of(edited)


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({MODE: "rleu"}, "did you mean 'relu'"),
        ({MODE: None}, "found NoneType"),
        ({MODE: [1]}, "found a list"),
        ({"tasks[0].common.in_dim.width": 1.5}, "expected a whole number"),
        ({"tasks[0].common.in_dim.width": 10**5000}, "found a number of 16610 bits"),
        ({"tasks[0].coefficients.table.entries": [[1, 2], [3]]}, "rows of different lengths"),
        ({"tasks[0].coefficients.table.entries": np.array(["a"] * 33)}, "expected real numbers"),
        ({"tasks[0].layer": "\ud800"}, "surrogate"),
        ({"tasks[0].op": "conv"}, "found an op"),
        ({"digest": True}, "digest"),
        ({3: 1}, "found the path 3"),
        ([MODE], "expected a mapping"),
    ],
    ids=range(12),
)
def test_a_bad_edit(edits, message):
    with pytest.raises(anetools.AneError, match=message):
        anetools.load(TANH).set(edits)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("tasks[1].ne", "expected -1 to 0"),
        ("task[0]", "did you mean 'tasks'"),
        ("tasks[0].ne.mac_cfg.opmode", "did you mean 'op_mode'"),
        (f"{MODE}.x", "to end before it"),
        ("tasks[0].coefficients.table.entries[0][0]", "to end before it"),
        ("tasks[0].coefficients.weights", "expected one of: table"),
    ],
)
def test_a_bad_path(path, message):
    with pytest.raises(anetools.AneError, match=message):
        anetools.load(TANH).get(path)


def layers(program):
    return [(task.layer, task.module) for task in program.tasks]


def test_layers_survive_files_edits_and_pickling(ane):
    program = anetools.load(CONV).set({"tasks[0].module": "net.stém"})
    expected = [("stem/conv: 1", "net.stém"), *[("y", "")] * (len(program.tasks) - 1)]
    assert layers(program) == expected and program.graph is not None
    assert layers(anetools.load(text_of(program).encode())) == expected
    assert layers(pickle.loads(pickle.dumps(program))) == expected
    data = bytes_of(program)
    assert layers(anetools.load(data)) == expected and "container" not in text_of(anetools.load(data))
    assert (
        macho.valid(data).text.data == macho.valid(bytes_of(anetools.load(data).set({"tasks[*].layer": ""}))).text.data
    )
    Path("p.hwx").write_bytes(data)
    assert "stem/conv: 1" in ane("info", "p.hwx").stdout


def test_a_file_without_layers_gains_none():
    assert b"layers" not in bytes_of(anetools.load(TANH).set({"tasks[0].common.in_dim.width": 32}))


def test_a_note_that_is_not_ours_stays_as_bytes():
    data = bytes_of(anetools.load(CONV)).replace(b'[[1,"stem', b'[[2,"stem')
    program = anetools.load(data)
    assert not program.tasks[0].layer and bytes_of(anetools.load(text_of(program).encode())) == data


@pytest.mark.parametrize("name", ["container", "dense-ane", "h14"])
def test_a_binary_pickles_after_use(name):
    data = bytes_of(anetools.load(FROZEN / f"{name}.yaml"))
    program = anetools.load(bytearray(data))
    assert program.tasks[0].fields and program.relocatable
    copy = pickle.loads(pickle.dumps(program))
    assert bytes_of(copy) == data and not anetools.diff(program, copy)


def test_load_and_save_name_a_wrong_argument():
    with pytest.raises(anetools.AneError, match="found int, expected a path or bytes"):
        anetools.load(3)
    with pytest.raises(anetools.AneError, match="found str, expected a Program"):
        anetools.save("p.yaml", "q.hwx")


def test_a_tasks_fields_can_be_pickled_and_dumped_but_not_assigned():
    fields = anetools.load(TANH).tasks[0].fields
    assert pickle.loads(pickle.dumps(fields)) == json.loads(json.dumps(fields)) == fields
    assert fields["ne.mac_cfg.op_mode"] == "bypass"
    with pytest.raises(TypeError, match="program.set"):
        fields["ne.mac_cfg.op_mode"] = "conv"
