"""Core ML files follow Apple's known refusals, so what it keeps in float32 stays there."""

import json

import numpy as np
import pytest

import anetools
from support.common import FIXTURES
from support.onnx_models import model, saved

pytestmark = pytest.mark.filterwarnings("ignore")
X = np.linspace(200, 400, 64, dtype=np.float32).reshape(1, 64)


def converted(path, precision):
    """The root of a sum of squares that passes 65504, between two layers that do not."""
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb

    @mb.program([mb.TensorSpec(X.shape)], opset_version=ct.target.iOS17)
    def program(x):
        x = mb.relu(x=x)
        root = mb.sqrt(x=mb.add(x=mb.mul(x=x, y=x, name="wide_square"), y=1.0, name="wide_sum"), name="wide_root")
        return mb.mul(x=root, y=0.5, name="y")

    keeping = ct.transform.FP16ComputePrecision(op_selector=lambda op: not op.name.startswith("wide"))
    precision = {"half": ct.precision.FLOAT16, "mixed": keeping, "single": ct.precision.FLOAT32}[precision]
    options = {"minimum_deployment_target": ct.target.iOS17, "skip_model_load": True}
    ct.convert(program, compute_precision=precision, **options).save(str(path))
    return path


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("precisions")
    return {name: converted(folder / f"{name}.mlpackage", name) for name in ("half", "mixed", "single")}


def test_ops_kept_in_float32_pass_the_audit_where_their_twins_fail(packages):
    assert not anetools.audit(packages["half"], {"x": X}).passed
    assert anetools.audit(packages["mixed"], {"x": X}).passed
    assert anetools.audit(packages["single"], {"x": X}).passed
    assert len(anetools.load(packages["mixed"]).programs) == 2
    assert not anetools.audit(anetools.load(packages["mixed"], partition="engine"), {"x": X}).passed


def test_a_float32_model_has_nothing_on_the_engine_and_says_so(ane, packages):
    y = anetools.run(packages["single"], {"x": X})["y"]
    assert np.allclose(y, np.sqrt(X * X + 1) / 2, rtol=1e-6, atol=0)
    assert "--partition engine" in ane("asm", packages["single"], "-o", "m.hwx", status=2).output
    ane("asm", packages["single"], "-o", "m.hwx", "--partition", "engine")
    host = json.loads(ane("info", packages["single"], "--json").stdout)["host"]
    assert {each["core_ml"] for each in host} == {"refused"} and "float32" in host[0]["reason"]
    for partition in ("coreml", "engine"):
        report = json.loads(ane("check", packages["single"], "--json", "--partition", partition).stdout)
        assert [each["rule"] for each in report["findings"]] == ["core-ml-refusal"] * 5
        folded, totals = ane("check", packages["single"], "--partition", partition).stdout.splitlines()
        assert " and 4 more): found" in folded and totals == "0 errors, 5 warnings on h13"


def test_a_package_gives_its_specification(packages):
    model = anetools.load(packages["half"])
    (port,) = model.get_spec().description.input
    assert (port.name, tuple(port.type.multiArrayType.shape)) == ("x", X.shape)
    assert "com.github.apple.coremltools.version" in model.user_defined_metadata
    with pytest.raises(anetools.AneError, match="expected an .mlpackage"):
        anetools.load(FIXTURES / "model.onnx").get_spec()


def test_a_cpu_step_rounds_to_the_type_that_the_model_states(tmp_path):
    (tmp_path / "m.mil").write_text(
        """program(1.3) { func main<ios18>(tensor<fp16, [3]> x) {
        tensor<fp16, [3]> sums = cumsum(x = x);
        tensor<fp32, [3]> y = cast(x = sums, dtype = string("fp32"));
        } -> (y); }"""
    )
    assert anetools.run(tmp_path / "m.mil", {"x": [2048, 1, 1]})["y"].tolist() == [2048, 2048, 2050]


def test_several_chips_are_reported_or_refused(ane, tmp_path):
    (tmp_path / "m.mil").write_text(
        "program(1.3) { func main<ios18>(tensor<fp16, [8]> x) { tensor<fp16, [8]> y = sin(x = x); } -> (y); }"
    )
    chips = ("--generation", "a15", "--generation", "m4")
    assert ane("check", "m.mil", *chips).stdout.splitlines()[-2:] == [
        "0 errors, 1 warning on h14",
        "0 errors, 0 warnings on h16",
    ]
    report = json.loads(ane("check", "m.mil", *chips, "--json").stdout)
    assert (report["warnings"], [each["generation"] for each in report["generations"]]) == (1, ["h14", "h16"])
    assert "expected one chip" in ane("info", "m.mil", *chips, status=2).output


@pytest.mark.parametrize(("generation", "programs"), [("h13", 1), ("h15", 2), ("h16", 2)])
def test_a_subgraph_is_split_where_the_chip_has_too_few_bars(generation, programs, tmp_path):
    inputs = {f"x{at}": np.full((2, 8), at) for at in range(26)}
    built = model(f"({', '.join(f'float[2, 8] {x}' for x in inputs)}) => (y) {{ y = Sum({', '.join(inputs)}) }}")
    compiled = anetools.load(saved(built, tmp_path), generation=generation)
    assert len(compiled.programs) == programs
    assert np.array_equal(anetools.run(compiled, inputs)["y"], sum(inputs.values()))
