"""Every op after every kind of view, at awkward shapes, from both formats and on every generation."""

from itertools import product
from zlib import crc32

import numpy as np
import pytest

import anetools
from anetools.compiler.pipeline import expand
from anetools.graph.ops import registry
from anetools.runtime.model_files import read_model
from support.mil import coremltools, mil_builder
from support.random_graphs import GENERATIONS, VIEWS, NotInFormatError, RandomGraph, Tensor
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
    model = anetools.load(graph.save(folder, outputs), generation=generation, partition="engine")
    found = anetools.run(model, graph.inputs)
    for each in outputs:
        assert found[each.name].shape == each.shape
        np.testing.assert_allclose(found[each.name], each.value, 0, each.error, err_msg=each.name)
    return model


QUICK = [  # each op in both formats: once after a transposition, where layouts go wrong, and once after another view
    (op, view, GENERATIONS[(at // 2 + turn) % len(GENERATIONS)], FORMS[:: (-1) ** (at + turn)])
    for at, op in enumerate(OPS)
    for turn, view in enumerate(("tokens", list(VIEWS)[at % len(VIEWS)]))
]


@pytest.mark.parametrize("case", QUICK, ids=[" ".join(case[:3]) for case in QUICK])
def test_an_op_agrees_with_its_definition(case, tmp_path):
    verified(tmp_path, *case)


@pytest.mark.large
@pytest.mark.parametrize(("op", "view", "generation"), list(product(OPS, VIEWS, GENERATIONS)))
def test_every_op_after_every_view_on_every_generation(op, view, generation, tmp_path):
    turn = list(VIEWS).index(view) + GENERATIONS.index(generation)
    verified(tmp_path, op, view, generation, FORMS[:: (-1) ** turn])


def test_every_op_of_the_graph_is_in_the_table(tmp_path):
    seen = set()
    for case in QUICK:
        drawing, outputs = drawn(*case)
        _, graph = read_model(drawing.save(tmp_path, outputs), None, None)
        seen |= {node.op.keyword for node in (*graph.nodes, *expand(graph).nodes)}
    assert {*registry(), "slice_at", "update_at"} - seen == {"split"}  # whose results are slices


@pytest.mark.large
@pytest.mark.parametrize("op", OPS)
def test_the_expected_values_of_mil_are_those_of_coremltools(op):
    graph, _ = drawn(op, "plain", "h13", FORMS[::-1])
    for in_mil, result in graph.mil_ops:
        arguments = {key: _constant(each) for key, each in in_mil.arguments.items()}
        with coremltools().converters.mil.mil.Function({}, opset_version=coremltools().target.iOS18):
            inferred = getattr(mil_builder(), in_mil.op)(**arguments)
        assert inferred.shape == result.shape
        if inferred.val is not None:  # not every op has a value inference
            np.testing.assert_allclose(inferred.val, result.value, 1e-3, 1e-3)


def _constant(given):
    if isinstance(given, Tensor):
        return given.value
    return [_constant(each) for each in given] if isinstance(given, tuple) else given
