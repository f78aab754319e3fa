"""SmolLM2 as examples/llm.py converts it, against the same model in PyTorch."""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest

import anetools
from support.common import ROOT

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore")]
POSITIONS, PREFILLED = 128, 64
TEXT = (
    "The lighthouse keeper climbed the stairs every evening to light the lamp. From the top he could see the fishing"
    " boats coming home, and beyond them the long grey line where the sea met the sky. In winter the storms were so"
    " strong that the whole tower shook, and he would sit by the stove and write letters to his daughter, who was"
    " studying mathematics in the city. She had explained to him that a prime number can be divided only by one and by"
    " itself, and that there are infinitely many of them. He liked to think of that while he counted the waves, one"
    " after another, until the sun came up again and it was time to put out the light and go to sleep."
)


@pytest.fixture(scope="module")
def llm():
    return runpy.run_path(str(ROOT / "examples/llm.py"))


@pytest.fixture(scope="module")
def package(llm):
    path = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "anetools/models/smollm2.mlpackage")
    if not path.exists():
        llm["convert"](path)
    return path


@pytest.fixture(scope="module")
def expected(llm):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    ids = AutoTokenizer.from_pretrained(llm["MODEL"]).encode(TEXT)[:POSITIONS]
    assert len(ids) == POSITIONS
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(llm["MODEL"], dtype=torch.float32)(torch.tensor([ids])).logits
    return ids, logits[0].argmax(-1).numpy()


@pytest.mark.parametrize("generation", ["m1", "m4"])
def test_the_top_token_is_pytorchs(llm, package, expected, generation):
    ids, tokens = expected
    models = {name: anetools.load(package, generation=generation, function=name) for name in ("prefill", "decode")}
    assert [len(each.programs) for each in models.values()] == [1, 1]
    state, batch = models["decode"].make_state(), llm["TOKENS"]["prefill"]
    rows = [llm["logits"](models["prefill"], ids[at : at + batch], at, state) for at in range(0, PREFILLED, batch)]
    rows += [llm["logits"](models["decode"], [ids[at]], at, state) for at in range(PREFILLED, POSITIONS)]
    agreed = np.count_nonzero(np.concatenate(rows).argmax(-1) == tokens)
    print(f"{generation}: {agreed} of {POSITIONS}")
    assert agreed >= 0.95 * POSITIONS
