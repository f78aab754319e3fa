"""Every op after every kind of view, at awkward shapes, from both formats and on every generation."""

from itertools import product
from zlib import crc32

import numpy as np
import pytest

import anetools
from support.random_graphs import GENERATIONS, VIEWS, NotInFormatError, RandomGraph
from support.random_ops import OPS, outputs_of

pytestmark = pytest.mark.filterwarnings("ignore::anetools.AneWarning")
FORMS = ("onnx", "mil")


def drawn(op, view, generation, forms):
    """In the first of the formats that has the op."""
    graph = RandomGraph(crc32(f"{op} {view} {generation} {forms[0]}".encode()), forms[0], view)
    try:
        return graph, outputs_of(graph, op)
    except NotInFormatError:
        return drawn(op, view, generation, forms[1:])


def verified(folder, op, view, generation, forms):
    graph, outputs = drawn(op, view, generation, forms)
    model = anetools.load(graph.save(folder, outputs), generation=generation)
    found = anetools.run(model, graph.inputs)
    for each in outputs:
        assert found[each.name].shape == each.shape
        np.testing.assert_allclose(found[each.name], each.value, 0, each.error, err_msg=each.name)
    return model


QUICK = [
    (op, list(VIEWS)[at % len(VIEWS)], GENERATIONS[at // 2 % len(GENERATIONS)], FORMS[:: (-1) ** at])
    for at, op in enumerate(OPS)
]


@pytest.mark.parametrize("case", QUICK, ids=[case[0] for case in QUICK])
def test_an_op_agrees_with_its_definition(case, tmp_path):
    verified(tmp_path, *case)


@pytest.mark.large
@pytest.mark.parametrize(("op", "view", "generation"), list(product(OPS, VIEWS, GENERATIONS)))
def test_every_op_after_every_view_on_every_generation(op, view, generation, tmp_path):
    turn = list(VIEWS).index(view) + GENERATIONS.index(generation)
    verified(tmp_path, op, view, generation, FORMS[:: (-1) ** turn])
