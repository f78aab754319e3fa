"""Programs made from ops against results published from devices."""

import re
from collections import Counter
from math import prod

import numpy as np
import pytest

from anetools import Activation
from support import probes
from support.common import ROOT, needs_shared
from support.op_models import apply

PROBES = probes.published()["probes"]
GAIN_OF_16 = ("slice-offset-4096", "slice-offset-4100", "crop-left1-4096")  # a choice of Apple's compiler


def verdict(probe):
    """The column of docs/accuracy.md that a probe counts in."""
    if probe["id"] in GAIN_OF_16:
        return "Not modelled"
    if probe["model"] == "rule":
        return "By rule"
    return {"match": "Reproduced", "mismatch": "Contradicted", "not-modelled": "Not modelled"}[probe["model"]]


def is_large(probe):
    return sum(prod(draw["shape"]) for draw in probe["setup"].get("draws", ())) > 2**20 + 2**19


def cases(*verdicts):
    return [
        pytest.param(probe, id=probe["id"], marks=[pytest.mark.large] if is_large(probe) else [])
        for probe in PROBES
        if verdict(probe) in verdicts and probe["kind"] != "qualitative"
    ]


@needs_shared
@pytest.mark.parametrize("probe", cases("Reproduced", "By rule"))
def test_a_published_result_is_reproduced(probe):
    assert probes.agrees(probe)


@needs_shared
@pytest.mark.parametrize("probe", cases("Contradicted"))
def test_a_result_that_the_docs_contradict_still_differs(probe):
    assert not probes.agrees(probe)


@needs_shared
@pytest.mark.parametrize("name", GAIN_OF_16)
def test_our_slice_keeps_what_apples_overflows(name):
    (setup,) = (probe["setup"] for probe in PROBES if probe["id"] == name)
    assert probes.result(setup).max() == probes.operand(setup["x"]).max()


@needs_shared
def test_the_documented_score_is_true():
    page = (ROOT / "docs" / "accuracy.md").read_text()
    columns = ("Reproduced", "By rule", "Contradicted", "Not modelled")
    assert " | ".join(columns) in page
    counts = Counter((path, verdict(probe)) for probe in PROBES for path in (probe["path"], "all"))
    rows = re.findall(r"^\| (\w+)[^|]* \| (\d+) \| (\d+) \| (\d+) \| (\d+) \|", page, re.MULTILINE)
    stated = {(path.lower(), column): int(n) for path, *row in rows for column, n in zip(columns, row, strict=True)}
    assert Counter(stated) == counts
    assert not [probe["id"] for probe in PROBES if verdict(probe) in columns[2:] and f"`{probe['id']}`" not in page]


# Two M1 results from sbryngelson/ANEForge, bench/results/device_compare_wattcomplete_results_M1.json,
# on the inputs of bench/device_compare_wattcomplete.py.


def test_the_m1s_error_on_a_linear_layer():
    draws = [
        {"name": name, "shape": (rows, 256), "cast": "float32", "divide_by_sqrt": 256}
        for name, rows in (("x", 64), ("w", 256))
    ]
    error = probes.fingerprint({"op": "linear", "default_rng": 0, "draws": draws, "rows_scored": 64})
    assert error == pytest.approx(0.0012522854527169441, rel=1e-12, abs=0)


def test_the_m1s_error_on_a_convolution():
    draws = [
        {"name": "x", "shape": (1, 16, 32, 32), "cast": "float32"},
        {"name": "w0", "shape": (64, 16, 3, 3), "cast": "float32", "times_sqrt_2_over": 144},
    ]
    error = probes.fingerprint({"op": "conv_stack", "default_rng": 1, "draws": draws, "relu": True})
    assert error == pytest.approx(0.00036636558584241826, rel=1e-12, abs=0)


# The sources of the rest describe a behaviour without giving operands, so the operands are ours.


def test_an_overflow_is_sticky():
    assert apply(lambda b, x: b.linear(x, 1), [20000, 20000, -20000, -20000]) == np.inf


def test_products_under_half_a_step_vanish():
    assert apply(lambda b, x: b.linear(x, 1), [2.0**-18, 2.0**-18]) == 0


def test_an_impulse_table_is_a_triangle():
    impulse = Activation.from_entries(np.arange(33) == 8, 0, 4)
    found = apply(lambda b, x: b.activation(x, impulse), np.arange(28, 37) / 32)
    assert found.tolist() == [0, 0.25, 0.5, 0.75, 1, 0.75, 0.5, 0.25, 0]


def test_the_maximum_with_nan_is_infinite():
    assert apply(lambda b, x, y: b.max(x, y), [np.nan], [1]) == np.inf


def test_a_sum_has_the_whole_range_of_fp16():
    assert apply(lambda b, x: b.reduce(x, "sum"), [[32752, 32752], [32768, 32768]]).tolist() == [[65504], [np.inf]]
