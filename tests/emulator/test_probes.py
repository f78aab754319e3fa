"""Programs made from ops against results published from devices, each on the generation of its own chip."""

import re
from collections import Counter
from math import prod

import numpy as np
import pytest

from anetools import Activation
from support import probes
from support.common import ROOT, needs_shared
from support.fingerprints import fingerprint

PROBES = probes.published()
M1 = probes.Chip("M1")
VERDICTS = ("Reproduced", "By rule", "Contradicted", "Not modelled")
GAIN_OF_16 = ("slice-offset-4096", "slice-offset-4100", "crop-left1-4096")  # a choice of Apple's compiler

# The first collection gave these its verdict before the rules of sums, of Winograd's form and of norms were known.
EXPLAINED_SINCE = (
    "fp-encoder-128-m4",
    "fp-sum-256",
    "fp-sum-2048",
    "fp-sum-8192",
    "fp-softmax-256",
    "fp-conv-16x64-m5",
    "softmax-1000",
)


WITHIN_ITS_TOLERANCE = ("table-sigmoid",)  # 379 minima for 380, and its collection allows 1


def verdict(probe):
    """The column of docs/accuracy.md that a probe counts in."""
    if probe["id"] in GAIN_OF_16:
        return "Not modelled"
    if probe["id"] in EXPLAINED_SINCE + WITHIN_ITS_TOLERANCE:
        return "Reproduced"
    return dict(zip(("match", "rule", "mismatch", "not-modelled"), VERDICTS, strict=True))[probe["model"]]


def is_large(probe):
    return sum(prod(draw["shape"]) for draw in probe["setup"].get("draws", ())) > 2.5e6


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
    assert probes.result(M1, setup).max() == probes.operand(setup["x"]).max()


@needs_shared
def test_the_documented_score_is_true():
    page = (ROOT / "docs" / "accuracy.md").read_text()
    assert " | ".join(VERDICTS) in page
    counts = Counter((chip, verdict(probe)) for probe in PROBES for chip in (probes.chip_of(probe), "All"))
    rows = re.findall(r"^\| (\w+)[^|]* \| (\d+) \| (\d+) \| (\d+) \| (\d+) \|", page, re.MULTILINE)
    stated = {(chip, column): int(n) for chip, *row in rows for column, n in zip(VERDICTS, row, strict=True)}
    assert +Counter(stated) == counts
    assert not [probe["id"] for probe in PROBES if verdict(probe) in VERDICTS[2:] and f"`{probe['id']}`" not in page]


def normal(name, *shape, **scaling):
    return {"name": name, "shape": shape, "cast": "float32", **scaling}


LINEAR = [normal("x", 64, 256, divide_by_sqrt=256), normal("w", 256, 256, divide_by_sqrt=256)]
CONVOLUTION = [normal("x", 1, 16, 32, 32), normal("w0", 64, 16, 3, 3, times_sqrt_2_over=144)]
ROWS = [normal("x", 256, 4096)]


# From sbryngelson/ANEForge, bench/results/: device_compare_wattcomplete_results_M1.json and _M5.json, on the inputs
# of bench/device_compare_wattcomplete.py; and rooflines/, on those of bench/device_bandwidth_roofline.py.
@pytest.mark.parametrize(
    ("chip", "op", "seed", "draws", "published", "tolerance"),
    [
        ("M1", "linear", 0, LINEAR, 0.0012522854527169441, 1e-12),
        ("M1", "conv_stack", 1, CONVOLUTION, 0.00036636558584241826, 1e-12),
        ("M5", "conv_stack", 1, CONVOLUTION, 0.0005102488034377338, 1e-12),  # Winograd's form
        ("M1", "row_sum", 11, ROWS, 0.0007224220967624156, 1e-9),
        ("M5", "row_sum", 11, ROWS, 0.0008079179874948665, 1e-9),
        ("M1", "row_softmax", 11, ROWS, 0.0010240666804474572, 2e-6),  # the reference's float32 exp varies by host
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_devices_error_on_seeded_input(chip, op, seed, draws, published, tolerance):
    error = fingerprint(probes.Chip(chip), {"op": op, "default_rng": seed, "draws": draws, "relu": True})
    assert error == pytest.approx(published, rel=tolerance, abs=0)


# The sources of the rest describe a behaviour without giving operands, so the operands are ours.


def test_an_overflow_is_sticky():
    assert M1(lambda b, x: b.linear(x, 1), [20000, 20000, -20000, -20000]) == np.inf


def test_products_under_half_a_step_vanish():
    assert M1(lambda b, x: b.linear(x, 1), [2.0**-18, 2.0**-18]) == 0


def test_an_impulse_table_is_a_triangle():
    impulse = Activation.from_entries(np.arange(33) == 8, 0, 4)
    found = M1(lambda b, x: b.activation(x, impulse), np.arange(28, 37) / 32)
    assert found.tolist() == [0, 0.25, 0.5, 0.75, 1, 0.75, 0.5, 0.25, 0]


def test_the_maximum_with_nan_is_infinite():
    assert M1(lambda b, x, y: b.max(x, y), [np.nan], [1]) == np.inf


def test_a_sum_has_the_whole_range_of_fp16():
    assert M1(lambda b, x: b.reduce(x, "sum"), [[32752, 32752], [32768, 32768]]).tolist() == [[65504], [np.inf]]
