"""Each MIL program of the corpus against the program that Apple's compiler made of it."""

import numpy as np
import pytest

import anetools
from support.common import SHARED, needs_shared
from support.op_models import execute

pytestmark = needs_shared

SOURCES = sorted((SHARED / "corpus").glob("*.mil"))
POSITIVE = ("pow", "rsqrt")  # whose operands must be


def pair(name):
    """Our model and Apple's program."""
    theirs = SHARED / "corpus" / f"{name}.hwx"
    theirs = theirs if theirs.exists() else SHARED / "samples" / "rebuilt" / theirs.name
    return anetools.load(SHARED / "corpus" / f"{name}.mil", generation=name[:3]), anetools.load(theirs)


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


@pytest.mark.parametrize("name", [path.stem for path in SOURCES])
def test_the_bits_are_those_of_apples_program_in_about_as_many_tasks(name):
    model, theirs = pair(name)
    assert not model.cpu_layers
    assert not anetools.check(model.program)
    assert len(model.tasks) <= 1.25 * len(theirs.tasks) + 1
    assert differing_share(name, model.program, theirs) == 0
