"""Apple's programs of the corpus as YAML: they come back whole, and show their coefficients as what they are."""

import lzma

import numpy as np
import pytest
import yaml

import anetools
from support.common import SHARED, needs_shared
from support.programs import bytes_of

CORPUS = SHARED / "corpus"
pytestmark = needs_shared


def through_yaml(path, folder):
    """Returns the YAML that gave the same bytes."""
    data = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
    anetools.save(anetools.load(data), folder / "p.yaml")
    assert bytes_of(anetools.load(folder / "p.yaml")) == data
    return (folder / "p.yaml").read_text()


@pytest.mark.parametrize("path", sorted(CORPUS.glob("*.hwx*")), ids=lambda path: path.name)
def test_a_program_comes_back_with_every_bit_named(path, tmp_path):
    text = through_yaml(path, tmp_path)
    assert "unknown_bits" not in text and "\n    offset:" not in text
    if "resnet50" in path.name:
        document = yaml.load(text, yaml.CSafeLoader)
        assert "constants" not in document and "filler" not in document["container"]
        keys = {key for task in document["tasks"] for key in task.get("coefficients", ())}
        assert keys == {"weights", "bias"}


def test_a_palette_for_each_core(ane, tmp_path):
    path = CORPUS / "h13_palette6_per_core_64to256.hwx"
    assert "constants" not in yaml.safe_load(through_yaml(path, tmp_path))
    ane("extract", path, "-o", "w.npz")
    arrays = np.load("w.npz")
    weights, palettes = arrays["tasks.0.weights"].reshape(256, 64), arrays["tasks.0.palette"]
    assert palettes.shape == (16, 64) and np.isin(weights, palettes).all()
    record = np.load(path.with_suffix(".npz"))
    y = weights.astype(float) @ record["in_x"].reshape(64, 8)
    assert np.allclose(y.ravel()[record["at"]], record["want"], atol=0.003, rtol=0)
