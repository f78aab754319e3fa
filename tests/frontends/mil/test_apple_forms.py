"""Functions against what devices are reported to give."""

from math import erf

import numpy as np
import pytest

import anetools
from support.mil import mil_text

pytestmark = pytest.mark.filterwarnings("ignore::anetools.AneWarning")


def applied(tmp_path, op, x):
    kind = f"tensor<fp16, {list(np.shape(x))}>"
    (tmp_path / "m.mil").write_text(mil_text(f"{kind} x", f"{kind} y = {op}(x = x)"))
    return anetools.run(anetools.load(tmp_path / "m.mil", generation="h16"), {"x": np.float16(x)})["y"]


def test_softplus_falls_to_zero_past_the_reported_edge(tmp_path):
    """apple/coremltools issue 2687."""
    found = applied(tmp_path, "softplus", [0, 10.394, 10.395, 12, np.inf])
    assert found == pytest.approx([0.6931, 10.394, 0, 0, 0], abs=5e-3)


def test_round_adds_a_half_in_fp16(tmp_path):
    """sbryngelson/ANEForge pull 116."""
    assert applied(tmp_path, "round", [0.5, -2.5, 1024, 1025, -2047]).tolist() == [1, -3, 1025, 1026, -2048]


def test_erf_has_the_worst_error_of_the_m6(tmp_path):
    """751K/Apple-Neural-Engine-Microarchitecture-Study-M6, data/06_numerics/f3_lut_m6.txt."""
    x = np.arange(0x7C00, dtype=np.uint16).view(np.float16).reshape(-1, 1024)
    errors = np.abs(applied(tmp_path, "erf", x) - np.vectorize(erf)(x.astype(float)))
    assert errors.max() == pytest.approx(8.642e-4, abs=5e-8)


@pytest.mark.parametrize("largest", [10.8, 30], ids=["in the accumulator", "in exp"])
def test_the_audit_finds_the_edge_of_softplus(tmp_path, largest):
    x = np.linspace(-3, largest, 64)
    applied(tmp_path, "softplus", x)
    first = anetools.audit(tmp_path / "m.mil", {"x": x}).findings[0]
    assert "10.4" in first.message and first.cause == ("accumulator overflow" if largest < 11 else "fp16 range")
