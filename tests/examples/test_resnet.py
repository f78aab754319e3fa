"""The ResNet example's own builder, on a small network of the same structure with random weights."""

import runpy

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import anetools
from support.common import ROOT

example = runpy.run_path(str(ROOT / "examples" / "resnet18.py"))


def random_weights(rng):
    weights = {}

    def layer(conv, norm, outputs, inputs, size):
        weights[f"{conv}.weight"] = rng.standard_normal((outputs, inputs, size, size)) / (inputs * size * size) ** 0.5
        weights.update({f"{norm}.{name}": rng.uniform(0.5, 1.5, outputs) for name in ("weight", "running_var")})
        weights.update({f"{norm}.{name}": rng.normal(0, 0.2, outputs) for name in ("bias", "running_mean")})

    layer("conv1", "bn1", 8, 3, 7)
    for stage, (inputs, outputs) in enumerate([(8, 8), (8, 12), (12, 24), (24, 40)], 1):
        for index, block_inputs in enumerate((inputs, outputs)):
            layer(f"layer{stage}.{index}.conv1", f"layer{stage}.{index}.bn1", outputs, block_inputs, 3)
            layer(f"layer{stage}.{index}.conv2", f"layer{stage}.{index}.bn2", outputs, outputs, 3)
        if stage > 1:
            layer(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", outputs, inputs, 1)
    return weights | {"fc.weight": rng.standard_normal((21, 40)) / 6, "fc.bias": rng.standard_normal(21)}


def windows(x, size, stride, fill=0.0):
    padded = np.pad(x, [(0, 0), (size // 2,) * 2, (size // 2,) * 2], constant_values=fill)
    return sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]


def reference(weights, x):
    """In float64, with the batch norms unfolded."""

    def layer(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        y = np.einsum("cyxij,ocij->yxo", windows(x, kernel.shape[-1], stride), kernel)
        y = (y - weights[f"{norm}.running_mean"]) / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        return (y * weights[f"{norm}.weight"] + weights[f"{norm}.bias"]).transpose(2, 0, 1)

    x = windows(layer(x, "conv1", "bn1", 2).clip(0), 3, 2, -np.inf).max(axis=(-2, -1))
    for stage in (1, 2, 3, 4):
        for index in (0, 1):
            block, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
            y = layer(layer(x, f"{block}.conv1", f"{block}.bn1", stride).clip(0), f"{block}.conv2", f"{block}.bn2")
            x = (y + (layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride == 2 else x)).clip(0)
    return weights["fc.weight"] @ x.mean(axis=(1, 2)) + weights["fc.bias"]


def test_a_small_resnet_round_trips_and_matches_numpy(ane, tmp_path):
    rng = np.random.default_rng(0)
    weights, image = random_weights(rng), rng.standard_normal((3, 70, 70))
    anetools.save(example["build"](weights, 70), "net.hwx")
    ane("disasm", "net.hwx", "-o", "text.yaml")
    ane("asm", "text.yaml")
    assert (tmp_path / "text.hwx").read_bytes() == (tmp_path / "net.hwx").read_bytes()
    ane("check", "net.hwx")

    with pytest.warns(anetools.AneWarning, match="inferred rules.*: sparse-lanes"):
        logits = anetools.run(anetools.load("net.hwx"), {"image": image})["logits"].reshape(-1)
    expected = reference(weights, image)
    assert logits.argmax() == expected.argmax()
    assert np.linalg.norm(logits - expected) < 3e-3 * np.linalg.norm(expected)
