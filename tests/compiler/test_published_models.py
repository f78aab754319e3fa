"""Published models from their ONNX files and Core ML packages, against PyTorch and onnxruntime."""

import pytest

import anetools
from support.exports import exported, sample
from support.onnx_models import relative_error

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore::anetools.AneWarning")]

ONNX = [f"{stem}.onnx" for stem in ("minilm", "resnet50", "whisper-encoder", "distilgpt2", "mobilenetv3", "vit-tiny")]
PACKAGES = [f"{stem}.mlpackage" for stem in ("resnet50", "mobilenetv3", "vit-tiny")]


def loaded(name):
    inputs, expected = sample(name)
    return anetools.load(exported(name), shapes={key: x.shape for key, x in inputs.items()}), inputs, expected


def error(model, inputs, expected, **options):
    found = anetools.run(model, inputs, **options)
    return max(relative_error(found[name], expected[name]) for name in expected)


@pytest.mark.parametrize("name", ONNX + PACKAGES)
def test_a_model_agrees_with_its_source(name):
    model, inputs, expected = loaded(name)
    assert len(model.programs) == 1
    assert error(model, inputs, expected, arithmetic="reference") < 1e-4
    assert error(model, inputs, expected) < 2e-2


@pytest.mark.parametrize("form", ["int8", "4bit"])
def test_a_compressed_package_agrees_with_coremltools_own_expansion(form):
    model, inputs, _ = loaded(f"mobilenetv3-{form}.mlpackage")
    dense = anetools.load(exported(f"mobilenetv3-{form}.mlpackage").with_stem(f"mobilenetv3-{form}-dense"))
    expected = anetools.run(dense, inputs, arithmetic="reference")
    assert error(model, inputs, expected, arithmetic="reference") < 1e-4
    assert error(model, inputs, expected) < 2e-2


def test_minilm_takes_few_tasks():
    assert len(loaded("minilm.onnx")[0].tasks) <= 550
