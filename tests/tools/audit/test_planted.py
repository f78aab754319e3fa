"""Each planted fault is the first finding, and its repair keeps the function."""

import numpy as np
import onnx
import pytest

import anetools
from support.faulty_models import FAULTS, Planted, attention
from support.onnx_models import by_onnxruntime, relative_error

pytestmark = pytest.mark.filterwarnings("ignore")


def only(outputs):
    (array,) = outputs.values()
    return array


def repaired(planted, source, target):
    """The audit is checked against plain runs, so that it cannot pass on its own word."""
    inputs = planted.inputs()
    audit = anetools.audit(source, inputs, fix=target, partition="engine")
    true = only(anetools.run(anetools.load(source), inputs, arithmetic="reference"))
    before, after = (
        relative_error(only(anetools.run(anetools.load(each, partition="engine"), inputs)), true)
        for each in (source, target)
    )
    assert before > 1e-2 > after
    assert (audit.passed, audit.repair.audit.passed) == (False, True)
    assert audit.error == pytest.approx(before)
    assert audit.findings[0].adds == pytest.approx(before, rel=0.2)
    assert audit.findings[0].cause == planted.cause
    return audit


@pytest.mark.parametrize("name", FAULTS)
def test_onnx(name, tmp_path):
    planted, target = FAULTS[name], tmp_path / "fixed.onnx"
    source = planted.as_onnx(tmp_path / "model.onnx")
    assert repaired(planted, source, target).findings[0].layer == "bad"
    onnx.checker.check_model(target, full_check=True)
    unseen = planted.inputs(seed=1)
    old, new = (only(by_onnxruntime(onnx.load(each), unseen)) for each in (source, target))
    if name == "sigmoid tail":  # onnxruntime's own sigmoid is good to 1e-7, which is a thousandth of these values
        assert relative_error(new, old) < 2e-3
    elif name in ("log of a sum", "spelled softmax", "small gelu"):
        assert relative_error(new, old) < 1e-5
    else:
        np.testing.assert_array_equal(new, old)  # powers of two change no bit


IN_FLOAT16 = ("large convolution", "log of a sum", "small products", "small gelu")
IN_FLOAT32 = ("large stream", "tiny weights", "layer norm", "sigmoid tail")


@pytest.mark.parametrize("name", IN_FLOAT16 + IN_FLOAT32)
def test_package(name, tmp_path):
    import coremltools as ct
    from coremltools.converters.mil.frontend.milproto.load import load

    planted, target = FAULTS[name], tmp_path / "fixed.mlpackage"
    source = planted.as_package(tmp_path / "model.mlpackage", "FLOAT16" if name in IN_FLOAT16 else "FLOAT32")
    audit = repaired(planted, source, target)
    assert audit.findings[0].layer.removesuffix("_cast_fp16") == "bad"
    assert audit.repair.function_change < 1e-4
    # coremltools checks every op's arguments and types as it rebuilds the program.
    written = ct.models.MLModel(str(target), skip_model_load=True)
    program = load(written.get_spec(), written.get_spec().specificationVersion, written.weights_dir)
    assert [each.shape for each in program.functions["main"].outputs] == [planted.shape]


@pytest.mark.parametrize("mask", [-np.inf, np.finfo(np.float32).min, -65504, -1e4])
def test_a_mask_is_no_fault(mask, tmp_path):
    sound = Planted(attention(1.0, mask), None)
    audit = anetools.audit(sound.as_onnx(tmp_path / "model.onnx"), sound.inputs())
    assert (audit.passed, audit.findings) == (True, ())
    assert audit.headroom[0].headroom > 100


def test_the_cliff_in_apples_softplus_is_mended(tmp_path):
    def mish(m, x):
        return m.apply("mul", "y", x, m.apply("tanh", "t", m.apply("softplus", "bad", m.apply("mul", "k", x, 8.0))))

    planted = Planted(mish, "fp16 range")
    source = planted.as_package(tmp_path / "model.mlpackage", "FLOAT16")
    source.chmod(0o700)
    assert "from x = 10.4" in repaired(planted, source, tmp_path / "fixed.mlpackage").findings[0].message
    assert (tmp_path / "fixed.mlpackage").stat().st_mode & 0o777 == 0o700
