"""No output may be an input, a sidecar belongs to its YAML, and an implied name replaces only our own files."""

import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import anetools
from support.common import FIXTURES
from support.programs import bytes_of
from support.yaml_cases import OPS


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def save_model(name, body):
    text = '<ir_version: 8, opset_import: ["": 17]> net (float[1,4] x) => (float[1,4] y) '
    text += f"<int64 axis = {{1}}> {{{body}}}"
    onnx.save(onnx.parser.parse_model(text), name)


@pytest.fixture
def files(ane):
    """Two programs with large weights, the YAML and sidecar of the first, and arrays for them."""
    for seed, name in enumerate(("a.hwx", "b.hwx")):
        net = anetools.Builder()
        net.output("y", net.conv(net.input("x", (64, 1, 1)), np.random.default_rng(seed).normal(size=(64, 64))))
        anetools.save(net.build(), name)
    ane("disasm", "a.hwx", "-o", "p.yaml")
    Path("in").mkdir()
    for name in ("x.npy", "gold.npy", "in/0.npy", "task_0000.npy"):
        np.save(name, np.ones((1, 64, 1, 1), np.float16))
    Path("ops.yaml").write_text(OPS)
    onnx.save(onnx.load(FIXTURES / "model.onnx"), "m.onnx", save_as_external_data=True, location="m.data")
    Path("m.mlmodelc").mkdir()
    Path("m.mlmodelc/model.mil").write_text(
        "program(1.0) { func main<ios16>(tensor<fp16, [1, 4]> x) {"
        ' tensor<fp16, [1, 4]> y = relu(x = x)[name = tensor<string, []>("y")]; } -> (y); }'
    )
    Path("blob").write_text('[{"inputSchema": [], "outputSchema": []}]')
    os.link("blob", "m.mlmodelc/metadata.json")
    Path("soft.svg").symlink_to("a.hwx")
    os.link("a.hwx", "hard")
    return contents()


@pytest.mark.parametrize(
    "line",
    [f"{command} m.onnx -o {name}" for command in ("asm", "disasm", "view", "extract") for name in ("m.onnx", "m.data")]
    + [f"asm m.mlmodelc -o {name}" for name in ("m.mlmodelc/model.mil", "m.mlmodelc/new.hwx", "blob")]
    + [f"disasm a.hwx -o {name}" for name in ("a.hwx", "in/../a.hwx", "soft.svg", "hard")]
    + [f"disasm p.yaml -o p.yaml {option}" for option in ("--digest", "--words")]
    + ["disasm ops.yaml -o ops.yaml", "disasm p.yaml -o p.npz", "extract p.yaml -o p.npz", "plot a.hwx -o soft.svg"]
    + ["asm p.yaml -o p.yaml", "asm p.yaml -o p.npz", "asm a.hwx --format ane -o a.hwx"]
    + ["run a.hwx -i x.npy -o a.hwx", "run a.hwx -i x=x.npy -o x.npy", "run a.hwx -i in -o in"]
    + ["run a.hwx -i x.npy --expect gold.npy -o gold.npy", "run a.hwx -i task_0000.npy --dump . -o new/y.npy"]
    + ["view a.hwx -i x.npy -o x.npy"],
)
def test_an_input_is_never_an_output(ane, files, line):
    assert "the input" in ane(*line.split(), status=2).stderr
    assert contents() == files


def test_a_program_may_be_rewritten_in_its_own_form(ane, files):
    ane("asm", "a.hwx", "--set", "tasks[0].layer=new", "-o", "soft.svg")
    assert anetools.load("a.hwx").tasks[0].layer == "new"
    ane("disasm", "p.yaml", "--all", "-o", "p.yaml")
    assert Path("p.yaml").read_bytes() != files[Path("p.yaml")]
    assert bytes_of(anetools.load("p.yaml")) == files[Path("a.hwx")]
    for _ in range(2):
        ane("run", "a.hwx", "-i", "in", "-o", "in/results")


def test_a_renamed_yaml_refuses_another_programs_sidecar(ane, files):
    Path("p.yaml").rename("kept.yaml")
    assert bytes_of(anetools.load("kept.yaml")) == files[Path("a.hwx")]
    assert "the input" in ane("disasm", "kept.yaml", "-o", "p.yaml", status=2).stderr
    ane("disasm", "b.hwx", "-o", "p.yaml")
    assert "p.npz: found the sidecar of another program" in ane("asm", "kept.yaml", status=2).stderr


@pytest.mark.parametrize("is_released", [False, True])
def test_a_kill_between_the_renames_is_caught(ane, files, monkeypatch, is_released):
    if is_released:
        shutil.copy(FIXTURES / "format-2" / "dense-ane.npz", "p.npz")
    replace, done = Path.replace, []
    monkeypatch.setattr(Path, "replace", lambda *paths: done or done.append(replace(*paths)))
    ane("disasm", "b.hwx", "-o", "p.yaml")
    assert "sidecar of another program" in ane("asm", "p.yaml", status=2).stderr


def test_a_sidecar_rewritten_on_purpose(ane, files):
    np.savez("p.npz", **{name: 2 * array for name, array in np.load("p.npz").items()})
    path = "tasks[0].coefficients.weights"
    assert np.array_equal(anetools.load("p.yaml").get(path), 2 * anetools.load("a.hwx").get(path))


def test_a_folder_of_parts_keeps_foreign_files_and_loses_stale_ones(ane):
    two = "a = Tanh(x) b = CumSum(a, axis) y = Tanh(b)"
    save_model("m.onnx", two.replace("y = Tanh(b)", "c = Tanh(b) d = CumSum(c, axis) y = Tanh(d)"))
    ane("asm", "m.onnx", "--format", "ane")
    assert Path("m.parts/part2.ane").exists()
    Path("m.parts/part7.hwx").write_text("notes")
    save_model("m.onnx", two)
    ane("asm", "m.onnx")
    assert sorted(os.listdir("m.parts")) == ["model.json", "part0.hwx", "part1.hwx", "part7.hwx"]
    for name in ("part1.hwx", "model.json"):
        Path("m.parts", name).write_text('{"mine": 1}')
        before = contents()
        assert f"{name}: found a different file" in ane("asm", "m.onnx", status=2).stderr
        assert contents() == before
    ane("asm", "m.onnx", "-o", "m.parts")
    assert anetools.load("m.parts/part1.hwx").tasks


def test_an_outputs_name_cannot_lead_out_of_an_archive(ane):
    net = anetools.Builder()
    x, names = net.input("x", (4,)), ["../../up", "/root", "a\\b", "%2Froot", "plain/name"]
    for at, name in enumerate(names):
        net.output(name, net.add(x, at + 1.0))
    anetools.save(net.build(), "p.hwx")
    np.save("x.npy", np.zeros(4))
    ane("run", "p.hwx", "-i", "x.npy", "-o", "y.npz")
    members = zipfile.ZipFile("y.npz").namelist()
    assert len(set(members)) == 5 and "plain/name.npy" in members
    assert not [each for each in members if ".." in each or "\\" in each or each.startswith("/")]
    assert ane("run", "p.hwx", "-i", "x.npy", "--expect", "y.npz").stdout.count("as expected") == 5
