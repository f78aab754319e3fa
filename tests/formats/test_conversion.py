"""Changes of form, above all to the Linux driver's .ane file."""

import struct
from pathlib import Path

import pytest

import anetools
from support import macho
from support.binary_cases import assemble, h14_file, outputs, own_files, samples, source


def pages(size):
    return -(-size // macho.PAGE)


def check_driver_file(original, data):
    """Hold the header and the tasks against the .hwx, by the driver's rules."""
    file = macho.valid(original)
    size, first, count, text_size, const_size, inputs, outputs_ = struct.unpack_from("<QIIQQII", data)
    tiles, shapes = struct.unpack_from("<32I", data, 0x28), struct.unpack_from("<192Q", data, 0xA8)
    assert len(data) == 0x1000 + size == 0x1000 + macho.align(text_size, 16) + const_size
    assert (first, count, text_size) == (4 * len(file.tasks[0][1]), len(file.tasks), file.text.size)
    names = sorted(file.bindings, key=lambda name: (not file.bindings[name].is_output, file.bar_of(name)))
    assert (inputs + outputs_, outputs_) == (len(names), sum(each.is_output for each in file.bindings.values()))
    assert tiles[:4] == (pages(size), 0, 0, pages(file.section_at(file.bars[3]).size) if file.bars[3] else 0)
    assert not any(tiles[4 + len(names) :])
    slots = {file.bar_of(name): slot for slot, name in enumerate(names, 4)}
    for slot, name in enumerate(names, 4):
        binding = file.bindings[name]
        assert shapes[6 * slot : 6 * slot + 6] == (*binding.shape, *binding.strides[1:3])
        assert tiles[slot] == pages(binding.shape[0] * binding.strides[0])

    constants = data[len(data) - const_size :]
    for (_, old), (_, new) in zip(file.tasks, macho.linked_tasks(data[0x1000:], 0, first // 4), strict=True):
        for shift in (0, 6, 12):
            if old[8] >> shift & 32:
                assert new[8] >> shift & 31 == slots.get(old[8] >> shift & 31, old[8] >> shift & 31)
        was, now = ({address: value for _, address, value, _ in macho.writes(each, 4)[1]} for each in (old, new))
        for at in (at for at in range(0x1F808, 0x1F848, 4) if was[at] & 1):
            stream = file.section_at(file.bars[old[9] & 31]).data[was[at + 64] :][: was[at + 128]]
            assert new[9] & 63 == 0x21 and constants[now[at + 64] :][: now[at + 128]] == stream


@samples("h13/*.hwx", "rebuilt/h13_*")
def test_a_sample_converts_to_a_file_that_the_driver_can_use(ane, path):
    ane("asm", path, "--format", "ane", "-o", "p.ane")
    original, data = path.read_bytes(), Path("p.ane").read_bytes()
    check_driver_file(original, data)
    published = path.with_suffix(".ane")
    if published.exists():
        # The public converter leaves the output of a v7 or v9 file on another BAR than its header says.
        is_old = any(b"zin_ane_compiler v%d" % version in original for version in (4, 5))
        assert (data == published.read_bytes()) == is_old
        assert data[:0x1000] == published.read_bytes()[:0x1000]
    assert outputs(data) == outputs(original)


def test_our_own_program_converts():
    check_driver_file(own_files()["conv.hwx"], own_files()["conv.ane"])
    assert outputs(own_files()["conv.ane"]) == outputs(own_files()["conv.hwx"])


@samples("h13/mul_c64_v[579].ane", "h13/sigmoid_w77.ane")
def test_a_driver_file_converts_to_hwx(path):
    data = assemble(source(path.read_bytes()), "hwx")
    macho.valid(data)
    assert outputs(data) == outputs(path.read_bytes())


@pytest.mark.parametrize(
    ("old", "new"), [("hwx", "raw"), ("ane", "raw"), ("raw", "ane"), ("raw", "hwx"), ("ane", "hwx")]
)
def test_every_form_converts_to_every_other(ane, old, new):
    Path("in").write_bytes(own_files()[f"tanh.{old}"])
    data = ane("asm", "in", "--format", new, "-o", "-").stdout_bytes
    file = macho.Hwx(own_files()["tanh.hwx"])
    assert anetools.load(data).form == new
    assert file.text.data + bytes(12) + file.const.data in data
    if new != "raw":
        assert outputs(data) == outputs(file.data)


def test_the_payload_offset_can_be_chosen(ane):
    usual = own_files()["tanh.ane"]
    Path("p.hwx").write_bytes(own_files()["tanh.hwx"])
    ane("asm", "p.hwx", "--format", "ane", "--payload-offset", "0x800")
    assert Path("p.ane").read_bytes() == usual[:0x800] + usual[0x1000:]
    assert ane("asm", "p.ane", "--payload-offset", "0x1000", "-o", "-").stdout_bytes == usual
    assert "expected ane" in ane("asm", "p.hwx", "--payload-offset", "0x800", "-o", "-", status=2).stderr


@pytest.mark.parametrize(("form", "subtype", "held"), [("ane", 6, "h13 and h14"), ("raw", 5, "h13")])
def test_a_later_generation_does_not_convert(form, subtype, held):
    with pytest.raises(anetools.AneError, match=f"holds only {held},"):
        assemble(source(h14_file(subtype=subtype)), form)


def test_a_batch_stride_that_the_header_cannot_hold_is_refused():
    document = source(own_files()["tanh.hwx"])
    document["inputs"]["x"] |= {"shape": [2, 1, 1, 77], "strides": [0x1000, 0xC0, 0xC0, 2]}
    with pytest.raises(anetools.AneError, match="expected a batch stride of 192"):
        assemble(document, "ane")
