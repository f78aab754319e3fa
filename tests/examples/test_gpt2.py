import runpy
from itertools import islice

import numpy as np
import pytest

import anetools
from support.common import ROOT
from support.exports import exported, sample
from support.onnx_models import model, saved

example = runpy.run_path(str(ROOT / "examples" / "gpt2.py"))


def test_the_continuation_is_greedy_and_outlasts_the_window(tmp_path):
    """A model of five tokens, each of which predicts the one two further on."""
    text = "(int64[1,3] input_ids) => (logits) { e = Gather(table, input_ids) logits = MatMul(e, next) }"
    loaded = anetools.load(saved(model(text, table=np.eye(5), next=np.roll(np.eye(5), 2, 1)), tmp_path))
    assert list(islice(example["continuation"](loaded, [1]), 6)) == [3, 0, 2, 4, 1, 3]


@pytest.mark.models
@pytest.mark.filterwarnings("ignore::anetools.AneWarning")
def test_the_top_token_is_pytorchs():
    inputs, expected = sample("gpt2.onnx")
    found = example["top_tokens"](anetools.load(exported("gpt2.onnx")), inputs["input_ids"][0])
    assert np.mean(found == expected["logits"][0].argmax(-1)) >= 0.95
