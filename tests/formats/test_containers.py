"""Kinds of real file that no sample shows. They are built without our writer, and must stay readable and editable."""

import struct

import numpy as np
import pytest

import anetools
from support import hwx_files, macho
from support.binary_cases import assemble, h14_file, h14_text, outputs, own_files, source, tanh_parts, tanh_procedure
from support.hwx_files import Procedure, Section, Window

NOTE = (0x31, struct.pack("<16sQQB", b"src model info", 0x28, 1, 0))


def task(changes=(), table_bar=1):
    """The tanh task with some words replaced, by their index."""
    words = list(struct.unpack("<157I", tanh_parts()[0]))
    words[9] = 0x20 | table_bar
    for index, change in dict(changes).items():
        words[index] = change(words[index])
    return struct.pack("<157I", *words)


def chained(tasks, offsets):
    """The tasks at these offsets, linked in the order given."""
    text = bytearray(max(offsets) + 0x274)
    for index, (each, offset, following) in enumerate(zip(tasks, offsets, [*offsets[1:], 0], strict=True)):
        words = list(struct.unpack("<157I", each))
        words[0] = index | (index > 0) << 24 | (not following) << 25
        words[1], words[7], words[8] = 156 << 16 if following else 0, following, words[8] | bool(following) << 23
        struct.pack_into("<157I", text, offset, *words)
    return bytes(text)


def tanh(**changes):
    return Procedure(**vars(tanh_procedure()) | changes)


def with_windows(x=b"x", shape=(1, 1, 1, 77)):
    return tanh(windows=[Window(b"y", 4, True, shape), Window(x, 5, False, shape)])


def unknown_structures():
    mutable, init = Section(b"__mutable", b"\1\2\3" * 50, flags=0x2A), Section(b"__init", b"\7" * 12, flags=0x2C)
    segments = [(b"__RUNTIME", 3, 4, [mutable, init]), (b"__HEAP", 3, 4, [Section(b"__heap", 0x5000, flags=0x25)])]
    commands = [(0x77, b"mystery!"), (0x04, struct.pack("<II8s", 6, 2, b"state"))]
    return hwx_files.build(tanh(), version=7, segments=segments, commands=commands, symbols=[(b"mark", 0x0F, init, 4)])


def two_outputs():
    text = chained([task(), task({8: lambda word: word + (2 << 12)})], [0, 0x300])
    return hwx_files.build(tanh(text=text, windows=[*tanh().windows, Window(b"a", 6, True)]), version=8)


def kernel_segments():
    text, table = chained([task(table_bar=7), task(table_bar=6)], [0, 0x300]), tanh_parts()[1]
    return hwx_files.build(tanh(text=text, const=bytes(0x4000), kernels={6: table, 7: table}), version=9)


# Each file, with the keys that its `container` needs besides the ident.
CASES = {
    **{f"v{n}": (lambda n=n: hwx_files.build(tanh(), version=n), set()) for n in (4, 5, 6, 7, 8, 9, 10)},
    "note": (lambda: hwx_files.build(tanh(), version=5, commands=[NOTE]), {"commands"}),
    "debug": (
        lambda: hwx_files.build(tanh(), version=9, debug=b"\3\x08\0\0\x0c\0\0\0ab\0!"),
        {"sections", "symbols", "overrides"},
    ),
    "unknown": (unknown_structures, {"sections", "commands", "symbols", "overrides"}),
    "padded strings": (lambda: hwx_files.build(tanh(), string_padding=5), {"overrides"}),
    "kernel segments": (kernel_segments, set()),
    "two outputs": (two_outputs, set()),
    "batch": (lambda: hwx_files.build(with_windows(shape=(3, 1, 1, 77)), version=7), set()),
    "latin-1 name": (lambda: hwx_files.build(with_windows(b"caf\xe9"), version=7), {"overrides"}),
    "gaps": (lambda: hwx_files.build(tanh(text=chained([task()] * 3, [0, 0x400, 0x1000]))), set()),
    "out of order": (
        lambda: hwx_files.build(tanh(text=chained([task()] * 3, [0x600, 0x900, 0x100]), entry=0x600)),
        set(),
    ),
    "padded text": (lambda: hwx_files.build(tanh(text=task() + bytes(12))), {"filler"}),
    "two procedures": (
        lambda: hwx_files.build(tanh(), tanh_procedure(b"_2"), version=7),
        {"sections", "commands", "symbols", "overrides", "order", "relocations", "omitted"},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_file_comes_back_with_little_said_of_its_container(name):
    build, keys = CASES[name]
    data = build()
    macho.valid(data)
    document = source(data)
    assert document["container"].keys() - {"ident"} <= keys
    assert all("coefficients" in each for each in document["tasks"]) and len(document["inputs"]) == 1
    assert assemble(document) == data


@pytest.mark.parametrize("name", CASES)
def test_a_file_stays_valid_when_everything_moves(name):
    data = CASES[name][0]()
    document = source(data)
    document["inputs"] = {"n" * 5000: document["inputs"].popitem()[1]}
    document["tasks"][:0] = [{key: each for key, each in document["tasks"][0].items() if key != "offset"}] * 24
    edited = assemble(document)
    before, after = macho.valid(data), macho.valid(edited)
    assert after.bindings[b"n" * 5000].tensor == b"n" * 5000
    assert len(after.tasks) == len(before.tasks) + 24 and after.text.offset > before.text.offset
    assert [len(each) for each in (after.sections, after.commands)] == [len(before.sections), len(before.commands)]
    kept = [each.data for each in before.sections if each.address not in before.bars]
    assert kept == [each.data for each in after.sections if each.address not in after.bars]
    if name != "batch":  # its task writes only the first of the batch
        assert outputs(edited) == outputs(data)


def test_foreign_symbols_follow_their_section():
    document = source(unknown_structures())
    document["tasks"] *= 30
    file = macho.valid(assemble(document))
    ((_, _, number, _, value),) = (each for each in file.symbols if each[0] == b"mark")
    assert (file.sections[number - 1].name, value - file.sections[number - 1].address) == (b"__init", 4)


def test_another_procedure_keeps_its_own_buffers():
    data = CASES["two procedures"][0]()
    document = source(data)
    document["tasks"] *= 30
    before, after = macho.valid(data), macho.valid(assemble(document))
    assert after.programs[1].entry > before.programs[1].entry
    assert after.tasks_of(after.programs[1]) == before.tasks_of(before.programs[1])
    assert after.programs[1].bars[4:6] == (after.windows[b"y_2"], after.windows[b"x_2"])


def test_constants_that_another_procedure_shares_may_change_but_not_grow():
    data = CASES["two procedures"][0]()
    first, second = (struct.pack("<2Q", *each.bars[:2]) for each in macho.Hwx(data).programs)
    document = source(data.replace(second, second[:8] + first[8:]))
    document["tasks"][0]["coefficients"]["table"]["y_high"] = 2.0
    assert macho.valid(assemble(document)).const.data[6:8] == np.float16(2).tobytes()
    document["tasks"] *= 2
    with pytest.raises(anetools.AneError, match="another procedure uses this section"):
        assemble(document)


def test_h14_relocations_and_coefficient_symbols_follow_their_tasks(shared):
    sample = macho.Hwx((shared / "samples/rebuilt/h14_conv1x1_groups4_bias.hwx").read_bytes())
    windows = [Window(name, sample.bar_of(name), each.is_output, each.shape) for name, each in sample.bindings.items()]

    def compiled(file):
        return hwx_files.build(Procedure(file.text.data, file.const.data, windows), version=9, subtype=5)

    data = compiled(sample)
    document = source(data)
    assert document["container"]["overrides"] == {"relocated": {"kernel_dma_src.base_lo.bar1": 0x05000004}}
    assert document["container"].keys() == {"ident", "overrides"} and assemble(document) == data
    document["tasks"] *= 2
    edited = assemble(document)
    assert len(macho.valid(edited).text.relocations) == 2
    assert edited == compiled(macho.Hwx(edited))


@pytest.mark.parametrize(
    "text", [b"\2" + h14_text()[1:], h14_text()[:16] + bytes(32) + h14_text()[16:], h14_text() + bytes(8)]
)
def test_another_prefix_and_padding_survive_on_h14(text):
    document = source(h14_file(text))
    assert assemble(document) == h14_file(text)
    document["tasks"] *= 2
    file = macho.valid(assemble(document))
    assert len(file.tasks) == 2 and file.text.data[:16] == text[:16]


def test_unknown_bits_and_codes_survive_an_edit_beside_them():
    mac_cfg, in_dim = 0x244 // 4, 0x128 // 4
    changes = {mac_cfg: lambda word: word | 7, in_dim: lambda word: word | 1 << 31}
    document = source(hwx_files.build(tanh(text=task(changes))))
    fields = document["tasks"][0]
    assert fields["ne"]["mac_cfg"]["op_mode"] == 7 and fields["common"]["in_dim"]["unknown_bits"] == 1 << 31
    fields["common"]["in_dim"]["width"] = 76
    words = macho.valid(assemble(document)).tasks[0][1]
    assert (words[mac_cfg] & 7, words[in_dim]) == (7, 0x8001004C)


def test_an_unknown_h13_register_survives():
    original = task()
    dump = original[:0x254] + struct.pack("<2I", 0x00010000, 0xBEEF) + original[0x254:]
    document = source(dump)
    assert document["tasks"][0]["unknown"] == {"reg_10000": {"unknown_bits": 0xBEEF}}
    assert assemble(document) == dump


def test_a_dump_of_the_bootstrap_buffer_is_a_raw_stream():
    dump = task({0: lambda word: word | 0x40 << 16}).ljust(0x4000, b"\0")
    document = source(dump)
    assert document["format"] == "raw" and document["tasks"][0]["header"]["id"] == {"nid": 0x40}
    assert "container" not in document and assemble(document) == dump


def test_a_driver_file_may_have_its_payload_at_0x800():
    usual = own_files()["tanh.ane"]
    data = usual[:0x800] + usual[0x1000:]
    document = source(data)
    assert document["container"] == {"overrides": {"header": {"payload_offset": 0x800}}}
    assert assemble(document) == data and outputs(data) == outputs(usual)
    document["tasks"] *= 2
    edited = assemble(document)
    assert len(edited) - macho.u64(edited, 0) == 0x800 and outputs(edited) == outputs(usual)


@pytest.mark.parametrize("name", ["out of order", "kernel segments", "two outputs", "debug"])
def test_a_file_converts_for_the_driver(name):
    data = CASES[name][0]()
    assert outputs(assemble(source(data), "ane")) == outputs(data)
