"""A damaged binary is refused with its offset and structure; any other comes back exactly."""

import random
import re
import struct
from pathlib import Path

import pytest

import anetools
from anetools import formats as containers
from support import macho
from support.binary_cases import h14_file, mutated, own_files, samples, survives
from support.common import peak_under

TEXT = 0x4000  # the file offset of the tasks in h14_file()


def command_at(data, cmd, index=0):
    return data.index([body for number, body in macho.Hwx(data).commands if number == cmd][index])


def changed(data, offset, value, code="<I"):
    data = bytearray(data)
    struct.pack_into(code, data, offset, value)
    return bytes(data)


def cases():
    """Each damaged file, with the offset and the structure that the message has to name."""
    hwx, ane, raw = (own_files()[f"conv.{form}"] for form in ("hwx", "ane", "raw"))
    file = macho.Hwx(hwx)
    text, second, symtab = file.text.offset, file.tasks[1][0], command_at(hwx, 0x02)
    segment, most = command_at(hwx, 0x19, 1), 0xFFFFFFF0
    link = "header.next_pointer.offset"
    return {
        "command count": (changed(hwx, 0x10, most), 0x10, "header.ncmds"),
        "command sizes": (changed(hwx, 0x14, most), 0x20, "load commands"),
        "empty command": (changed(hwx, 0x24, 0), 0x20, "load command 0"),
        "section count": (changed(hwx, segment + 0x40, most), segment, "segment command"),
        "section size": (changed(hwx, segment + 0x70, 1 << 60, "<Q"), text, "section __TEXT,__text"),
        "sections overlap": (changed(hwx, segment + 0xC8, text + 64), text + 64, "text section 1"),
        "relocation count": (changed(hwx, segment + 0x84, most), macho.u32(hwx, segment + 0x80), "relocations of"),
        "symbol count": (changed(hwx, symtab + 12, most), symtab + 24, "symbols"),
        "symbol name": (changed(hwx, symtab + 24, most), symtab + 24, "symbol 0"),
        "loop": (changed(hwx, text + second + 28, second), text + second + 28, f"tasks[1].{link}"),
        "link past the end": (changed(hwx, text + 28, most), text + 28, f"tasks[0].{link}"),
        "record past the task": (changed(hwx, text + 0x254, 0xFC017800), text, "tasks[0]"),
        "h14 task size": (changed(h14_file(), TEXT + 16, 0x7FF0000), TEXT + 16, "tasks[0]"),
        "h14 short task": (changed(h14_file(), TEXT + 16, 0x30000), TEXT + 16, "tasks[0]"),
        "ane size": (changed(ane, 0, most), len(ane), ".ane payload"),
        "ane tensors": (changed(ane, 0x20, most), 0x20, ".ane header.src_count"),
        "ane shape": (changed(ane, 0x168, 1 << 40, "<Q"), 0x168, ".ane header.nchw"),
        "ane loop": (changed(ane, 0x1000 + second + 28, second), 0x1000 + second + 28, f"tasks[1].{link}"),
        "raw cut in a task": (raw[: second + 100], second, "tasks[1]"),
        "raw cut in the weights": (raw[:-64], len(raw) - 64, "the coefficients of tasks[0]"),
    }


@pytest.mark.parametrize("name", cases())
def test_damage_is_named_in_little_memory(ane, name):
    data, offset, structure = cases()[name]
    Path("bad").write_bytes(data)
    result = ane("disasm", "bad", status=2)
    assert f"bad: offset {offset:#x}: {structure}" in result.stderr and not result.stdout
    with peak_under(4 << 20):
        assert not survives(data)


def check_cuts(data, lengths):
    for length in lengths:
        with pytest.raises(anetools.AneError) as refusal:
            containers.read(data[:length])
        assert re.match(r"offset 0x[0-9a-f]+: [^:]+: ", str(refusal.value)), length


@pytest.mark.parametrize("name", ["tanh.hwx", "conv.hwx", "conv.ane", "subtype5.hwx", "procedures.hwx"])
def test_a_file_cut_anywhere_is_refused(name):
    data = own_files()[name]
    # Cut by exactly 0x800, a .ane file has the length of one with the other payload offset.
    check_cuts(data, {*range(64), *range(64, len(data), 149), len(data) - 1, len(data) - 0x800})


def test_a_raw_stream_cut_anywhere_but_after_its_tasks_is_refused():
    data, text = own_files()["conv.raw"], macho.Hwx(own_files()["conv.hwx"]).text.size
    check_cuts(data, {*range(0, len(data), 8), len(data) - 1} - {text, macho.align(text, 64)})


def count_survivors(data, seed, rounds):
    rng = random.Random(seed)
    return sum(survives(mutated(data, rng)) for _ in range(rounds))


@pytest.mark.parametrize("name", own_files())
def test_a_mutated_program_is_refused_or_comes_back(name):
    assert count_survivors(own_files()[name], name, 40) >= 10


@samples(
    "h13/mul_c64_v[59].*",
    "h13/softmax*",
    "h13/matmul*",
    "rebuilt/h1[4-8]_add_c64*",
    "rebuilt/h1[34]_conv1x1*",
    "rebuilt/h16_[dl][io]*",
)
def test_a_mutated_sample_is_refused_or_comes_back(path):
    assert count_survivors(path.read_bytes(), path.name, 16) >= 4
