"""An edit gives a valid file, as judged by a reader that shares no code with the product."""

from copy import deepcopy

import numpy as np
import pytest

import anetools
from support import macho
from support.binary_cases import assemble, outputs, own_files, samples, source, to_bytes


def renamed(document, old, new):
    for side in ("inputs", "outputs"):
        document[side] = {new if name == old else name: each for name, each in document[side].items()}
    return document


def streams(file, index):
    """The bytes that each enabled core of an H13 or H14 task reads."""
    words = {address: value for _, address, value, _ in macho.writes(file.tasks[index][1], file.subtype)[1]}
    config, origin = (0x1F808, 0) if file.subtype == 4 else (0x1918, words.get(0x1908, 0))
    cores = (at for at in range(config, config + 64, 4) if words.get(at, 0) & 1)
    return [file.const.data[origin + words.get(at + 64, 0) :][: words.get(at + 128, 64)] for at in cores]


def test_a_field_changes_only_its_own_bits(shared):
    data = (shared / "samples/h13/relu_w77.hwx").read_bytes()
    document = source(data)
    document["tasks"][0]["ne"]["mac_cfg"]["nonlinear_mode"] = "none"
    edited = assemble(document)
    assert [(at, a ^ b) for at, (a, b) in enumerate(zip(data, edited, strict=True)) if a != b] == [(0x4246, 1)]
    x = np.arange(77) - 38
    assert np.array_equal(anetools.run(anetools.load(edited), {"image": x})["probs"].ravel(), x)


def check_adding_and_removing_a_task(data):
    document = source(data)
    document["tasks"].append(document["tasks"][-1])
    longer = assemble(document)
    assert len(macho.valid(longer).tasks) == len(macho.valid(data).tasks) + 1
    document = source(longer)
    del document["tasks"][-1]
    assert assemble(document) == data
    return longer


@samples(
    "h13/mul*.hwx", "h13/sigmoid*.hwx", "h13/conv1x1_3to3_twos.hwx", "rebuilt/*_add_c64.hwx", "rebuilt/h14_conv1x1*"
)
def test_a_task_can_be_added_to_a_sample_and_removed(path):
    assert outputs(check_adding_and_removing_a_task(path.read_bytes())) == outputs(path.read_bytes())


def test_a_task_can_be_added_to_our_own_program_and_removed():
    data = own_files()["conv.hwx"]
    assert outputs(check_adding_and_removing_a_task(data)) == outputs(data)


def test_the_first_task_can_be_removed():
    document = source(own_files()["conv.hwx"])
    del document["tasks"][0]
    assert len(macho.valid(assemble(document)).tasks) == len(document["tasks"])


def test_a_long_name_moves_the_tasks_by_a_page():
    data, name = own_files()["tanh.hwx"], "n" * 4000
    edited = assemble(renamed(source(data), "x", name))
    before, after = macho.valid(data), macho.valid(edited)
    assert (before.text.offset, after.text.offset) == (0x4000, 0x8000)
    assert after.bindings[name.encode()].tensor == name.encode() and after.text.data == before.text.data
    assert outputs(edited) == outputs(data)


@samples("h13/mul_c64_v[79].hwx")
def test_a_rename_reorders_the_windows_and_keeps_the_bars(path):
    edited = assemble(renamed(source(path.read_bytes()), "image", "zebra"))
    file = macho.valid(edited)
    assert sorted(file.windows, key=file.windows.get) == [b"image2", b"probs", b"zebra"]
    assert [file.bar_of(name) for name in (b"zebra", b"image2", b"probs")] == [4, 5, 6]
    assert outputs(edited) == outputs(path.read_bytes())


def widen(task, channels):
    """Give a task this many input channels, with all weights 0.5."""
    task["common"]["in_channels"] = {"channels": channels}
    outputs_, window = task["common"]["out_channels"]["channels"], task["common"].get("conv_cfg", {})
    shape = (outputs_, channels, window.get("kh", 1), window.get("kw", 1))
    task["coefficients"] = {**task["coefficients"], "weights": np.full(shape, 0.5).tolist()}


def check_growing_before_a_shared_block(data, channels):
    document = source(data)
    task = document["tasks"][0]
    document["constants"] = {"both": task["coefficients"]}
    document["tasks"] = [deepcopy(task), task | {"coefficients": "both"}, task | {"coefficients": "both"}]
    document = source(assemble(document))
    assert document["tasks"][1]["coefficients"] == document["tasks"][2]["coefficients"] == "shared0"
    widen(document["tasks"][0], channels)
    before, after = macho.valid(data), macho.valid(assemble(document))
    assert streams(after, 1) == streams(after, 2) == streams(before, 0)
    halves = np.frombuffer(b"".join(streams(after, 0)), "<f2") == 0.5
    assert halves.sum() >= np.size(document["tasks"][0]["coefficients"]["weights"])
    assert after.const.size == sum(map(len, streams(after, 0) + streams(after, 1))) > before.const.size + macho.PAGE


def test_weights_can_grow_before_a_shared_block():
    check_growing_before_a_shared_block(own_files()["conv.hwx"], 400)


@samples("rebuilt/h1[34]_conv3x3_bias.hwx")
def test_a_samples_weights_can_grow_before_a_shared_block(path):
    check_growing_before_a_shared_block(path.read_bytes(), 80)


def grown_in_front(document, block):
    """The file with a copy of its last task in front, which reads a large block of its own in place of `block`."""
    first = deepcopy(document["tasks"][-1])
    (register,) = (each for each in first["tile_dma_src"].values() if each.get("addr") == block)
    register["addr"] = "large"
    document["constants"]["large"] = {"float16": [7.0] * 9000}
    document["tasks"].insert(0, first)
    return assemble(document)


def test_tile_dma_constants_follow_when_they_move():
    net, addend = anetools.Builder(), np.arange(32).reshape(1, 2, 2, 8)
    net.output("y", net.add(net.input("x", addend.shape), addend))
    edited = grown_in_front(source(to_bytes(net.build())), "data0")
    assert macho.valid(edited).const.data[:4] == np.float16([7, 7]).tobytes()
    assert np.array_equal(anetools.run(anetools.load(edited), {"x": addend * 2})["y"], addend * 3)


def test_tile_dma_constants_follow_when_they_move_on_h16(shared):
    document = source((shared / "samples/rebuilt/h16_mul_channel_constant_64x8x8.hwx").read_bytes())
    document["constants"]["data0"]["float16"] = [1.0] * 64 + [3.0] * 64  # each channel's offset, then its gain
    edited = grown_in_front(document, "data0")
    assert macho.valid(edited).const.data[:4] == np.float16([7, 7]).tobytes()
    (y,) = anetools.run(anetools.load(edited), {"x": np.full((64, 8, 8), 2)}).values()
    assert (y == (2 + 1) * 3).all()


def test_data_that_an_undecoded_task_may_read_does_not_move():
    document = source(own_files()["conv.hwx"])
    document["constants"] = {"secret": {"hex": "c0ffee00" * 16}}
    document["tasks"][-1]["common"].setdefault("cfg", {})["task_type"] = 7
    data = assemble(document)
    document = source(data)
    widen(document["tasks"][0], 400)
    before, after = macho.valid(data), macho.valid(assemble(document))
    assert after.const.data.index(b"\xc0\xff\xee") == before.const.data.index(b"\xc0\xff\xee")
    assert (np.frombuffer(b"".join(streams(after, 0)), "<f2") == 0.5).sum() >= 3 * 400 * 9


def test_a_stated_address_that_would_alias_two_buffers_is_refused():
    document = source(own_files()["tanh.hwx"]) | {"container": {"overrides": {"window 4": {"vmaddr": 0x30000000}}}}
    with pytest.raises(anetools.AneError, match="window 4 section 0: found the address 0x30000000, which overlaps"):
        assemble(document)


@pytest.mark.parametrize(("form", "offset"), [("hwx", 2), ("ane", 0x100), ("raw", 0x100)])
def test_a_task_that_nothing_could_find_is_refused(form, offset):
    document = source(own_files()[f"tanh.{form}"])
    document["tasks"][0]["offset"] = offset
    with pytest.raises(anetools.AneError, match=rf"tasks\[0\].offset: found {offset:#x}"):
        assemble(document)
