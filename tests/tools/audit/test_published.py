import numpy as np
import pytest

import anetools
from support.exports import exported, sample
from support.onnx_models import relative_error

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore")]


def error_after_repair(name, target):
    """Against the framework that the model comes from."""
    inputs, expected = sample(name)
    audit = anetools.audit(exported(name), inputs, fix=target)
    results = anetools.run(anetools.load(target, shapes={key: np.shape(x) for key, x in inputs.items()}), inputs)
    return audit, max(relative_error(results[key], expected[key]) for key in expected)


def test_the_gelu_table_leads_for_minilm(tmp_path):
    audit, error = error_after_repair("minilm.onnx", tmp_path / "fixed.onnx")
    assert [(each.cause, "gelu" in each.message) for each in audit.findings[:6]] == [("table error", True)] * 6
    assert error < audit.error / 2


@pytest.mark.parametrize("name", ["t5-encoder.onnx", "vit-tiny.mlpackage"])
def test_a_model_ends_within_a_hundredth(name, tmp_path):
    assert error_after_repair(name, tmp_path / name)[1] < 1e-2


@pytest.mark.parametrize("name", ["minilm.onnx", "resnet50.onnx", "gpt2.onnx"])
def test_a_sound_model_passes(name):
    audit = anetools.audit(exported(name), sample(name)[0])
    assert audit.passed, audit.findings
