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


def twin(name, kind):
    path = exported(name)
    return anetools.load(path.with_stem(f"{path.stem}-{kind}"))


def assert_close_or_explained(model, inputs, expected):
    """Apple's gelu table is off by up to 0.006, which some models cannot bear."""
    if (found := error(model, inputs, expected)) >= 2e-2:
        first = anetools.audit(model, inputs).findings[0]
        assert found < 3e-2 and "table" in first.cause and "gelu" in first.message


@pytest.mark.parametrize("name", ONNX + PACKAGES)
def test_a_model_agrees_with_its_source(name):
    model, inputs, expected = loaded(name)
    assert len(model.programs) == 1
    unrounded = twin(name, "float32") if name in PACKAGES else model
    assert error(unrounded, inputs, expected, arithmetic="reference") < 1e-4
    assert_close_or_explained(model, inputs, expected)


@pytest.mark.parametrize("form", ["int8", "4bit"])
def test_a_compressed_package_agrees_with_coremltools_own_expansion(form):
    model, inputs, _ = loaded(f"mobilenetv3-{form}.mlpackage")
    expected = anetools.run(twin(f"mobilenetv3-{form}.mlpackage", "dense"), inputs, arithmetic="reference")
    assert error(model, inputs, expected, arithmetic="reference") < 1e-4
    assert error(model, inputs, expected) < 2e-2


def test_minilm_takes_few_tasks():
    assert len(loaded("minilm.onnx")[0].tasks) <= 550
