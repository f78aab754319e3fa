"""Models that cannot run, and files that are damaged or reach too far."""

import random
import sys

import numpy as np
import onnx
import pytest

import anetools
from anetools import AneError
from anetools.frontends.onnx import read
from support import onnx_mutation
from support.common import peak_under
from support.onnx_models import checked, model, saved

BRANCHES = "then_branch=a () => (r) { r = Relu(x) }, else_branch=b () => (t) { t = Tanh(x) }"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"[gate] y = If<{BRANCHES}>(flag)", "gate: If: found control flow"),
        ("[where] y = NonZero(x)", "where: NonZero: found a data-dependent shape"),
        (
            "[view] y = Reshape(x, n)",
            "view: Reshape: found a data-dependent shape, which follows from the values of 'n'",
        ),
        ("[noise] y = Dropout(x, , flag)", "noise: Dropout: found training mode"),
        ("[fast] y = com.microsoft.FastGelu(x)", "fast: FastGelu: found an op of the domain 'com.microsoft'"),
        ("y = Relu(z)", "y: Relu: found the tensor 'z'"),
        ("y = Relu(x, x)", "found 2 inputs, expected at most 1"),
        ("y = Softmax<axes=1>(x)", "did you mean 'axis'"),
        ("y = Softmax<axis=1.0>(x)", "axis: found FLOAT, expected INT"),
        ("y = Flatten<axis=3>(x)", "axis: found 3, expected -2 to 2"),
        ("y, z = Split<num_outputs=3>(x)", "num_outputs: found 3, expected 2"),
        ("y = MatMul(x, x)", r"y: MatMul: found float32 \[2, 3\] and \[2, 3\]"),
        ("y = SplitToSequence(x)", "found a sequence"),
        ("y = ConstantOfShape(huge)", "over the array_size limit"),
        ("y = Expand(x, huge)", "y: Expand: "),
    ],
)
def test_a_refusal_names_the_node(body, message, tmp_path):
    built = model(f"(float[2,3] x, int64[2] n, bool flag) => (y) {{ {body} }}", huge=[1 << 40, 2, 3])
    with peak_under(1 << 26), pytest.raises(AneError, match=message):
        anetools.load(saved(built, tmp_path))


def test_an_old_opset_is_refused(tmp_path):
    with pytest.raises(AneError, match="found opset 8, expected 9 to"):
        anetools.load(saved(model("(float[2] x) => (y) { y = Relu(x) }", 8), tmp_path))


def test_an_open_extent_is_named_and_fixed_for_every_input(tmp_path, ane):
    saved(model("(float[batch,tokens] x, float[batch,tokens] z) => (y) { y = Add(x, z) }"), tmp_path)
    assert "batch, tokens open" in ane("info", "model.onnx", status=2).output
    assert anetools.load("model.onnx", shapes={"x": (2, 5)}).inputs[1].shape == (2, 5)


def test_a_missing_package_gives_the_command(tmp_path, monkeypatch):
    path = saved(model("(float[2] x) => (y) { y = Relu(x) }"), tmp_path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(AneError, match=r"pip install .*\[onnx\]"):
        anetools.load(path)


def test_a_lookup_beyond_its_table_names_the_layer(tmp_path):
    path = saved(model("(int64[2] i) => (y) { [embedding] y = Gather(w, i) }", w=(5, 3)), tmp_path)
    with pytest.raises(AneError, match="embedding: indices: found 5, expected -5 to 4"):
        anetools.run(anetools.load(path), {"i": [1, 5]})


def functions(calls):
    return model(
        "(float[2] x) => (y) { y = own.F0(x) }"
        + "".join(
            f'<domain: "own", opset_import: ["" : 20, "own" : 1]> F{n} (v) => (r) {{ {c} }}'
            for n, c in enumerate(calls)
        )
    )


def test_functions_cannot_grow_without_bound(tmp_path):
    with pytest.raises(AneError, match="at most 32 deep"):
        read(saved(functions(["r = own.F0(v)"]), tmp_path))
    doubling = [f"a = own.F{n + 1}(v) r = own.F{n + 1}(a)" for n in range(30)]
    with anetools.limits(tasks=500), pytest.raises(AneError, match="nodes inside functions.*tasks limit"):
        read(saved(functions([*doubling, "r = Relu(v)"]), tmp_path))


def test_weights_are_held_once(tmp_path):
    path = saved(model("(float[1,1024] x) => (y) { t = Transpose(w) y = MatMul(x, t) }", w=(2048, 1024)), tmp_path)
    read(path)  # the first one imports
    with peak_under(1.1 * path.stat().st_size):
        read(path)


@pytest.fixture
def external(tmp_path):
    """A model in a folder of its own, as a function that rewrites the keys of its external data."""
    (folder := tmp_path / "model").mkdir()
    built = model("(float[2,8] x) => (y) { y = MatMul(x, w) }", w=(8, 8))
    onnx.save(built, folder / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)

    def with_keys(**keys):
        for entry in built.graph.initializer[0].external_data:
            entry.value = keys.get(entry.key, entry.value)
        (folder / "model.onnx").write_bytes(built.SerializeToString())
        return folder / "model.onnx"

    return with_keys


def test_external_data_is_read(external, tmp_path):
    path, inputs = external(), {"x": np.eye(2, 8)}
    expected = np.fromfile(path.with_name("weights"), np.float32, 16).reshape(2, 8)
    assert np.array_equal(anetools.run(anetools.load(path), inputs, arithmetic="reference")["y"], expected)

    (snapshot := tmp_path / "snapshot").mkdir()  # as in Hugging Face's cache
    for name in "model.onnx", "weights":
        (snapshot / name).symlink_to(path.with_name(name))
    assert anetools.load(snapshot / "model.onnx").programs


def test_external_data_stays_inside_the_folder(external, tmp_path):
    (tmp_path / "other").write_bytes(bytes(256))
    (tmp_path / "model" / "link").symlink_to(tmp_path / "other")
    for location in "../other", str(tmp_path / "other"), "link":
        with pytest.raises(AneError, match="expected a path inside"):
            anetools.load(external(location=location))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"location": "absent"}, "found no file 'absent'"),
        ({"offset": "4"}, "found 256 bytes in weights, expected at least 260"),
        ({"length": "128"}, "found 128 bytes, expected 256"),
        ({"offset": "-1"}, "expected a number of bytes"),
    ],
)
def test_external_data_must_fit(external, keys, message):
    with pytest.raises(AneError, match=message):
        anetools.load(external(**keys))


def test_a_cut_file_is_refused(tmp_path):
    path = saved(model("(float[2,8] x) => (y) { y = MatMul(x, w) }", w=(8, 8)), tmp_path)
    checked(onnx.load(path), tmp_path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(AneError, match="offset 0x"):
        anetools.load(path)


@pytest.mark.filterwarnings("ignore::anetools.AneWarning")
def test_a_mutated_model_is_refused_or_runs(tmp_path):
    rng, seeds = random.Random(0), onnx_mutation.seeds()
    ran = [onnx_mutation.runs(onnx_mutation.mutated(rng.choice(seeds), rng), tmp_path) for _ in range(120)]
    assert 10 < sum(ran) < 110
