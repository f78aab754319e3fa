"""Ops whose meaning is easy to misread, against coremltools' definitions; and Core ML's files as users have them."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import anetools
from anetools.frontends.mil.keys import KEYS
from support.mil import coremltools, mil_text, save_package


def result(folder, text, **inputs):
    (folder / "m.mil").write_text(text)
    return anetools.run(anetools.load(folder / "m.mil"), inputs)["y"]


def test_the_keys_are_those_of_coremltools():
    registry = coremltools().converters.mil.mil.ops.registry.SSAOpRegistry
    for op, versions in registry.core_ops.items():
        keys = {key for each in versions.values() for key in each.input_spec.input_types if not key.startswith("_")}
        assert op.startswith("_") or set(KEYS[op]) == keys, op


@pytest.mark.parametrize("op", ["max_pool", "avg_pool"])
@pytest.mark.parametrize(("kernel", "stride", "pad"), [(1, 2, 0), (2, 3, 0), (3, 2, 0), (2, 4, 1), (3, 3, 1)])
def test_a_pool_in_ceil_mode_has_the_stated_shape(op, kernel, stride, pad, tmp_path):
    x = np.arange(1, 37, dtype=np.float16).reshape(1, 1, 6, 6)
    keys = dict(kernel_sizes=[kernel] * 2, strides=[stride] * 2, pad_type="custom", pad=[pad] * 4, ceil_mode=True)
    stated = []

    def build(mb, x):
        stated.append(getattr(mb, op)(x=x, name="y", **keys))
        return stated[0]

    save_package(tmp_path / "m.mlpackage", build, x=x)
    y = anetools.run(anetools.load(tmp_path / "m.mlpackage", partition="engine"), {"x": x})["y"]
    first = np.pad(x[0, 0], pad)[:kernel, :kernel]
    assert y.shape == stated[0].shape
    assert y[0, 0, 0, 0] == pytest.approx(first.max() if op == "max_pool" else first.mean(), rel=2e-3)


def test_the_activations_of_an_lstm(tmp_path):
    zero, ones = "tensor<fp32, [1, 1]>([0.0])", "tensor<fp32, [4, 1]>([1.0, 1.0, 1.0, 1.0])"
    statement = (
        "tensor<fp32, [1, 1, 1]> y, tensor<fp32, [1, 1]> h, tensor<fp32, [1, 1]> c = lstm(x = x,"
        f" initial_h = {zero}, initial_c = {zero}, weight_ih = {ones}, weight_hh = {ones},"
        ' recurrent_activation = "hard_sigmoid", cell_activation = "scaled_tanh", activation = "linear")'
    )
    y = result(tmp_path, mil_text("tensor<fp32, [1, 1, 1]> x", statement), x=np.ones((1, 1, 1), np.float32))
    assert y.item() == pytest.approx(0.7 * 0.7 * np.tanh(1))


@pytest.mark.parametrize(("reverse", "expected"), [("false", [0, 1, 3]), ("true", [np.inf, np.inf, 0])])
def test_an_exclusive_sum_does_not_read_its_own_element(reverse, expected, tmp_path):
    statement = f"tensor<fp32, [3]> y = cumsum(x = x, exclusive = true, reverse = {reverse})"
    y = result(tmp_path, mil_text("tensor<fp32, [3]> x", statement), x=np.float32([1, 2, np.inf]))
    assert y.tolist() == expected


@pytest.mark.parametrize(
    ("call", "mean"),
    [
        ("random_normal(shape = [1, 4000], mean = 3.0, stddev = 0.5)", 3),
        ("random_uniform(shape = [1, 4000], low = -4.0, high = 0.0)", -2),
        ("random_bernoulli(shape = [1, 4000], prob = 0.25)", 0.25),
        ('random_categorical(x = x, mode = "probs", size = 4000)', 1.6),
    ],
)
def test_a_random_op_draws_anew_in_each_run(call, mean, tmp_path):
    (tmp_path / "m.mil").write_text(mil_text("tensor<fp32, [1, 3]> x", f"tensor<fp32, [1, 4000]> y = {call}"))
    model, inputs = anetools.load(tmp_path / "m.mil"), {"x": np.float32([[0.1, 0.2, 0.7]])}
    first, second = (anetools.run(model, inputs)["y"] for _ in range(2))
    assert (first != second).any()
    assert first.mean() == pytest.approx(mean, abs=0.12)


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    path, weights = tmp_path_factory.mktemp("package") / "m.mlpackage", np.eye(64, dtype=np.float16)
    save_package(path, lambda mb, x: mb.linear(x=x, weight=weights, name="y"), x=np.zeros((1, 64), np.float16))
    return path


def test_a_package_in_hugging_faces_cache(package, tmp_path):
    cached = tmp_path / "models--a--b/snapshots/0123/m.mlpackage"
    shutil.copytree(package, cached)
    blobs = tmp_path / "models--a--b/blobs"
    blobs.mkdir()
    for number, file in enumerate([each for each in cached.rglob("*") if each.is_file()]):
        file.symlink_to(file.rename(blobs / str(number)))
    x = np.arange(64, dtype=np.float16)[None]
    assert np.array_equal(anetools.run(anetools.load(cached), {"x": x})["y"], x)


@pytest.mark.parametrize("name", ["m.onnx", "m.hwx", "model.mlmodel", "weight.bin"])
def test_a_git_lfs_pointer_is_named(name, package, ane):
    shutil.copytree(package, "m.mlpackage")
    file = next(Path().rglob(name), Path(name))
    file.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n")
    assert "git lfs pull" in ane("info", file.parts[0], status=2).stderr


@pytest.mark.parametrize(
    ("name", "member", "advice"),
    [
        ("m.mlpackage.zip", "m.mlpackage/Manifest.json", "unzip it"),
        ("m.mlpackage", "Manifest.json", "unzip it"),
        ("m.pt2", "m/archive_format", "torch.onnx.export"),
    ],
)
@pytest.mark.parametrize("command", ["info", "plan"])
def test_an_archive_is_named(command, name, member, advice, ane):
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr(member, "{}")
    assert advice in ane(command, name, status=2).stderr
