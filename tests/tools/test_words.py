"""`disasm --words`: each word of the coefficients is in the file where it says, and is the value that it names."""

import re
from pathlib import Path

import numpy as np
import pytest

import anetools
from support.common import FIXTURES

WORD = re.compile(r"(0x\w+)  (0x\w+) +(table\.entries|palette|bias|scale|zero_point)\[(\d+)\]: (\S+)")


def checked_words(ane, path):
    """The names of the arrays that it lists."""
    data, program, seen = Path(path).read_bytes(), anetools.load(path), {}
    for line in ane("disasm", path, "--words").stdout.splitlines():
        assert "do not fit" not in line
        if title := re.match(r"# coefficients of task (\d+), core (\d+)", line):
            task, core = map(int, title.groups())
            arrays = program.relocatable.entries[task].coefficients.contents()
        elif word := WORD.fullmatch(line):
            at, size, name, index = int(word[1], 16), len(word[2]) // 2 - 1, word[3], int(word[4])
            assert int.from_bytes(data[at : at + size], "little") == int(word[2], 16)
            values = np.array(arrays["table"].entries, np.uint16).view(np.float16) if "." in name else arrays[name]
            values = values[core] if name == "palette" and values.ndim > 1 else values.ravel()
            assert values.dtype.type(float(word[5].replace(".inf", "inf"))) == values[index]
            seen[name] = None
    return list(seen)


@pytest.mark.parametrize(
    ("source", "form", "array"),
    [("tanh", form, "table.entries") for form in ("hwx", "ane", "raw")]
    + [("format-2/palettes", "hwx", "palette"), ("format-2/zero-points-h16", "hwx", "zero_point")]
    + [("format-1/h14", "hwx", "bias"), ("format-1/palette-int8", "hwx", "palette")],
)
def test_each_word_is_at_its_offset(ane, source, form, array):
    ane("asm", FIXTURES / f"{source}.yaml", "--format", form, "-o", "p")
    assert array in checked_words(ane, "p")


def test_a_stream_that_is_too_short_is_named(ane):
    ane("asm", FIXTURES / "tanh.yaml", "--set", "tasks[0].kernel_dma_src.coeff_size_0.size=0x40", "-o", "p")
    assert "core 0: 0x40 bytes at 0x4280 in the file, which do not fit" in ane("disasm", "p", "--words").stdout
