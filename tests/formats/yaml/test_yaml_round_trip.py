"""What `disasm` writes is ordinary YAML, and assembles to the same bytes."""

import json
from pathlib import Path
from random import Random

import numpy as np
import pytest
import yaml

import anetools
from anetools.formats.yaml.schema.nodes import float_bits
from anetools.formats.yaml.spelling import float_text
from support.common import FIXTURES
from support.programs import bytes_of
from support.yaml_cases import OPS, TANH, mutated, round_trips, seeds

NAMES = [
    "../x",
    "[/b]",
    "$a$",
    "a|b",
    "a\nb: c",
    "\x1b[31m",
    "n" * 3000,
    "no",
    "~",
    "<<",
    "010",
    " a ",
    'a"\\',
    "é\x85\u2028😀",
]


def through_other_tools(text):
    return yaml.dump(yaml.load(text, yaml.CSafeLoader), Dumper=yaml.CSafeDumper).encode()


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format-1/*.yaml")), ids=lambda path: path.stem)
@pytest.mark.parametrize("options", [(), ("--all",)])
def test_own_programs(ane, path, options):
    original = bytes_of(anetools.load(path))
    text = ane("disasm", "-", *options, stdin=original).stdout
    assert bytes_of(anetools.load(text.encode())) == original
    assert bytes_of(anetools.load(through_other_tools(text))) == original


def test_samples_survive_other_yaml_tools(ane, shared):
    paths = [path for path in sorted(shared.glob("samples/*/*.hwx")) if path.stat().st_size < 100_000][::3]
    assert paths
    for path in paths:
        assert bytes_of(anetools.load(through_other_tools(ane("disasm", path).stdout))) == path.read_bytes(), path


def test_every_fp16_word():
    words = np.arange(1 << 16, dtype=np.uint16)
    values, texts = words.view(np.float16), [float_text(word) for word in words.tolist()]
    assert [float_bits(text.strip('"')) for text in texts] == words.tolist()

    loaded = np.array(yaml.load(f"[{', '.join(texts)}]", yaml.CSafeLoader), object)
    is_number = ~np.isnan(values)
    assert {type(each) for each in loaded[is_number]} == {float}
    assert np.array_equal(loaded[is_number].astype(np.float16).view(np.uint16), words[is_number])

    finite = np.flatnonzero(np.isfinite(values)).tolist()
    digits = {at: len(texts[at].partition("e")[0].replace(".", "").strip("-0")) for at in finite}
    longer = [at for at in finite if digits[at] > 1]
    with np.errstate(over="ignore"):
        shorter = np.array([float(f"{float(values[at]):.{digits[at] - 2}e}") for at in longer]).astype(np.float16)
    assert not (shorter == values[longer]).any()


@pytest.mark.parametrize("name", NAMES, ids=lambda name: ascii(name[:8]))
def test_names_stay_text(ane, name):
    document = yaml.safe_load(TANH)
    document["inputs"] = {name: document["inputs"]["x"]}
    Path("p.yaml").write_text(yaml.safe_dump(document))
    ane("asm", "p.yaml")
    text = ane("disasm", "p.hwx").stdout
    assert text.replace("\n", "").isprintable()
    assert list(yaml.safe_load(text)["inputs"]) == [name]
    assert bytes_of(anetools.load(text.encode())) == Path("p.hwx").read_bytes()


def test_json_escapes_in_a_name():
    name = "😀\\ud83d\\ude00"
    text = json.dumps(yaml.safe_load(TANH) | {"inputs": {name: [77]}}, ensure_ascii=False)
    assert anetools.load(text.encode()).inputs[0].name == name


def test_a_digest_is_for_diff_only(ane):
    ane("asm", "-", "-o", "p.hwx", stdin=OPS)
    ane("disasm", "p.hwx", "--digest", "-o", "p.yaml")
    assert "sha256" in yaml.safe_load(Path("p.yaml").read_text())["tasks"][0]["coefficients"]["weights"]
    ane("diff", "p.yaml", "p.hwx")
    assert "only `ane diff`" in ane("asm", "p.yaml", status=2).stderr


def test_any_text_is_refused_or_round_trips(monkeypatch):
    monkeypatch.chdir(FIXTURES / "format-1")
    random, texts = Random(9), seeds()
    assert all(round_trips(text.encode()) for text in texts)
    accepted = [round_trips(mutated(random.choice(texts), random.choice(texts), random).encode()) for _ in range(600)]
    assert 30 < sum(accepted) < 570
