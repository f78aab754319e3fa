"""However people save or type a file, it gives the bytes of the clean one."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

import anetools
from support.programs import bytes_of
from support.yaml_cases import OPS, TANH

REWRITES = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "comments": lambda text: "# é\n" + text.replace("\n", "  # note\n\n"),
    "markers": lambda text: f"%YAML 1.1\n---\n{text}...\n",
    "json": lambda text: json.dumps(yaml.safe_load(text)),
    "json with tabs": lambda text: json.dumps(yaml.safe_load(text), indent="\t"),
    "safe_dump": lambda text: yaml.safe_dump(yaml.safe_load(text)),
    "canonical": lambda text: yaml.safe_dump(yaml.safe_load(text), canonical=True),
    "upper case": lambda text: re.sub(r"\w\w+", lambda word: word[0].upper(), text),
    "title case": lambda text: re.sub(r"\b[a-z]\w+", lambda word: word[0].title(), text),
    "quoted numbers": lambda text: re.sub(r"(?<=[ \[])-?\d[\w.]*", r'"\g<0>"', text),
    "spellings": lambda text: text.replace("77", "0X4D").replace("0.001", "1e-3").replace("1024", "1_024"),
    "reals as counts": lambda text: text.replace("77", "77.0").replace("stride: 1", "stride: +1e0"),
}


def assembled(ane, text):
    return ane("asm", "-", stdin=text if isinstance(text, bytes) else text.encode()).stdout_bytes


@pytest.mark.parametrize("text", [TANH, OPS], ids=["registers", "ops"])
@pytest.mark.parametrize("rewrite", REWRITES)
def test_same_bytes(ane, text, rewrite):
    assert assembled(ane, REWRITES[rewrite](text)) == assembled(ane, text)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32", "utf-32-be", "cp1252"])
def test_another_encoding_is_named(ane, encoding):
    refusal = ane("asm", "-", stdin=f"{TANH}# é\n".encode(encoding), status=2).stderr
    assert "UTF-8, or UTF-16 with a byte order mark" in refusal


def test_an_emoji_in_json_is_taken_as_itself_and_named_as_an_escape(ane):
    values = yaml.safe_load(TANH)
    values["tasks"][0]["layer"] = "🙂"
    assert anetools.load(json.dumps(values, ensure_ascii=False).encode()).tasks[0].layer == "🙂"
    assert "expected the character itself" in ane("asm", "-", stdin=json.dumps(values), status=2).stderr


def test_tensors_take_bars_in_their_order_unless_they_state_them(ane):
    text = "inputs: {b: [4], a: [4]}\noutputs: y\ntasks: [{op: sub, inputs: [a, b], output: y}]"
    assert [(each.name, each.bar) for each in anetools.load(text.encode()).inputs] == [("b", 5), ("a", 6)]
    stated = text.replace("b: [4], a: [4]", "b: {shape: [4], bar: 5}, a: {shape: [4], bar: 6}")
    assert assembled(ane, REWRITES["safe_dump"](stated)) == assembled(ane, text)


def test_anchors_and_merge_keys(ane):
    head, task = TANH.split("tasks:\n")
    plain = f"{head}tasks:\n{task}{task}"
    anchored = f"{head}tasks:\n  - &first\n    {task[4:]}"
    assert assembled(ane, anchored + "  - *first\n") == assembled(ane, plain)

    changed = f"{head}tasks:\n{task}{task.replace('rbase0: 5', 'rbase0: 4')}"
    merged = "  - {header: {bases: {<<: [{rbase0: 4}, *b], wbe: true}}, <<: *first}\n"
    held = "x-bases: &b {rbase0: 5, rbe0: true, wbase: 4, wbe: false}\n"
    assert assembled(ane, held + anchored + merged) == assembled(ane, changed) != assembled(ane, plain)


@pytest.mark.parametrize("dtype", [">f2", "<f4", ">f8", "longdouble", "int8", ">i8", "uint16", "bool"])
@pytest.mark.parametrize("order", "CF")
def test_any_real_array(ane, dtype, order):
    values = [[1, 1], [0, 1]]
    np.save("w.npy", np.array(values, dtype, order=order))
    np.savez_compressed("all.npz", w=np.array(values, dtype, order=order), other=[0])
    inline = assembled(ane, OPS.replace("[[0.5, 0.001], [-2.0, 1024]]", str(values)))
    for reference in ("w.npy", "all.npz:w"):
        assert assembled(ane, OPS.replace("[[0.5, 0.001], [-2.0, 1024]]", reference)) == inline


@pytest.mark.parametrize(
    ("array", "cause"), [(np.array([{}, {}]), "pickles are never loaded"), (np.ones(2, complex), "real numbers")]
)
def test_other_arrays_are_refused(ane, array, cause):
    np.save("b.npy", array)
    assert cause in ane("asm", "-", stdin=OPS.replace("[1.0, 0.25]", "b.npy"), status=2).stderr


def test_paths_with_spaces_and_accents(ane):
    folder = Path("mes modèles")
    folder.mkdir()
    np.save(folder / "poids é.npy", np.random.default_rng(0).normal(size=(32, 32)))
    text = "inputs: {x: [32]}\noutputs: y\ntasks: [{op: linear, input: x, output: y, weights: poids é.npy}]"
    (folder / "a b.yaml").write_bytes(text.encode())
    ane("asm", folder / "a b.yaml")
    ane("disasm", folder / "a b.hwx", "-o", folder / "ü #1: x.yaml")
    assert (folder / "ü #1: x.npz").exists()
    assert bytes_of(anetools.load(folder / "ü #1: x.yaml")) == (folder / "a b.hwx").read_bytes()
