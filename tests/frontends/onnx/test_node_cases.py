"""The onnx package's own cases: many pass on the engine, and none is wrong in silence."""

import re
from collections import defaultdict

import pytest

from anetools.frontends.onnx.call import CONVERTERS
from anetools.frontends.onnx.reader import BY_DEFINITION
from support.common import ROOT
from support.onnx_cases import Outcome, all_cases, cases_of, outcome

SAMPLE = "conv", "convtranspose", "gemm", "matmul", "einsum", "pad", "slice", "split", "reduce_log_sum_exp", "gelu"
# Their cases have only integers, or lack the nodes around them that they need on the engine.
UNSHOWN = {"Equal", "Not", "And", "Or", "Xor", "QuantizeLinear", "ConvInteger", "MatMulInteger"}
UNSHOWN |= {"TensorScatter"}  # its cases write each item of a batch at another position
# Its mean counts what `ceil_mode` adds past the padding. onnxruntime's does not.
MISTAKEN = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def documented(where):
    rows = re.findall(rf"^\| (?:{where}) \|(.*?)\|", (ROOT / "docs/models.md").read_text(), re.M)
    return set(re.findall(r"`(\w+)`", "".join(rows)))


def by_outcome(cases, folder):
    grouped = defaultdict(list)
    for case in cases:
        grouped[outcome(case, folder)].append(case)
    assert {case.name for case in grouped[Outcome.WRONG]} <= {MISTAKEN}
    return grouped


def single_ops(cases):
    return {case.model.graph.node[0].op_type for case in cases if len(case.model.graph.node) == 1}


def test_the_table_of_ops_lists_every_converter():
    assert documented("Engine|No task|CPU") == CONVERTERS.keys() | BY_DEFINITION


def test_a_sample(tmp_path):
    cases = cases_of(*SAMPLE)[:150]
    on_engine = by_outcome(cases, tmp_path)[Outcome.ENGINE]
    assert len(on_engine) >= 60
    assert single_ops(on_engine) == single_ops(cases) & documented("Engine")


def test_scores_that_fp16_rounds_together_are_a_warning(tmp_path):
    (case,) = (each for each in cases_of("softmax") if each.name == "test_softmax_large_number")
    assert outcome(case, tmp_path) == Outcome.WARNED


@pytest.mark.large
def test_all_of_them(tmp_path):
    cases = all_cases()
    grouped = by_outcome(cases, tmp_path)
    print({str(each): len(grouped[each]) for each in Outcome})
    assert len(grouped[Outcome.ENGINE]) >= 300
    with_tasks = single_ops(grouped[Outcome.ENGINE] + grouped[Outcome.MIXED]) - documented("No task|CPU")
    assert with_tasks == (single_ops(cases) & documented("Engine")) - UNSHOWN
