"""Apple's larger programs, and programs that spell out a rule, against float64 formulas and a device's result."""

import json
import lzma
import warnings

import numpy as np
import pytest

import anetools
from anetools.emulator import context
from support import gpt2
from support.common import SHARED, needs_shared
from support.programs import moved
from support.running import started

CORPUS = SHARED / "corpus"
PROGRAMS = [
    entry | {"folder": manifest.parent}
    for manifest in sorted(CORPUS.glob("**/manifest.json"))
    for entry in json.loads(manifest.read_text())
]
MOST_NUMPY_WORK = 5e6  # multiply-adds and elements, for a test to take the NumPy path as well


def load(entry):
    path = entry["folder"] / entry["file"]
    return anetools.load(lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path)


def errors(entry, program, arithmetic, is_moved=False):
    """How far each published element is from its expected value, and those values."""
    data = np.load(entry["folder"] / f"{entry['name']}.npz")
    inputs = {name: np.resize(data[f"in_{name}"], shape) for name, shape in entry["inputs"].items()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", anetools.AneWarning)  # of inferred rules
        strict = entry["origin"] == "apple" and not is_moved
        found = anetools.run(program, inputs, arithmetic=arithmetic, strict=strict)
    return found[entry["output"]].ravel()[data["at"]].astype(float) - data["want"], data["want"]


@needs_shared
@pytest.mark.parametrize("entry", PROGRAMS, ids=lambda entry: entry["name"])
def test_a_program_meets_its_tolerance(entry, monkeypatch):
    """A run of one of Apple's programs is strict, since it confirms every rule that it uses."""
    program = load(entry)
    monkeypatch.setattr(context.POLICY, "seconds_left", 0)
    compiled, expected = errors(entry, program, "exact")
    assert (np.abs(compiled) <= entry["atol"] + entry["rtol"] * np.abs(expected)).all()

    if sum(each.multiply_adds + np.prod(each.shape) for each in program.decoded) <= MOST_NUMPY_WORK:
        monkeypatch.setattr(context.POLICY, "seconds_left", np.inf)
        assert np.array_equal(errors(entry, program, "exact")[0], compiled)
        ideal, _ = errors(entry, program, "ideal")
        assert (np.abs(ideal) <= entry["atol"] + entry["rtol"] * np.abs(expected)).all()
    if "ideal_atol" in entry:
        assert np.abs(errors(entry, program, "ideal")[0]).max() <= entry["ideal_atol"]


def on_h13():
    for entry in PROGRAMS:
        if entry["name"].startswith("h13"):
            yield pytest.param(entry, id=entry["name"], marks=[pytest.mark.large] * entry["file"].endswith(".xz"))


@needs_shared
@pytest.mark.parametrize("generation", ["h14", "h16"])
@pytest.mark.parametrize("entry", list(on_h13()))
def test_a_moved_program_meets_its_tolerance(entry, generation):
    found, expected = errors(entry, moved(load(entry), generation), "exact", is_moved=True)
    assert (np.abs(found) <= entry["atol"] + entry["rtol"] * np.abs(expected)).all()


@needs_shared
@pytest.mark.parametrize("name", gpt2.PROGRAMS)
def test_the_programs_behind_a_published_loss_are_exact(name):
    program = anetools.load(CORPUS / f"h13_gpt2_{name}.hwx")
    assert str(started(program, {each.name: np.zeros(each.shape) for each in program.inputs}).grade) == "exact"


@needs_shared
@pytest.mark.models
def test_gpt2_has_the_loss_that_an_m1_gave():
    hub = pytest.importorskip("huggingface_hub")
    weights = pytest.importorskip("safetensors.numpy").load_file(
        hub.hf_hub_download("openai-community/gpt2", "model.safetensors")
    )
    operands = {entry["name"]: list(entry["inputs"]) for entry in PROGRAMS}
    programs = {name: anetools.load(CORPUS / f"h13_gpt2_{name}.hwx") for name in gpt2.PROGRAMS}

    def run(name, *arrays):
        inputs = dict(zip(operands[f"h13_gpt2_{name}"], arrays, strict=True))
        (result,) = anetools.run(programs[name], inputs, strict=True).values()
        return result

    assert gpt2.loss(run, weights) == pytest.approx(4.427890300750732, rel=0, abs=1e-6)
