"""H14 and later: records and absent writes. Generations without a register table: words."""

from pathlib import Path

import numpy as np
import pytest

import anetools
from support import hwx_files, macho
from support.binary_cases import H14_RECORDS, assemble, h14_file, h14_text, outputs, samples, source, tanh_procedure

LATER = "rebuilt/h1[4-8]_*"


def written(data, index=0):
    """A task's writes in order, as (address, value, BAR)."""
    file = macho.valid(data)
    return [write[1:] for write in macho.writes(file.tasks[index][1], file.subtype)[1]]


@samples(LATER)
def test_exactly_the_written_registers_appear(path):
    data = path.read_bytes()
    chip = anetools.load(data).chip
    for index, task in enumerate(source(data)["tasks"]):
        blocks = (block for block in chip.blocks.keys() & task.keys() if block != "header")
        shown = {chip.blocks[b].registers[name].address: f.get("bar") for b in blocks for name, f in task[b].items()}
        assert shown == {address: bar for address, _, bar in written(data, index)}


def test_record_form_order_and_repeats_survive_an_edit():
    document = source(h14_file())
    task = document["tasks"][0]
    assert task["l2"]["src1_base"] == {"addr": 0x200} and task["overwritten"] == [0x100]
    assert task["tile_dma_src"]["src1_base_lo"] == {"addr": 0x40, "bar": 4}
    task["common"]["in_dim"]["width"] = 7
    task["tile_dma_src"]["src1_base_lo"]["bar"] = task["tile_dma_src"]["src1_base_hi"]["bar"] = 5
    expected = [H14_RECORDS[0], (0x80180000, 0x00010007, 3, 0x00010020), H14_RECORDS[2], (0x22808444, 0x40, 0)]
    assert macho.valid(assemble(document)).text.data == h14_text(expected)


def test_a_zero_write_differs_from_no_write():
    document = source(h14_file())
    before = written(h14_file())
    assert (0x504, 0, None) in before
    del document["tasks"][0]["l2"]["src_cfg"]
    assert written(assemble(document)) == [write for write in before if write[0] != 0x504]


@samples("rebuilt/h1[4-8]_add_c64.hwx")
def test_a_register_can_be_added_and_removed_by_hand(path):
    data = path.read_bytes()
    document, before = source(data), written(data)
    address = anetools.load(data).chip.address("l2.src1_base.addr")
    assert address not in [write[0] for write in before]
    document["tasks"][0]["l2"]["src1_base"] = {"addr": 0x2000}
    added = assemble(document)
    assert [write for write in written(added) if write != (address, 0x2000, None)] == before
    assert len(written(added)) == len(before) + 1
    assert outputs(added) == outputs(data)
    document = source(added)
    del document["tasks"][0]["l2"]["src1_base"]
    assert assemble(document) == data


def test_a_field_can_be_added_and_removed_by_hand(shared):
    data = (shared / "samples/rebuilt/h14_add_c64.hwx").read_bytes()
    document = source(data)
    document["tasks"][0]["pe"]["pe_cfg"]["op"] = "mul"
    x, z = np.arange(64).reshape(64, 1, 1) / 4, np.full((64, 1, 1), 3)
    assert np.array_equal(anetools.run(anetools.load(assemble(document)), {"x": x, "z": z})["y"][0], x * z)
    del document["tasks"][0]["pe"]["pe_cfg"]["op"]
    assert assemble(document) == data


def test_a_register_can_be_removed_from_the_middle_of_a_masked_record():
    document = source(h14_file())
    name = anetools.load(h14_file()).chip.register(0x14).name
    del document["tasks"][0]["common"][name]
    assert written(assemble(document)) == [write for write in written(h14_file()) if write[0] != 0x14]


def test_a_new_relative_register_comes_last():
    document = source(h14_file())
    document["tasks"][0]["tile_dma_dst"] = {"base_lo": {"addr": 0x80, "bar": 5}, "base_hi": {"addr": 0, "bar": 5}}
    assert written(assemble(document)) == [*written(h14_file()), (0x1508, 0x80, 5), (0x150C, 0, 5)]


def test_unknown_record_bits_and_registers_survive():
    data = h14_file(h14_text([*H14_RECORDS, (0x40600700, 0xABC)]))
    document = source(data)
    assert document["tasks"][0]["unknown"] == {"reg_01c00": {"unknown_bits": 0xABC}}
    assert assemble(document) == data


@pytest.mark.parametrize(("subtype", "name"), [(1, "h11"), (3, "h12"), (8, "subtype8"), (77, "subtype77")])
def test_an_undescribed_generation_comes_back_and_is_refused_by_name(ane, subtype, name):
    procedure = tanh_procedure()
    procedure.text = bytes(range(200))
    data = hwx_files.build(procedure, subtype=subtype, version=4 if subtype < 4 else 9)
    document = source(data)
    assert document["generation"] == name and document["inputs"]["x"]["shape"] == [1, 1, 1, 77]
    assert document["tasks"][0]["words"][:2] == [0x03020100, 0x07060504]
    assert "patches" not in document["container"] and assemble(document) == data
    Path("p.hwx").write_bytes(data)
    np.save("x.npy", np.zeros(77))
    assert name in ane("run", "p.hwx", "--input", "x.npy", status=2).stderr
