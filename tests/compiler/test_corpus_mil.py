"""Each MIL program of the corpus against the program that Apple's compiler made of it."""

import numpy as np
import pytest

import anetools
from support.common import SHARED, needs_shared
from support.op_models import execute

pytestmark = needs_shared

SOURCES = {path.stem: path for path in sorted((SHARED / "corpus").glob("**/*.mil"))}
POSITIVE = ("pow", "rsqrt")  # whose operands must be


def pair(name):
    """Our model and Apple's program."""
    theirs = SOURCES[name].with_suffix(".hwx")
    theirs = theirs if theirs.exists() else SHARED / "samples" / "rebuilt" / theirs.name
    return anetools.load(SOURCES[name], generation=name[:3]), anetools.load(theirs)


def differing_share(name, ours, theirs):
    """Of the output's words, on random inputs."""
    rng, inputs = np.random.default_rng(0), {}
    for tensor in theirs.inputs:
        values = rng.standard_normal(tensor.shape, np.float32)
        values = np.abs(values) if name.split("_")[1] in POSITIVE else values
        inputs[tensor.name] = values.astype(np.float16) if tensor.dtype == "float16" else (values > 0).astype(np.uint8)
    (result,), (expected,) = (execute(program, inputs).values() for program in (ours, theirs))
    assert np.isfinite(expected).all() and expected.any()
    return np.mean(result.view(np.uint16) != expected.view(np.uint16))


@pytest.mark.parametrize("name", SOURCES)
def test_the_bits_are_those_of_apples_program_in_about_as_many_tasks(name):
    model, theirs = pair(name)
    assert not model.cpu_layers
    assert not anetools.check(model.program)
    assert len(model.tasks) <= 1.25 * len(theirs.tasks) + 1
    assert differing_share(name, model.program, theirs) == 0


@pytest.mark.parametrize("name", ["h13_sum_columns_64", "h13_sum_columns_128"])
def test_a_sum_with_one_output_has_apples_bits_in_many_draws(name):
    model, theirs = pair(name)
    for x in np.random.default_rng(0).standard_normal((20, *theirs.inputs[0].shape)).astype(np.float16):
        assert anetools.run(model, {"x": x})["y"].item() == anetools.run(theirs, {"x": x})["y"].item()


@pytest.mark.parametrize("name", [name for name, path in SOURCES.items() if path.parent.name == "more"])
def test_a_further_program_of_apples_checks_clean_and_round_trips(name, tmp_path):
    path = SOURCES[name].with_suffix(".hwx")
    assert not anetools.check(program := anetools.load(path))
    anetools.save(program, tmp_path / "text.yaml")
    anetools.save(anetools.load(tmp_path / "text.yaml"), tmp_path / "again.hwx")
    assert (tmp_path / "again.hwx").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(("name", "cores"), [("h17_conv3x3_1to2_64x64", 8), ("h16_conv3x3_128to4_240x320", 8)])
def test_a_convolution_that_is_spread_by_position_uses_all_its_cores(name, cores):
    assert anetools.cost(anetools.load(SOURCES[name].with_suffix(".hwx"))).tasks[0].cores == cores
