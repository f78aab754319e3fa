"""Each MIL program of the corpus against the program that Apple's compiler made of it."""

import numpy as np
import pytest

import anetools
from anetools.graph.graph import rewrite
from anetools.graph.ops.arithmetic import Mul
from anetools.graph.ops.movement import Reshape
from anetools.graph.ops.reductions import Reduce
from anetools.runtime.model import compile_model
from support.common import SHARED, needs_shared
from support.op_models import execute

pytestmark = needs_shared

SOURCES = sorted((SHARED / "corpus").glob("*.mil"))
FOLDED = ("h13_gpt2_layernorm_32_768_forward", "h13_gpt2_layernorm_32_768_backward_dx")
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
    assert (differing_share(name, model.program, theirs) > 0) == (name in FOLDED)


@pytest.mark.parametrize("name", FOLDED)
def test_the_layer_norms_differ_only_in_that_apple_folds_two_of_their_rows_by_4(name):
    def folded(node, uses):
        if not isinstance(node.op, Reduce) or node.source.layer not in ("mean", "variance"):
            return None
        fold, (x,) = Reshape((1, 32, 4, 192)), node.inputs
        x = Mul()(rows := fold(x.inputs[0]), rows) if isinstance(x.op, Mul) else fold(x)
        return Reshape(node.shape)(Reduce("mean", (2, 3))(x))

    model, theirs = pair(name)
    assert differing_share(name, compile_model(rewrite(model.graph, folded), model.chip).program, theirs) == 0
