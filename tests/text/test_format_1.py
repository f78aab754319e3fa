"""Format version 1 is frozen: never edit fixtures/format-1 to make these pass."""

from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

import anetools
from support.common import FIXTURES
from support.yaml_cases import TANH

FROZEN = FIXTURES / "format-1"
SUMS = {name: digest for digest, name in map(str.split, (FROZEN / "SHA256SUMS").read_text().splitlines())}


@pytest.mark.parametrize("name", SUMS)
def test_assembles_to_the_same_bytes(ane, name):
    ane("asm", (FROZEN / name).with_suffix(".yaml"), "-o", name)
    assert sha256(Path(name).read_bytes()).hexdigest() == SUMS[name]


def test_every_file_has_a_sum():
    assert {path.stem for path in FROZEN.glob("*.yaml")} == {Path(name).stem for name in SUMS} != set()


@pytest.mark.filterwarnings("ignore::anetools.AneWarning")  # that its rules are inferred
def test_the_h14_program_keeps_its_meaning():
    x = np.arange(-8.0, 8.0).reshape(2, 8)
    expected = np.maximum(np.array([[1, 2], [0.25, -1]]) @ x + [[0.5], [-1]], 0)
    y = anetools.run(anetools.load(FROZEN / "h14.yaml"), {"x": x.reshape(1, 2, 1, 8)})["y"]
    assert np.array_equal(y.reshape(2, 8), expected)


def test_a_newer_version_is_refused_before_its_unknown_keys(ane):
    text = "new_key: 1\n" + TANH.replace("ane: 1", "ane: 3")
    assert "line 4: ane: found format version 3, expected at most 2" in ane("asm", "-", stdin=text, status=2).stderr
