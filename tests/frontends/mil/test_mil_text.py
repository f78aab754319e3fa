"""MIL text in both dialects, its weight files, and what is refused."""

import re
from random import Random

import numpy as np
import pytest

import anetools
from anetools import AneError
from anetools.frontends.mil.call import CONVERTERS
from anetools.frontends.mil.syntax import SUPPRESSION_MODEL
from support import mil_cases
from support.common import ROOT
from support.mil import mil_text, weight_file

pytestmark = pytest.mark.filterwarnings("ignore::anetools.AneWarning")
MATRIX = np.float16([[1, 2, 3], [-1, 0, 0.5]])
OLDER = """program(1.0)
[buildInfo = dict<tensor<string, []>, tensor<string, []>>({{"coremltools-version", "7.0"}})]
{
    func main<ios16>(tensor<fp32, [?, 3]> wave) [FlexibleShapeInformation = tuple<tuple<tensor<string, []>,
            dict<tensor<string, []>, tensor<int32, [?]>>>>((("DefaultShapes", {{"wave", [1, 3]}})))] {
        tensor<string, []> to = const()[name = tensor<string, []>("to"), val = tensor<string, []>("fp16")];
        tensor<fp16, [?, 3]> short = cast(dtype = to, x = wave)[name = tensor<string, []>("cast_0")];
        tensor<fp16, [2, 3]> m = const()[name = tensor<string, []>("m"), val = tensor<fp16, [2, 3]>(BLOBFILE(
            path = tensor<string, []>("@model_path/weights/weight.bin"), offset = tensor<uint64, []>(64)))];
        tensor<fp16, [2]> b = const()[name = tensor<string, []>("b"), val = tensor<fp16, [2]>([0x1.8p+1, -0x1p-2])];
        tensor<fp16, [?, 2]> y = linear(bias = b, weight = m, x = short)[name = tensor<string, []>("head")];
    } -> (y);
}"""
BY_HAND = """// no build information, and no spaces
program(1.3){func main<ios18>(tensor<fp16,[1,3]> wave){
tensor<fp16,[2,3]> m=const()[val=tensor<fp16,[2,3]>([[1,2,3.],[-1,0,5e-1]])]; // nested
tensor<fp16,[1,2]> y=linear(x=wave,weight=m,bias=tensor<fp16,[2]>([3,-.25]))[name=string("head")];}->(y);}"""


def load(folder, text, weights=None, **options):
    (folder / "weights").mkdir(exist_ok=True)
    (folder / "weights/weight.bin").write_bytes(weights or weight_file((1, MATRIX.tobytes()))[0])
    (folder / "model.mil").write_text(text)
    return anetools.load(folder / "model.mil", **options)


@pytest.mark.parametrize("text", [OLDER, BY_HAND, BY_HAND.replace("\n", "\r\n")])
def test_both_dialects_compile(text, tmp_path):
    model = load(tmp_path, text, shapes={"wave": (1, 3)})
    assert anetools.run(model, {"wave": [[1, 10, 100]]})["y"].tolist() == [[324, 48.75]]
    assert {task.layer for task in model.tasks} == {"head"}


def test_a_compiled_model_is_its_folder(ane, tmp_path):
    (tmp_path / "m.mlmodelc").mkdir()
    load(tmp_path / "m.mlmodelc", OLDER, shapes={"wave": (1, 3)})
    np.save("x.npy", np.eye(3))
    ane("run", "m.mlmodelc", "--input", "x.npy", "-o", "y.npy")
    assert np.array_equal(np.load("y.npy"), MATRIX.T + [3, -0.25])
    assert anetools.load("m.mlmodelc").inputs[0].shape == (1, 3)  # the model's default
    ane("asm", "m.mlmodelc", "--shape", "wave=5,3")
    assert anetools.load("m.hwx").outputs[0].shape == (1, 1, 5, 2)


def test_a_key_that_the_op_does_not_have_is_refused(tmp_path):
    with pytest.raises(AneError, match="line 5: key of softmax: found 'axes', .*did you mean 'axis'"):
        load(tmp_path, mil_text("tensor<fp16, [2, 4]> x", "tensor<fp16, [2, 4]> y = softmax(x = x, axes = [0])"))


@pytest.mark.parametrize(
    ("element", "code", "data", "expected"),
    [
        ("fp32", 2, np.float32([1.5, -2]).tobytes(), [1.5, -2]),
        ("bf16", 5, bytes.fromhex("c03f00c0"), [1.5, -2]),
        ("int4", 8, bytes([0x9F]), [-1, -7]),
        ("uint6", 13, bytes([0b01_000011, 0b1000]), [3, 33]),
        ("uint1", 9, bytes([0b10]), [0, 1]),
    ],
)
def test_each_type_of_weights(element, code, data, expected, tmp_path):
    blob = 'BLOBFILE(path = string("@model_path/weights/weight.bin"), offset = uint64(64))'
    text = mil_text(
        "tensor<fp16, [2]> x",
        f"tensor<{element}, [2]> w = const()[val = tensor<{element}, [2]>({blob})]",
        'tensor<fp16, [2]> real = cast(x = w, dtype = "fp16")',
        "tensor<fp16, [2]> y = add(x = x, y = real)",
    )
    assert anetools.run(load(tmp_path, text, weight_file((code, data))[0]), {"x": [0, 0]})["y"].tolist() == expected


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("tensor<fp16, [4]> y = rellu(x = x)", "y: op: found 'rellu'.*did you mean 'relu'"),
        ("tensor<fp16, [4]> y = relu(x = z)", "variable: found 'z'"),
        ("tensor<fp16, [4]> y = relu()", "found no x, which relu requires"),
        ("tensor<fp16, [5]> y = relu(x = x)", r"found a result of shape \[5\], expected \[4\]"),
        ("tensor<fp16, [4]> x = relu(x = x)", "already has a value"),
        ("tensor<fp16, [4]> y = relu(x = x", "found ';', expected ',' or"),
        ("tensor<fp16, [4]> y = add(x = x, y = tensor<fp16, [4]>([1, 2]))", "found 2 elements, expected 4"),
        ("tensor<fp16, [4]> y = add(x = x, y = fp16(0x1.2.3))", "found '0x1.2.3', expected a number"),
        ("tensor<fp16, [4]> y = add(x = x, y = int8(300))", "found 300, expected a value of type int8"),
        ("tensor<fp16, [4]> y = reshape(x = x, shape = x)", "data-dependent shape.*the shape of reshape"),
        ("tensor<int32, [?, 1]> y = non_zero(x = x)", "y: found a data-dependent shape"),
        ("tensor<fp16, [4]> y = while_loop(loop_vars = x)", "y: found 0 blocks, expected 2"),
        ("write_state(data = x, input = x)", "expected the name of a state"),
        ("tensor<fp16, [4]> y = const()[val = tensor<fp16, [99999, 99999]>(0)]", "array_size limit"),
    ],
)
def test_a_mistake_has_its_line(statement, message, tmp_path):
    with pytest.raises(AneError, match=f"model.mil: line 5: .*{message}"):
        load(tmp_path, mil_text("tensor<fp16, [4]> x", statement))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("@model_path/weights", "@model_path/../outside", "expected one inside the model's folder"),
        ("@model_path/weights/weight.bin", "@model_path/link.bin", "a link, expected a file inside the model's folder"),
        ("weight.bin", "other.bin", "found no weight file 'weights/other.bin'"),
        ("(64)", "(0)", "offset 0x0: mark: found 0x1, expected 0xdeadbeef"),
        ("(64)", "(640)", "found the end of the file"),
        ("[2, 3]>(BLOB", "[2, 4]>(BLOB", r"found 12 bytes, expected those of fp16 \[2, 4\]"),
        ("fp16, [2, 3]>(BLOB", "int16, [2, 3]>(BLOB", "type: found fp16, expected int16"),
    ],
)
def test_a_wrong_reference_to_weights(old, new, message, tmp_path):
    for name in ("model", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "outside/weight.bin").write_bytes(weight_file((1, MATRIX.tobytes()))[0])
    (tmp_path / "model/link.bin").symlink_to(tmp_path / "outside/weight.bin")
    with pytest.raises(AneError, match=message):
        load(tmp_path / "model", OLDER.replace(old, new), shapes={"wave": (1, 3)})


@pytest.mark.parametrize("seed", mil_cases.SEEDS, ids=["image", "lookup"])
def test_any_change_compiles_or_is_refused(seed, tmp_path):
    random, tokens = Random(21), re.findall(r'"[^"]*"|[\w.-]+|\S|\n', seed)
    assert mil_cases.exercise(tmp_path, seed.encode())
    spares = [*tokens, "-1", "0", "99999999999", "nan", "?"]
    for _ in range(80):
        changed, weights = list(tokens), bytearray(mil_cases.WEIGHTS)
        changed[random.randrange(len(changed))] = random.choice(spares)
        mil_cases.exercise(tmp_path, " ".join(changed).replace("- >", "->").encode())
        weights[random.randrange(64, 88)] = random.randrange(256)
        if random.random() < 0.1:
            mil_cases.exercise(tmp_path, seed.encode(), bytes(weights))


def test_the_manual_lists_every_op():
    from anetools.frontends.mil import converters  # noqa: F401

    section = (ROOT / "docs/core-ml.md").read_text().partition("## Ops")[2]
    ops = {*CONVERTERS, "cond", "while_loop", "write_state", "classify"} - {SUPPRESSION_MODEL}
    assert set(re.findall(r"`([a-z0-9_]+)`", "".join(re.findall(r"^\|.*", section, re.M)))) == ops
