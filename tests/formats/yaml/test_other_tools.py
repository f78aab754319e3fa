"""Our YAML passes through other tools, and is read the same with and without libyaml."""

import json

import pytest
import yaml

import anetools
from anetools.formats.yaml import parser
from support.common import FIXTURES
from support.programs import bytes_of, text_of
from support.yaml_cases import TANH


@pytest.fixture(params=["libyaml", "pure Python"])
def either_loader(request, monkeypatch):
    if request.param == "pure Python":
        monkeypatch.setattr(parser, "Loader", yaml.BaseLoader)


def test_infinities_pass_through_strict_json():
    edits = {"table.x_low": float("-inf"), "table.entries[32]": float("inf")}
    edits = {f"tasks[0].coefficients.{path}": value for path, value in edits.items()}
    program = anetools.load(TANH.encode()).set(edits | {"tasks[0].ne.post_scale.scale": float("inf")})
    strict = json.dumps(yaml.safe_load(text_of(program)), allow_nan=False)
    assert strict.count('.inf"') == 3 and bytes_of(anetools.load(strict.encode())) == bytes_of(program)


@pytest.mark.parametrize("name", ["y", "Y", "n", "N", "_1", "off"])
def test_a_name_that_yaml_1_1_reads_as_something_else_is_quoted(name):
    edits = {"outputs": {name: {"shape": [77], "bar": 4}}, "tasks[0].layer": name, "container.procedure": name}
    text = text_of(anetools.load(TANH.encode()).set(edits))
    assert [event.style for event in yaml.parse(text) if getattr(event, "value", None) == name] == ['"'] * 3


def test_json_with_tabs():
    program = anetools.load(FIXTURES / "format-1" / "h14.yaml").set({"tasks[0].layer": "it's\ta"})
    text = "\n" + json.dumps(yaml.safe_load(text_of(program)), indent="\t", separators=(",", ":\t"))
    assert bytes_of(anetools.load(text.encode())) == bytes_of(program)


@pytest.mark.parametrize("character", ["\x07", "\x7f", "\ufffe"])
def test_a_control_character_has_its_line(either_loader, character):
    with pytest.raises(anetools.AneError, match="line 3: found a control character"):
        anetools.load(f"# {'é' * 40}\n\n# {character}\n{TANH}".encode())


@pytest.mark.parametrize("rest", ["---\n---\ntasks: []\n", "---\n...\n---\n# note\n---\nx\n", "--- ''\n--- [1]\n"])
def test_a_document_after_empty_ones_is_refused(either_loader, rest):
    with pytest.raises(anetools.AneError, match="found a second document"):
        anetools.load((TANH + rest).encode())


def test_empty_documents_at_the_end_are_passed_over(either_loader):
    assert bytes_of(anetools.load(f"{TANH}---\n---\n".encode())) == bytes_of(anetools.load(TANH.encode()))


def test_a_bare_numeral_beside_a_tensor_of_that_name_is_the_number():
    text = 'inputs: {"2": [1], "3": [1]}\noutputs: y\ntasks: [{op: mul, inputs: %s, output: y}]'
    results = [
        anetools.run(anetools.load((text % each).encode()), {"2": [5], "3": [7]}) for each in ('["2", 2]', "[2, 3]")
    ]
    assert [each["y"].item() for each in results] == [10, 35]
