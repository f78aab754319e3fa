"""--tasks on disasm and info, and disasm --words."""

import json
import re
import struct
from pathlib import Path

import pytest
import yaml

import anetools
from anetools.isa.coefficients import packing
from support import macho
from support.common import FIXTURES
from support.programs import TANH, bytes_of

FROZEN = FIXTURES / "format-1"
SEVERAL = FROZEN / "constants.yaml"


def words_of(text):
    """Each listed word as its offset, its value and the rest of its line."""
    return [
        (int(at, 16), int(word, 16), rest) for at, word, rest in re.findall(r"^(0x\w+)  (0x\w{8}) *(.*)$", text, re.M)
    ]


@pytest.mark.parametrize(
    ("text", "chosen"), [("1:2", slice(1, 2)), (":-1", slice(-1)), ("-2:99", slice(-2, None)), ("-1", slice(-1, None))]
)
def test_tasks_are_chosen_as_in_python(ane, text, chosen):
    whole, part = (yaml.safe_load(ane("disasm", SEVERAL, *more).stdout) for more in ((), ("--tasks", text)))
    assert part["tasks"] == whole["tasks"][chosen] and "partial" in part and "partial" not in whole
    assert part.get("constants", {}).items() <= whole["constants"].items()
    listed = json.loads(ane("info", SEVERAL, "--json", "--tasks", text).stdout)["tasks"]
    assert [task["index"] for task in listed] == list(range(len(whole["tasks"])))[chosen]


@pytest.mark.parametrize("more", [(), ("--digest",), ("--all",)])
def test_a_partial_text_is_refused(ane, more):
    ane("disasm", SEVERAL, "--tasks", "1:", "-o", "p.yaml", *more)
    assert "line 2: partial: found a partial listing" in ane("asm", "p.yaml", status=2).stderr


@pytest.mark.parametrize(("text", "message"), [("1:2:3", "expected A:B"), ("", "expected A:B"), ("7:", "found none")])
def test_a_bad_range(ane, text, message):
    assert message in ane("info", SEVERAL, "--tasks", text, status=2).stderr


def test_only_the_chosen_coefficients_are_unpacked(ane, monkeypatch):
    net = anetools.Builder()
    net.output("y", net.conv(net.conv(net.input("x", (1, 2, 1, 8)), [[1, 2]] * 3), [[1, 2, 3]] * 5))
    anetools.save(net.build(), "p.hwx")
    unpack, seen = packing.unpack, set()
    monkeypatch.setattr(packing, "unpack", lambda layout, streams: seen.add(layout.outputs) or unpack(layout, streams))
    ane("info", "p.hwx")
    assert not seen
    ane("disasm", "p.hwx", "--tasks", "1:")
    assert seen == {5}


@pytest.mark.parametrize("source", [SEVERAL, FROZEN / "h14.yaml"], ids=["h13", "h14"])
def test_words_are_those_of_the_file(ane, source):
    file = macho.valid(bytes_of(anetools.load(source)))
    expected = [(4 * at, word) for _, words in file.tasks for at, word in enumerate(words)]
    assert [(at, word) for at, word, _ in words_of(ane("disasm", source, "--words").stdout)] == expected
    last = words_of(ane("disasm", source, "--words", "--tasks", "-1:").stdout)
    assert tuple(word for _, word, _ in last) == file.tasks[-1][1]


def test_a_word_has_its_fields(ane):
    meanings = {at: rest for at, _, rest in words_of(ane("disasm", TANH, "--words").stdout)}
    assert meanings[0x28] == "record: 62 words from 0x1f800"
    assert meanings[0x244].startswith("ne.mac_cfg {op_mode: bypass") and "nonlinear_mode: lut" in meanings[0x244]


@pytest.mark.parametrize(("form", "start"), [("hwx", 0x4000), ("ane", 0x1000), ("raw", 0)])
def test_words_of_a_file_that_is_cut_short(ane, form, start):
    ane("asm", SEVERAL, "--format", form, "-o", "p.bin")
    whole = words_of(ane("disasm", "p.bin", "--words").stdout)
    result = ane("disasm", "-", "--words", stdin=Path("p.bin").read_bytes()[: start + 0x300 + 0x132], status=2)
    assert words_of(result.stdout) == whole[: 157 + 0x130 // 4]
    assert f"the data ends at 0x132 in the task, {start + 0x432:#x} in the file" in result.stdout
    assert result.stderr.startswith("error: standard input: offset ")


def test_words_of_a_record_that_overruns_its_task(ane):
    data = bytearray(bytes_of(anetools.load(SEVERAL)))
    struct.pack_into("<I", data, 0x4000 + 0x254, 0xFC017800)  # the first task's last record: 64 words, not 7
    listed = words_of(ane("disasm", "-", "--words", stdin=bytes(data), status=2).stdout)
    assert len(listed) == 157 and [at for at, _, rest in listed if "the damage starts here" in rest] == [0x254]
