"""The onnx package's own cases: many pass on the engine, and none is wrong in silence."""

from collections import defaultdict

import pytest

from support.onnx_cases import Outcome, all_cases, cases_of, outcome

SAMPLE = "conv", "convtranspose", "gemm", "matmul", "einsum", "pad", "slice", "split", "reduce_log_sum_exp", "gelu"


def by_outcome(cases, folder):
    names = defaultdict(list)
    for case in cases:
        names[outcome(case, folder)].append(case.name)
    return names


def test_a_sample(tmp_path):
    names = by_outcome(cases_of(*SAMPLE)[:150], tmp_path)
    assert not names[Outcome.WRONG]
    assert len(names[Outcome.ENGINE]) >= 60


@pytest.mark.large
def test_all_of_them(tmp_path):
    names = by_outcome(all_cases(), tmp_path)
    print({str(each): len(names[each]) for each in Outcome})
    assert not names[Outcome.WRONG]
    assert len(names[Outcome.ENGINE]) >= 300
