"""Each `value` and `refuse` case of the shared folder of faults has its outcome, through `ane run`."""

import json

import numpy as np
import pytest

from support.common import SHARED

FAULTS = SHARED / "faults"
CAUSES = {"mil_misspelt_key": "transposeY"}


def cases(group):
    manifest = FAULTS / "manifest.json"
    listed = json.loads(manifest.read_text()) if manifest.exists() else []
    return [pytest.param(x, id=x["name"]) for x in listed if x["group"] == group]


def run(ane, case, status):
    inputs, chip = FAULTS / f"{case['name']}.npz", case.get("generation", "h13")
    return ane("run", FAULTS / case["file"], "--input", inputs, "--generation", chip, "-o", "y.npz", status=status)


@pytest.mark.parametrize("case", cases("value"))
def test_the_value_is_right(case, ane):
    run(ane, case, 0)
    found, expected = np.load("y.npz")["y"], np.load(FAULTS / f"{case['name']}.want.npy")
    assert found.shape == expected.shape or expected.shape == (found.size,)  # MIL's results are stored flat
    tolerance = 0 if case.get("exact") else 0.01 * np.abs(expected).max()
    np.testing.assert_allclose(found.astype(np.float64).ravel(), expected.ravel(), rtol=0, atol=tolerance)


@pytest.mark.parametrize("case", cases("refuse"))
def test_the_refusal_names_the_cause(case, ane):
    assert CAUSES[case["name"]] in run(ane, case, 2).output
